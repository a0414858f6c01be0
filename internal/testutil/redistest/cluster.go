package redistest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
)

const (
	clusterMasters = 3
	clusterSlots   = 16384
	busOffset      = 10000 // from a node's port to its cluster bus port
)

// A Cluster is three masters with equal, ascending ranges of hash slots, and initially no
// replicas. It keeps serving the other slots when a master is down.
type Cluster struct {
	Masters []*Server
	others  []*Server // replicas and former masters
}

// StartCluster runs a cluster until the test ends.
func StartCluster(t testing.TB, args ...string) *Cluster {
	t.Helper()
	RequireServer(t)
	c, err := LaunchCluster(args...)
	return requireLaunched(t, c, err)
}

// LaunchCluster is StartCluster for use outside a test. It takes about 2 s, because new
// masters reject writes for that long. The caller must Close the cluster.
func LaunchCluster(args ...string) (*Cluster, error) {
	c := &Cluster{}
	if err := c.startMasters(args); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) startMasters(args []string) error {
	args = append([]string{"--cluster-enabled", "yes", "--cluster-require-full-coverage", "no", "--repl-diskless-sync-delay", "0"}, args...)
	for i := range clusterMasters {
		s, err := launch(freeClusterAddr, "", args)
		if err != nil {
			return err
		}
		addSlots := []any{"cluster", "addslots"}
		for slot := i * clusterSlots / clusterMasters; slot < (i+1)*clusterSlots/clusterMasters; slot++ {
			addSlots = append(addSlots, slot)
		}
		err = errors.Join(s.Do(addSlots...).Err(), s.Do("cluster", "set-config-epoch", i+1).Err())
		for _, other := range c.Masters {
			host, port, _ := net.SplitHostPort(other.Addr)
			err = errors.Join(err, s.Do("cluster", "meet", host, port).Err())
		}
		c.Masters = append(c.Masters, s)
		if err != nil {
			return err
		}
	}
	for _, s := range c.Masters {
		for _, text := range []string{fmt.Sprint("cluster_slots_ok:", clusterSlots), "cluster_state:ok"} {
			if err := s.waitForReply(text, "cluster", "info"); err != nil {
				return err
			}
		}
	}
	return nil
}

// freeClusterAddr returns a loopback address whose port and cluster bus port are both free and
// below the system's ephemeral port range.
func freeClusterAddr() (addr string, err error) {
	for range 100 {
		port := 12000 + rand.IntN(busOffset)
		err = errors.Join(tryPort(port), tryPort(port+busOffset))
		if err == nil {
			return fmt.Sprint("127.0.0.1:", port), nil
		}
	}
	return "", err
}

func tryPort(port int) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// Addrs returns the masters' addresses.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Masters))
	for i, s := range c.Masters {
		addrs[i] = s.Addr
	}
	return addrs
}

// Close kills the servers and removes their files.
func (c *Cluster) Close() {
	for _, s := range slices.Concat(c.Masters, c.others) {
		s.Close()
	}
}
