package tier_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tier"
)

// keyOn returns a key that is on the head's shard, or one that is not.
func (r *rig) keyOn(cluster *redistest.Cluster, headShard bool) string {
	keys := keysLike("k%d", 100)
	return keys[slices.IndexFunc(keys, func(key string) bool {
		return (cluster.Owner(r.redisKey(key)) == cluster.Owner(r.headKey())) == headShard
	})]
}

func replicaOf(cluster *redistest.Cluster, primary *redistest.Server) *redistest.Server {
	return cluster.Nodes[3+slices.Index(cluster.Nodes, primary)]
}

func TestOneShardDownLeavesTheOthersAlone(t *testing.T) {
	t.Parallel()
	for name, o := range outages {
		for which, headShard := range map[string]bool{"with the head": true, "without the head": false} {
			t.Run(name+" "+which, func(t *testing.T) {
				t.Parallel()
				cluster := redistest.StartCluster(t, 0)
				r := newRig(t, cluster, direct, hasty)
				writer, a, b := r.node(), r.node(), r.node()
				keys := keysLike("%d", 150)
				_, err := writer.GetMany(ctx, keys)
				require.NoError(t, err)
				writer.awaitIdle()
				dead := cluster.Owner(r.redisKey(r.keyOn(cluster, headShard)))
				lost := func(key string) bool { return cluster.Owner(r.redisKey(key)) == dead }
				alive := slices.DeleteFunc(slices.Clone(keys), lost)
				o.begin(dead)

				batch := async(t, func() time.Duration {
					return timed(func() {
						rows, err := a.GetMany(ctx, append([]string{"absent"}, keys...))
						assert.NoError(t, err)
						assert.Len(t, rows, len(keys))
					})
				})
				stuck := async(t, func() bool { harness.Together(len(keys), func(i int) { writer.version("new" + keys[i]) }); return true })
				for _, key := range alive {
					assert.Less(t, timed(func() { assert.Equal(t, tier.FromL2, b.item(key).Source) }), hastyTimeout)
				}
				assert.Less(t, batch(), r.oneTimeout())
				stuck()
				for _, key := range keys {
					assert.Equal(t, slices.Contains(alive, key), r.loadsOf(key) == 1, "only unreachable keys go to the loader")
				}

				// Without the head there are no messages, and b must notice through L2.
				r.bump(alive[0])
				if err := writer.Publish(ctx, alive[0]); headShard {
					require.ErrorIs(t, err, tier.ErrQueued)
				} else {
					require.NoError(t, err)
				}
				b.converges(alive[0], 2, in(maxStaleness))
				assert.NotEqual(t, tier.FromLoader, b.item(alive[1]).Source)
				o.end(dead)
			})
		}
	}
}

// Once the cluster has marked a primary as failed, go-redis stops listing it.
func TestAShardThatIsKnownToBeDown(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 0, "cluster-node-timeout 1000")
	r := newRig(t, cluster, direct, hasty)
	n, key, alive := r.node(), r.keyOn(cluster, false), r.keyOn(cluster, true)
	dead, witness := cluster.Owner(r.redisKey(key)), cluster.Owner(r.headKey())
	n.version(key)
	outages["killed"].begin(dead)
	eventually(t, "the cluster to agree", func() bool {
		return strings.Contains(witness.Admin.ClusterNodes(ctx).Val(), "master,fail ")
	})

	late := r.node()
	// go-redis may ask the dead node for the slot map first, and reads do not wait for that.
	require.NoError(t, late.rdb.Exists(ctx, r.redisKey(alive)).Err())
	late.version(alive)
	assert.True(t, r.inL2(alive))
	within(t, patience, "its breaker", func() bool {
		assert.Less(t, timed(func() { late.batchVersion(key) }), r.oneTimeout())
		_ = late.Publish(ctx, key)
		return late.client.Stats().OpenBreakers > 0
	})
	errorsBefore := late.Stats().L2Errors
	for _, key := range keysLike("%d", 30) {
		if late.version(key); witness.Admin.Exists(ctx, r.redisKey(key)).Err() == nil {
			assert.True(t, r.inL2(key), "a healthy shard must still be used")
		}
	}
	assert.Less(t, late.Stats().L2Errors-errorsBefore, uint64(25))
	r.bump(key)
	assert.ErrorIs(t, n.Clear(ctx), tier.ErrQueued)
	time.Sleep(time.Second)
	assert.Equal(t, 1, strings.Count(late.log.String(), "node is failing"), "the breaker must stay open")
	assert.Equal(t, 1, n.client.Stats().Queued)
	_ = late.client.Close() // so that only the Clear can remove the key

	dead.Restart()
	eventually(t, "the Clear", func() bool { return n.client.Stats().Queued == 0 })
	assert.Equal(t, 2, r.node().version(key))
}

