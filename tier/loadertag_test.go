package tier_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/tier"
)

// loaderTags are the ways for a loader to give a key the tag that precedes its slash.
var loaderTags = map[string]option{
	"TagsFor": cacheWith(func(c *rowConfig) {
		c.TagsFor = func(_ string, v row) []string { return strings.Split(v.Key, "/")[:1] }
	}),
	"Tag": cacheWith(func(c *rowConfig) {
		load := c.Load
		c.LoadMany, c.Load = nil, func(ctx context.Context, key string) (row, error) {
			defer tier.Tag(ctx, strings.Split(key, "/")[0])
			return load(ctx, key)
		}
	}),
}

func TestALoadersTagWorksAsAKeysDoes(t *testing.T) {
	for name, tags := range loaderTags {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, r *rig) {
				a := r.node()
				b := r.peer(a)
				for _, key := range []string{"t/k", "u/k"} {
					assert.Equal(t, []int{1, 1, 1, 1}, []int{a.version(key), b.version(key), a.version(key), r.loadsOf(key)})
					r.bump(key)
				}
				require.NoError(t, a.client.PublishTags(ctx, "t"))
				assert.Equal(t, 2, a.version("t/k"))
				settle()
				assert.Equal(t, []int{2, 2}, []int{b.version("t/k"), r.loadsOf("t/k")})
				assert.Equal(t, tier.FromL1, b.item("u/k").Source)
			}, tags)
		})
	}
}

func TestASetTakesItsTagsFromTheValue(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		a := r.node()
		require.NoError(t, a.Set(ctx, "t/k", row{Key: "t/k", Version: 7}))
		assert.Equal(t, 7, r.peer(a).version("t/k"))
		require.NoError(t, a.client.PublishTags(ctx, "t"))
		assert.Equal(t, []int{1, 1}, []int{r.peer(a).version("t/k"), a.version("t/k")})
	}, loaderTags["TagsFor"])
}

func TestATagThatIsInvalidatedDuringTheLoadThatNamesIt(t *testing.T) {
	for name, tags := range loaderTags {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, r *rig) {
				a := r.node()
				held, release := r.hold()
				first := async(t, func() int { return a.version("t/k") })
				receive(t, held)
				r.bump("t/k")
				require.NoError(t, r.peer(a).client.PublishTags(ctx, "t"))
				settle()
				second := async(t, func() int { return a.version("t/k") })
				settle()
				release()
				assert.Equal(t, []int{1, 2, 2, 2}, []int{first(), second(), a.version("t/k"), r.peer(a).version("t/k")})
			}, tags, noLag)
		})
	}
}

// A publisher deletes a tag's token and then announces it. A load that has read the old
// row gets a token, checks the head and fills. Each schedule puts the publisher's two
// steps before two of the load's requests, and has another process read at each point.
// Where the whole fill falls between the two, the entry has a token that is still valid.
func TestNoScheduleLeavesAValueFromBeforeItsLateTag(t *testing.T) {
	const requests = 3 // the load makes two once its loader has returned
	for deleteAt := range requests {
		for announceAt := deleteAt; announceAt < requests; announceAt++ {
			for _, sibling := range []bool{false, true} {
				subBubble(t, fmt.Sprint("delete ", deleteAt, ", announce ", announceAt, ", sibling ", sibling), func(t *testing.T) {
					r := inMemory(t, loaderTags["TagsFor"], noLag)
					loader, reader := r.node(), r.node()
					loader.version("t/warm up the scripts")
					settle()
					held, release := r.hold()
					first := async(t, func() int { return loader.version("t/k") })
					receive(t, held)
					r.bump("t/k")
					heal := loader.proxy.Stall(faultproxy.Subscribers)
					for step := range requests {
						_, next := loader.proxy.Hold(faultproxy.Request(r.prefix))
						release()
						release = next
						settle()
						if step == deleteAt {
							r.rdb.Del(ctx, r.prefix+"::tag:t")
							if sibling { // its load makes the token again
								reader.version("t/sibling")
							}
						}
						if step == announceAt {
							r.announceByLua("1t1:t")
							settle()
						}
						_, _, err := reader.Peek(ctx, "t/k")
						require.NoError(t, err)
					}
					release()
					heal()
					first()
					fresh := func(n *node) bool { got, _, _ := n.Peek(ctx, "t/k"); return got.Version != 1 }
					assert.True(t, fresh(reader), "a process that heard it")
					time.Sleep(maxStaleness) // for a Client to append the script's message to the log
					late := r.node()
					assert.True(t, fresh(late), "a process that starts once the log is whole")
					if deleteAt == 0 && announceAt == requests-1 {
						require.NoError(t, errors.Join(loader.client.Close(), late.client.Close()))
						time.Sleep(150 * time.Second)
						assert.True(t, fresh(r.node()), "a process that starts once the change is forgotten")
					}
				})
			}
		}
	}
}

func TestAListIsReloadedOnlyWhenAMemberChanges(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		var queries atomic.Int64
		cfg := tier.Config[int, []string]{
			Name: "list", SourceLag: tier.Off,
			Load: func(_ context.Context, page int) ([]string, error) {
				queries.Add(1)
				return keysLike(fmt.Sprint(page, "-%d"), 3), nil
			},
			TagsFor: func(_ int, members []string) []string { return members },
		}
		a := r.node()
		lists := []*tier.Cache[int, []string]{beside(a, cfg), beside(r.node(), cfg)}
		for update := range 41 {
			for page := range 10 {
				get(t, lists[0], page)
				get(t, lists[1], page)
			}
			require.EqualValues(t, 10+update, queries.Load())
			require.NoError(t, a.client.PublishTags(ctx, fmt.Sprint(update%10, "-", update%3)))
			settle()
		}
	})
}
