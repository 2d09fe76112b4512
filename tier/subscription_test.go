package tier_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// announceByLua runs the script that the manual gives to publishers in other languages.
func (r *rig) announceByLua(body string) {
	r.t.Helper()
	manual, err := os.ReadFile("../docs/wire-format.md")
	require.NoError(r.t, err)
	_, script, _ := strings.Cut(string(manual), "```lua\n")
	script, _, _ = strings.Cut(script, "```")
	require.NoError(r.t, r.rdb.Eval(ctx, script, []string{r.headKey()}, fmt.Sprintf("%016x", rand.Uint64()), r.headKey()+":0", body).Err())
}

// awaitMessages returns once b hears what a publishes.
func (r *rig) awaitMessages(a, b *node) {
	r.t.Helper()
	eventually(r.t, "a working subscription", func() bool {
		before := b.client.Stats().Invalidations
		_ = a.Publish(ctx, "ping") // it may fail while a recovers
		time.Sleep(20 * time.Millisecond)
		return b.client.Stats().Invalidations > before
	})
	b.awaitProof()
}

// recovers has a change "k", which b must serve within MaxStaleness whatever ails it.
func (r *rig) recovers(a, b *node) {
	r.t.Helper()
	version := r.bump("k").Version
	a.publish("k")
	start := time.Now()
	b.converges("k", version, start.Add(maxStaleness))
	r.t.Log("stale for", time.Since(start))
	r.awaitMessages(a, b)
}

func TestALostMessageEndsWithinMaxStaleness(t *testing.T) {
	t.Parallel()
	// Each fault keeps from b a change that has been made, or is about to be.
	for name, fault := range map[string]func(r *rig, server *redistest.Server, b *node){
		"cut": func(_ *rig, _ *redistest.Server, b *node) { b.proxy.Cut(faultproxy.Subscribers) },
		"black-holed": func(_ *rig, _ *redistest.Server, b *node) {
			b.proxy.BlackHole(b.proxy.Existing(faultproxy.Subscribers))
		},
		"stalled":   func(_ *rig, _ *redistest.Server, b *node) { b.proxy.Stall(b.proxy.Existing(faultproxy.Subscribers)) },
		"restarted": func(_ *rig, server *redistest.Server, _ *node) { server.Restart() },
		"over the output buffer limit": func(r *rig, server *redistest.Server, b *node) {
			server.Do("config", "set", "client-output-buffer-limit", "pubsub 256kb 0 0")
			heal := b.proxy.Stall(faultproxy.Subscribers)
			for server.Admin.Publish(ctx, r.headKey()+":0", strings.Repeat("x", 1000)).Val() > 1 {
				server.Admin.Eval(ctx, "for i = 1, 100 do redis.call('PUBLISH', ARGV[1], string.rep('x', 1000)) end", nil, r.headKey()+":0")
			}
			heal()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			r := newRig(t, server)
			a, b := r.node(), r.node()
			b.version("k")
			fault(r, server, b)
			r.recovers(a, b)
		})
	}
}

func TestLosingTheHeadEmptiesL1(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"flushall", "del"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			r := newRig(t, server)
			a, b := r.node(), r.node()
			b.version("k")
			b.awaitIdle()
			r.bump("k")
			server.Do(map[string][]any{"flushall": {"flushall"}, "del": {"del", r.headKey(), r.redisKey("k")}}[command]...)
			b.converges("k", 2, in(maxStaleness))
			r.awaitMessages(a, b)
			assert.EqualValues(t, 1, b.client.Stats().Gaps)
		})
	}
}

func TestItRecoversWhenOnlyTheOldConnectionsAreDead(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		r := newRig(t, d, hasty)
		a, b := r.node(), r.node()
		harness.Together(20, func(i int) { b.batchVersion(fmt.Sprint(i)) })
		// The application has used its whole pool, too.
		harness.Together(20, func(int) { b.rdb.Do(ctx, "blpop", r.headKey()+"list", 0.3) })
		b.version("k")
		b.awaitIdle()
		b.proxy.BlackHole(b.proxy.Existing(faultproxy.All))
		r.recovers(a, b)
	})
}

