package tier_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/memredis"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// direct leaves go-redis at its defaults, with no proxy.
var direct = redisWith(func(o *redis.UniversalOptions) { o.Dialer = nil })

// An outage keeps Redis's data, so that an old value is there to come back.
type outage struct{ begin, end func(*redistest.Server) }

var outages = map[string]outage{
	"killed": {func(s *redistest.Server) { s.Save(); s.Kill() }, (*redistest.Server).Restart},
	"frozen": {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
}

// eachOutage runs a test in virtual time, on a Redis that is killed and on one that is frozen.
func eachOutage(t *testing.T, test func(t *testing.T, r *rig, begin, end func())) {
	for name, begin := range map[string]func(*memredis.Server){"killed": (*memredis.Server).Kill, "frozen": (*memredis.Server).Freeze} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t)
			test(t, r, func() { begin(r.memory()) }, r.memory().Resume)
		})
	}
}

// eachRealOutage is eachOutage for what depends on sockets, and on go-redis's defaults.
func eachRealOutage(t *testing.T, test func(t *testing.T, r *rig, begin, end func())) {
	t.Parallel()
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			test(t, newRig(t, server, direct, hasty), func() { o.begin(server) }, func() { o.end(server) })
		})
	}
}

func (n *node) awaitBreakers(open int) {
	n.t.Helper()
	eventually(n.t, "the breaker", func() bool { return n.client.Stats().OpenBreakers == open })
}

// usesL2Again waits for n to store a new key in Redis.
func (r *rig) usesL2Again(n *node) {
	r.t.Helper()
	start, limit := time.Now(), patience
	if r.virtual() {
		limit = 2 * time.Second
	}
	within(r.t, limit, "L2 to be used", func() bool {
		key := fmt.Sprint(time.Now().UnixNano())
		n.version(key)
		n.awaitIdle()
		return r.inL2(key)
	})
	r.t.Log("L2 in use after", time.Since(start))
}

func TestColdReadsDuringAnOutage(t *testing.T) {
	test := func(t *testing.T, r *rig, begin, end func()) {
		n := r.node(tagged)
		n.version("warm")
		n.awaitIdle()
		begin()
		harness.Together(4, func(i int) {
			for k := 0; n.client.Stats().OpenBreakers == 0; k++ {
				read := []func(string) int{n.version, n.batchVersion}[i%2]
				assert.Less(t, timed(func() { assert.Equal(t, 1, read(fmt.Sprint(i, "/", k))) }), r.oneTimeout())
				assert.Equal(t, tier.FromL1, n.item("warm").Source)
			}
		})
		assert.Less(t, timed(func() {
			for _, key := range keysLike("open/%d", 20) {
				n.version(key)
			}
		}), r.oneTimeout()/2, "an open breaker costs no wait")

		_, release := r.hold()
		joined := n.Stats().Coalesced
		callers := async(t, func() bool { harness.Together(50, func(int) { n.version("shared") }); return true })
		n.awaitJoiners(joined + 49)
		release()
		callers()
		assert.Equal(t, 1, r.loadsOf("shared"))

		time.Sleep(6 * time.Second) // past go-redis's own timeouts
		end()
		r.usesL2Again(n)
		assert.Equal(t, 1, strings.Count(n.log.String(), "node is failing"))
	}
	t.Run("virtual", func(t *testing.T) { eachOutage(t, test) })
	eachRealOutage(t, test)
}

func TestWarmKeysDuringAnOutage(t *testing.T) {
	eachOutage(t, func(t *testing.T, r *rig, begin, _ func()) {
		const loadTime = 20 * time.Millisecond
		busy, keys := r.node(), keysLike("%d", 200)
		_, err := busy.GetMany(ctx, keys)
		require.NoError(t, err)
		quiet := newRig(t, r.d)
		light := quiet.node()
		light.version("k")
		settle()

		r.always(taking(loadTime))
		quiet.always(taking(loadTime))
		begin()
		quiet.bump("k")
		lightTraffic := async(t, func() bool {
			light.converges("k", 2, in(maxStaleness+redisTimeout+loadTime))
			return true
		})
		for end := in(2 * maxStaleness); time.Now().Before(end); time.Sleep(loadTime) {
			for _, key := range keys {
				require.Equal(t, tier.FromL1, busy.item(key).Source)
			}
		}
		lightTraffic()
		assert.Equal(t, 4, r.mostAtOnce())
		assert.Greater(t, r.callCount(), 100)
	})
}

