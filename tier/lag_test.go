package tier_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// A replica shows each commit to the source some time after it.
type replica struct {
	lag          time.Duration
	mu           sync.Mutex
	commits      []time.Time // of the key "t/k"
	primaryReads atomic.Int64
}

func (p *replica) commit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commits = append(p.commits, time.Now())
}

// option makes the replica the source. A wary loader reads the primary after a change.
func (p *replica) option(wary bool) option {
	return cacheWith(func(c *rowConfig) {
		load := c.Load
		c.LoadMany, c.Load = nil, func(ctx context.Context, key string) (row, error) {
			got, err := load(ctx, key)
			lag := p.lag
			if wary && tier.RecentlyChanged(ctx) {
				p.primaryReads.Add(1)
				lag = 0
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			for _, at := range p.commits {
				if key == "t/k" && time.Since(at) >= lag {
					got.Version++
				}
			}
			return got, err
		}
	})
}

// afterEachPublish runs a test once "t/k" is at version 2 on the primary, and a has been told.
func afterEachPublish(t *testing.T, wary bool, test func(t *testing.T, r *rig, p *replica, a *node)) {
	for _, inv := range invalidators() {
		if inv.name == "Set" {
			continue
		}
		subBubble(t, fmt.Sprint(inv.name, ",local=", inv.local), func(t *testing.T) {
			p := &replica{lag: sourceLag - 100*time.Millisecond}
			r := inMemory(t, tagged, p.option(wary))
			a, via := r.node(), r.node()
			if inv.local {
				via = a
			}
			a.version("t/k")
			p.commit()
			require.NoError(t, inv.run(r, via, row{}))
			settle()
			test(t, r, p, a)
		})
	}
}

func TestAKeyInUseHealsFromAReplicaWithNoWait(t *testing.T) {
	afterEachPublish(t, false, func(t *testing.T, r *rig, _ *replica, a *node) {
		nodes := []*node{a, r.node()}
		require.Equal(t, []int{1, 1}, []int{a.version("t/k"), nodes[1].version("t/k")})
		during(3*sourceLag, 100*time.Millisecond, func(elapsed time.Duration) {
			for _, n := range nodes {
				item := n.item("t/k")
				require.Equal(t, tier.FromL1, item.Source, elapsed)
				require.True(t, elapsed < 2*sourceLag || item.Value.Version == 2, elapsed)
			}
		})
		assert.Equal(t, 3, r.loadsOf("t/k"), "one more load")
	})
}

func TestAKeyAtRestIsNotStaleBeyondTwiceSourceLag(t *testing.T) {
	afterEachPublish(t, false, func(t *testing.T, r *rig, _ *replica, a *node) {
		time.Sleep(4 * time.Second)
		v := a.view(getPart)
		require.Equal(t, 1, v.sum("t/k"))
		time.Sleep(2*sourceLag - 4*time.Second)
		assert.Equal(t, []int{2, 2, 2}, []int{r.node().view(getPart).sum("t/k"), v.sum("t/k"), a.version("t/k")})
	})
}

func TestAWaryLoaderIsNeverStale(t *testing.T) {
	afterEachPublish(t, true, func(t *testing.T, r *rig, p *replica, a *node) {
		assert.Equal(t, []int{2, 2}, []int{r.node().version("t/k"), a.version("t/k")}, "also in a process that has just started")
		assert.EqualValues(t, 1, p.primaryReads.Load())
	})
}

func TestUntouchedKeysStayOnTheReplicaAndLoadOnce(t *testing.T) {
	p := new(replica)
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		n.publish("t/k")
		require.NoError(t, n.client.PublishTags(ctx, "t"))
		during(3*sourceLag, 100*time.Millisecond, func(time.Duration) { n.version("u/k") })
		during(3*sourceLag, 100*time.Millisecond, func(time.Duration) { n.version("t/k") }) // its change is old by now
		assert.Equal(t, []int{2, 0}, []int{r.callCount(), int(p.primaryReads.Load())})
	}, tagged, p.option(true))
}

