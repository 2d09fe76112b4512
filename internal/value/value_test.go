package value_test

import (
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

func examine[V any](t testing.TB, c codec.Codec) *value.Type[V] {
	t.Helper()
	typ, err := value.Examine[V](value.Options{Codec: c})
	require.NoError(t, err)
	return typ
}

// store returns a function that copies v, once v has been through the codec.
func store[V any](t testing.TB, c codec.Codec, v V) (get func() V) {
	t.Helper()
	typ := examine[V](t, c)
	payload, err := typ.Encode(v)
	require.NoError(t, err)
	var stored value.Stored[V]
	_, err = typ.Decode(payload, &stored)
	require.NoError(t, err)
	return func() V {
		v, err := typ.Copy(&stored)
		if err != nil {
			t.Error(err)
		}
		return v
	}
}

// decimal is built like the common decimal types: private fields and binary marshalling.
type decimal struct{ units *big.Int }

func (d decimal) MarshalBinary() ([]byte, error) { return d.units.GobEncode() }
func (d *decimal) UnmarshalBinary(b []byte) error {
	d.units = new(big.Int)
	return d.units.GobDecode(b)
}

type uuid [16]byte

func (u uuid) MarshalText() ([]byte, error)  { return hex.AppendEncode(nil, u[:]), nil }
func (u *uuid) UnmarshalText(b []byte) error { _, err := hex.Decode(u[:], b); return err }

type custom struct{ n int }

func (c custom) EncodeMsgpack(e *msgpack.Encoder) error { return e.EncodeInt(int64(c.n)) }
func (c *custom) DecodeMsgpack(d *msgpack.Decoder) (err error) {
	c.n, err = d.DecodeInt()
	return err
}

type base struct{ ID int }

func TestCommonTypesComeBackUnchanged(t *testing.T) {
	type stamped struct { // it has time.Time's MarshalBinary, which would lose Note
		time.Time
		Note string
	}
	type record struct {
		base
		Stamped  stamped
		Took     time.Duration
		UUID     uuid
		Price    decimal
		Big      big.Int
		BigPtr   *big.Int
		ByName   map[string]big.Int
		Null     sql.NullString
		NullTime sql.NullTime
		Generic  sql.Null[int64]
		Addr     netip.Addr
		Prefix   netip.Prefix
		IP       net.IP
		URL      *url.URL
		JSON     json.RawMessage
		Custom   custom
		Hidden   string `json:"-"`
	}
	at := time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC)
	want := record{
		base{7}, stamped{at, "note"}, time.Minute, uuid{1, 2, 3}, decimal{big.NewInt(1999)},
		*new(big.Int).Lsh(big.NewInt(1), 200), big.NewInt(-5), map[string]big.Int{"a": *big.NewInt(3)},
		sql.NullString{String: "s", Valid: true}, sql.NullTime{Time: at, Valid: true}, sql.Null[int64]{V: 4, Valid: true},
		netip.MustParseAddr("fe80::1%eth0"), netip.MustParsePrefix("192.0.2.0/24"), net.ParseIP("192.0.2.1"),
		&url.URL{Scheme: "https", Host: "example.com", Path: "/a"}, json.RawMessage(`{"a": 1}`), custom{9}, "kept",
	}
	get := store(t, codec.Msgpack, want)
	first := get()
	assert.Equal(t, want, first)
	first.BigPtr.SetInt64(0)
	first.Price.units.SetInt64(0)
	first.Big.Bits()[0] = 1
	assert.Equal(t, want, get())
}

func refusal[V any](c codec.Codec) string {
	if _, err := value.Examine[V](value.Options{Codec: c}); err != nil {
		return err.Error()
	}
	return ""
}

