package keyspace_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func populate(server *redistest.Server, keyPrefix string, count int) {
	server.Do("eval", "for i = 1, ARGV[2] do redis.call('set', ARGV[1] .. i, '') end return 1", 0, keyPrefix, count)
}

// Each visit but the first of a Run fails, so a sweep that started again would never end.
func TestASweepGoesOnWhereItWas(t *testing.T) {
	server := redistest.Start(t)
	f := newFixture(t, server)
	populate(server, f.KeyPrefix("c"), 10_000)
	sweep, seen, stall := f.Sweep(f.KeyPrefix("c")), map[string]bool{}, errors.New("stall")
	for runs := 0; ; runs++ {
		require.Less(t, runs, 15)
		visits := 0
		err := sweep.Run(ctx, func(_ context.Context, keys []string) error {
			if visits++; visits > 1 {
				return stall
			}
			for _, key := range keys {
				seen[key] = true
			}
			return nil
		})
		if err == nil {
			break
		}
		require.ErrorIs(t, err, stall)
	}
	assert.Len(t, seen, 10_000)
}

// A cursor means nothing to another process, which hashes its keys differently.
func TestASweepMissesNothingAcrossARestart(t *testing.T) {
	server := redistest.Start(t)
	f := newFixture(t, server)
	populate(server, f.KeyPrefix("c"), 5000)
	server.Save()
	sweep, visits := f.Sweep(f.KeyPrefix("c")), 0
	require.Error(t, sweep.Run(ctx, func(ctx context.Context, keys []string) error {
		if visits++; visits == 3 {
			return errors.New("stall")
		}
		return f.DeleteKeys(ctx, keys)
	}))
	server.Restart()
	require.Eventually(t, func() bool { return sweep.Run(ctx, f.DeleteKeys) == nil }, time.Minute, 10*time.Millisecond)
	assert.Empty(t, server.Admin.Keys(ctx, f.KeyPrefix("c")+"*").Val())
}

func TestASweepWaitsOnlyForDeadPrimariesWithSlots(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1)
	slotless := cluster.Join()
	f := newFixture(t, cluster)
	for i := range 100 {
		require.NoError(t, f.rdb.Set(ctx, f.key+strconv.Itoa(i), "v", 0).Err())
	}
	primary, replica := cluster.Nodes[0], cluster.Nodes[3]
	primary.AwaitReplication(replica)
	require.NotZero(t, replica.Do("dbsize"))
	slotless.Kill()
	primary.Kill()
	sweep := f.Sweep(f.KeyPrefix("c"))
	require.Error(t, sweep.Run(ctx, f.DeleteKeys), "its keys may return")

	for _, node := range cluster.Nodes[1:] {
		node.Do("config", "set", "cluster-node-timeout", 500)
	}
	require.Eventually(t, func() bool { return sweep.Run(ctx, f.DeleteKeys) == nil }, time.Minute, 50*time.Millisecond)
	require.Equal(t, "master", replica.Info("role"))
	for _, server := range cluster.Primaries() {
		assert.Empty(t, server.Admin.Keys(ctx, f.KeyPrefix("c")+"*").Val())
	}
}
