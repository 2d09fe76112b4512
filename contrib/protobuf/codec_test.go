package tierproto_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tiercache/tiercache/codec"
	tierproto "github.com/tiercache/tiercache/contrib/protobuf"
	"github.com/tiercache/tiercache/contrib/protobuf/internal/opaquepb"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// settings has oneofs, maps and repeated fields.
func settings(_ context.Context, user string) (*structpb.Struct, error) {
	return structpb.NewStruct(map[string]any{"user": user, "sizes": []any{1, 2}, "theme": map[string]any{"dark": true}})
}

func Example() {
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	cache, err := tier.New(client, tier.Config[string, *structpb.Struct]{
		Name: "settings", TTL: time.Hour, Load: settings, Codec: tierproto.Codec,
	})
	if err != nil {
		log.Fatal(err)
	}
	got, err := cache.Get(context.Background(), "u1")
	fmt.Println(got.GetFields()["user"].GetStringValue(), err, client.Close())
	// Output: u1 <nil> <nil>
}

func newCache(t testing.TB, prefix string) (*tier.Client, *tier.Cache[string, *structpb.Struct]) {
	client, err := tier.NewClient(tier.ClientConfig{Redis: redistest.Connect(t, redistest.SharedServer()), Prefix: prefix, RedisTimeout: 3 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	cache, err := tier.New(client, tier.Config[string, *structpb.Struct]{Name: "c", TTL: time.Hour, Load: settings, Codec: tierproto.Codec})
	require.NoError(t, err)
	return client, cache
}

func TestAMessageIsTheSameOnEveryPath(t *testing.T) {
	prefix := redistest.Prefix()
	client, a := newCache(t, prefix)
	_, b := newCache(t, prefix)
	want, err := settings(t.Context(), "u1")
	require.NoError(t, err)
	var sources []tier.Source
	for _, cache := range []*tier.Cache[string, *structpb.Struct]{a, a, b, b} {
		item, err := cache.GetItem(t.Context(), "u1")
		require.NoError(t, err)
		assert.True(t, proto.Equal(want, item.Value))
		clear(item.Value.GetFields()["theme"].GetStructValue().GetFields())
		sources = append(sources, item.Source)
	}
	assert.Equal(t, []tier.Source{tier.FromLoader, tier.FromL1, tier.FromL2, tier.FromL1}, sources)

	assert.ErrorContains(t, a.Set(t.Context(), "nil", nil), "nil message")
	_, err = tier.New(client, tier.Config[string, *time.Time]{Name: "d", TTL: time.Hour, Codec: tierproto.Codec})
	assert.ErrorContains(t, err, "not *time.Time")
}

type Order struct {
	ID       int64
	Placed   *timestamppb.Timestamp
	Settings []*structpb.Struct
}

func ExampleMessages() {
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	orders, err := tier.New(client, tier.Config[int64, Order]{
		Name: "orders", TTL: time.Hour, Load: loadOrder, Codec: codec.MsgpackWith(tierproto.Messages),
	})
	if err != nil {
		log.Fatal(err)
	}
	order, err := orders.Get(context.Background(), 7)
	fmt.Println(order.Placed.GetSeconds(), err, client.Close())
	// Output: 60 <nil> <nil>
}

func loadOrder(ctx context.Context, id int64) (Order, error) {
	s, err := settings(ctx, "u1")
	return Order{id, &timestamppb.Timestamp{Seconds: 60}, []*structpb.Struct{s, nil, {}}}, err
}

func examine[V any](t *testing.T, c codec.Codec) *value.Type[V] {
	typ, err := value.Examine[V](value.Options{Codec: c})
	require.NoError(t, err)
	return typ
}

func TestNestedMessages(t *testing.T) {
	typ := examine[Order](t, codec.MsgpackWith(tierproto.Messages))
	want, err := loadOrder(t.Context(), 7)
	require.NoError(t, err)
	payload, err := typ.Encode(want)
	require.NoError(t, err)
	var stored value.Stored[Order]
	_, err = typ.Decode(payload, &stored)
	require.NoError(t, err)
	for range 20 {
		got, err := typ.Copy(&stored)
		require.NoError(t, err)
		assert.True(t, proto.Equal(want.Settings[0], got.Settings[0]))
		assert.Nil(t, got.Settings[1])
		assert.NotNil(t, got.Settings[2])
		again, err := typ.Encode(got)
		require.NoError(t, err)
		assert.Equal(t, payload, again, "equal messages have equal payloads")
		clear(got.Settings[0].GetFields())
		got.Placed.Seconds++
	}

	_, err = value.Examine[Order](value.Options{Codec: codec.Msgpack})
	assert.ErrorContains(t, err, "tierproto.Messages")
}

func TestAStructThatEmbedsAMessageKeepsItsOtherFields(t *testing.T) {
	type noted struct {
		*timestamppb.Timestamp
		Note string
	}
	nested := codec.MsgpackWith(tierproto.Messages)
	data, err := nested.Marshal(new(&noted{&timestamppb.Timestamp{Seconds: 1}, "kept"}))
	require.NoError(t, err)
	var got *noted
	require.NoError(t, nested.Unmarshal(data, &got))
	assert.Equal(t, "kept", got.Note)
	assert.EqualValues(t, 1, got.GetSeconds())

	_, err = value.Examine[*noted](value.Options{Codec: tierproto.Codec})
	assert.ErrorContains(t, err, "not *tierproto_test.noted")
}

func TestFingerprints(t *testing.T) {
	type private[M any] struct{ message M }
	_ = private[int]{}.message
	nested := codec.MsgpackWith(tierproto.Messages)
	assert.NotEqual(t, examine[*opaquepb.Person](t, tierproto.Codec).Fingerprint(), examine[*opaquepb.Product](t, tierproto.Codec).Fingerprint())
	assert.NotEqual(t, examine[[]*opaquepb.Person](t, nested).Fingerprint(), examine[[]*opaquepb.Product](t, nested).Fingerprint())
	assert.NotEqual(t, examine[private[*opaquepb.Person]](t, nested).Fingerprint(), examine[private[*opaquepb.Product]](t, nested).Fingerprint())
	assert.Equal(t, uint64(0x704ad96397f241bb), examine[*structpb.Struct](t, tierproto.Codec).Fingerprint(), "as at commit d2c833b")
}

func BenchmarkL1Hit(b *testing.B) {
	_, cache := newCache(b, redistest.Prefix())
	for b.Loop() {
		_, _ = cache.Get(b.Context(), "u1")
	}
}
