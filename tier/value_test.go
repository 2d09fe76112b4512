package tier_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
	"github.com/tiercache/tiercache/xfetch"
)

// cacheOf returns a cache named "v" on a Client of its own, which loads value.
func cacheOf[V any](r *rig, value V, changes ...func(*tier.Config[string, V])) *tier.Cache[string, V] {
	cfg := tier.Config[string, V]{Name: "v", TTL: time.Hour, Load: func(context.Context, string) (V, error) { return value, nil }}
	for _, change := range changes {
		change(&cfg)
	}
	cache, err := tier.New(r.node().client, cfg)
	require.NoError(r.t, err)
	return cache
}

func get[K comparable, V any](t *testing.T, cache *tier.Cache[K, V], key K) V {
	t.Helper()
	v, err := cache.Get(ctx, key)
	require.NoError(t, err)
	return v
}

// getAndStore is get, and then waits for the fill.
func getAndStore[K comparable, V any](t *testing.T, cache *tier.Cache[K, V], key K) V {
	t.Helper()
	defer eventually(t, "the fill", func() bool { return tier.Flights(cache) == 0 })
	return get(t, cache, key)
}

func TestAValueIsTheSameOnEveryPath(t *testing.T) {
	type event struct {
		Zoned, Zero, Now time.Time
		None, Empty      []int
		Skipped          string `msgpack:"-"`
	}
	r := onCluster(t)
	original := event{Zoned: time.Date(2027, 1, 2, 3, 4, 5, 6, time.FixedZone("IST", 19800)), Now: time.Now(), Empty: []int{}, Skipped: "x"}
	a := cacheOf(r, original)
	loaded := get(t, a, "k")
	assert.Equal(t, loaded, get(t, a, "k"))
	assert.Equal(t, loaded, get(t, cacheOf(r, event{}), "k"))
	assert.Equal(t, event{Zoned: original.Zoned, Now: loaded.Now, Empty: []int{}}, loaded)
	assert.True(t, original.Now.Equal(loaded.Now))

	// JSON turns an untyped int into a float64, and does so on every path.
	asJSON := func(c *tier.Config[string, map[string]any]) { c.Codec = codec.JSON }
	j, want := cacheOf(r, map[string]any{"n": 1}, asJSON), map[string]any{"n": 1.0}
	assert.Equal(t, []map[string]any{want, want, want}, []map[string]any{get(t, j, "j"), get(t, j, "j"), get(t, cacheOf(r, nil, asJSON), "j")})
}

func TestZeroValuesAreValues(t *testing.T) {
	r := onCluster(t)
	assert.Nil(t, get(t, cacheOf[*row](r, nil), "nil"))
	assert.Nil(t, get(t, cacheOf(r, &row{}), "nil"))
	raw := func(c *tier.Config[string, string]) { c.Codec = codec.Raw }
	assert.Empty(t, get(t, cacheOf(r, "", raw), "empty"))
	assert.Empty(t, get(t, cacheOf(r, "reloaded", raw), "empty"))
}

func TestNoCallerCanChangeAnothersValue(t *testing.T) {
	r := onCluster(t)
	n := r.node()
	scribble := func(v row) {
		assert.Equal(t, []string{"note"}, v.Notes)
		v.Notes[0] = "changed"
	}
	_, release := r.hold()
	waiters := async(t, func() bool { harness.Together(10, func(int) { scribble(n.item("k").Value) }); return true })
	n.awaitJoiners(9)
	release()
	waiters()
	set := r.bump("set")
	require.NoError(t, n.Set(ctx, "set", set))
	scribble(set)
	for _, n := range []*node{n, n, r.node(), r.node()} {
		rows, err := n.GetMany(ctx, []string{"k", "set"})
		require.NoError(t, err)
		scribble(rows["k"])
		scribble(rows["set"])
		peeked, _, _ := n.Peek(ctx, "k")
		scribble(peeked)
	}

	shared := r.node(cacheWith(func(c *rowConfig) { c.NoCopy = true }))
	first, second := shared.item("k").Value, shared.item("k").Value
	assert.Same(t, &first.Notes[0], &second.Notes[0])
}

func TestAnEntryOfAnotherTypeOrVersionIsAMiss(t *testing.T) {
	type before struct{ Name string }
	type after struct{ Title string }
	r := onCluster(t)
	old := cacheOf(r, before{"old"})
	getAndStore(t, old, "k")

	renamed := cacheOf(r, after{"renamed"})
	assert.Equal(t, after{"renamed"}, getAndStore(t, renamed, "k"))
	assert.EqualValues(t, 1, renamed.Stats().Mismatched)
	assert.Equal(t, after{"v2"}, getAndStore(t, cacheOf(r, after{"v2"}, func(c *tier.Config[string, after]) { c.Version = 2 }), "k"))
	assert.Equal(t, "text", getAndStore(t, cacheOf(r, "text"), "k"))
	assert.Equal(t, []byte("bytes"), getAndStore(t, cacheOf(r, []byte("bytes")), "k"))

	// In a rolling deploy, neither side keeps reloading, and a Publish reaches both.
	for range 10 {
		get(t, old, "k")
		get(t, renamed, "k")
	}
	assert.Equal(t, []uint64{1, 1}, []uint64{old.Stats().Loads, renamed.Stats().Loads})
	require.NoError(t, renamed.Publish(ctx, "k"))
	eventually(t, "the old version to reload", func() bool { get(t, old, "k"); return old.Stats().Loads == 2 })
}