// undoPublishes has a crash undo acknowledged invalidations, whose publishers are gone by
// then. loseWrites begins the loss, and crash returns once Redis serves again.
func undoPublishes(t *testing.T, r *rig, keys []string, loseWrites, crash func()) {
	r.common = append(r.common, direct, noLag, hasty)
	exiting, warm, cold, untouched := r.node(), r.node(), r.node(), keysLike("untouched%d", 100)
	warm.warm(keys)
	warm.warm(untouched)
	loseWrites()
	for _, key := range keys {
		r.bump(key)
	}
	exiting.publish(keys[0])
	require.NoError(t, exiting.client.Close())
	require.NoError(t, invalidation.Publish(ctx, r.rdb, invalidation.Message{Prefix: r.prefix, Cache: "row", Keys: keys[1:2]}))
	require.NoError(t, r.rdb.Del(ctx, r.redisKey(keys[2])).Err())
	r.announceByLua(fmt.Sprintf("1c3:rowk%d:%s", len(keys[2]), keys[2]))
	warm.awaitInvalidations(3)
	cold.awaitInvalidations(3)

	crash()
	for _, n := range []*node{warm, cold} {
		eventually(t, "L2 to serve again", func() bool {
			_, found, _ := n.Peek(ctx, keys[0])
			require.False(t, found)
			return n.client.CatchUp(ctx, "") == nil && n.client.Stats().OpenBreakers == 0
		})
	}
	rdb := redistest.Connect(t, r.d)
	eventually(t, "the log to be whole, with the old values back", func() bool {
		logged := fmt.Sprint(rdb.HVals(ctx, r.headKey()+":log").Val())
		return !slices.ContainsFunc(keys, func(key string) bool {
			return !strings.Contains(logged, ":"+key) || rdb.Exists(ctx, r.redisKey(key)).Val() == 0
		})
	})
	// A Peek leaves the old value in L2 for the next Client.
	late := r.node(patient)
	for _, n := range []*node{late, cold, warm} {
		for _, key := range keys {
			_, found, err := n.Peek(ctx, key)
			assert.NoError(t, err)
			assert.False(t, found, key)
		}
	}
	warm.catchUp()
	assert.Equal(t, len(untouched), warm.inL1(untouched))
	assert.Equal(t, []int{2, 2, 2}, []int{late.version(keys[0]), cold.version(keys[1]), warm.version(keys[2])})

	r.awaitMessages(warm, cold)
	require.NoError(t, warm.Set(ctx, keys[1], r.bump(keys[1])))
	cold.converges(keys[1], 3, in(maxStaleness))
}

var threeKeys = []string{"client", "helper", "script"}

func TestAClusterFailoverDoesNotUndoAPublish(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){
		"killed": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze, "demoted": func(*redistest.Server) {},
	} {
		for which, headShard := range map[string]bool{"with the head": true, "without the head": false} {
			t.Run(name+" "+which, func(t *testing.T) {
				t.Parallel()
				cluster := redistest.StartCluster(t, 1)
				r := newRig(t, cluster)
				primary := cluster.Owner(r.redisKey(r.keyOn(cluster, headShard)))
				replica := replicaOf(cluster, primary)
				keys := slices.DeleteFunc(keysLike("k%03d", 60), func(key string) bool { return cluster.Owner(r.redisKey(key)) != primary })
				undoPublishes(t, r, keys[:3], func() { primary.StallReplication(replica) }, func() {
					fail(primary)
					replica.Do("cluster", "failover", "takeover")
				})
			})
		}
	}
}

