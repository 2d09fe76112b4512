package tier_test

import (
	"context"
	"encoding/hex"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// A buffer lends out strings that change when it is used again, as fasthttp's do.
type buffer [3]byte

func (b *buffer) lend(text string, use func(string)) {
	use(unsafe.String(&b[0], copy(b[:], text)))
	copy(b[:], "bob")
}

func TestAKeyInAReusedBufferIsRefreshedAsItself(t *testing.T) {
	for name, read := range map[string]func(*node, string) (row, error){
		"Get": func(n *node, key string) (row, error) { return n.Get(ctx, key) },
		"GetMany": func(n *node, key string) (row, error) {
			rows, err := n.GetMany(ctx, []string{key})
			return rows[key], err
		},
	} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t, ttl(2*time.Second), tagged)
			a, request := r.node(), new(buffer)
			during(7*time.Second, 50*time.Millisecond, func(time.Duration) {
				request.lend("ann", func(key string) {
					got, err := read(a, key)
					require.NoError(t, err)
					require.Equal(t, "ann", got.Key)
				})
			})
			assert.GreaterOrEqual(t, a.Stats().Refreshes, uint64(3))
			assert.Equal(t, tier.FromL2, r.node().item("ann").Source)
			assert.Zero(t, r.loadsOf("bob"))
		})
	}
}

func TestALoadThatOutlivesItsCallKeepsItsKey(t *testing.T) {
	type member struct {
		Team int
		Name string
	}
	virtually(t, func(t *testing.T, r *rig) {
		cache := beside(r.node(), tier.Config[member, string]{Name: "member", Load: func(_ context.Context, m member) (string, error) {
			time.Sleep(time.Second)
			return strings.ToUpper(m.Name), nil
		}})
		stays := async(t, func() string { settle(); return get(t, cache, member{1, "ann"}) })
		new(buffer).lend("ann", func(name string) {
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			_, err := cache.Get(ctx, member{1, name})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		assert.Equal(t, []string{"ANN", "ANN", "BOB"}, []string{stays(), get(t, cache, member{1, "ann"}), get(t, cache, member{1, "bob"})})
		assert.EqualValues(t, 2, cache.Stats().Loads)
	})
}

func TestAWriteThatIsDeliveredLaterKeepsItsKey(t *testing.T) {
	writes := map[string]func(context.Context, *node, string) error{
		"Publish":     func(ctx context.Context, n *node, key string) error { return n.Publish(ctx, key) },
		"Set":         func(ctx context.Context, n *node, key string) error { return n.Set(ctx, key, row{"ann", 2, nil}) },
		"PublishTags": func(ctx context.Context, n *node, tag string) error { return n.client.PublishTags(ctx, tag) },
		"Client.Publish": func(ctx context.Context, n *node, key string) error {
			return n.client.Publish(ctx, invalidation.Message{Cache: "row", Keys: []string{key}})
		},
	}
	for name, write := range writes {
		for reason, delay := range map[string]func(r *rig, a *node, work func(context.Context) error){
			"an outage": func(r *rig, _ *node, work func(context.Context) error) {
				r.memory().Kill()
				assert.ErrorIs(r.t, work(ctx), tier.ErrQueued)
				r.memory().Resume()
			},
			"a transaction": func(r *rig, a *node, work func(context.Context) error) { assert.NoError(r.t, a.client.InTx(ctx, work)) },
		} {
			subBubble(t, name+" in "+reason, func(t *testing.T) {
				r := inMemory(t, tagged)
				a, b := r.node(), r.node()
				b.version("ann")
				b.version("bob")
				settle()
				r.bump("ann")
				delay(r, a, func(ctx context.Context) (err error) {
					new(buffer).lend("ann", func(key string) { err = write(ctx, a, key) })
					return err
				})
				time.Sleep(2 * maxStaleness)
				assert.Equal(t, []int{2, 1, 1}, []int{b.version("ann"), b.version("bob"), r.loadsOf("bob")})
			})
		}
	}
}

func TestASetAndALoadersTagKeepTheirStrings(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		new(buffer).lend("ann", func(key string) { require.NoError(t, n.Set(ctx, key, row{"ann", 7, nil})) })
		assert.Equal(t, []int{7, 1}, []int{n.version("ann"), n.version("bob")})

		r.once(func(ctx context.Context) error {
			new(buffer).lend("red", func(tag string) { tier.Tag(ctx, tag) })
			return nil
		})
		n.version("k")
		r.bump("k")
		require.NoError(t, n.client.PublishTags(ctx, "red"))
		assert.Equal(t, 2, n.version("k"))
	})
}

func TestStructKeysCannotCollide(t *testing.T) {
	type key struct{ Tenant, ID string }
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		cfg := tier.Config[key, key]{Name: "pair", Load: func(_ context.Context, k key) (key, error) { return k, nil }}
		a, b := beside(r.node(), cfg), beside(r.node(), cfg)
		pieces := []string{"", ":", `\`, `\:`, "%3A", "acme", "acme:eu", "eu:1", "1"}
		for _, tenant := range pieces {
			for _, id := range pieces {
				assert.Equal(t, key{tenant, id}, get(t, a, key{tenant, id}))
				assert.Equal(t, key{tenant, id}, get(t, b, key{tenant, id}))
			}
		}
		assert.Zero(t, b.Stats().Loads)
	})
}

func TestReorderingAKeysFieldsGivesMisses(t *testing.T) {
	type before = struct{ From, To int }
	type after = struct{ To, From int }
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		old := beside(r.node(), tier.Config[before, int]{Name: "trip", Load: func(_ context.Context, k before) (int, error) { return k.To, nil }})
		next := beside(r.node(), tier.Config[after, int]{Name: "trip", Load: func(_ context.Context, k after) (int, error) { return k.To, nil }})
		assert.Equal(t, 2, get(t, old, before{From: 1, To: 2}))
		assert.Equal(t, 1, get(t, next, after{To: 1, From: 2}))
	})
}

// hexID is made as a UUID is: an array that marshals as text.
type hexID [4]byte

func (id hexID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

func TestAKeyThatMarshalsAsTextNeedsNoKeyFunction(t *testing.T) {
	type scoped struct {
		Tenant hexID
		Number int
	}
	r := onCluster(t)
	client := r.node().client
	checkKey(r, client, "text", hexID{1, 2, 3, 4}, "01020304", nil)
	checkKey(r, client, "scoped", scoped{hexID{1, 2, 3, 4}, 7}, "01020304:7", nil)
}

func TestAnswersAreMatchedBySpelling(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		a := r.node()
		for _, n := range []*node{a, r.peer(a)} {
			for _, key := range []string{"SPRING", "spring"} {
				assert.Equal(t, "spring", get(t, n.Cache, key).Key)
			}
			rows, err := n.GetMany(ctx, []string{"Fall", "FALL"})
			require.NoError(t, err)
			assert.Equal(t, []string{"fall", "fall"}, []string{rows["Fall"].Key, rows["FALL"].Key})
		}
	}, cacheWith(func(c *rowConfig) {
		c.Key, c.Load = strings.ToLower, nil
		c.LoadMany = func(_ context.Context, keys []string) (map[string]row, error) {
			rows := map[string]row{}
			for _, key := range keys {
				rows[strings.ToLower(key)] = row{Key: strings.ToLower(key)}
			}
			return rows, nil
		}
	}))
}
