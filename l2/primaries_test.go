package l2_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/l2"
)

// In each case the same server is the primary at both looks.
func TestWritesLostBetweenTwoLooksAreNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		between func(primary, replica *redistest.Server)
		lost    bool
	}{
		"a promotion is undone": {func(primary, replica *redistest.Server) {
			replica.Do("replicaof", "no", "one")
			replica.Do("del", "k")
			replica.Follow(primary)
		}, true},
		"the primary steps down and returns": {func(primary, replica *redistest.Server) {
			replica.Do("replicaof", "no", "one")
			primary.Do("del", "k")
			primary.Follow(replica)
			primary.Do("replicaof", "no", "one")
		}, true},
		"a restart from a snapshot": {func(primary, replica *redistest.Server) {
			replica.Kill()
			primary.Save()
			primary.Do("del", "k")
			primary.Restart()
		}, true},
		"a replica reconnects": {func(primary, replica *redistest.Server) {
			primary.Do("client", "kill", "type", "replica")
			primary.Do("del", "k")
			primary.AwaitReplication(replica)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica := redistest.Start(t), redistest.Start(t)
			replica.Follow(primary)
			primary.Do("set", "k", "old")
			primary.AwaitReplication(replica)
			store, err := l2.Open(redistest.Connect(t, primary), "p")
			require.NoError(t, err)
			defer store.Close()

			var primaries l2.Primaries
			primaries.Update(t.Context(), store)
			c.between(primary, replica)
			require.Equal(t, c.lost, primary.Do("exists", "k") == int64(1))
			assert.Equal(t, c.lost, primaries.Update(t.Context(), store))
			assert.False(t, primaries.Update(t.Context(), store))
		})
	}
}
