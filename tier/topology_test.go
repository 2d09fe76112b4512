package tier_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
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
				r := newRig(t, cluster, direct)
				writer, a, b := r.node(), r.node(), r.node()
				keys := keysLike("%d", 150)
				_, err := writer.GetMany(ctx, keys)
				require.NoError(t, err)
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
					assert.Less(t, timed(func() { assert.Equal(t, tier.FromL2, b.item(key).Source) }), redisTimeout)
				}
				assert.Less(t, batch(), redisTimeout+slack)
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
	r := newRig(t, cluster, direct)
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
		assert.Less(t, timed(func() { late.batchVersion(key) }), redisTimeout+slack)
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

// undoPublish has a failover undo an acknowledged Publish. failOver returns once
// the new primary serves.
func undoPublish(t *testing.T, r *rig, key string, primary, replica *redistest.Server, failOver func()) {
	a, b := r.node(direct), r.node(direct)
	a.version(key)
	b.version(key)
	primary.StallReplication(replica)
	r.bump(key)
	a.publish(key)
	b.converges(key, 2, in(maxStaleness))
	require.Len(t, replica.Admin.Keys(ctx, r.redisKey(key)).Val(), 1, "the replica must have missed it")

	failOver()
	serving := time.Now()
	within(t, 2*time.Second, "the old value to go", func() bool {
		e, _ := replica.Admin.Get(ctx, r.redisKey(key)).Result()
		return !strings.Contains(e, key+"\x01")
	})
	t.Log("gone after", time.Since(serving))
	time.Sleep(time.Until(serving.Add(2 * time.Second)))
	assert.Equal(t, []int{2, 2, 2}, []int{a.version(key), b.version(key), r.node(direct).version(key)})

	r.awaitMessages(a, b)
	require.NoError(t, a.Set(ctx, key, r.bump(key)))
	b.converges(key, 3, in(maxStaleness))
}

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
				key := r.keyOn(cluster, headShard)
				primary := cluster.Owner(r.redisKey(key))
				replica := replicaOf(cluster, primary)
				undoPublish(t, r, key, primary, replica, func() {
					fail(primary)
					time.Sleep(time.Second) // a cluster takes a while to notice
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
			undoPublish(t, newRig(t, group), "k", group.Primary, group.Replica, func() {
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
	server := redistest.Start(t)
	r := newRig(t, server, direct)
	a := r.node()
	a.version("k")
	server.Save()
	r.bump("k")
	a.publish("k")
	server.Restart()
	time.Sleep(2 * time.Second)
	assert.Equal(t, []int{2, 2}, []int{a.version("k"), r.node().version("k")})
}

func TestReshardingUnderLoad(t *testing.T) {
	cluster := redistest.StartCluster(t, 0)
	r := newRig(t, cluster, direct, budget(1<<10), clientWith(func(c *tier.ClientConfig) { c.RedisTimeout = 2 * time.Second }))
	nodes, keys := r.nodes(3), keysLike(l2.HashTag("user:1", "%d"), 60)
	var stop atomic.Bool
	var batches atomic.Int64
	readers := async(t, func() bool {
		harness.Together(len(nodes), func(i int) {
			for !stop.Load() {
				rows, err := nodes[i].GetMany(ctx, keys)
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
			seen := batches.Load()
			r.bump(keys[moves])
			nodes[0].publish(keys[moves])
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
		assert.Equal(t, []int{want, want}, []int{nodes[2].version(key), r.loadsOf(key)}, key)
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
