package redistest

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// KeySlot returns a key's slot in a cluster.
func KeySlot(key string) int {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, found := strings.Cut(rest, "}"); found && tag != "" {
		key = tag
	}
	return int(crc16(key)) % clusterSlots
}

func crc16(text string) (sum uint16) {
	for _, b := range []byte(text) {
		sum ^= uint16(b) << 8
		for range 8 {
			sum = sum<<1 ^ 0x1021*(sum>>15)
		}
	}
	return sum
}

// A SlotMigration moves the hash slots First to Last, inclusive, to another master. Either
// call Begin, MigrateKeys and Finish, as redis-cli does, or call MigrateAtomically.
type SlotMigration struct {
	Cluster     *Cluster
	From, To    *Server
	First, Last int
}

func (m SlotMigration) setSlots(s *Server, state string, node *Server) (err error) {
	id := node.nodeID()
	for slot := m.First; slot <= m.Last; slot++ {
		err = errors.Join(err, s.Do("cluster", "setslot", slot, state, id).Err())
	}
	return err
}

// Begin marks all the slots as migrating, and moves no key.
func (m SlotMigration) Begin() error {
	return errors.Join(m.setSlots(m.To, "importing", m.From), m.setSlots(m.From, "migrating", m.To))
}

// MigrateKeys moves up to maxKeys keys of each slot, and returns how many it moved.
func (m SlotMigration) MigrateKeys(maxKeys int) (found int, err error) {
	host, port, _ := net.SplitHostPort(m.To.Addr)
	for slot := m.First; slot <= m.Last; slot++ {
		keys, err := m.From.Do("cluster", "getkeysinslot", slot, maxKeys).Slice()
		if len(keys) > 0 {
			err = m.From.Do(append([]any{"migrate", host, port, "", 0, 30_000, "keys"}, keys...)...).Err()
		}
		if err != nil {
			return found, err
		}
		found += len(keys)
	}
	return found, nil
}

// Finish moves the remaining keys, and assigns the slots to the new master.
func (m SlotMigration) Finish() error {
	for {
		found, err := m.MigrateKeys(1000)
		if err != nil {
			return err
		}
		if found == 0 {
			return errors.Join(m.setSlots(m.To, "node", m.To), m.setSlots(m.From, "node", m.To), m.waitForCompletion())
		}
	}
}

// MigrateAtomically runs the servers' atomic slot migration, and waits for it to complete. It
// returns [errors.ErrUnsupported] before Redis 8.4 and Valkey 9.
func (m SlotMigration) MigrateAtomically() (err error) {
	switch help := fmt.Sprint(m.From.Do("cluster", "help").Val()); {
	case strings.Contains(help, "MIGRATESLOTS"):
		err = m.From.Do("cluster", "migrateslots", "slotsrange", m.First, m.Last, "node", m.To.nodeID()).Err()
	case strings.Contains(help, "MIGRATION IMPORT"):
		err = m.To.Do("cluster", "migration", "import", m.First, m.Last).Err()
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return err
	}
	return m.waitForCompletion()
}

func (m SlotMigration) waitForCompletion() error {
	return errors.Join(m.Cluster.waitForOwner(m.First, m.To), m.Cluster.waitForOwner(m.Last, m.To))
}

// waitForOwner waits until every master agrees on who serves the slot.
func (c *Cluster) waitForOwner(slot int, owner *Server) error {
	id := owner.nodeID()
	return waitUntil(fmt.Sprintf("slot %d is on %s", slot, owner.Addr), func() bool {
		return !slices.ContainsFunc(c.Masters, func(s *Server) bool { return s.ownerOf(slot) != id })
	})
}

func (s *Server) ownerOf(slot int) string {
	ranges, _ := s.Do("cluster", "slots").Slice() // on an error, the owner is unknown
	for _, item := range ranges {
		if r := item.([]any); r[0].(int64) <= int64(slot) && int64(slot) <= r[1].(int64) {
			return r[2].([]any)[2].(string)
		}
	}
	return ""
}

func (s *Server) nodeID() string { return fmt.Sprint(s.Do("cluster", "myid").Val()) }
