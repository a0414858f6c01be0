package redistest

import (
	"fmt"
	"net"
	"testing"
)

// MasterName is the name under which a Sentinel knows its master.
const MasterName = "main"

// A Sentinel is a master, its replica, and one sentinel that promotes the
// replica when the master has been down for a second.
type Sentinel struct {
	Master, Replica, Monitor *Server
}

// StartSentinel runs a master, a replica and a sentinel until the test ends. It returns once
// the replica is in sync and can be promoted.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s := &Sentinel{Master: Start(t, "--repl-diskless-sync-delay", "0")}
	host, port, _ := net.SplitHostPort(s.Master.Addr)
	s.Replica = Start(t, "--replicaof", host, port)
	if err := s.Master.waitForReply("state=online", "info", "replication"); err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]s 1\n"+
		"sentinel down-after-milliseconds %[1]s 1000\nsentinel failover-timeout %[1]s 3000\n", MasterName, host, port)
	monitor, err := launch(FreeAddr, config, []string{"--sentinel"})
	s.Monitor = requireLaunched(t, monitor, err)
	if err := s.Monitor.waitForReply("master-link-status ok", "sentinel", "replicas", MasterName); err != nil {
		t.Fatal(err)
	}
	return s
}
