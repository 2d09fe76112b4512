package tier_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// noLag keeps a value that is stale from healing as a provisional one.
var noLag = cacheWith(func(c *rowConfig) { c.SourceLag = tier.Off })

func (n *node) catchUp() {
	n.t.Helper()
	eventually(n.t, "it to catch up", func() bool { return n.client.CatchUp(ctx, "") == nil })
}

func (n *node) warm(keys []string) {
	n.t.Helper()
	_, err := n.GetMany(ctx, keys)
	require.NoError(n.t, err)
	n.awaitIdle()
}

// inL1 reads the keys, and returns how many were hits in L1.
func (n *node) inL1(keys []string) int {
	n.t.Helper()
	before := n.Stats().L1Hits
	n.warm(keys)
	return int(n.Stats().L1Hits - before)
}

func TestSubscribersThatAreCutOffKeepTheirL1(t *testing.T) {
	for name, cut := range map[string]faultproxy.Filter{"subscriptions": faultproxy.Subscribers, "all connections": faultproxy.All} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t, noLag)
			writer, readers := r.node(), r.nodes(2)
			untouched, written := keysLike("u%d", 200), keysLike("w%d", 100)
			var heals []func()
			for _, n := range readers {
				n.warm(untouched)
				n.warm(written)
				heals = append(heals, n.proxy.Apply(cut, faultproxy.Close))
				n.proxy.Cut(cut)
			}
			for _, key := range written {
				r.bump(key)
				writer.publish(key)
				time.Sleep(100 * time.Millisecond)
			}
			for i, n := range readers {
				heals[i]()
				n.catchUp()
				assert.Equal(t, len(untouched), n.inL1(untouched))
				for _, key := range written {
					require.Equal(t, 2, n.version(key))
				}
			}
		})
	}
}

// The replica is played by putting back, for a while, what each Publish has deleted.
func TestAValueThatALaggingReplicaServesIsNeverRead(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, noLag, tagged)
		a, b := r.node(), r.node()
		for i, key := range keysLike("%d/k", 100) {
			a.warm([]string{key})
			b.version(key)
			tag, _, _ := strings.Cut(key, "/")
			deleted, publish := r.redisKey(key), func() error { return a.Publish(ctx, key) }
			if i%2 == 0 {
				deleted, publish = r.prefix+"::tag:"+tag, func() error { return a.client.PublishTags(ctx, tag) }
			}
			old := r.rdb.Get(ctx, deleted).Val()
			r.bump(key)
			require.NoError(t, publish())
			require.NoError(t, r.rdb.Set(ctx, deleted, old, 50*time.Millisecond).Err())
			b.catchUp()
			require.Equal(t, []int{2, 2}, []int{a.version(key), b.version(key)}, key)
		}
	})
}

func TestTheSecondPassReloadsNothingValid(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, noLag, tagged)
		a, b, keys := r.node(), r.node(), keysLike("%d/k", 30)
		a.warm(keys)
		old := r.rdb.Get(ctx, r.redisKey("0/k")).Val()
		require.NoError(t, a.Clear(ctx))
		require.NoError(t, a.client.PublishTags(ctx, "all"))
		a.publish(keys...)
		b.catchUp()
		b.warm(keys[2:])
		require.NoError(t, a.Set(ctx, "1/k", r.bump("1/k")))
		require.NoError(t, r.rdb.Set(ctx, r.redisKey("0/k"), old, time.Hour).Err())

		time.Sleep(70 * time.Second)
		assert.False(t, r.inL2("0/k"))
		calls := r.callCount()
		r.node().warm(keys[1:])
		assert.Equal(t, calls, r.callCount())
	})
}

func TestAReplicaThatJoinsAndASlotThatMovesReloadNothing(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 0)
	r := newRig(t, cluster, direct, noLag, patient)
	a, b, keys := r.node(), r.node(), keysLike("%d", 200)
	a.publish(keysLike("%d", 20_000)...)
	a.warm(keys)
	b.catchUp()
	b.warm(keys)
	calls := r.callCount()

	cluster.Join().Do("cluster", "replicate", cluster.Owner(r.headKey()).Do("cluster", "myid"))
	cluster.Join()
	cluster.MoveSlot(r.headKey(), func() { a.publish("other") })
	cluster.MoveSlot(r.redisKey(keys[0]), func() {})
	for _, n := range []*node{a, b} {
		n.catchUp()
		assert.Equal(t, len(keys), n.inL1(keys))
	}
	r.node().warm(keys)
	assert.Equal(t, calls, r.callCount())
}

func TestUnrelatedTagsLeaveTaggedHitsAlone(t *testing.T) {
	r := newRig(t, redistest.Start(t), direct, tagged, patient)
	a, b, keys := r.node(), r.node(), keysLike("%d/k", 1000)
	b.warm(keys)
	for round := range 10 {
		require.NoError(t, a.client.PublishTags(ctx, keysLike(fmt.Sprint("other", round, "-%d"), 10_000)...))
	}
	b.catchUp()
	assert.Equal(t, len(keys), b.inL1(keys))
}

