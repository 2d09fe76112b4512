package bus

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/xfetch"
)

// put stores an entry whose load began at p.
func (r *rig) put(key string, p position) {
	e := xfetch.Envelope{Expiry: time.Now().Add(time.Hour), Life: time.Hour, Delta: time.Millisecond, Position: p, Payload: "v"}
	require.NoError(r.t, r.rdb.Set(ctx, "p:"+key, e.Encode(), time.Hour).Err())
}

func (r *rig) putToken(tag string, p position) {
	require.NoError(r.t, r.rdb.Set(ctx, "p::tag:"+tag, fmt.Sprintf("0123456789abcdef@%d:%x", p.Count, p.ID), time.Hour).Err())
}

func (r *rig) stored(pattern string) []string { return r.rdb.Keys(ctx, pattern).Val() }

func TestTheSecondPassDeletesOnlyWhatIsOlder(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		nodes := []*node{r.joined(), r.joined()}
		before := r.head()
		r.publish(Message{Cache: "c", Keys: []string{"old", "new", "stranger"}, Tags: []string{"old", "new"}})
		r.publish(Message{Cache: "d", All: true})
		r.announceByLua("lua")
		r.publish(keys("set"))
		after := r.head()
		for key, p := range map[string]position{
			"c:old": before, "c:lua": before, "c:stranger": {Count: 900, ID: 1}, "d:old": before,
			"c:new": after, "c:set": after, "d:new": after, "c:untouched": before,
		} {
			r.put(key, p)
		}
		r.putToken("old", before)
		r.putToken("new", after)

		time.Sleep(span - time.Second)
		assert.Len(t, r.stored("p:[cd]:*"), 8)
		time.Sleep(passLease)
		assert.ElementsMatch(t, []string{"p:c:new", "p:c:set", "p:c:untouched", "p:d:new"}, r.stored("p:[cd]:*"))
		assert.Equal(t, []string{"p::tag:new"}, r.stored("p::tag:*"))
		assert.Equal(t, []string{"state"}, r.rdb.HKeys(ctx, logKey).Val())

		time.Sleep(passLease)
		for _, n := range nodes {
			assert.Zero(t, n.Changes.size.Load())
			assert.InDelta(t, 1, n.Stats().Covered, 0)
		}
	})
}

func TestAChangeIsRememberedUntilItIsPassed(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		before := r.head()
		r.rdb.Set(ctx, headKey+":pass", "a Client that is stuck", 2*span)
		n.publish("k")
		r.put("c:k", before)
		time.Sleep(2*span - time.Second)
		assert.Equal(t, Outdated, n.judge(before, "k"))
		time.Sleep(2 * time.Second)
		assert.Empty(t, r.stored("p:c:*"))
		assert.Equal(t, Outdated, n.judge(before, "k"), "a read from before the pass may still be on its way")
	})
}

func TestTheSecondPassLeavesLeasesAndNewerWrites(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	store := r.store(slog.Default())
	entries := []*keyspace.Attempt{{Key: "p:c:bare"}, {Key: "p:c:leased"}}
	r.put("c:leased", position{})
	r.put("c:rewritten", position{})
	entries[1].Raw = r.rdb.Get(ctx, "p:c:leased").Val()
	batch := store.Batch(2)
	for _, e := range entries {
		batch.Claim(e, false)
	}
	batch.Send()
	require.NoError(t, batch.Wait(ctx))

	require.NoError(t, store.Outdate(ctx, []string{"p:c:bare", "p:c:leased", "p:c:rewritten"}, func([]position) ([]bool, error) {
		r.put("c:rewritten", position{Count: 1, ID: 1})
		return []bool{true, true, true}, nil
	}))
	assert.Len(t, r.rdb.Get(ctx, "p:c:leased").Val(), xfetch.LeaseSize)
	assert.Len(t, r.stored("p:c:*"), 3)
	batch = store.Batch(2)
	for _, e := range entries {
		batch.Release(e, false)
	}
	batch.Send()
	require.NoError(t, batch.Wait(ctx))
	assert.Equal(t, []keyspace.Lease{keyspace.Ended, keyspace.Ended}, []keyspace.Lease{entries[0].Lease, entries[1].Lease})
}

func (r *rig) logCost() int {
	cost, _ := strconv.Atoi(strings.Fields(r.rdb.HGet(ctx, logKey, "state").Val())[4])
	return cost
}

func TestAFullLogIsPassedEarlyAndStaysBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Start(t))
	store, err := keyspace.Open(r.rdb, "p")
	require.NoError(t, err)
	defer store.Close()
	long := numbered(maxLogCost/8000+100, strings.Repeat("k", 7990)+"%d")
	require.NoError(t, Publish(ctx, store, keys(long...)))
	assert.InDelta(t, maxLogCost-splitBodyBytes, r.logCost(), splitBodyBytes, "with no Client, the oldest messages go")

	r.put("c:"+long[500], position{})
	r.put("c:untouched", position{})
	n := r.node()
	require.Eventually(t, func() bool { return r.logCost() <= passEarlyCost }, time.Minute, 10*time.Millisecond)
	assert.Equal(t, []string{"p:c:untouched"}, r.stored("p:c:*"))
	assert.Less(t, n.Stats().Covered, 1.0)
}
