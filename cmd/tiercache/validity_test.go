package main

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestInspectSaysWhyAViewIsStale(t *testing.T) {
	s, ctx := newShop(t, redistest.SharedCluster()), t.Context()
	pages, err := tier.New(s.client, tier.Config[string, int]{Name: "page", TTL: time.Hour, Load: func(ctx context.Context, _ string) (int, error) {
		tier.Tag(ctx, "\x1b[2J")
		parts, err := s.cache.GetMany(ctx, []string{"a", "b"})
		return len(parts), err
	}})
	require.NoError(t, err)
	for range 2 { // the second read waits for the fill
		_, err = pages.Get(ctx, "p")
		require.NoError(t, err)
	}
	inspect := func(cache, key string) (found inspection) {
		require.NoError(t, json.Unmarshal([]byte(s.ok("", "inspect", "--cache", cache, key, "--json")), &found))
		return found
	}
	found := inspect("page", "p")
	assert.True(t, found.Valid)
	assert.Empty(t, found.Invalidations)
	assert.Equal(t, []use{{"c:a", true}, {"c:b", true}}, found.Parts)
	assert.Equal(t, []use{{"\x1b[2J", true}, {"tag,a", true}, {"tag,b", true}}, found.Tags)

	require.NoError(t, s.cache.Publish(ctx, "b"))
	require.NoError(t, s.client.PublishTags(ctx, "tag,a"))
	found = inspect("page", "p")
	assert.False(t, found.Valid)
	assert.Equal(t, []use{{"c:a", true}, {"c:b", false}}, found.Parts)
	assert.Equal(t, []use{{"\x1b[2J", true}, {"tag,a", false}, {"tag,b", true}}, found.Tags)
	require.Len(t, found.Invalidations, 2)
	assert.Equal(t, []any{[]string{"b"}, true}, []any{found.Invalidations[0].Keys, found.Invalidations[0].Later})
	assert.Len(t, inspect("c", "b").Invalidations, 1, "also of a key that is absent")

	text := s.ok("", "inspect", "--cache", "page", "p")
	assert.Contains(t, text, `valid        no: its part "c:b" has changed or is gone`)
	assert.Contains(t, text, `key "b" of "c"`)
	assert.NotContains(t, text, "\x1b")
}