func TestChangedKeysAreGatheredApart(t *testing.T) {
	inProcess(t, func(t *testing.T, _ *rig, n *node) {
		n.publish(keysLike("changed%d", 50)...)
		arrive(100, time.Millisecond, func(i int) {
			assert.Equal(t, i%2, n.version(fmt.Sprint([]string{"untouched", "changed"}[i%2], i/2)))
		})
	}, cacheWith(func(c *rowConfig) {
		c.Load, c.LoadMany = nil, func(ctx context.Context, keys []string) (map[string]row, error) {
			time.Sleep(5 * time.Millisecond)
			rows := map[string]row{}
			for _, key := range keys {
				rows[key] = row{Key: key, Version: map[bool]int{true: 1}[tier.RecentlyChanged(ctx)]}
			}
			return rows, nil
		}
	}))
}

func TestWritesInTheWrongOrderHeal(t *testing.T) {
	for name, writes := range map[string]func(r *rig, a, b *node){
		"a Publish before its commit": func(r *rig, a, b *node) {
			a.publish("k")
			settle()
			b.version("k")
			r.bump("k")
		},
		"racing Sets": func(r *rig, a, b *node) {
			loser, winner := row{Key: "k", Version: 1}, r.bump("k")
			require.NoError(r.t, errors.Join(a.Set(ctx, "k", winner), b.Set(ctx, "k", loser)))
		},
		"racing Sets, before the message has come": func(r *rig, a, b *node) {
			defer b.proxy.Stall(faultproxy.Subscribers)()
			loser, winner := row{Key: "k", Version: 1}, r.bump("k")
			require.NoError(r.t, errors.Join(a.Set(ctx, "k", winner), b.Set(ctx, "k", loser)))
		},
		"a SetMany from a snapshot": func(r *rig, a, b *node) {
			snapshot := map[string]row{"k": {Key: "k", Version: 1}}
			r.bump("k")
			a.publish("k")
			time.Sleep(55 * time.Second)
			require.NoError(r.t, b.SetMany(ctx, snapshot))
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, r *rig) {
				a := r.node()
				b := r.peer(a)
				writes(r, a, b)
				time.Sleep(2*sourceLag + time.Millisecond)
				assert.Equal(t, []int{2, 2}, []int{b.version("k"), a.version("k")})
			})
		})
	}
}

func TestWhatIsNotProvisional(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		require.NoError(t, n.Set(ctx, "set once", r.bump("set once")))
		noLoader := beside(n, sumConfig{Name: "written"})
		require.NoError(t, errors.Join(noLoader.Set(ctx, "k", 1), noLoader.Set(ctx, "k", 2)))
		off := beside(n, rowConfig{Name: "off", SourceLag: tier.Off, Load: r.load})
		require.NoError(t, off.Publish(ctx, "k"))
		during(3*sourceLag, 100*time.Millisecond, func(time.Duration) { n.version("set once"); get(t, off, "k") })
		assert.Equal(t, []int{0, 1}, []int{r.loadsOf("set once"), r.loadsOf("k")})
		got, _, err := noLoader.Peek(ctx, "k")
		require.NoError(t, err)
		assert.Equal(t, 2, got)
	})
}

func TestChangesAreForgottenAfterAWhile(t *testing.T) {
	inProcess(t, func(t *testing.T, _ *rig, n *node) {
		before := harness.HeapInUse()
		burst := func(i int) (grown int64) {
			require.NoError(t, n.client.PublishTags(ctx, keysLike(fmt.Sprint(i, "-%d"), 5000)...))
			time.Sleep(3 * time.Minute)
			return harness.HeapInUse() - before
		}
		first := burst(0)
		for i := 1; i < 7; i++ {
			burst(i)
		}
		assert.Less(t, burst(7), 3*max(first, 100<<10))
	})
}
