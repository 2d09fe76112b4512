package tier_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/memredis"
	"github.com/tiercache/tiercache/tier"
	"github.com/tiercache/tiercache/xfetch"
)

// inProcess runs a test in virtual time, with no Redis, a TTL of an hour and no jitter.
func inProcess(t *testing.T, test func(*testing.T, *rig, *node), options ...option) {
	bubble(t, func(t *testing.T) {
		r := newRig(t, nil, ttl(time.Hour))
		test(t, r, r.node(options...))
	})
}

var noRefresh = cacheWith(func(c *rowConfig) { c.Beta, c.RefreshAhead = tier.Off, tier.Off })

func (r *rig) envelope(key string) xfetch.Envelope {
	r.t.Helper()
	e, err := xfetch.Decode(r.rdb.Get(ctx, r.redisKey(key)).Val())
	require.NoError(r.t, err)
	return e
}

func TestTTLIsAnUpperBound(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("k")
		r.bump("k")
		time.Sleep(time.Hour - 1)
		assert.Equal(t, tier.Item[row]{Value: row{"k", 1, []string{"note"}}, Source: tier.FromL1, Age: time.Hour - 1}, n.item("k"))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 2, n.version("k"))
	}, noRefresh)
}

func TestTTLForIsHonouredAlikeInBothTiers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		lives := []time.Duration{-1, 0, 500 * time.Microsecond, 500 * time.Millisecond, 100 * time.Hour}
		r := inMemory(t, noRefresh, cacheWith(func(c *rowConfig) {
			c.TTLFor = func(key string, _ row) time.Duration { d, _ := time.ParseDuration(key); return d }
		}))
		n := r.node()
		for _, life := range lives {
			key := life.String()
			assert.Equal(t, 1, n.version(key))
			for tier.Flights(n.Cache) > 0 {
				time.Sleep(memredis.RoundTrip)
			}
			left := r.rdb.PTTL(ctx, r.redisKey(key)).Val()
			assert.LessOrEqual(t, left, min(max(life, time.Millisecond), time.Hour), key)
			assert.NotEqual(t, time.Duration(-1), left, "%s has no TTL", key)
		}
		time.Sleep(501 * time.Millisecond)
		for _, life := range lives {
			key, kept := life.String(), life > time.Hour
			assert.Equal(t, kept, r.inL2(key), key)
			assert.Equal(t, kept, n.item(key).Source == tier.FromL1, key)
		}
	})
}

func TestAnExpiredEnvelopeIsAMissWhateverItsRedisTTL(t *testing.T) {
	r := onCluster(t)
	r.store("k")
	e := r.envelope("k")
	e.Expiry = time.Now()
	r.rdb.Set(ctx, r.redisKey("k"), e.Encode(), 0)
	assert.Equal(t, tier.FromLoader, r.node().item("k").Source)
}

func TestJitterSpreadsEntriesWrittenTogether(t *testing.T) {
	r := onCluster(t, patient)
	n, rows := r.node(), map[string]row{}
	for _, key := range keysLike("set%d", 200) {
		rows[key] = row{Key: key}
	}
	require.NoError(t, n.SetMany(ctx, rows))
	_, err := n.GetMany(ctx, keysLike("loaded%d", 200))
	require.NoError(t, err)
	n.awaitIdle()
	for _, format := range []string{"set%d", "loaded%d"} {
		minutes := map[int]bool{}
		for _, key := range keysLike(format, 200) {
			life := r.envelope(key).Life
			minutes[int(life.Minutes())] = true
			assert.InDelta(t, life, r.rdb.PTTL(ctx, r.redisKey(key)).Val(), float64(patience))
		}
		assert.Equal(t, map[int]bool{54: true, 55: true, 56: true, 57: true, 58: true, 59: true}, minutes, format)
	}
}

func TestL1TTLCatchesADeleteByHand(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, cacheWith(func(c *rowConfig) { c.L1TTL = time.Second }))
		n := r.node()
		require.NoError(t, n.Set(ctx, "set", row{Key: "set", Version: 1}))
		n.version("get")
		n.batchVersion("batch")
		for _, key := range []string{"set", "get", "batch"} {
			r.bump(key)
			r.rdb.Del(ctx, r.redisKey(key))
		}
		time.Sleep(time.Second)
		assert.Equal(t, []int{2, 2, 2}, []int{n.version("set"), n.version("get"), n.batchVersion("batch")})
	})
}

func TestAKeyInUseIsReadAgainFromL2InTheBackground(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, cacheWith(func(c *rowConfig) { c.L1TTL = time.Second }))
		n := r.node()
		n.version("k")
		for end := in(3 * time.Second); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
			require.Equal(t, tier.FromL1, n.item("k").Source)
		}
		assert.Equal(t, 1, r.loadsOf("k"))
	})
}

func TestTheLoadTimeTravelsThroughL2(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, ttl(3*time.Second), cacheWith(func(c *rowConfig) { c.RefreshAhead = tier.Off }))
		a, b := r.node(), r.node()
		for _, d := range []time.Duration{200 * time.Microsecond, 5 * time.Millisecond, 900 * time.Millisecond} {
			r.once(taking(d))
			a.version(d.String())
			a.awaitIdle()
			assert.GreaterOrEqual(t, r.envelope(d.String()).Delta, d)
		}
		// b has never timed a load, and yet it refreshes the slow key early.
		expiry := r.envelope("900ms").Expiry
		eventually(t, "a refresh", func() bool { b.version("900ms"); return b.Stats().Refreshes == 1 })
		assert.InDelta(t, time.Second, time.Until(expiry), float64(500*time.Millisecond))
	})
}

