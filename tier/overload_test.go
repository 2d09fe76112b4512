package tier_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/memredis"
	"github.com/tiercache/tiercache/tier"
)

var fullSize = flag.Bool("full-size", false, "run the tests of overload and of long outages with all their keys")

// pooled is a source that answers in 50 ms on each of its connections.
func pooled(connections int) func(context.Context) error {
	pool := make(chan struct{}, connections)
	return func(ctx context.Context) error {
		select {
		case pool <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		time.Sleep(50 * time.Millisecond)
		<-pool
		return nil
	}
}

func TestInAStormTheSourceWorksForCallersWhoStillWait(t *testing.T) {
	const storm, deadline = 4 * time.Second, 500 * time.Millisecond
	reads := map[string]func(r *rig, n *node, key string) error{
		"deadline": func(_ *rig, n *node, key string) error { return n.errWithin(deadline, key) },
		// So it is in an HTTP server whose clients hang up.
		"cancelled": func(_ *rig, n *node, key string) error {
			ctx, cancel := context.WithCancel(ctx)
			defer time.AfterFunc(deadline, cancel).Stop()
			_, err := n.Get(ctx, key)
			return err
		},
		"GetOrLoad": func(r *rig, n *node, key string) error {
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			_, err := n.GetOrLoad(ctx, key, func(ctx context.Context) (row, error) { return r.load(ctx, key) })
			return cmp.Or(err, ctx.Err())
		},
	}
	for _, c := range []struct {
		read        string
		redis       bool
		connections int
		excess      float64
	}{
		{"deadline", false, 32, 1.35}, {"deadline", false, 8, 1.35}, {"deadline", false, 8, 3}, {"deadline", false, 8, 10},
		{"deadline", false, 2, 1.35}, {"deadline", true, 8, 1.35}, {"deadline", true, 4, 10},
		{"cancelled", false, 32, 1.35}, {"cancelled", false, 8, 10}, {"cancelled", false, 4, 3},
		{"GetOrLoad", false, 8, 3}, {"GetOrLoad", false, 2, 3},
	} {
		subBubble(t, fmt.Sprintf("%+v", c), func(t *testing.T) {
			r := newRig(t, nil)
			if c.redis {
				r = inMemory(t)
			}
			n := r.node(oneByOne)
			r.always(pooled(c.connections))
			capacity, end := float64(c.connections)*20*storm.Seconds(), in(storm)
			var served, servedLate atomic.Int64 // in the storm, and in its second half
			arrive(int(c.excess*capacity), storm, func(i int) {
				err := reads[c.read](r, n, fmt.Sprint(i))
				switch left := time.Until(end); {
				case err != nil:
					assert.True(t, errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, tier.ErrOverloaded), err)
				case left > storm/2:
					served.Add(1)
				case left > 0:
					served.Add(1)
					servedLate.Add(1)
				}
			})
			share, lateShare := float64(served.Load())/capacity, float64(servedLate.Load())/(capacity/2)
			t.Logf("%.0f%% of the capacity was served, and %.0f%% in the second half", 100*share, 100*lateShare)
			assert.GreaterOrEqual(t, min(share, lateShare), 0.8)
			assert.NoError(t, n.errWithin(deadline, "the first miss after it"))
			time.Sleep(time.Second)
			assert.Positive(t, n.Stats().Abandoned)
			assert.Zero(t, n.Stats().Queued)
		})
	}
}

// A gathered call takes longer the more keys it has, and a storm offers ever more.
func TestInAStormGatheredLoadsStayWithinTheDeadline(t *testing.T) {
	const storm, perCall, perKey = 16 * time.Second, 10 * time.Millisecond, 5 * time.Millisecond
	for _, c := range []struct {
		connections int
		excess      float64
	}{{2, 1.35}, {2, 3}} {
		subBubble(t, fmt.Sprintf("%+v", c), func(t *testing.T) {
			pool := make(chan struct{}, c.connections)
			n := newRig(t, nil).node(cacheWith(func(c *rowConfig) {
				c.Load, c.LoadMany = nil, func(_ context.Context, keys []string) (map[string]row, error) {
					pool <- struct{}{}
					time.Sleep(perCall + time.Duration(len(keys))*perKey)
					<-pool
					return nil, nil
				}
			}))
			capacity, start := float64(c.connections)*float64(storm/perKey), time.Now()
			var served [2]atomic.Int64 // in each half
			arrive(int(c.excess*capacity), storm, func(i int) {
				if errors.Is(n.errWithin(500*time.Millisecond, fmt.Sprint(i)), tier.ErrNotFound) && time.Since(start) < storm {
					served[time.Since(start)/(storm/2)].Add(1)
				}
			})
			t.Logf("%.0f%% of the capacity was served in the first half, and %.0f%% in the second", 200*float64(served[0].Load())/capacity, 200*float64(served[1].Load())/capacity)
			assert.GreaterOrEqual(t, 2*float64(served[1].Load())/capacity, 0.7, "a capacity that counts no time for the calls themselves")
		})
	}
}

