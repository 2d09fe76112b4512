package tier_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/tier"
)

const distance = 10 * time.Millisecond

// distant puts a node so far from Redis that virtual time counts its round trips.
func distant(t *testing.T) option { return redisWith(faultproxy.Distant(t, distance).Route) }

func trips(work func()) int { return int(timed(work) / distance) }

// usualTrips is the median of several tries, since a new connection or script costs more.
func usualTrips(prepare, work func(key string)) int {
	var counts []int
	for _, key := range keysLike(fmt.Sprint(time.Now().UnixNano(), "-%d"), 15) {
		prepare(key)
		counts = append(counts, trips(func() { work(key) }))
	}
	slices.Sort(counts)
	return counts[len(counts)/2]
}

func TestRoundTrips(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, noLag)
		near, n := r.node(), r.node(distant(t))
		rest := func(string) { time.Sleep(5 * distance) }
		read := func(key string) { n.version(key) }
		readMany := func(key string) { n.batchVersion(key) }
		warm := func(key string) { near.batchVersion(key); rest(key) }
		for _, c := range []struct {
			name          string
			prepare, work func(key string)
			want          int
		}{
			{"a run of cold Gets", func(string) {}, read, 1},
			{"a run of cold GetManys", func(string) {}, readMany, 1},
			{"an L2 hit", warm, read, 1},
			{"a warm batch", warm, readMany, 1},
			{"a miss among L2 hits", func(key string) {
				for _, hit := range keysLike(key+"%d", 10) {
					near.version(hit)
					read(hit)
				}
			}, read, 2},
			{"a read after an invalidation", func(key string) { warm(key); read(key); near.publish(key); rest(key) }, read, 1},
			{"Publish", rest, func(key string) { n.publish(key) }, 1},
			{"PublishTags", rest, func(tag string) { assert.NoError(t, n.client.PublishTags(ctx, tag)) }, 1},
			{"Set", rest, func(key string) { assert.NoError(t, n.Set(ctx, key, row{})) }, 2},
		} {
			got := usualTrips(c.prepare, c.work)
			t.Log(c.name+":", got)
			assert.LessOrEqual(t, got, c.want, c.name)
			assert.Positive(t, got, c.name)
		}
	})
}

func TestWhatWaitsForAFill(t *testing.T) {
	for name, later := range map[string]func(*node){
		"a read":        func(n *node) { assert.Equal(n.t, 1, n.version("k")) },
		"a nested read": func(n *node) { assert.Equal(n.t, 1, n.view(getPart).sum("k")) },
		"Close":         func(n *node) { assert.NoError(n.t, n.client.Close()) },
	} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t, patient)
			n := r.node()
			_, release := n.proxy.Hold(faultproxy.Request(r.redisKey("k"), "note"))
			assert.Less(t, timed(func() { n.version("k") }), time.Millisecond, "the first caller does not")
			time.AfterFunc(100*time.Millisecond, release)
			assert.GreaterOrEqual(t, timed(func() { later(n) }), 100*time.Millisecond)
			assert.Equal(t, tier.FromL2, r.node().item("k").Source)
			assert.Equal(t, 1, r.loadsOf("k"))
		})
	}
}
