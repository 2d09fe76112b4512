package tier_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func (n *node) cancellableGet(key string) (cancel func(), result func() error) {
	ctx, cancel := context.WithCancel(ctx)
	return cancel, async(n.t, func() error { _, err := n.Get(ctx, key); return err })
}

func TestACancelledCallerFailsNoOneElse(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		n := r.node()
		held, release := r.hold()
		cancelFirst, first := n.cancellableGet("k")
		receive(t, held)
		cancelFollower, follower := n.cancellableGet("k")
		others := async(t, func() bool { harness.Together(48, func(int) { assert.Equal(t, 1, n.version("k")) }); return true })
		n.awaitJoiners(49)

		cancelFirst()
		assert.ErrorIs(t, first(), context.Canceled)
		cancelFollower()
		assert.ErrorIs(t, follower(), context.Canceled)
		newcomer := async(t, func() int { return n.version("k") })
		n.awaitJoiners(50)
		release()
		others()
		assert.Equal(t, []int{1, 1}, []int{newcomer(), r.loadsOf("k")})
		n.awaitIdle()
		assert.False(t, r.leased("k"))
	})
}

func TestACallerThatLeavesDuringARedisStepFailsNoOneElse(t *testing.T) {
	for step, command := range map[string]string{"read": "get\r\n", "claim": "nx"} {
		subBubble(t, step, func(t *testing.T) {
			r := inMemory(t, patient)
			a := r.node()
			held, release := a.proxy.Hold(faultproxy.Request(command, r.redisKey("k")))
			cancel, first := a.cancellableGet("k")
			receive(t, held)
			second := async(t, func() int { return a.version("k") })
			a.awaitJoiners(1)
			cancel()
			assert.ErrorIs(t, first(), context.Canceled)
			release()
			assert.Equal(t, []int{1, 1, 1}, []int{second(), r.node().version("k"), r.loadsOf("k")})
		})
	}
}

func TestAnOrphanLeaseExpires(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		_, release := a.proxy.Hold(faultproxy.Request("nx", r.redisKey("k")))
		assert.Equal(t, 1, a.version("k"), "without the lease, after RedisTimeout")
		release()
		eventually(t, "the late claim", func() bool { return r.leased("k") })
		assert.Less(t, timed(func() { b.version("k") }), 1610*time.Millisecond)
	})
}

func TestALostReplyToAClaimDoesNotMakeItWaitForItself(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		r := newRig(t, d, patient)
		n := r.node()
		dropped := n.proxy.Drop(faultproxy.ReplyTo("nx", r.redisKey("k")))
		assert.Equal(t, 1, n.version("k"))
		receive(t, dropped)
		assert.Zero(t, n.Stats().LeaseWaits)
		assert.Equal(t, []int{1, 1}, []int{r.node().version("k"), r.loadsOf("k")})
	})
}

var crashes = map[string]func(context.Context) error{
	"panicked: boom": func(context.Context) error { panic("boom") },
	"Goexit":         func(context.Context) error { runtime.Goexit(); return nil },
}

func TestALoaderThatCrashesIsAnError(t *testing.T) {
	for want, crash := range crashes {
		subBubble(t, want, func(t *testing.T) {
			r := inMemory(t)
			n := r.node()
			_, release := r.hold(crash)
			all := async(t, func() bool {
				harness.Together(10, func(int) {
					if err := n.err("k"); assert.ErrorContains(t, err, want) && want != "Goexit" {
						assert.ErrorContains(t, err, "caller_test.go", "the stack")
					}
				})
				return true
			})
			n.awaitJoiners(9)
			release()
			all()
			n.awaitIdle()
			assert.False(t, r.inL2("k"), "no lease may be left")
			assert.Equal(t, 1, n.version("k"))
			assert.EqualValues(t, 1, n.Stats().LoadErrors)
		})
	}
}

func TestARefreshThatCrashesKeepsTheValue(t *testing.T) {
	for _, crash := range crashes {
		inProcess(t, func(t *testing.T, r *rig, n *node) {
			n.version("k")
			r.once(crash)
			time.Sleep(59 * time.Minute)
			n.version("k")
			synctest.Wait()
			assert.Equal(t, tier.FromL1, n.item("k").Source)
			assert.EqualValues(t, 1, n.Stats().RefreshErrors)
		})
	}
}

type unencodable struct{ codec.Codec }

func (unencodable) Marshal(any) ([]byte, error) { return nil, errors.New("unencodable") }

