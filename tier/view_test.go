package tier_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

type sumConfig = tier.Config[string, int]

// A view is a cache whose key "a+b" is the sum of the parts "a" and "b". A part that is
// not found adds nothing.
type view struct {
	*tier.Cache[string, int]
	t *testing.T
}

func (v view) sum(key string) int { v.t.Helper(); return get(v.t, v.Cache, key) }
func (v view) loads() int         { return int(v.Stats().LoadedKeys) }

type partReader func(ctx context.Context, n *node, key string) (row, error)

func getPart(ctx context.Context, n *node, key string) (row, error) { return n.Get(ctx, key) }

func (n *node) view(read partReader, changes ...func(*sumConfig)) view {
	cfg := sumConfig{Name: "view", Load: func(ctx context.Context, key string) (sum int, _ error) {
		for part := range strings.SplitSeq(key, "+") {
			got, err := read(ctx, n, part)
			if err != nil && !errors.Is(err, tier.ErrNotFound) {
				return 0, err
			}
			sum += got.Version
		}
		return sum, nil
	}}
	for _, change := range changes {
		change(&cfg)
	}
	return view{beside(n, cfg), n.t}
}

// page is a view of views.
func (n *node) page() view {
	inner := n.view(getPart)
	return view{beside(n, sumConfig{Name: "page", Load: inner.Get}), n.t}
}

func TestInvalidatingAPartInvalidatesItsViews(t *testing.T) {
	for _, inv := range invalidators() {
		for depth, build := range map[string]func(*node) view{"view": func(n *node) view { return n.view(getPart) }, "page": (*node).page} {
			subBubble(t, fmt.Sprint(inv.name, ",local=", inv.local, ",", depth), func(t *testing.T) {
				r := inMemory(t, tagged)
				a, via := r.node(), r.node()
				if inv.local {
					via = a
				}
				// The second holds the view but not its parts. The third will find it in L2.
				built, held, late := build(a), build(r.node()), build(r.node())
				for _, key := range []string{"t/k+u/k", "t/k+v/k", "u/k+v/k"} {
					require.Equal(t, 2, built.sum(key))
					settle()
					require.Equal(t, 2, held.sum(key))
				}
				require.Zero(t, held.loads())

				require.NoError(t, inv.run(r, via, r.bump("t/k")))
				if !inv.local {
					settle()
				}
				assert.Equal(t, 3, built.sum("t/k+u/k"))
				settle()
				assert.Equal(t, []int{3, 3, 3}, []int{late.sum("t/k+v/k"), held.sum("t/k+v/k"), held.sum("t/k+u/k")})
				if inv.name != "Clear" && inv.name != "helper all" {
					item, err := held.GetItem(ctx, "u/k+v/k")
					require.NoError(t, err)
					assert.Equal(t, tier.FromL1, item.Source, "an unrelated view stays")
				}
			})
		}
	}
}

func TestEveryKindOfReadMakesAPart(t *testing.T) {
	for name, read := range map[string]partReader{
		"Get": getPart,
		"GetItem": func(ctx context.Context, n *node, key string) (row, error) {
			item, err := n.GetItem(ctx, key)
			return item.Value, err
		},
		"GetMany": func(ctx context.Context, n *node, key string) (row, error) {
			rows, err := n.GetMany(ctx, []string{key})
			return rows[key], err
		},
		"GetOrLoad": func(ctx context.Context, n *node, key string) (row, error) {
			return n.GetOrLoad(ctx, key, func(context.Context) (row, error) { return row{Key: key}, nil })
		},
		"Peek": func(ctx context.Context, n *node, key string) (row, error) {
			got, _, err := n.Peek(ctx, key)
			return got, err
		},
		"on another goroutine": func(ctx context.Context, n *node, key string) (got row, err error) {
			harness.Together(1, func(int) { got, err = n.Get(ctx, key) })
			return got, err
		},
	} {
		for _, noCopy := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ",NoCopy=", noCopy), func(t *testing.T) {
				virtually(t, func(t *testing.T, r *rig) {
					n := r.node()
					v := n.view(read)
					for _, part := range []string{"warm", "cold", "absent"} {
						if part == "warm" {
							n.version(part)
						}
						v.sum(part)
						require.NoError(t, n.Set(ctx, part, row{Key: part, Version: 7}))
						assert.Equal(t, 7, v.sum(part), part)
					}
				}, cacheWith(func(c *rowConfig) { c.NoCopy = noCopy }))
			})
		}
	}
}

// A Client that starts long after the change remembers nothing of it.
func TestAViewInL2IsCheckedAgainstItsParts(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, tagged, cacheWith(func(c *rowConfig) { c.NotFoundTTL = time.Hour }))
		a := r.node()
		page := a.page()
		for _, key := range []string{"published", "set", "tag/k", "absent", "reloaded", "untouched"} {
			page.sum(key)
		}
		for _, key := range []string{"published", "tag/k", "absent", "reloaded"} {
			r.bump(key)
		}
		a.publish("published", "absent", "reloaded")
		require.NoError(t, errors.Join(a.Set(ctx, "set", r.bump("set")), a.client.PublishTags(ctx, "tag")))
		a.version("reloaded")
		time.Sleep(3 * time.Minute) // for the second pass, after which the log forgets
		require.NoError(t, a.client.Close())

		late := r.node().page()
		assert.Equal(t, []int{1, 0}, []int{late.sum("untouched"), late.loads()})
		for _, key := range []string{"published", "set", "tag/k", "absent", "reloaded"} {
			assert.Equal(t, 2, late.sum(key), key)
		}
	})
}

