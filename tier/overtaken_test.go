package tier_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// An invalidator moves the key "t/k" to version 2, and tells the caches.
type invalidator struct {
	name       string
	local      bool // it goes through the node under test
	keepsLease bool
	run        func(r *rig, n *node, newRow row) error
}

func invalidators() (all []invalidator) {
	helper := func(m invalidation.Message) func(*rig, *node, row) error {
		return func(r *rig, _ *node, _ row) error {
			m.Prefix = r.prefix
			return invalidation.Publish(ctx, r.rdb, m)
		}
	}
	for _, local := range []bool{true, false} {
		all = append(all,
			invalidator{"Publish", local, false, func(_ *rig, n *node, _ row) error { return n.Publish(ctx, "t/k") }},
			invalidator{"Set", local, false, func(_ *rig, n *node, v row) error { return n.Set(ctx, "t/k", v) }},
			invalidator{"Clear", local, false, func(_ *rig, n *node, _ row) error { return n.Clear(ctx) }},
			invalidator{"PublishTags", local, true, func(_ *rig, n *node, _ row) error { return n.client.PublishTags(ctx, "t") }},
		)
	}
	return append(all,
		invalidator{"helper key", false, false, helper(invalidation.Message{Cache: "row", Keys: []string{"t/k"}})},
		invalidator{"helper all", false, false, helper(invalidation.Message{Cache: "row", All: true})},
		invalidator{"helper tag", false, true, helper(invalidation.Message{Tags: []string{"t"}})},
	)
}

// eachInvalidator gives a test the node under test, and a function that returns
// once that node has been told of version 2.
func eachInvalidator(t *testing.T, test func(t *testing.T, r *rig, a *node, inv invalidator, invalidate func()), options ...option) {
	for _, inv := range invalidators() {
		subBubble(t, fmt.Sprint(inv.name, ",local=", inv.local), func(t *testing.T) {
			r := inMemory(t, append(options, tagged, patient)...)
			a := r.node()
			via := a
			if !inv.local {
				via = r.node()
			}
			test(t, r, a, inv, func() {
				require.NoError(t, inv.run(r, via, r.bump("t/k")))
				if !inv.local {
					a.awaitInvalidations(1)
				}
			})
			a.awaitIdle()
			assert.Equal(t, 2, a.version("t/k"), "in L1")
			assert.Equal(t, 2, r.node().version("t/k"), "in L2")
		})
	}
}

func TestAnOvertakenLoadStaysInNeitherTier(t *testing.T) {
	for name, read := range map[string]func(*node, string) int{"Get": (*node).version, "GetMany": (*node).batchVersion} {
		t.Run(name, func(t *testing.T) {
			eachInvalidator(t, func(t *testing.T, r *rig, a *node, inv invalidator, invalidate func()) {
				held, release := r.hold()
				first := async(t, func() int { return read(a, "t/k") })
				receive(t, held)
				invalidate()
				second := async(t, func() int { return a.version("t/k") })
				if inv.keepsLease {
					eventually(t, "a flight of its own", func() bool { return a.Stats().LeaseWaits == 1 })
					release()
				}
				assert.Equal(t, 2, second(), "a later Get must not join the old load")
				release()
				assert.Equal(t, 1, first())
			})
		})
	}
}

func TestAnOvertakenRefreshIsDiscarded(t *testing.T) {
	eachInvalidator(t, func(t *testing.T, r *rig, a *node, _ invalidator, invalidate func()) {
		a.version("t/k")
		held, release := r.hold()
		time.Sleep(300 * time.Millisecond) // into the second half of its life
		assert.Equal(t, tier.FromL1, a.item("t/k").Source)
		receive(t, held)
		invalidate()
		release()
		eventually(t, "the refresh to end", func() bool { return a.Stats().Refreshes == 1 })
	}, ttl(600*time.Millisecond), cacheWith(func(c *rowConfig) { c.RefreshAhead = 0.5 }))
}

