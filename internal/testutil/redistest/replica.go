package redistest

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
)

// AddReplica starts a replica of master, and returns once the replica can be promoted.
func (c *Cluster) AddReplica(master *Server) (*Server, error) {
	replica, err := launch(freeClusterAddr, "", master.args)
	if err != nil {
		return nil, err
	}
	c.others = append(c.others, replica)
	for _, s := range c.Masters {
		host, port, _ := net.SplitHostPort(s.Addr)
		err = errors.Join(err, replica.Do("cluster", "meet", host, port).Err())
	}
	err = errors.Join(err, replica.waitForReply("OK", "cluster", "replicate", master.nodeID()), replica.waitForReply("master_link_status:up", "info", "replication"))
	for _, s := range c.Masters {
		err = errors.Join(err, s.waitForReply(replica.nodeID(), "cluster", "replicas", master.nodeID()))
	}
	return replica, errors.Join(err, replica.waitForReply("cluster_state:ok", "cluster", "info"))
}

var replicationOffset = regexp.MustCompile(`master_repl_offset:\d+`)

// WaitForReplication waits until the replica s has the same replication offset as master.
func (s *Server) WaitForReplication(master *Server) error {
	offset := func(s *Server) string {
		return replicationOffset.FindString(fmt.Sprint(s.Do("info", "replication").Val()))
	}
	return waitUntil("the replica has caught up", func() bool { return offset(s) == offset(master) })
}

// Promote fails over from master to replica, and updates Masters. If master is running, no
// write is lost.
func (c *Cluster) Promote(replica, master *Server) error {
	command := []any{"cluster", "failover"}
	if master.process == nil {
		command = append(command, "takeover")
	}
	if err := replica.Do(command...).Err(); err != nil {
		return err
	}
	c.Masters[slices.Index(c.Masters, master)] = replica
	c.others[slices.Index(c.others, replica)] = master
	promoted := regexp.MustCompile(replica.nodeID() + ` \S+ (myself,)?master `)
	return waitUntil("the replica is a master", func() bool {
		return !slices.ContainsFunc(c.Masters, func(s *Server) bool {
			return !promoted.MatchString(fmt.Sprint(s.Do("cluster", "nodes").Val()))
		})
	})
}