// Reads come once, at one load time before expiry, so 1/e of them should refresh.
func TestRefreshesFollowXFetch(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		keys := keysLike("%d", 3000)
		r.always(taking(10 * time.Second))
		_, err := n.GetMany(ctx, keys)
		require.NoError(t, err)
		r.always(nil)
		time.Sleep(time.Hour - 10*time.Second)
		for _, key := range keys {
			n.version(key)
			synctest.Wait()
		}
		assert.InDelta(t, 0.368, float64(n.Stats().Refreshes)/3000, 0.05)
	}, cacheWith(func(c *rowConfig) { c.RefreshAhead = tier.Off }))
}

func TestARefreshHappensInEveryCycle(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, ttl(600*time.Millisecond), cacheWith(func(c *rowConfig) { c.RefreshAhead = 0.5 }))
		n := r.node()
		n.version("k")
		// The reads are cancelled from the start, which must not stop their refreshes.
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		for end := in(3 * time.Second); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
			_, err := n.Get(cancelled, "k")
			require.NoError(t, err)
		}
		assert.GreaterOrEqual(t, r.loadsOf("k"), 6)
		n.awaitIdle()
		assert.False(t, r.leased("k"))
	})
}

func TestABatchIsRefreshedAsABatch(t *testing.T) {
	inProcess(t, func(t *testing.T, _ *rig, n *node) {
		for range 2 {
			items, err := n.GetItems(ctx, keysLike("%d", 50))
			require.NoError(t, err)
			require.Len(t, items, 50)
			time.Sleep(55 * time.Minute)
		}
		assert.Equal(t, []uint64{2, 50, 50}, []uint64{n.Stats().Loads, n.Stats().Refreshes, n.Stats().L1Hits})
	})
}

func TestAStuckRefreshServesNothingExpired(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("k")
		time.Sleep(time.Hour - 10*time.Second)
		r.once(taking(time.Hour))
		n.version("k")
		time.Sleep(10 * time.Second)
		assert.Equal(t, 20*time.Second, timed(func() { assert.ErrorContains(t, n.err("k"), "LoadTimeout") }))
		r.bump("k")
		r.once(taking(25 * time.Second))
		_, err := n.Get(ctx, "k")
		require.NoError(t, err)
		assert.Equal(t, tier.Item[row]{Value: row{"k", 2, []string{"note"}}, Source: tier.FromL1}, n.item("k"), "a slow result is stored")
	})
}

func TestRefreshesBackOffAndAreShed(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		keys := keysLike("%d", 10)
		_, err := n.GetMany(ctx, keys)
		require.NoError(t, err)
		time.Sleep(55 * time.Minute)
		r.always(failing(errors.New("broken")))
		for range 6000 {
			n.version("0")
			time.Sleep(10 * time.Millisecond)
		}
		assert.InDelta(t, 12, r.loadsOf("0"), 3, "in a minute")

		r.always(taking(time.Second))
		for _, key := range keys[1:] {
			assert.Zero(t, timed(func() { n.version(key) }))
		}
		time.Sleep(time.Minute)
		assert.Equal(t, []uint64{2, 7}, []uint64{n.Stats().Refreshes, n.Stats().RefreshesShed})
	}, cacheWith(func(c *rowConfig) { c.MaxLoads = 2 }), oneByOne)
}

func TestARefreshThatStoresNothingRemovesTheOldValue(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, ttl(2*time.Second), cacheWith(func(c *rowConfig) { c.NotFoundTTL, c.RefreshAhead = tier.Off, 0.5 }))
		n := r.node()
		n.version("k")
		r.always(failing(tier.ErrNotFound))
		time.Sleep(time.Second)
		n.version("k")
		n.awaitIdle()
		assert.False(t, r.inL2("k"))
		assert.ErrorIs(t, n.err("k"), tier.ErrNotFound)
	})
}

func TestWallClockSkewBreaksNoPromise(t *testing.T) {
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		subBubble(t, fmt.Sprint(skew), func(t *testing.T) {
			r := inMemory(t, ttl(10*time.Minute))
			right, skewed := r.node(), r.node()
			tier.SkewWallClock(skewed.client, skew)
			for i, pair := range [][2]*node{{right, skewed}, {skewed, right}} {
				key, holder, waiter := fmt.Sprint(i), pair[0], pair[1]
				held, release := r.hold()
				first := async(t, func() int { return holder.version(key) })
				receive(t, held)
				second := async(t, func() int { return waiter.version(key) })
				eventually(t, "it to respect the lease", func() bool { return waiter.Stats().LeaseWaits == 1 })
				assert.Equal(t, 1, r.loadsOf(key))
				release()
				assert.Equal(t, []int{1, 1}, []int{first(), second()})
				waiter.awaitIdle()
				assert.LessOrEqual(t, r.rdb.PTTL(ctx, r.redisKey(key)).Val(), 10*time.Minute)

				r.bump(key)
				holder.publish(key)
				waiter.awaitInvalidations(1)
				assert.Equal(t, 2, waiter.version(key))
			}
		})
	}
}
