package tiercache_test

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/tier"
)

type order struct {
	ID       [16]byte
	Placed   time.Time
	Customer *customer
	Lines    []line
}

type customer struct {
	Name, Email string
	LastSeenAt  netip.Addr
	Flags       map[string]bool
}

type line struct {
	SKU      string
	Quantity int
	Price    float64
	Discount *float64
}

type comment struct {
	Text    string
	Replies []*comment
}

func thread(depth int64) *comment {
	return &comment{prose(60), makeKeys(int(depth), func(int64) *comment { return thread(depth - 1) })}
}

func mapOf[V any](n int, value func(int64) V) map[string]V {
	m := map[string]V{}
	for i := range int64(n) {
		m[stringKey(i)] = value(i)
	}
	return m
}

// BenchmarkShapes sets each step that a value takes beside the msgpack library, with
// which other caches make their copies.
func BenchmarkShapes(b *testing.B) {
	benchShape(b, "order", order{
		Placed:   time.Now(),
		Customer: &customer{"A. Customer", "a@example.com", netip.MustParseAddr("192.0.2.1"), map[string]bool{"vip": true}},
		Lines:    makeKeys(20, func(i int64) line { return line{stringKey(i), 2, 19.99, new(0.1)} }),
	})
	benchShape(b, "thread", thread(4))
	benchShape(b, "products", makeKeys(100, newProduct))
	benchShape(b, "vector", makeKeys(1536, func(i int64) float32 { return 1 / float32(i+1) }))
	benchShape(b, "counts", mapOf(100, intKey))
	benchShape(b, "headers", mapOf(12, func(i int64) []string { return []string{stringKey(i)} }))
	benchShape(b, "bytes", []byte(prose(4<<10)))
}

func benchShape[V any](b *testing.B, name string, v V) {
	client, err := tier.NewClient(tier.ClientConfig{})
	require.NoError(b, err)
	defer func() { require.NoError(b, client.Close()) }()
	cache := warm(b, client, tier.Config[int64, V]{}, []int64{0}, func(int64) V { return v })

	ours, err := value.Examine[V](value.Options{Codec: codec.Msgpack})
	require.NoError(b, err)
	payload, err := ours.Encode(v)
	require.NoError(b, err)
	var buffer bytes.Buffer
	encoder := msgpack.NewEncoder(&buffer)
	encoder.UseArrayEncodedStructs(true) // its fastest form
	require.NoError(b, encoder.Encode(&v))

	run := func(step string, do func() error) {
		b.Run(name+"/"+step, func(b *testing.B) { withCallers(b, 1, func(int64) error { return do() }) })
	}
	run("L1Hit", func() error { _, err := cache.Get(ctx, 0); return err })
	run("Decode", func() error { _, err := ours.Decode(payload, new(value.Stored[V])); return err })
	run("msgpack-Decode", func() error { return msgpack.Unmarshal(buffer.Bytes(), new(V)) })
	run("Encode", func() error { _, err := ours.Encode(v); return err })
	run("msgpack-Encode", func() error { buffer.Reset(); return encoder.Encode(&v) })
}