func TestOutageStalenessIsAHardLimit(t *testing.T) {
	eachOutage(t, func(t *testing.T, r *rig, begin, _ func()) {
		n := r.node(clientWith(func(c *tier.ClientConfig) { c.MaxStaleness, c.OutageStaleness = 200*time.Millisecond, time.Second }))
		n.version("k")
		begin()
		r.bump("k")
		time.Sleep(time.Second)
		assert.Equal(t, 2, n.version("k"))
	})
}

func TestALateCallerDoesNotTakeAResultThatIsTooOld(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, clientWith(func(c *tier.ClientConfig) {
			c.MaxStaleness, c.OutageStaleness = 100*time.Millisecond, 200*time.Millisecond
		}))
		a := r.node()
		a.proxy.BlackHole(faultproxy.All)
		held, release := r.hold()
		first := async(t, func() int { return a.version("k") })
		receive(t, held)
		r.bump("k")
		r.node().publish("k")
		time.Sleep(200 * time.Millisecond)
		second := async(t, func() int { return a.version("k") })
		a.awaitJoiners(1)
		release()
		assert.Equal(t, []int{1, 2}, []int{first(), second()})
	})
}

func TestADeadlineHoldsAgainstASilentRedis(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, patient)
		n := r.node()
		n.version("warm")
		n.proxy.BlackHole(faultproxy.All)
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		assert.Equal(t, 100*time.Millisecond, timed(func() {
			_, err := n.Get(ctx, "cold")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			_, err = n.Get(ctx, "warm")
			assert.NoError(t, err)
		}))
		n.proxy.Apply(faultproxy.All, faultproxy.Close)
		n.proxy.Cut(faultproxy.All) // or Close would be as patient
	})
}

func TestGoroutinesAndMemoryStayBoundedWhileRedisIsFrozen(t *testing.T) {
	server := redistest.Start(t)
	n := newRig(t, server, direct, timeout(redisTimeout), budget(1<<20), cacheWith(func(c *rowConfig) {
		c.LoadMany = nil // the rig's remembers every key
		c.Load = func(_ context.Context, key string) (row, error) { return row{Key: key}, nil }
	})).node()
	server.Freeze()
	defer server.Thaw()
	var next atomic.Int64
	hammer := func() (goroutines int, heap int64) {
		end := in(2 * time.Second)
		harness.Together(50, func(int) {
			for time.Now().Before(end) {
				n.version(fmt.Sprint(next.Add(1)))
			}
		})
		return len(libraryGoroutines()), harness.HeapInUse()
	}
	_, before := hammer()
	goroutines, after := hammer()
	assert.Greater(t, next.Load(), int64(5000))
	assert.Less(t, goroutines, 60)
	assert.Less(t, after-before, int64(2<<20))
}

func TestItStartsWhileRedisIsDown(t *testing.T) {
	eachOutage(t, func(t *testing.T, r *rig, begin, end func()) {
		begin()
		var n *node
		assert.Less(t, timed(func() { n = r.node() }), r.oneTimeout())
		assert.Equal(t, []int{1, 1, 1}, []int{n.version("k"), n.version("k"), r.loadsOf("k")})
		n.awaitBreakers(1)
		end()
		r.usesL2Again(n)
		r.awaitMessages(r.node(), n)
	})
}

func TestItStartsWhileAClusterIsOutOfReach(t *testing.T) {
	t.Parallel()
	r, proxy := onCluster(t, hasty), faultproxy.New(t)
	heal := proxy.Stall(faultproxy.All)
	n := r.node(redisWith(proxy.Route))
	assert.Less(t, timed(func() { n.batchVersion("k") }), r.oneTimeout())
	n.awaitBreakers(1)
	heal()
	r.usesL2Again(n)
	n.awaitBreakers(0)
}

