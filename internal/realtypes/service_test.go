package realtypes

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gofiber/fiber/v2"
	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	"github.com/tiercache/tiercache/tier"
)

// Fiber's strings lie in buffers that the next request overwrites.
func TestAFiberHandlersKeysOutliveTheirBuffers(t *testing.T) {
	type member struct{ Team, Name string }
	t.Run("string", func(t *testing.T) {
		serveUsers(t, func(name string) string { return name }, func(key string) string { return key })
	})
	t.Run("struct", func(t *testing.T) {
		serveUsers(t, func(name string) member { return member{"a", name} }, func(key member) string { return key.Name })
	})
}

func serveUsers[K comparable](t *testing.T, keyOf func(name string) K, nameIn func(K) string) {
	var loaded [3]atomic.Pointer[K] // the keys as their loader was given them
	names := []string{"ann", "bob", "cat"}
	var loads atomic.Int32
	a, b := twoCaches(t, tier.Config[K, string]{Load: func(_ context.Context, key K) (string, error) {
		loaded[(loads.Add(1)-1)%3].Store(&key)
		return strings.ToUpper(nameIn(key)), nil
	}})
	app := fiber.New()
	app.Get("/users/:name", func(c *fiber.Ctx) error {
		row, err := a.Get(c.UserContext(), keyOf(c.Params("name")))
		if err != nil {
			return err
		}
		return c.SendString(row)
	})

	handle, request := app.Handler(), new(fasthttp.RequestCtx) // as one connection has
	for i := range 30 {
		request.Request.SetRequestURI("/users/" + names[i%3])
		handle(request)
		require.Equal(t, strings.ToUpper(names[i%3]), string(request.Response.Body()))
	}
	for i, name := range names {
		assert.Equal(t, keyOf(name), *loaded[i].Load(), "a load may outlast its request")
		row, err := b.Get(t.Context(), keyOf(name))
		require.NoError(t, err)
		assert.Equal(t, strings.ToUpper(name), row)
	}
	assert.EqualValues(t, 3, loads.Load())
}

func TestAUUIDIsAKey(t *testing.T) {
	a, b := twoCaches(t, tier.Config[uuid.UUID, string]{Load: func(_ context.Context, key uuid.UUID) (string, error) { return key.String(), nil }})
	for _, key := range []uuid.UUID{id, uuid.Nil, uuid.Max} {
		for _, cache := range []*tier.Cache[uuid.UUID, string]{a, b} {
			got, err := cache.Get(t.Context(), key)
			require.NoError(t, err)
			assert.Equal(t, key.String(), got)
		}
	}
	assert.Zero(t, b.Stats().Loads)
}

func TestAValueThatWouldChangeIsReturnedAndNotStored(t *testing.T) {
	build := func() map[string]any { return map[string]any{"price": decimal.RequireFromString("12.50")} }
	a, b := twoCaches(t, tier.Config[int, map[string]any]{Load: func(context.Context, int) (map[string]any, error) { return build(), nil }})
	for _, cache := range []*tier.Cache[int, map[string]any]{a, a, b, b} {
		got, err := cache.Get(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, build(), got)
		clear(got)
	}
	assert.Equal(t, []uint64{2, 2, 2, 2}, []uint64{a.Stats().Loads, a.Stats().Lossy, b.Stats().Loads, b.Stats().Lossy})
}
