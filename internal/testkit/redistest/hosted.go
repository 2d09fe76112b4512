package redistest

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// StartSlotChecking runs a stand-in for a serverless service: one endpoint, for a plain
// client, that refuses a command whose keys are in different slots.
func StartSlotChecking(t T, settings ...string) *Server {
	t.Helper()
	s := Start(t, append([]string{"cluster-enabled yes"}, settings...)...)
	require.NoError(t, s.Admin.ClusterAddSlotsRange(context.Background(), 0, slotCount-1).Err())
	await(t, "the slots to be served", func() bool {
		return strings.Contains(s.Admin.ClusterInfo(context.Background()).Val(), "cluster_state:ok")
	})
	return s
}

// FailToSave makes the server answer writes with MISCONF, as it does when its disk is full.
func (s *Server) FailToSave() (heal func()) {
	s.t.Helper()
	s.ForgetSnapshot()
	require.NoError(s.t, os.Mkdir(filepath.Join(s.dir, "dump.rdb"), 0o700)) // no file can replace it
	s.Do("config", "set", "save", "3600 1")
	s.Do("bgsave")
	await(s.t, "a snapshot to fail", func() bool { return s.Info("rdb_last_bgsave_status") == "err" })
	return func() { s.Do("config", "set", "save", "") }
}

// LackReplicas makes a server with no replica answer writes with NOREPLICAS.
func (s *Server) LackReplicas() (heal func()) {
	s.t.Helper()
	s.Do("config", "set", "min-replicas-to-write", 1)
	return func() { s.Do("config", "set", "min-replicas-to-write", 0) }
}