func TestAReplyOnTheWireIsNotKept(t *testing.T) {
	eachInvalidator(t, func(t *testing.T, r *rig, a *node, _ invalidator, invalidate func()) {
		r.store("t/k")
		held, release := a.proxy.Hold(faultproxy.ReplyTo("get\r\n", r.redisKey("t/k")))
		first := async(t, func() int { return a.version("t/k") })
		receive(t, held)
		invalidate()
		second := async(t, func() int { return a.version("t/k") })
		release()
		first()
		assert.Equal(t, 2, second())
	})
}

// Redis fences the fill, and that is all that the node has to go by.
func TestALateCallerDoesNotTakeAFencedResult(t *testing.T) {
	for _, inv := range invalidators()[4:] {
		subBubble(t, inv.name, func(t *testing.T) {
			r := inMemory(t, tagged, patient)
			a, b := r.node(), r.node()
			a.proxy.Stall(faultproxy.Subscribers)
			held, release := r.hold()
			first := async(t, func() int { return a.version("t/k") })
			receive(t, held)
			require.NoError(t, inv.run(r, b, r.bump("t/k")))
			second := async(t, func() int { return a.version("t/k") })
			a.awaitJoiners(1)
			release()
			assert.Equal(t, []int{1, 2, 2, 2}, []int{first(), second(), a.version("t/k"), b.version("t/k")})
		})
	}
}

func TestOwnWritesAreSeenAtOnce(t *testing.T) {
	test := func(t *testing.T, d redistest.Deployment) {
		r := newRig(t, d, patient)
		n := r.node()
		n.proxy.Stall(faultproxy.Subscribers)
		keys := keysLike("k%d", 100)
		for _, key := range keys {
			require.NoError(t, n.Set(ctx, key, row{Key: key, Version: -1}))
			require.NoError(t, n.Set(ctx, key, row{Key: key, Version: -2}))
			require.Equal(t, tier.Item[row]{Value: row{Key: key, Version: -2}, Source: tier.FromL1}, ageless(n.item(key)))
			n.publish(key)
			require.Equal(t, 1, n.version(key))
		}
		for _, key := range keys {
			require.Equal(t, 1, n.version(key))
		}
		require.ErrorIs(t, n.err("absent"), tier.ErrNotFound)
		require.NoError(t, n.Set(ctx, "absent", row{Key: "absent", Version: 7}))
		assert.Equal(t, 7, n.version("absent"))
	}
	redistest.OnBoth(t, test)
	t.Run("in-process", func(t *testing.T) { test(t, nil) })
}

func ageless(item tier.Item[row]) tier.Item[row] {
	item.Age = 0
	return item
}

func TestASetStaysInItsOwnL1(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a := r.node()
		require.NoError(t, a.Set(ctx, "k", r.bump("k")))
		a.awaitProof() // its announcement has come back
		assert.Equal(t, tier.FromL1, a.item("k").Source)
		assert.Equal(t, 2, r.node().version("k"))
		assert.Zero(t, r.callCount())
	})
}

func TestADelayedSetCannotLandAfterALaterPublish(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		require.NoError(t, a.Set(ctx, "other", row{})) // loads the scripts
		held, release := a.proxy.Hold(faultproxy.Request(r.redisKey("k"), "delayed"))
		delivered, _ := a.proxy.Hold(faultproxy.ReplyTo(r.redisKey("k"), "delayed"))
		set := async(t, func() error { return a.Set(ctx, "k", row{Key: "k", Version: -1, Notes: []string{"delayed"}}) })
		receive(t, held)
		_ = set() // it has timed out, and turned into a delete
		r.bump("k")
		b.publish("k")
		release()
		receive(t, delivered)
		assert.Equal(t, []int{2, 2}, []int{a.version("k"), b.version("k")})
	})
}