func TestTypesThatWouldChangeAreRefused(t *testing.T) {
	type inner struct{ handle *string }
	type outer struct{ Items []*inner }
	_ = inner{}.handle
	assert.Contains(t, refusal[outer](codec.Msgpack), "outer.Items[].handle is private and holds an address")
	assert.Contains(t, refusal[outer](codec.Msgpack), `msgpack:"-"`)
	assert.Contains(t, refusal[struct{ H unique.Handle[*int] }](codec.Msgpack), ".H belongs to one process")
	assert.Contains(t, refusal[struct{ mu sync.Mutex }](codec.Msgpack), ".mu belongs to one process")
	assert.Contains(t, refusal[struct{ all map[int][]*int }](codec.Msgpack), ".all is private")
	assert.Contains(t, refusal[struct{ at uintptr }](codec.Msgpack), ".at is private")
	assert.Contains(t, refusal[strings.Builder](codec.Msgpack), ".addr is private")
	assert.Contains(t, refusal[struct{ Err error }](codec.Msgpack), ".Err is an interface")
	assert.Contains(t, refusal[struct{ F func() }](codec.Msgpack), ".F is a func")
	assert.Contains(t, refusal[struct{ *base }](codec.Msgpack), ".base is private")
	assert.Contains(t, refusal[map[*int]int](codec.Msgpack), "compared by address")
	assert.Contains(t, refusal[int](codec.Raw), "not int")
	assert.Empty(t, refusal[struct {
		F func() `msgpack:"-"`
	}](codec.Msgpack))
}

func fingerprint[V any](t *testing.T, c codec.Codec, version int) uint64 {
	typ, err := value.Examine[V](value.Options{Codec: c, Version: version})
	require.NoError(t, err)
	return typ.Fingerprint()
}

func TestFingerprint(t *testing.T) {
	type user struct {
		Name string
		Age  int64
	}
	type renamedType user
	seen := map[uint64]string{}
	for name, f := range map[string]uint64{
		"the original":    fingerprint[user](t, codec.Msgpack, 0),
		"another version": fingerprint[user](t, codec.Msgpack, 1),
		"another codec":   fingerprint[user](t, codec.JSON, 0),
		"a private field": fingerprint[struct {
			Name string
			age  int
		}](t, codec.Msgpack, 0),
		"another private field": fingerprint[struct {
			Name string
			id   int
		}](t, codec.Msgpack, 0),
		"a named time":     fingerprint[struct{ Name date }](t, codec.Msgpack, 0),
		"an empty struct":  fingerprint[struct{ Name struct{} }](t, codec.Msgpack, 0),
		"an omission":      fingerprint[user](t, codec.MsgpackWith(codec.Omit[user]("Age")), 0),
		"another omission": fingerprint[user](t, codec.MsgpackWith(codec.Omit[user]("Name")), 0),
		"a rule":           fingerprint[user](t, codec.MsgpackWith(codec.For[string](codec.JSON)), 0),
		"another rule":     fingerprint[user](t, codec.MsgpackWith(codec.For[string](codec.Raw)), 0),
		"a pointer":        fingerprint[*user](t, codec.Msgpack, 0),
		"a removed field":  fingerprint[struct{ Name string }](t, codec.Msgpack, 0),
		"a renamed field":  fingerprint[struct{ Title string }](t, codec.Msgpack, 0),
		"another type":     fingerprint[struct{ Name []byte }](t, codec.Msgpack, 0),
		"a named type":     fingerprint[struct{ Name json.Number }](t, codec.Msgpack, 0),
		"a nested change":  fingerprint[struct{ Name []int8 }](t, codec.Msgpack, 0),
		"a tag": fingerprint[struct {
			Name string `json:"n"`
		}](t, codec.Msgpack, 0),
		"reordered fields": fingerprint[struct {
			Age  int64
			Name string
		}](t, codec.Msgpack, 0),
	} {
		assert.NotContains(t, seen, f, "%s is like %s", name, seen[f])
		seen[f] = name
	}
	assert.Equal(t, "the original", seen[fingerprint[renamedType](t, codec.Msgpack, 0)])
	assert.Equal(t, "the original", seen[fingerprint[user](t, codec.MsgpackWith(codec.Omit[bool]()), 0)], "a rule that is not used")

	keyed, err := value.Examine[user](value.Options{Codec: codec.Msgpack, KeyShape: "Tenant,ID"})
	require.NoError(t, err)
	assert.NotContains(t, seen, keyed.Fingerprint())
}

