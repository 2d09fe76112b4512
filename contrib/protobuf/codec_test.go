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

	tierproto "github.com/tiercache/tiercache/contrib/protobuf"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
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
	client, err := tier.NewClient(tier.ClientConfig{Redis: redistest.Connect(t, redistest.SharedServer()), Prefix: prefix})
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

func BenchmarkL1Hit(b *testing.B) {
	_, cache := newCache(b, redistest.Prefix())
	for b.Loop() {
		_, _ = cache.Get(b.Context(), "u1")
	}
}