// damages are the ways in which a good entry can go bad.
var damages = map[string]func(raw string) string{
	"empty":             func(string) string { return "" },
	"cut in the lease":  func(raw string) string { return raw[:5] },
	"cut to the lease":  func(raw string) string { return raw[:xfetch.LeaseSize] },
	"cut in the header": func(raw string) string { return raw[:xfetch.LeaseSize+4] },
	"cut by a byte":     func(raw string) string { return raw[:len(raw)-1] },
	"a changed byte":    func(raw string) string { return raw[:len(raw)-1] + "X" },
	"a later format":    func(raw string) string { return raw[:xfetch.LeaseSize] + "\x03" + raw[xfetch.LeaseSize+1:] },
	"foreign text":      func(string) string { return "Lorem ipsum dolor sit amet, which starts like a lease" },
	"a huge declared slice": func(raw string) string {
		e, _ := xfetch.Decode(raw)
		e.Payload = "\x93\xa0\x01\xdd\x02\xfa\xf0\x80"
		return e.Encode()
	},
	"a compression bomb": func(raw string) string {
		e, _ := xfetch.Decode(raw)
		e.Payload, e.Compressed = "\xff\xff\xff\xff\x07", true
		return e.Encode()
	},
}

func TestDamagedBytesGiveAReload(t *testing.T) {
	r := onCluster(t)
	writer, reader, checker := r.node(), r.node(), r.node()
	heapBefore := totalAllocated()
	for key, damage := range damages {
		writer.version(key)
		writer.awaitIdle()
		r.bump(key)
		r.rdb.Set(ctx, r.redisKey(key), damage(r.rdb.Get(ctx, r.redisKey(key)).Val()), time.Hour)
		assert.Equal(t, 2, reader.version(key), key)
		reader.awaitIdle()
		assert.Equal(t, tier.FromL2, checker.item(key).Source, "%s must be mended", key)
	}
	r.rdb.LPush(ctx, r.redisKey("a list"), "x")
	assert.Equal(t, 1, reader.version("a list"))
	reader.awaitIdle()
	assert.Equal(t, tier.FromL2, checker.item("a list").Source)
	assert.Equal(t, []uint64{0, 0, 8}, []uint64{reader.Stats().LeaseWaits, reader.Stats().L2Errors, reader.Stats().Undecodable})
	assert.Less(t, totalAllocated()-heapBefore, uint64(20<<20))
}

func TestJunkOnTheChannelHarmsNothing(t *testing.T) {
	r := onCluster(t)
	a, b := r.node(), r.node()
	b.version("k")
	for _, junk := range []string{"", "\xdd\x02\xfa\xf0\x80", "- - 1c50000000:", "1 2 3", strings.Repeat(" ", 1<<20)} {
		require.NoError(t, r.rdb.Publish(ctx, r.headKey()+":0", junk).Err())
	}
	r.bump("k")
	a.publish("k")
	b.awaitInvalidations(1)
	assert.Equal(t, 2, b.version("k"))
	assert.Zero(t, b.client.Stats().Gaps)
}

func TestLargeValues(t *testing.T) {
	r := onCluster(t, patient)
	text := strings.Repeat("a line that repeats\n", 100_000)
	assert.Equal(t, text, getAndStore(t, cacheOf(r, text), "k"))
	assert.Equal(t, text, get(t, cacheOf(r, ""), "k"))
	assert.Less(t, r.rdb.StrLen(ctx, r.prefix+":v:k").Val(), int64(len(text)/10), "it is compressed")

	limited := cacheOf(r, text, func(c *tier.Config[string, string]) { c.MaxValueBytes = 1 << 20 })
	assert.Equal(t, text, get(t, limited, "k"))
	assert.Equal(t, text, get(t, limited, "k"))
	assert.Equal(t, []uint64{2, 2, 1}, []uint64{limited.Stats().Loads, limited.Stats().Oversized, limited.Stats().Undecodable})
}

func TestKeyTypes(t *testing.T) {
	type id uint16
	type pair struct{ Tenant, Name string }
	r := onCluster(t)
	client := r.node().client
	checkKey(r, client, "negative", int64(-42), "-42", nil)
	checkKey(r, client, "named", id(7), "7", nil)
	checkKey(r, client, "stringer", time.March, "3", nil)
	checkKey(r, client, "struct", pair{"a", "b"}, "a/b", func(p pair) string { return p.Tenant + "/" + p.Name })
	checkKey(r, client, "time", time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC), "2027-01-02", func(t time.Time) string { return t.Format(time.DateOnly) })
}

func checkKey[K comparable](r *rig, client *tier.Client, name string, key K, spelt string, spell func(K) string) {
	loads := 0
	cache, err := tier.New(client, tier.Config[K, int]{
		Name: name, TTL: time.Hour, Key: spell,
		Load: func(context.Context, K) (int, error) { loads++; return loads, nil },
	})
	require.NoError(r.t, err)
	assert.Equal(r.t, []int{1, 1}, []int{getAndStore(r.t, cache, key), get(r.t, cache, key)}, name)
	assert.EqualValues(r.t, 1, cache.Stats().L1Hits, name)
	assert.EqualValues(r.t, 1, r.rdb.Exists(ctx, r.prefix+":"+name+":"+spelt).Val(), name)
	require.NoError(r.t, cache.Publish(ctx, key))
	assert.Equal(r.t, 2, get(r.t, cache, key), name)
}