func TestWithNoSubscriptionAtAllItStaysCoherent(t *testing.T) {
	t.Parallel()
	r := onCluster(t)
	a, b := r.node(), r.node()
	b.proxy.BlackHole(faultproxy.Subscribers)
	for range 3 {
		b.version("k")
		version := r.bump("k").Version
		a.publish("k")
		b.converges("k", version, in(maxStaleness))
	}
}

func TestItConvergesAfterEveryCut(t *testing.T) {
	t.Parallel()
	r := onCluster(t)
	a, b := r.node(), r.node()
	for range 10 {
		b.version("k")
		require.Equal(t, 1, b.proxy.Cut(faultproxy.Subscribers))
		r.awaitMessages(a, b)
		v := r.bump("k")
		require.NoError(t, a.Set(ctx, "k", v))
		b.converges("k", v.Version, in(maxStaleness))
	}
}

func TestAReconnectThatMissedNothingKeepsL1Warm(t *testing.T) {
	t.Parallel()
	r := onCluster(t)
	n := r.node()
	n.version("k")
	n.proxy.Cut(faultproxy.All)
	eventually(t, "it to subscribe", func() bool { return strings.Contains(n.log.String(), "subscribed again") })
	n.awaitProof()
	time.Sleep(maxStaleness)
	assert.Equal(t, tier.FromL1, n.item("k").Source)
	assert.Zero(t, n.client.Stats().Gaps)
}

func TestSteadyWritesNeverEmptyL1(t *testing.T) {
	r := onCluster(t)
	nodes, end := r.nodes(3), in(2*maxStaleness)
	nodes[0].version("untouched")
	harness.Together(12, func(i int) {
		for time.Now().Before(end) {
			nodes[i%3].publish(fmt.Sprint(i))
		}
	})
	assert.Equal(t, tier.FromL1, nodes[0].item("untouched").Source)
	for _, n := range nodes {
		assert.Zero(t, n.client.Stats().Gaps)
		assert.Greater(t, n.client.Stats().Invalidations, uint64(1000))
	}
}

func TestMessagesThatArriveInPieces(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	r.prefix = "p"
	a, b, keys := r.node(), r.node(), keysLike("%d", 1000)
	_, err := b.GetMany(ctx, keys)
	require.NoError(t, err)
	b.proxy.Apply(faultproxy.Subscribers, faultproxy.Dribble)
	for _, key := range keys {
		r.bump(key)
		a.publish(key)
	}
	b.awaitInvalidations(1000)
	for _, key := range keys {
		require.Equal(t, 2, b.version(key))
	}
}

func TestAFailedAnnouncementIsRetried(t *testing.T) {
	t.Parallel()
	r := onCluster(t)
	a, b := r.node(), r.node()
	b.version("k")
	b.awaitIdle()
	heal := a.proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		if faultproxy.Request("c3:rowk1:k")(c) {
			return faultproxy.Close
		}
		return faultproxy.Pass
	})
	assert.ErrorIs(t, a.Set(ctx, "k", r.bump("k")), tier.ErrQueued)
	assert.Equal(t, []int{2, 1}, []int{a.version("k"), b.version("k")})
	heal()
	b.converges("k", 2, in(2*time.Second))
}

func TestFlappingUnderWritesKeepsNothingOld(t *testing.T) {
	r := onCluster(t, budget(64<<10))
	a, b, keys := r.node(), r.node(), keysLike("%d", 200)
	for round := range 5 {
		harness.Together(3, func(i int) {
			for _, key := range keys {
				if i == 0 {
					r.bump(key)
					a.publish(key)
					b.proxy.Cut(faultproxy.Subscribers)
				} else {
					b.version(key)
				}
			}
		})
		b.awaitProof()
		for _, key := range keys {
			require.Equal(t, round+2, b.version(key))
		}
	}
	assert.Zero(t, b.client.Stats().Gaps)
}