func TestTheNextRequestOnAnotherInstanceSeesTheWrite(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, noLag)
		a, b := r.node(), r.node()
		b.proxy.Delay(time.Millisecond)
		for i := range 200 {
			b.version("k")
			v := r.bump("k")
			if i%2 == 0 {
				a.publish("k")
			} else {
				require.NoError(t, a.Set(ctx, "k", v))
			}
			cookie := a.client.Position()
			require.NoError(t, b.client.CatchUp(ctx, cookie))
			require.Equal(t, v.Version, b.version("k"))
			require.Zero(t, timed(func() { require.NoError(t, b.client.CatchUp(ctx, cookie)) }), "no round trip when it is there")
		}
		for _, forged := range []string{"'; drop", "zzzzzz.1", "a.a"} {
			assert.Less(t, timed(func() { assert.Error(t, b.client.CatchUp(ctx, forged)) }), 5*time.Millisecond)
		}
		assert.Equal(t, tier.FromL1, b.item("k").Source)
	})
}

func TestSubscribersSpreadOverAClusterAndNothingPollsINFO(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 0)
	r := newRig(t, cluster, direct)
	nodes := r.nodes(30)
	for _, server := range cluster.Nodes {
		subscribers := strings.Count(server.Do("client", "list", "type", "pubsub").(string), "\n")
		assert.Less(t, subscribers, len(nodes)-1)
	}
	before := r.calls("info")
	nodes[0].publish("k")
	for _, n := range nodes[1:] {
		n.awaitInvalidations(1)
	}
	nodes[0].awaitProof()
	nodes[0].awaitProof()
	assert.Equal(t, before+2*len(cluster.Nodes), r.calls("info"), "only those with which the test counts")
}

// Each of these keeps the subscription from a Client, but not the log.
func TestTheLogWorksOnAnAwkwardRedis(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (server *redistest.Server, then func()){
		"full": func(t *testing.T) (*redistest.Server, func()) {
			server := redistest.Start(t)
			return server, func() { server.Do("config", "set", "maxmemory", 1) }
		},
		"checking slots": func(t *testing.T) (*redistest.Server, func()) { return redistest.StartSlotChecking(t), func() {} },
		"refusing PUBLISH": func(t *testing.T) (*redistest.Server, func()) {
			return redistest.Start(t, `rename-command publish ""`), func() {}
		},
		"refusing SUBSCRIBE": func(t *testing.T) (*redistest.Server, func()) {
			return redistest.Start(t, `rename-command subscribe ""`), func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, then := start(t)
			r := newRig(t, server, noLag)
			a, b, keys := r.node(), r.node(), keysLike("%d", 20)
			b.warm(keys)
			b.proxy.BlackHole(faultproxy.Subscribers)
			then()
			for _, pair := range [][]string{keys[:2], keys[2:4]} {
				r.bump(pair[0])
				r.bump(pair[1])
				a.publish(pair...)
				b.awaitProof()
				assert.Equal(t, []int{2, 2}, []int{b.version(pair[0]), b.version(pair[1])})
			}
			assert.Equal(t, len(keys[4:]), b.inL1(keys[4:]))
			if _, command, refused := strings.Cut(name, "refusing "); refused {
				assert.Equal(t, 1, strings.Count(strings.ToUpper(a.log.String()), "COMMAND="+command), a.log)
			}
		})
	}
}

func TestWithTheReleasedGrantsItWorksAndAsksForTheLog(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := newRig(t, server, noLag, patient)
	grants := "acl setuser default resetkeys resetchannels -@all ~" + r.prefix + ":* &" + r.prefix + ":* " +
		"+get +mget +getex +getrange +set +setrange +del +pttl +pexpire +scan +eval +evalsha +publish +subscribe +info +ping +select +acl"
	var command []any
	for word := range strings.FieldsSeq(grants) {
		command = append(command, word)
	}
	server.Do(command...)

	a, b := r.node(), r.node()
	b.warm([]string{"k", "untouched"})
	for version := 2; version < 5; version++ {
		r.bump("k")
		a.publish("k")
		require.NoError(t, b.client.CatchUp(ctx, a.client.Position()))
		require.Equal(t, version, b.version("k"))
	}
	assert.Equal(t, tier.FromL1, b.item("untouched").Source)
	assert.Equal(t, 1, strings.Count(b.log.String(), "+hget +hset +hdel"))
	assert.Zero(t, b.client.Stats().LogCovered)

	server.Do("acl", "setuser", "default", "+hget", "+hset", "+hdel")
	eventually(t, "the log to begin", func() bool { b.catchUp(); return b.client.Stats().LogCovered > 0 })
}