// With polling off, only a release that is announced lets b go on.
func TestEveryWayOutOfALoadReleasesTheLease(t *testing.T) {
	for name, c := range map[string]struct {
		end    func(context.Context) error
		config func(*rowConfig)
	}{
		"an error":    {failing(errors.New("broken")), func(*rowConfig) {}},
		"a panic":     {crashes["panicked: boom"], func(*rowConfig) {}},
		"not found":   {failing(tier.ErrNotFound), func(c *rowConfig) { c.NotFoundTTL = tier.Off }},
		"unencodable": {failing(nil), func(c *rowConfig) { c.Codec = unencodable{codec.JSON} }},
		"oversized":   {failing(nil), func(c *rowConfig) { c.MaxValueBytes = 2 }},
		"no TTL":      {failing(nil), func(c *rowConfig) { c.TTLFor = func(string, row) time.Duration { return 0 } }},
		"a TTLFor panic": {failing(nil), func(c *rowConfig) {
			c.TTLFor = func(string, row) time.Duration { panic("boom") }
		}},
		"a timeout":     {taking(2 * time.Second), func(c *rowConfig) { c.LoadTimeout = 500 * time.Millisecond }},
		"a failed fill": {failing(nil), func(*rowConfig) {}},
	} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t)
			a, b := r.node(cacheWith(c.config)), r.node()
			tier.StopPolling(b.client)
			if name == "a failed fill" {
				a.proxy.Hold(faultproxy.Request(r.redisKey("k"), "note"))
			}
			held, release := r.hold(c.end)
			first := async(t, func() error { return a.err("k") })
			receive(t, held)
			second := async(t, func() int { return b.version("k") })
			eventually(t, "b to wait", func() bool { return b.Stats().LeaseWaits == 1 })
			release()
			_ = first()
			assert.Equal(t, 1, second())
			assert.Equal(t, 2, r.loadsOf("k"))
		})
	}
}

func TestInheritValuesGivesTheLoaderValuesButNotTheDeadline(t *testing.T) {
	type key struct{}
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		r.once(func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 30*time.Second, time.Until(deadline))
			assert.Equal(t, "value", ctx.Value(key{}))
			time.Sleep(2 * time.Second)
			return ctx.Err()
		})
		ctx, cancel := context.WithTimeout(context.WithValue(ctx, key{}, "value"), time.Second)
		defer cancel()
		assert.Equal(t, time.Second, timed(func() {
			_, err := n.Get(ctx, "k")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}))
		assert.Equal(t, []int{1, 1}, []int{n.version("k"), r.loadsOf("k")})
	}, cacheWith(func(c *rowConfig) { c.InheritValues = true }))
}

func TestAHungSourceGetsAtMostMaxLoadsCalls(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		r.always(taking(time.Minute)) // it ignores its context
		assert.Equal(t, 30*time.Second, timed(func() {
			harness.Together(100, func(i int) {
				err := n.err(fmt.Sprint(i))
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorContains(t, err, "LoadTimeout")
			})
		}))
		assert.Equal(t, 32, r.callCount())
		r.always(nil)
		time.Sleep(25 * time.Second)
		assert.Equal(t, 5*time.Second, timed(func() { n.version("k") }), "it waits for a call to return")
	}, oneByOne)
}

func TestGetOrLoadRunsOnlyWhileItsCallerWaits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		n := r.node(cacheWith(func(c *rowConfig) { c.Load, c.LoadMany = nil, nil }))
		assert.ErrorContains(t, n.err("k"), "no Load or LoadMany")

		leaving, leave := context.WithCancel(ctx)
		started, stopped := make(chan struct{}), make(chan struct{})
		first := async(t, func() error {
			_, err := n.GetOrLoad(leaving, "k", func(ctx context.Context) (row, error) {
				close(started)
				<-ctx.Done()
				close(stopped)
				return row{}, errors.New("the transaction was rolled back")
			})
			return err
		})
		receive(t, started)
		second := async(t, func() row {
			got, err := n.GetOrLoad(ctx, "k", func(context.Context) (row, error) { return row{Version: 7}, nil })
			assert.NoError(t, err)
			return got
		})
		n.awaitJoiners(1)
		leave()
		assert.ErrorIs(t, first(), context.Canceled)
		receive(t, stopped)
		assert.Equal(t, 7, second().Version, "it takes over with its own function")
		assert.Equal(t, []uint64{0, 0}, []uint64{n.Stats().LeaseWaits, n.Stats().LoadErrors})
	})
}

func TestGetOrLoadRefreshesBeforeItReturns(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		get := func() int {
			var returned atomic.Bool
			defer returned.Store(true)
			got, err := n.GetOrLoad(ctx, "k", func(ctx context.Context) (row, error) {
				time.Sleep(time.Second)
				assert.False(t, returned.Load(), "its transaction is closed")
				return r.load(ctx, "k")
			})
			require.NoError(t, err)
			return got.Version
		}
		get()
		r.bump("k")
		time.Sleep(55 * time.Minute)
		r.once(failing(errors.New("broken")))
		assert.Equal(t, 1, get(), "the good entry survives")
		assert.EqualValues(t, 1, n.Stats().RefreshErrors)
		time.Sleep(time.Second)
		assert.Equal(t, 2, get())
	})
}