func TestAFloodOfAbsentKeysSparesHotOnes(t *testing.T) {
	flood, span := 10_000, 2*time.Second
	if *fullSize {
		flood, span = 100_000, 5*time.Second
	}
	bubble(t, func(t *testing.T) {
		r := newRig(t, nil, oneByOne)
		n, idle := r.node(), runtime.NumGoroutine()
		r.always(taking(50 * time.Millisecond))
		var callers, failed atomic.Int64
		read := func(key string) error {
			callers.Add(1)
			defer callers.Add(-1)
			return n.errWithin(500*time.Millisecond, key)
		}
		hotReads, goroutines := int(span/time.Millisecond), 0
		harness.Together(3, func(role int) {
			switch role {
			case 0:
				arrive(flood, span, func(i int) { assert.Error(t, read(fmt.Sprint("absent", i))) })
			case 1:
				arrive(hotReads, span, func(i int) {
					if read(fmt.Sprint("hot", i%10)) != nil {
						failed.Add(1)
					}
				})
			case 2:
				during(span, 200*time.Millisecond, func(time.Duration) {
					synctest.Wait()
					goroutines = max(goroutines, runtime.NumGoroutine()-idle-int(callers.Load()))
					assert.NoError(t, n.Publish(ctx, keysLike("hot%d", 10)...))
				})
			}
		})
		t.Logf("%d of %d hot reads failed; %d goroutines beside the callers", failed.Load(), hotReads, goroutines)
		assert.Less(t, int(failed.Load()), hotReads/100)
		assert.Less(t, goroutines, 200)
	})
}

// This takes real time, since a bubble keeps every stopped timer.
func TestAFloodLeavesNoHeapBehind(t *testing.T) {
	const wave = 5000
	waves := 4
	if *fullSize {
		waves = 20
	}
	r := newRig(t, nil, oneByOne, cacheWith(func(c *rowConfig) { c.MaxLoads, c.LoadTimeout = 1, time.Hour }))
	n, before := r.node(), harness.HeapInUse()
	held, release := r.hold()
	defer release()
	go func() { _ = n.err("first") }()
	receive(t, held)
	var heaps []int64
	for i := range waves {
		waiting, leave := context.WithCancel(ctx)
		var callers sync.WaitGroup
		for _, key := range keysLike(fmt.Sprint("absent", i, "/%d"), wave) {
			callers.Go(func() { _, _ = n.Get(waiting, key) })
		}
		eventually(t, "the wave to queue", func() bool { return n.Stats().Queued == wave })
		heaps = append(heaps, harness.HeapInUse()-before)
		leave()
		callers.Wait()
	}
	t.Logf("%d bytes for each read that waits, after %d reads", heaps[waves-1]/wave, waves*wave)
	assert.Less(t, heaps[waves-1], heaps[0]*3/2)
}

func TestASourceThatIsOnlySlowKeepsEverySlot(t *testing.T) {
	// One is still in time. The other is late for every caller, but its rows are stored.
	for loadTime, settling := range map[time.Duration]time.Duration{400 * time.Millisecond: 0, 600 * time.Millisecond: 15 * time.Second} {
		subBubble(t, loadTime.String(), func(t *testing.T) {
			r := newRig(t, nil, oneByOne)
			n := r.node()
			r.always(taking(time.Millisecond))
			n.version("quick")
			r.always(taking(loadTime))
			flood := func(name string, span time.Duration) {
				arrive(int(span/(10*time.Millisecond)), span, func(i int) { _ = n.errWithin(500*time.Millisecond, fmt.Sprint(name, i)) })
			}
			flood("first", settling)
			calls := r.callCount()
			flood("second", 5*time.Second)
			assert.Greater(t, r.callCount()-calls, int(32*5*time.Second/loadTime)*9/10)
		})
	}
}

func TestPastTheBoundAMissIsRefusedAtOnce(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("warm")
		r.always(taking(10 * time.Second))
		waiting, leave := context.WithTimeout(ctx, 5*time.Second)
		defer leave()
		start := time.Now()
		var callers sync.WaitGroup
		var refused atomic.Uint64
		for i := 0; refused.Load() == 0; i++ {
			require.Less(t, i, 100, "the queue has no bound")
			for _, key := range keysLike(fmt.Sprint(i, "/%d"), 500) {
				callers.Go(func() {
					if _, err := n.Get(waiting, key); errors.Is(err, tier.ErrOverloaded) {
						refused.Add(1)
					}
				})
			}
			synctest.Wait()
		}
		t.Log("queued:", n.Stats().Queued)
		assert.Zero(t, time.Since(start))
		assert.Equal(t, refused.Load(), n.Stats().Shed)
		assert.Equal(t, tier.FromL1, n.item("warm").Source)
		callers.Wait()
		r.always(nil)
		assert.Equal(t, 1, n.version("afterwards"))
		assert.Equal(t, 1+32+1, r.callCount(), "nothing is loaded for callers who have left")
	}, oneByOne)
}