func TestASentinelFailoverDoesNotUndoAPublish(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"killed", "by an operator"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group := redistest.StartSentinel(t)
			undoPublishes(t, newRig(t, group), threeKeys, func() { group.Primary.StallReplication(group.Replica) }, func() {
				if name == "killed" {
					group.Primary.Kill()
				} else {
					group.Failover()
				}
				eventually(t, "Sentinel to name the new primary", func() bool { return group.Leader() == group.Replica.Addr })
			})
		})
	}
}

func TestARestartFromASnapshotDoesNotUndoAPublish(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, `rename-command info ""`)
	undoPublishes(t, newRig(t, server), threeKeys, server.Save, server.Restart)
}

func TestReshardingUnderLoad(t *testing.T) {
	cluster := redistest.StartCluster(t, 0)
	r := newRig(t, cluster, direct, noLag, budget(1<<10))
	nodes, keys := r.nodes(3), keysLike(l2.HashTag("user:1", "%d"), 60)
	nodes[0].warm(keys)
	// A read that came between a key's delete and its announcement would load it once more.
	var publishing sync.RWMutex
	var stop atomic.Bool
	var batches atomic.Int64
	readers := async(t, func() bool {
		harness.Together(len(nodes), func(i int) {
			for !stop.Load() {
				publishing.RLock()
				rows, err := nodes[i].GetMany(ctx, keys)
				publishing.RUnlock()
				assert.NoError(t, err)
				for _, key := range keys {
					assert.Equal(t, key, rows[key].Key)
				}
				batches.Add(1)
			}
		})
		return true
	})
	moves := 0
	for range 3 {
		cluster.MoveSlot(r.redisKey(keys[0]), func() {
			publishing.Lock()
			for _, n := range nodes {
				n.awaitIdle()
			}
			r.bump(keys[moves])
			nodes[0].publish(keys[moves])
			nodes[1].catchUp()
			nodes[2].catchUp()
			seen := batches.Load()
			publishing.Unlock()
			moves++
			eventually(t, "reads while the slot is split", func() bool { return batches.Load() > seen+3 })
		})
		cluster.MoveSlot(r.headKey(), func() { nodes[1].publish("other") })
	}
	stop.Store(true)
	readers()
	nodes[2].awaitProof()
	for i, key := range keys {
		want := map[bool]int{true: 2, false: 1}[i < moves]
		assert.Equal(t, want, nodes[2].version(key), key)
		assert.Equal(t, want, r.loadsOf(key), key)
	}
	assert.Zero(t, nodes[0].Stats().L2Errors+nodes[1].Stats().L2Errors+nodes[2].Stats().L2Errors)
}

func TestAClientSetToReadReplicasReadsPrimaries(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1)
	r := newRig(t, cluster, direct)
	a := r.node()
	readers := []*node{
		r.node(redisWith(func(o *redis.UniversalOptions) { o.ReadOnly = true })),
		r.node(redisWith(func(o *redis.UniversalOptions) { o.RouteRandomly = true })),
		r.node(redisWith(func(o *redis.UniversalOptions) { o.RouteByLatency = true })),
	}
	keys := keysLike("%d", 30)
	_, err := a.GetMany(ctx, keys)
	require.NoError(t, err)
	for _, primary := range cluster.Nodes[:3] {
		primary.StallReplication(replicaOf(cluster, primary))
	}
	for _, key := range keys {
		require.NoError(t, a.Set(ctx, key, r.bump(key)))
	}
	for _, b := range readers {
		b.awaitProof()
		for _, key := range keys {
			assert.Equal(t, tier.Item[row]{Value: row{key, 2, []string{"note"}}, Source: tier.FromL2}, ageless(b.item(key)))
		}
	}
}

func TestAReplicaIsNeverRead(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	r := newRig(t, group, direct)
	_, err := r.tryNode(patient, redisWith(func(o *redis.UniversalOptions) { o.ReadOnly = true }))
	assert.ErrorContains(t, err, "ReplicaOnly")

	a := r.node()
	a.version("k")
	group.Primary.StallReplication(group.Replica)
	r.bump("k")
	a.publish("k")
	r.d = group.Replica
	b := r.node(patient)
	assert.Equal(t, 2, b.version("k"))
	assert.Contains(t, b.log.String(), "READONLY")
}