func TestInvalidationsDuringAnOutageAreDeliveredAfterIt(t *testing.T) {
	eachOutage(t, func(t *testing.T, r *rig, begin, end func()) {
		a, b := r.node(tagged), r.node(tagged)
		keys := []string{"published", "set", "tag/k"}
		for _, key := range keys {
			a.version(key)
			b.version(key)
		}
		begin()
		r.bump("published")
		r.bump("tag/k")
		assert.ErrorIs(t, a.Publish(ctx, "published"), tier.ErrQueued)
		assert.ErrorIs(t, a.Set(ctx, "set", r.bump("set")), tier.ErrQueued)
		assert.ErrorIs(t, a.client.PublishTags(ctx, "tag"), tier.ErrQueued)
		assert.Equal(t, 3, a.client.Stats().Queued)
		assert.Equal(t, 2, a.version("published"))

		end()
		back := time.Now()
		for time.Since(back) < 2*time.Second {
			for _, key := range keys {
				require.Equal(t, 2, a.version(key), key)
			}
			time.Sleep(2 * time.Millisecond)
		}
		for _, key := range keys {
			assert.Equal(t, []int{2, 2}, []int{b.version(key), r.node(tagged).version(key)}, key)
		}
		assert.NoError(t, a.client.Close())
	})
}

func TestAnOverflowingQueueLosesNothing(t *testing.T) {
	r := newRig(t, redistest.Start(t), tagged)
	a, b := r.node(), r.node()
	b.version("first")
	b.version("tag/k")
	heal := a.proxy.Apply(faultproxy.All, faultproxy.Close)
	a.awaitBreakers(1)
	filler := keysLike("%d"+strings.Repeat("x", 8000), 5000)

	r.bump("first")
	assert.ErrorIs(t, a.Publish(ctx, append([]string{"first"}, filler...)...), tier.ErrQueued)
	r.bump("tag/k")
	assert.ErrorIs(t, a.client.PublishTags(ctx, append([]string{"tag"}, filler...)...), tier.ErrQueued)
	assert.Less(t, a.client.Stats().Queued, 5000)
	assert.Contains(t, a.log.String(), "too many queued invalidations")

	heal()
	eventually(t, "the queue to drain", func() bool { return a.client.Stats().Queued == 0 })
	b.awaitProof()
	assert.Equal(t, []int{2, 2}, []int{b.version("first"), b.version("tag/k")})
}

func TestCloseReportsWhatItCouldNotDeliver(t *testing.T) {
	eachOutage(t, func(t *testing.T, r *rig, begin, end func()) {
		lost, saved := r.node(), r.node()
		saved.version("k")
		begin()
		require.ErrorIs(t, lost.Publish(ctx, "a", "b"), tier.ErrQueued)
		assert.Less(t, timed(func() { assert.ErrorContains(t, lost.client.Close(), "left undelivered: 2") }), 3*time.Second)

		deadline, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		assert.Error(t, invalidation.Publish(deadline, r.rdb, invalidation.Message{Prefix: r.prefix, Cache: "row", Keys: []string{"a"}}))

		require.ErrorIs(t, saved.Publish(ctx, "k"), tier.ErrQueued)
		end()
		assert.NoError(t, saved.client.Close())
		eventually(t, "the key to be gone", func() bool { n, err := r.rdb.Exists(ctx, r.redisKey("k")).Result(); return err == nil && n == 0 })
	})
}

func TestOneSlowReplyLeavesTheBreakerShut(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		n := r.node()
		n.proxy.Hold(faultproxy.ReplyTo(r.redisKey("slow")))
		n.version("slow")
		assert.EqualValues(t, 1, n.Stats().L2Errors)
		for _, key := range keysLike("%d", 10) {
			n.version(key)
			n.awaitIdle()
			assert.True(t, r.inL2(key) && !r.leased(key))
		}
		assert.Empty(t, n.log.String())
	})
}

func TestAProcessShortOfCPUDoesNotTurnOnItsSource(t *testing.T) {
	r := onCluster(t, direct, timeout(redisTimeout))
	writer, a, b := r.node(patient), r.node(), r.node()
	keys := keysLike("%d", 1000)
	_, err := writer.GetMany(ctx, keys)
	require.NoError(t, err)
	writer.awaitIdle()
	r.always(taking(2 * time.Second))

	var stop atomic.Bool
	defer stop.Store(true)
	for range 6 * runtime.GOMAXPROCS(0) {
		go func() {
			for spinning := true; spinning; {
				spinning = !stop.Load()
			}
		}()
	}
	slowLoad := async(t, func() bool { harness.Together(2, func(i int) { []*node{a, b}[i].version("slow") }); return true })
	for i, end := 0, in(4*time.Second); time.Now().Before(end); i++ {
		a.version(keys[i%len(keys)])
	}
	slowLoad()
	assert.Equal(t, []int{2, 1}, []int{r.callCount(), r.loadsOf("slow")}, "no lease was stolen, and L2 served the rest")
	assert.NotContains(t, a.log.String()+b.log.String(), "node is failing")
}