func TestASetThatCannotStoreStillInvalidates(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, cacheWith(func(c *rowConfig) {
			c.MaxValueBytes = 100
			c.TTLFor = func(_ string, v row) time.Duration { return time.Duration(v.Version) * time.Hour }
		}))
		a, b := r.node(), r.node()
		for i, c := range []struct {
			value row
			err   string
		}{{row{Version: 0}, ""}, {row{Version: 1, Notes: keysLike("%d", 100)}, "MaxValueBytes"}} {
			a.version("k")
			b.version("k")
			want := r.bump("k").Version
			if err := a.Set(ctx, "k", c.value); c.err == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.err)
			}
			b.awaitInvalidations(uint64(i + 1))
			assert.Equal(t, []int{want, want}, []int{a.version("k"), b.version("k")})
		}
	})
}

func TestACancelledPublishIsStillDelivered(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, patient)
		a, b := r.node(), r.node()
		a.version("k")
		b.version("k")
		r.bump("k")
		held, release := a.proxy.Hold(faultproxy.Request(r.redisKey("k")))
		cancellable, cancel := context.WithCancel(ctx)
		publish := async(t, func() error { return a.Publish(cancellable, "k") })
		receive(t, held)
		cancel()
		err := publish()
		assert.ErrorIs(t, err, tier.ErrQueued)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 2, a.version("k"), "it must keep away from the old value in L2")
		release()
		b.converges("k", 2, in(patience))
	})
}

func TestKeysMayHoldAnyBytes(t *testing.T) {
	r := onCluster(t, tagged)
	a, b := r.node(), r.node()
	keys := []string{"", " ", "*", "[a]?\\", "a:b", "{", "}{x}", "k1:x", "\r\n", "\x00\xff", "');return 1--", "é", strings.Repeat("k", 8192)}
	for _, key := range keys {
		b.version(key)
	}
	for i, key := range keys {
		r.bump(key)
		a.publish(key)
		b.awaitInvalidations(uint64(2*i + 1))
		assert.Equal(t, 2, b.version(key), "%.20q", key)
		r.bump(key)
		require.NoError(t, a.client.PublishTags(ctx, key))
		b.awaitInvalidations(uint64(2*i + 2))
		assert.Equal(t, 3, b.version(key), "%.20q", key)
	}
	for _, key := range keys {
		assert.Equal(t, 3, r.loadsOf(key), "an invalidation drops its own key only: %.20q", key)
	}
}

func TestAKeyPastTheLimitIsRefusedAndLosesNoOther(t *testing.T) {
	r := onCluster(t)
	n, long := r.node(), strings.Repeat("k", 8193)
	assert.ErrorContains(t, n.err(long), "8193 bytes, over the limit of 8192")
	assert.Less(t, len(n.err(long).Error()), 200)
	assert.ErrorContains(t, n.Set(ctx, long, row{}), "over the limit")
	assert.ErrorContains(t, n.client.PublishTags(ctx, long), "over the limit")
	rows, err := n.GetMany(ctx, []string{long, "k"})
	assert.ErrorContains(t, err, "over the limit")
	assert.Len(t, rows, 1)

	r.bump("k")
	assert.ErrorContains(t, n.Publish(ctx, long, "k"), "over the limit")
	assert.Equal(t, 2, n.version("k"))
	err = invalidation.Publish(ctx, r.rdb, invalidation.Message{Prefix: r.prefix, Cache: "row", Keys: []string{long, "k"}})
	assert.ErrorContains(t, err, "over the limit")
	assert.False(t, r.inL2("k"))
}

func TestTheHelperNamesWhatIsWrong(t *testing.T) {
	rdb := redistest.Connect(t, redistest.SharedServer())
	for want, m := range map[string]invalidation.Message{
		"Prefix is required":        {Cache: "c", Keys: []string{"k"}},
		"Message.Cache is required": {Prefix: "p", All: true},
		`Message.Cache is "*"`:      {Prefix: "p", Cache: "*", All: true},
	} {
		assert.ErrorContains(t, invalidation.Publish(ctx, rdb, m), want)
	}
	assert.ErrorContains(t, invalidation.Publish(ctx, nil, invalidation.Message{Prefix: "p"}), "nil")
}
