package tier_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/tier"
)

// releasedRedis is what the last release stored for four keys, less the prefix. Each value
// has version 7, and lives until 2106.
var releasedRedis = map[string]string{
	"::tag:all":   "29caa4d75099c01f",
	"::tag:t":     "0c259cdcf9fa6610",
	":row:absent": "----------------------\x01\x05\x87\xaa6J\xa4\xc9*\x01\x00\x0fZ\u02d9[\u02a8\x00\b\xf6\x8b\xc66\x00\x00\x00\x00\x00\x00\x00\x00\x00\x15.\xed]\xb2\x01V\u0270\x00\x00\x00\x00\x00\x00\x00\x00",
	":row:k":      "----------------------\x01\x1a\xe4\xf3\xfa'\x82u\x86\x00\x00\x0fZ\u02d9[\xbf\xc5\x00\b\xf6\x8b\xc66\x00\x00\x00\x00\x00\x00\x00\x00\x00\x04.\xed]\xb2\x01V\u0270\x00\x00\x00\x00\x00\x00\x00\x00\x93\xa1k\a\x91\xa4note",
	":row:long":   "----------------------\x01\u052d\x8d\xf0R-F\xd2\x02\x00\x0fZ\u02d9[\xccU\x00\b\xf6\x8b\xc66\x00\x00\x00\x00\x00\x00\x00\x00\x00\f.\xed]\xb2\x01V\u0270\x00\x00\x00\x00\x00\x00\x00\x00\xcb>8\x93\xa4long\a\x91\xda\x1f@note\x11\x04\x19\x000\x1e",
	":row:t/k":    "----------------------\x01\u0285\xb2t\xcb\xec\xf5\xb4\x00\x00\x0fZ\u02d9[\xc3^\x00\b\xf6\x8b\xc66\x00\x00\x00\x00\x00\x00\x00\x00\x00\a.\xed]\xb2\x01V\u0270\x7fF\xb9\x88\xeaV\xe7\x0e\x93\xa3t/k\a\x91\xa4note",
}

// afterUpgrade runs a test on a Redis that holds releasedRedis.
func afterUpgrade(t *testing.T, test func(*testing.T, *rig)) {
	bubble(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
		const life = 80 * 365 * 24 * time.Hour
		r := inMemory(t, ttl(life), cacheWith(func(c *rowConfig) {
			c.NotFoundTTL = life
			c.Tags = func(key string) []string { return map[string][]string{"t/k": {"t", "all"}}[key] }
		}))
		require.NoError(t, r.rdb.Set(ctx, r.headKey(), "0:ab445d02d8907215", 0).Err())
		for key, value := range releasedRedis {
			require.NoError(t, r.rdb.Set(ctx, r.prefix+key, value, life).Err())
		}
		test(t, r)
	})
}

func TestEntriesOfTheLastReleaseAreHits(t *testing.T) {
	afterUpgrade(t, func(t *testing.T, r *rig) {
		n := r.node()
		n.publish("unrelated")
		for key, note := range map[string]string{"k": "note", "t/k": "note", "long": strings.Repeat("note", 2000)} {
			assert.Equal(t, tier.Item[row]{Value: row{key, 7, []string{note}}, Source: tier.FromL2}, ageless(n.item(key)))
		}
		assert.ErrorIs(t, n.err("absent"), tier.ErrNotFound)

		// They can be parts.
		assert.Equal(t, 14, n.view(getPart).sum("k+t/k"))
		settle()
		other := r.node().view(getPart)
		assert.Equal(t, []int{14, 0, 0}, []int{other.sum("k+t/k"), other.loads(), r.callCount()})
		require.NoError(t, n.client.PublishTags(ctx, "all"))
		assert.Equal(t, 8, r.node().view(getPart).sum("k+t/k"))
	})
}

func TestMessagesOfTheLastReleaseDropWhatTheyName(t *testing.T) {
	afterUpgrade(t, func(t *testing.T, r *rig) {
		n, keys := r.node(), []string{"k", "t/k", "long"}
		want := n.versions(keys)
		for i, c := range []struct{ deleted, message string }{
			{":row:k", "0:ab445d02d8907215 1:7c325b377a9674ce 1o12:3TUOCHQ37DDJc3:rowk1:k"},
			{"::tag:t", "1:7c325b377a9674ce 2:e971c202a40f5049 1o12:3TUOCHQ37DDJt1:t"},
			{":row:long", "2:e971c202a40f5049 3:11c2521b69c0fd38 1o12:3TUOCHQ37DDJc3:rowa0:"},
		} {
			require.NoError(t, errors.Join(
				r.rdb.Del(ctx, r.prefix+c.deleted).Err(),
				r.rdb.Set(ctx, r.headKey(), strings.Fields(c.message)[1], 0).Err(),
				r.rdb.Publish(ctx, r.headKey()+":0", c.message).Err(),
			))
			settle()
			want[i] = 1
			assert.Equal(t, want, n.versions(keys))
		}
		time.Sleep(2 * maxStaleness)
		assert.Zero(t, n.client.Stats().Gaps)
	})
}

func (n *node) versions(keys []string) (versions []int) {
	for _, key := range keys {
		versions = append(versions, n.version(key))
	}
	return versions
}