func TestRawAndJSON(t *testing.T) {
	payload, err := examine[[]byte](t, codec.Raw).Encode([]byte("\x00\xffraw"))
	require.NoError(t, err)
	assert.Equal(t, "\x00\xffraw", payload)
	assert.Equal(t, "text", store(t, codec.Raw, "text")())

	bytes := store(t, codec.Raw, []byte("abc"))
	bytes()[0] = 'x'
	assert.Equal(t, []byte("abc"), bytes())

	untyped := store(t, codec.JSON, map[string]any{"list": []any{1}})
	untyped()["list"].([]any)[0] = "changed"
	assert.Equal(t, map[string]any{"list": []any{1.0}}, untyped())
}

type node struct {
	Next *node
	Kids []node
}

func decodeError[V any](t testing.TB, payload string) error {
	_, err := examine[V](t, codec.Msgpack).Decode(payload, new(value.Stored[V]))
	return err
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestCraftedPayloadsFailCheaply(t *testing.T) {
	const huge = "\x02\xfa\xf0\x80" // 50 million
	nestedClaims := strings.Repeat("\x92\xc0\xdc\x0f\xff", 2000)
	deep := strings.Repeat("\x92", 1<<20)
	for name, decode := range map[string]func() error{
		"a slice":         func() error { return decodeError[[]int64](t, "\xdd"+huge) },
		"a map":           func() error { return decodeError[map[int]string](t, "\xdf"+huge) },
		"a string":        func() error { return decodeError[string](t, "\xdb"+huge) },
		"bytes":           func() error { return decodeError[[]byte](t, "\xc6"+huge) },
		"a time":          func() error { return decodeError[time.Time](t, "\xc9"+huge+"\xff") },
		"large elements":  func() error { return decodeError[[][1 << 12]int](t, "\xdc\x01\x00"+deep[:256]) },
		"nested claims":   func() error { return decodeError[node](t, nestedClaims) },
		"deep nesting":    func() error { return decodeError[node](t, deep) },
		"an overflow":     func() error { return decodeError[int8](t, "\xcd\x01\x2c") },
		"trailing bytes":  func() error { return decodeError[int](t, "\x01\x02") },
		"a missing field": func() error { return decodeError[node](t, "\x91\xc0") },
		"nothing":         func() error { return decodeError[int](t, "") },
	} {
		assert.Less(t, allocatedBy(func() { assert.Error(t, decode(), name) }), uint64(512<<10), name)
	}
}

// A family's decoder links the children back to their parent.
type family struct {
	Parent   *family `json:"-"`
	Children []*family
}

func (f *family) MarshalText() ([]byte, error) { return []byte("two children"), nil }
func (f *family) UnmarshalText([]byte) error {
	f.Children = []*family{{Parent: f}, {Parent: f}}
	return nil
}

func TestADecoderMayBuildCycles(t *testing.T) {
	for _, c := range []codec.Codec{codec.Msgpack, codec.JSON} {
		original := &family{}
		require.NoError(t, original.UnmarshalText(nil))
		got := store(t, c, original)()
		assert.Same(t, got, got.Children[1].Parent)

		shared, err := value.Examine[*family](value.Options{Codec: c, NoCopy: true})
		require.NoError(t, err)
		payload, err := shared.Encode(got)
		require.NoError(t, err)
		heapBytes, err := shared.Decode(payload, new(value.Stored[*family]))
		require.NoError(t, err)
		assert.Less(t, heapBytes, int64(4000))
	}
}

func encodeError[V any](t testing.TB, v V) error {
	typ, err := value.Examine[V](value.Options{Codec: codec.Msgpack, MaxBytes: 1 << 20})
	require.NoError(t, err)
	_, err = typ.Encode(v)
	return err
}

func TestCyclesFailCheaply(t *testing.T) {
	type page struct {
		Text     string
		Children []*page
		Extra    any
	}
	text := strings.Repeat("x", 20<<10)
	parent := &page{Text: text}
	parent.Children = []*page{{}, {Children: []*page{parent}}}
	object, list := map[string]any{"a": text}, []any{text, nil}
	object["self"], list[1] = object, list
	for name, v := range map[string]*page{
		"pointers": parent, "a late cycle": {Children: []*page{{Children: []*page{parent}}}}, "a map": {Extra: object}, "a slice": {Extra: list},
	} {
		var err error
		assert.Less(t, allocatedBy(func() { err = encodeError(t, v) }), uint64(1<<20), name)
		assert.EqualError(t, err, "the value is cyclic", name)
	}

	leaf := &page{Text: "reached twice, which is no cycle"}
	shared := &page{Children: []*page{leaf, leaf, {Children: []*page{leaf}}}}
	assert.Equal(t, shared, store(t, codec.Msgpack, shared)())
}

func TestOversizedValuesFailCheaply(t *testing.T) {
	bytes, numbers := make([]byte, 16<<20), make([]int16, 4<<20)
	text, doubling, chain := string(bytes), &node{}, &node{}
	for range 60 {
		doubling = &node{Next: doubling, Kids: []node{*doubling}}
	}
	for range 20_000 {
		chain = &node{Next: chain}
	}
	for name, encode := range map[string]func() error{
		"bytes":        func() error { return encodeError(t, bytes) },
		"text":         func() error { return encodeError[any](t, text) },
		"numbers":      func() error { return encodeError(t, numbers) },
		"shared parts": func() error { return encodeError(t, doubling) },
		"a long chain": func() error { return encodeError(t, chain) },
	} {
		assert.Less(t, allocatedBy(func() { assert.ErrorIs(t, encode(), value.ErrTooLarge, name) }), uint64(5<<20), name)
	}
	const header = 5
	assert.NoError(t, encodeError(t, text[:1<<20-header]))
	assert.ErrorIs(t, encodeError(t, text[:1<<20-header+1]), value.ErrTooLarge)

	raw, err := value.Examine[string](value.Options{Codec: codec.Raw, MaxBytes: 3})
	require.NoError(t, err)
	_, err = raw.Encode("four")
	assert.ErrorIs(t, err, value.ErrTooLarge)
}

func TestAnyKeepsItsTypes(t *testing.T) {
	build := func() []any {
		return []any{
			nil, true, "", 1, -1, math.MaxInt, 1.0, float32(1), int8(1), int64(1), uint8(1), uint64(math.MaxUint64),
			[]byte("b"), []byte(nil), []any(nil), []any{}, map[string]any(nil), map[string]any{}, json.Number("1.0"), json.RawMessage("{}"),
			time.Unix(5, 0).UTC(), time.Second, [16]byte{1}, []string{"a"}, [][]float64{{1}}, map[string][]string{"a": {"b"}},
			[]map[string]any{{"a": []any{map[string]any{"b": 2}}}}, map[string]time.Time{"a": {}}, map[string]any{"one": 1},
		}
	}
	get := store(t, codec.Msgpack, build())
	wreck(reflect.ValueOf(get()))
	assert.Equal(t, build(), get())
	assert.Equal(t, new(any), store(t, codec.Msgpack, new(any))(), "a pointer to nil is not nil")

	type row struct{ Rows []map[string]any }
	err := encodeError(t, row{[]map[string]any{{"secret key": label("secret value")}}})
	assert.ErrorIs(t, err, value.ErrLossy)
	assert.ErrorContains(t, err, "row.Rows[][] holds a value_test.label")
	assert.NotContains(t, err.Error(), "secret")
}

func TestCompression(t *testing.T) {
	text := strings.Repeat("a line that repeats\n", 1000)
	block, compressed := value.Compress(text)
	require.True(t, compressed)
	assert.Less(t, len(block), len(text)/10)
	got, err := value.Decompress(block, len(text))
	require.NoError(t, err)
	assert.Equal(t, text, got)

	_, err = value.Decompress(block, len(text)-1)
	assert.ErrorContains(t, err, "over the limit")
	_, err = value.Decompress(block[:len(block)/2], len(text))
	assert.Error(t, err)
	assert.Less(t, allocatedBy(func() {
		_, err = value.Decompress("\xff\xff\xff\xff\x07", 8<<20)
	}), uint64(64<<10))
	assert.Error(t, err)

	noise := make([]byte, 64<<10)
	_, _ = seeded(1).Read(noise)
	for _, payload := range []string{text[:1000], string(noise)} {
		same, compressed := value.Compress(payload)
		assert.False(t, compressed)
		assert.Equal(t, payload, same)
	}
}