func TestALargeBatchWithNoDeadlineCompletes(t *testing.T) {
	keys := keysLike("%d", 25_000) // more than can queue, and more than a LoadTimeout of work
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		r.always(taking(50 * time.Millisecond))
		rows, err := n.GetMany(ctx, keys)
		require.NoError(t, err)
		assert.Equal(t, []int{len(keys), len(keys), 32}, []int{len(rows), r.callCount(), r.mostAtOnce()})
	}, oneByOne)
}

func TestAFailingKeyBacksOff(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		nodes := r.nodes(3)
		r.always(func(context.Context) error { time.Sleep(5 * time.Millisecond); return errBroken })
		harness.Together(len(nodes), func(i int) {
			during(2*time.Second, 2*time.Millisecond, func(time.Duration) { assert.ErrorIs(t, nodes[i].err("k"), errBroken) })
		})
		t.Log("calls:", r.callCount())
		assert.LessOrEqual(t, r.callCount(), 30)

		during(20*time.Second, 100*time.Millisecond, func(time.Duration) { assert.ErrorIs(t, nodes[0].err("k"), errBroken) })
		r.always(nil)
		assert.Equal(t, 1, nodes[0].version("another key"))
		time.Sleep(2 * time.Second)
		assert.Equal(t, 1, nodes[0].version("k"), "the backoff is at most 2 s")
	})
}

func TestWhatABackoffCoversAndWhatEndsIt(t *testing.T) {
	for name, next := range map[string]func(*testing.T, *rig, *node){
		"a read gets the error at once": func(t *testing.T, r *rig, n *node) {
			assert.Zero(t, timed(func() { assert.ErrorIs(t, n.err("t/k"), errBroken) }))
			_, found, err := n.Peek(ctx, "t/k")
			assert.Equal(t, []any{false, nil, 2}, []any{found, err, r.callCount()})
		},
		"GetOrLoad loads": func(t *testing.T, r *rig, n *node) {
			_, err := n.GetOrLoad(ctx, "t/k", func(ctx context.Context) (row, error) { return r.load(ctx, "t/k") })
			assert.NoError(t, err)
		},
		"Publish": func(t *testing.T, _ *rig, n *node) { n.publish("t/k"); assert.NoError(t, n.err("t/k")) },
		"PublishTags": func(t *testing.T, _ *rig, n *node) {
			assert.NoError(t, errors.Join(n.client.PublishTags(ctx, "t"), n.err("t/k")))
		},
		"Clear": func(t *testing.T, _ *rig, n *node) { assert.NoError(t, errors.Join(n.Clear(ctx), n.err("t/k"))) },
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, r *rig) {
				n := r.node(tagged)
				for range 2 {
					r.once(failing(errBroken))
					require.ErrorIs(t, n.err("t/k"), errBroken)
				}
				require.Equal(t, 2, r.callCount(), "one failure starts no backoff")
				next(t, r, n)
			})
		})
	}
}

func TestAKeyThatBacksOffHasItsStandInAtOnce(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("k")
		time.Sleep(time.Hour)
		r.always(func(context.Context) error { time.Sleep(time.Second); return errBroken })
		for _, wait := range []time.Duration{time.Second, time.Second, 0} {
			assert.Equal(t, wait, timed(func() { assert.True(t, n.item("k").StandIn) }))
		}
	}, staleIfError)
}

// The source needs 23 s to reload every warm key, with all of MaxLoads. At full size
// that is 15,000 keys at 50 ms each.
func TestALongOutageFailsNoRead(t *testing.T) {
	const outage, outageStaleness = 42 * time.Second, 30 * time.Second
	keys, loadTime, deadline := keysLike("%d", 600), 1250*time.Millisecond, 2*time.Second
	if *fullSize {
		keys, loadTime, deadline = keysLike("%d", 15_000), 50*time.Millisecond, 500*time.Millisecond
	}
	for name, end := range map[string]func(*memredis.Server){"with its data": (*memredis.Server).Resume, "empty": (*memredis.Server).RestartEmpty} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t, oneByOne)
			n := r.node()
			_, err := n.GetMany(ctx, keys)
			require.NoError(t, err)
			time.Sleep(time.Second)
			r.always(taking(loadTime))
			r.memory().Kill()
			time.AfterFunc(outage, func() { end(r.memory()) })
			began := time.Now()
			var reads, failed, waited, stale atomic.Int64
			arrive(len(keys), 2*time.Second, func(i int) {
				r.bump(keys[i])
				during(outage+outageStaleness+5*time.Second, 2*time.Second, func(time.Duration) {
					ctx, cancel := context.WithTimeout(ctx, deadline)
					defer cancel()
					start := time.Since(began)
					reads.Add(1)
					switch item, err := n.GetItem(ctx, keys[i]); {
					case err != nil:
						failed.Add(1)
					case item.Source == tier.FromLoader:
						waited.Add(1)
					case item.Value.Version == 1 && start > outageStaleness+2*time.Second && start < outage:
						stale.Add(1)
					}
				})
			})
			t.Logf("of %d reads, %d failed and %d waited for the source; %d loads", reads.Load(), failed.Load(), waited.Load(), r.callCount()-len(keys))
			assert.Zero(t, failed.Load()+waited.Load())
			assert.Zero(t, stale.Load())
		})
	}
}