func TestPeekNeverLoadsOrWaits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		peek := func(n *node, key string) (version int) {
			got, found, err := n.Peek(ctx, key)
			require.NoError(t, err)
			require.Equal(t, got.Version != 0, found)
			return got.Version
		}
		assert.Zero(t, peek(a, "k"))
		held, release := r.hold()
		get := async(t, func() int { return a.version("k") })
		receive(t, held)
		assert.Zero(t, peek(a, "k")+peek(b, "k"))
		release()
		assert.Equal(t, []int{1, 1, 1, 1}, []int{get(), peek(a, "k"), peek(b, "k"), r.callCount()})
		assert.Equal(t, []tier.Source{tier.FromL1, tier.FromL1}, []tier.Source{a.item("k").Source, b.item("k").Source})
		require.ErrorIs(t, a.err("absent"), tier.ErrNotFound)
		assert.Zero(t, peek(a, "absent")+peek(b, "absent"))
	})
}

// nesting makes the load of "a>b" read "b" through the cache that target returns.
func nesting(r *rig, target func() *node) option {
	return cacheWith(func(c *rowConfig) {
		c.MaxLoads, c.LoadMany = 2, nil
		c.Load = func(ctx context.Context, key string) (row, error) {
			got, err := r.load(ctx, key)
			if _, inner, nested := strings.Cut(key, ">"); nested && err == nil {
				_, err = target().Get(ctx, inner)
			}
			return got, err
		}
	})
}

func TestLoadersThatCallGetDoNotDeadlock(t *testing.T) {
	t.Run("one cache", func(t *testing.T) {
		r := onCluster(t, patient)
		r.always(taking(time.Millisecond))
		var nodes [2]*node
		for i := range nodes {
			nodes[i] = r.node(nesting(r, func() *node { return nodes[i] }))
		}
		// The inner keys are also asked for directly, and queue behind their dependants.
		harness.Together(120, func(i int) { nodes[i%2].version([]string{"a>b>", "b>", ""}[i/40] + fmt.Sprint(i%40/2)) })
	})
	t.Run("two caches that need each other", func(t *testing.T) {
		r := newRig(t, nil)
		r.always(taking(time.Millisecond))
		var nodes [2]*node
		for i := range nodes {
			nodes[i] = r.node(nesting(r, func() *node { return nodes[1-i] }))
		}
		harness.Together(40, func(i int) { nodes[i%2].version(fmt.Sprint("a>", i)) })
	})
}

func TestALoadThatIsWaitedForBorrowsTheWaitersSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		var n *node
		n = r.node(nesting(r, func() *node { return n }))
		r.always(taking(time.Second))
		harness.Together(3, func(i int) {
			time.Sleep(time.Duration(i) * time.Millisecond) // "k" comes last, and finds no slot
			n.version([]string{"a>k", "b>k", "k"}[i])
		})
		assert.Equal(t, 1, r.loadsOf("k"))
	})
}

func TestAnInnerCacheKeepsItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, outer := newRig(t, nil), newRig(t, nil)
		inner.always(taking(time.Second))
		leaf := inner.node(cacheWith(func(c *rowConfig) { c.MaxLoads = 1 }))
		n := outer.node(nesting(outer, func() *node { return leaf }))
		harness.Together(6, func(i int) { n.version(fmt.Sprint("a>", i)) })
		assert.Equal(t, 1, inner.mostAtOnce())
	})
}

func TestACycleIsAnError(t *testing.T) {
	var n *node
	n = onCluster(t).node(cacheWith(func(c *rowConfig) {
		c.Load = func(ctx context.Context, key string) (row, error) {
			return n.Get(ctx, map[string]string{"self": "self", "x": "y", "y": "x"}[key])
		}
	}))
	assert.ErrorContains(t, n.err("self"), `the load of "self" needs its own result`)
	assert.ErrorContains(t, n.err("x"), `the load of "x" needs its own result`)
}

func TestAnotherCachesNotFoundIsNotThisOnes(t *testing.T) {
	inner, outer := onCluster(t).node(), onCluster(t)
	n := outer.node(nesting(outer, func() *node { return inner }))
	for range 2 {
		err := n.err("order>absent customer")
		assert.ErrorContains(t, err, "not found")
		assert.NotErrorIs(t, err, tier.ErrNotFound)
	}
	assert.Equal(t, 2, outer.callCount())
}
