package tiertest_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
	"github.com/tiercache/tiercache/tier/tiertest"
)

func TestAChangeReachesTheOtherInstance(t *testing.T) {
	var price atomic.Int64
	config := tier.Config[string, int64]{
		Name: "price", TTL: time.Hour,
		Load: func(context.Context, string) (int64, error) { return price.Load(), nil },
		Tags: func(string) []string { return []string{"all"} },
	}
	fleet, ctx := tiertest.New(t, 2), t.Context()
	a, err := tier.New(fleet.Clients[0], config)
	require.NoError(t, err)
	b, err := tier.New(fleet.Clients[1], config)
	require.NoError(t, err)

	for _, change := range []func() error{
		func() error { return a.Publish(ctx, "tea") },
		func() error { return a.Set(ctx, "tea", price.Load()) },
		func() error { return a.Clear(ctx) },
		func() error {
			return invalidation.Publish(ctx, fleet.Redis, invalidation.Message{Prefix: tiertest.Prefix, Tags: []string{"all"}})
		},
	} {
		_, err := b.Get(ctx, "tea")
		require.NoError(t, err)
		want := price.Add(1)
		require.NoError(t, change())
		fleet.Sync()
		got, err := b.Get(ctx, "tea")
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	require.EqualValues(t, 3, b.Stats().L1Hits)
}