func TestAPartThatChangesDuringTheLoadOvertakesTheView(t *testing.T) {
	eachInvalidator(t, func(t *testing.T, r *rig, a *node, _ invalidator, invalidate func()) {
		slow := func(ctx context.Context, n *node, key string) (row, error) {
			defer time.Sleep(time.Second)
			return n.Get(ctx, key)
		}
		v := a.view(slow)
		first := async(t, func() int { return v.sum("t/k") })
		settle()
		invalidate()
		assert.Equal(t, 2, v.sum("t/k"), "a later caller must not take the old load's result")
		first()
		assert.Equal(t, []int{2, 2}, []int{v.sum("t/k"), r.node().view(slow).sum("t/k")})
	})
}

func TestAnUntrackedReadMakesNoPart(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		v := n.view(func(ctx context.Context, n *node, key string) (row, error) {
			if key == "free" {
				ctx = tier.Untracked(ctx)
			}
			return n.Get(ctx, key)
		})
		v.sum("free+bound")
		for _, c := range []struct {
			part string
			want int
		}{{"free", 2}, {"bound", 4}} {
			r.bump(c.part)
			n.publish(c.part)
			assert.Equal(t, c.want, v.sum("free+bound"))
		}
	})
}

func TestAViewDoesNotOutliveAPart(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		n.version("k")
		time.Sleep(2 * time.Second)
		pages := []view{n.page()}
		pages[0].sum("k")
		r.bump("k")
		time.Sleep(8*time.Second + time.Millisecond)
		if r.d != nil {
			pages = append(pages, r.node().page())
		}
		for _, page := range slices.Backward(pages) {
			assert.Equal(t, 2, page.sum("k"))
		}
	}, ttl(10*time.Second))
}

func TestAViewDoesNotOutliveAStandIn(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		v := n.view(getPart)
		n.version("k")
		r.bump("k")
		time.Sleep(2 * time.Second)
		r.always(failing(errBroken))
		require.Equal(t, 1, v.sum("k"))
		time.Sleep(3 * time.Second)
		_, err := v.Get(ctx, "k")
		assert.ErrorIs(t, err, errBroken)
	}, ttl(time.Second), cacheWith(func(c *rowConfig) { c.StaleIfError = 3 * time.Second }))
}

func TestAViewIsNotStoredIfAPartCouldNotBe(t *testing.T) {
	for name, change := range map[string]func(*rowConfig){
		"oversized": func(c *rowConfig) { c.MaxValueBytes = 2 },
		"no TTL":    func(c *rowConfig) { c.TTLFor = func(string, row) time.Duration { return 0 } },
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, r *rig) {
				page := r.node().page()
				assert.Equal(t, 1, page.sum("k"))
				r.bump("k")
				assert.Equal(t, 2, page.sum("k"))
			}, cacheWith(change))
		})
	}
}

func TestAViewOfPartsOfMixedAgesIsReloadedRarely(t *testing.T) {
	const life = 10 * time.Second
	virtually(t, func(t *testing.T, r *rig) {
		n, parts := r.node(), keysLike("%d", 100)
		v := n.view(getPart, func(c *sumConfig) { c.TTL = life })
		arrive(len(parts), life, func(i int) { n.version(parts[i]) })
		during(3*life, 20*time.Millisecond, func(time.Duration) { require.Equal(t, 100, v.sum(strings.Join(parts, "+"))) })
		t.Log("loads in three TTLs:", v.loads())
		assert.LessOrEqual(t, v.loads(), 3*3)
	}, cacheWith(func(c *rowConfig) { c.TTL = life }))
}

func TestAnEvictedPartDoesNotMakeAViewReloadInALoop(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		a.version("k")
		b.version("k")
		r.rdb.Del(ctx, r.redisKey("k"))
		often := func(c *sumConfig) { c.L1TTL = time.Second }
		views := []view{a.view(getPart, often), b.view(getPart, often)}
		during(20*time.Second, 50*time.Millisecond, func(time.Duration) { require.Equal(t, 2, views[0].sum("k")+views[1].sum("k")) })
		assert.LessOrEqual(t, views[0].loads()+views[1].loads(), 4)
	})
}

func TestAViewInL2CostsOneMoreTripAndNoPartsValue(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		key, writer := strings.Join(keysLike("%d", 100), "+"), r.node().view(getPart)
		writer.sum("warm")
		writer.sum(key)
		settle()
		n := r.node(distant(t))
		v := n.view(getPart)
		v.sum("warm")
		n.proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
			assert.NotContains(t, string(c.Data), "note")
			return faultproxy.Pass
		})
		assert.LessOrEqual(t, trips(func() { assert.Equal(t, 100, v.sum(key)) }), 2)
		assert.Zero(t, v.loads())
	})
}

func TestTheLimitOnPartsAndTags(t *testing.T) {
	inProcess(t, func(t *testing.T, _ *rig, n *node) {
		wide := beside(n, tier.Config[int, int]{Name: "wide", Load: func(ctx context.Context, count int) (int, error) {
			_, err := n.GetMany(ctx, keysLike("%d", 1000))
			tier.Tag(ctx, keysLike("%d", count-1000)...)
			return count, err
		}})
		for range 2 {
			assert.Equal(t, []int{10_000, 40_000}, []int{get(t, wide, 10_000), get(t, wide, 40_000)})
		}
		assert.Equal(t, []uint64{1, 2}, []uint64{wide.Stats().L1Hits, wide.Stats().Untrackable})
	})
}
