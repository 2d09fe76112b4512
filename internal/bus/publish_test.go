package bus

import (
	"context"
	"encoding"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func TestAnOwnChangeCountsWhenItIsMade(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		before := n.Changes.Mark()
		n.cutOff.Store(true)
		require.Error(t, n.Publish(ctx, keys("k")))
		queued := n.Changes.Mark()
		assert.True(t, n.Changes.Since(before, named("k")))
		assert.Equal(t, Outdated, n.judge(position{Count: 900, ID: 1}, "k"))
		assert.ErrorIs(t, r.node().CatchUp(ctx, n.Position()), ErrPosition, "no position covers what is queued")

		n.cutOff.Store(false)
		time.Sleep(maxStaleness)
		assert.Zero(t, n.Stats().Queued)
		assert.False(t, n.Changes.Since(queued, named("k")))
		assert.Equal(t, []Verdict{Outdated, Current}, []Verdict{n.judge(before.Latest, "k"), n.judge(n.here(), "k")})
		assert.Equal(t, []string{"k"}, n.drops())
	})
}

func TestAnnounceReturnsAPositionForTheFill(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		n.deaf.Store(true)
		r.publish(keys("earlier"))
		r.rdb.Set(ctx, "p:c:k", "a lease", 0)
		dropped := false
		p, err := n.Seize(ctx, keys("k"), nil, func() { dropped = true })
		require.NoError(t, err)
		assert.True(t, dropped)
		assert.Equal(t, Current, n.judge(p, "k"))
		assert.Equal(t, []string{"earlier"}, n.drops())
		assert.Equal(t, "a lease", r.rdb.Get(ctx, "p:c:k").Val())
	})
}

type lease string

func (l lease) MarshalBinary() ([]byte, error) { return []byte(l), nil }

func TestSeizeWritesLeasesOnceAndNotOnAFullRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := newRig(t, server)
	n := r.node()
	require.Eventually(t, func() bool { return n.CanSeize(2) }, time.Minute, time.Millisecond)
	values := func() []any { return r.rdb.MGet(ctx, "p:c:k", "p:c:unstorable").Val() }
	r.rdb.MSet(ctx, "p:c:k", "old", "p:c:unstorable", "old")
	p, err := n.Seize(ctx, keys("k", "unstorable"), []encoding.BinaryMarshaler{lease("first"), nil}, func() {})
	require.NoError(t, err)
	assert.Equal(t, []any{"first", nil}, values())
	assert.Equal(t, Current, n.judge(p, "k"))

	k := keys("k").targets()
	again, err := n.send(ctx, draft{id: p.ID, targets: k, writes: []write{{k[0], lease("resent")}}})
	require.NoError(t, err)
	assert.Equal(t, p, again.next)
	assert.NotContains(t, values(), "resent")

	server.Do("config", "set", "maxmemory", 1)
	_, err = n.Seize(ctx, keys("k"), []encoding.BinaryMarshaler{lease("second")}, func() {})
	require.NoError(t, err)
	assert.Equal(t, []any{nil, nil}, values())
}

func TestAQueuedKeyIsCopied(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.joined()
		a.cutOff.Store(true)
		buffer := []byte("ann")
		require.Error(t, a.Publish(ctx, keys(unsafe.String(&buffer[0], len(buffer)))))
		copy(buffer, "bob")
		a.cutOff.Store(false)
		time.Sleep(maxStaleness)
		assert.Equal(t, []string{"ann"}, b.drops())
	})
}

func TestConcurrentPublishesShareAMessage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.joined()
		settle()
		release, names := a.holdReplies(), numbered(100, "%d")
		var publishers sync.WaitGroup
		for _, key := range names {
			r.rdb.Set(ctx, "p:c:"+key, "old", 0)
			publishers.Go(func() { assert.NoError(t, a.Publish(ctx, keys(key))) })
		}
		settle()
		release()
		publishers.Wait()
		settle()
		assert.EqualValues(t, 2, r.head().Count)
		assert.ElementsMatch(t, names, b.drops())
		assert.Empty(t, r.rdb.Keys(ctx, "p:c:*").Val())
	})
}

func TestRetriesBackOffAndAreAnnouncedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.joined()
		a.repliesLost.Store(true)
		names := numbered(2000, "%60d")
		require.Error(t, a.Publish(ctx, keys(names...)))
		time.Sleep(10 * time.Second)
		assert.Less(t, a.attempts.Load(), int64(25))
		assert.EqualValues(t, 2, r.head().Count, "the first attempt, and one for all the others")

		a.repliesLost.Store(false)
		time.Sleep(maxStaleness)
		assert.Zero(t, a.Stats().Queued)
		dropped := map[string]bool{}
		for _, key := range b.drops() {
			dropped[key] = true
		}
		assert.Len(t, dropped, len(names))
		assert.EqualValues(t, 1+5, r.head().Count)
	})
}

func TestABulkIsPacedByItsSubscribers(t *testing.T) {
	targets := keys(numbered(2000, "%60d")...).targets()
	inBubble(t, func(t *testing.T, _ *rig) {
		tasks, began := tasksOf(targets), time.Now()
		for i := range tasks {
			tasks[i].plan = announceOnly
		}
		var sent []time.Duration
		_, err := deliver(ctx, nil, tasks, func(_ context.Context, l draft) (ack, error) {
			sent = append(sent, time.Since(began))
			return ack{announcement: announcement{payload: encode("", l.targets)}, subscribers: 1000}, nil
		})
		require.NoError(t, err)
		require.Len(t, sent, 5)
		assert.Zero(t, sent[0])
		assert.InDelta(t, 0.48, sent[3].Seconds(), 0.03, "three times 32 MB, at 200 MB a second")
	})
}

func TestAFullOutboxWidens(t *testing.T) {
	changes := localChanges()
	o := outbox{changes: changes}
	assert.False(t, o.add(tasksOf(Message{Cache: "d", Keys: []string{"k"}}.targets())))
	assert.True(t, o.add(tasksOf(keys(numbered(maxOutboxBytes/8000, "%8000d")...).targets())))
	assert.Less(t, o.len(), 100)
	assert.Contains(t, o.tasks, target{cache: "d", name: "k"})
	assert.Equal(t, Outdated, changes.Judge(position{}, named("any")))

	o.update(o.sample(func(task) bool { return true }), func(e *task, _ task) { e.deleted, e.announced = true, true })
	assert.Zero(t, o.len())
	assert.Empty(t, changes.names)
}

func TestARefusedSubscriptionBacksOffAndEmptiesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.node(func(n *node) { n.refused.Store(true) })
		b.drops()
		names := numbered(30, "%d")
		for _, key := range names {
			a.publish(key)
			time.Sleep(time.Second)
		}
		assert.Equal(t, names, b.drops())
		assert.Less(t, b.listens.Load(), int64(13))
		b.assertProven()
	})
}

func TestASilentSubscriptionIsReplacedThoughTheClientIsCurrent(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		n.deaf.Store(true)
		for range 20 {
			n.publish("k")
			time.Sleep(heartbeat / 4)
		}
		assert.EqualValues(t, 2, n.listens.Load())
	})
}

func TestCatchUp(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.joined()
		b.deaf.Store(true)
		a.publish("k")
		cookie := a.Position()
		for range 2 {
			require.NoError(t, b.CatchUp(ctx, cookie))
			assert.EqualValues(t, 2, b.reads.Load(), "one to join, and none when it is already there")
		}
		assert.Equal(t, []string{"k"}, b.drops())

		began := time.Now()
		for _, forged := range []string{"x", "1.", "-1.1", "1.1", "zzzzzzzz.1", cookie + "zzzzzzzz", "\x00.\xff"} {
			assert.ErrorIs(t, b.CatchUp(ctx, forged), ErrPosition, forged)
		}
		assert.Less(t, time.Since(began), time.Millisecond)
		assert.Empty(t, b.drops())

		a.publish("later")
		time.Sleep(span + 10*time.Second)
		assert.NoError(t, b.CatchUp(ctx, cookie), "a cookie may be older than the memory of changes")

		b.cutOff.Store(true)
		assert.Error(t, b.CatchUp(ctx, ""))
	})
}

func TestCatchUpsShareOnlyAHeadThatIsReadAfterTheyBegan(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		n.deaf.Store(true)
		release := n.holdReplies()
		var callers sync.WaitGroup
		callers.Go(func() { assert.NoError(t, n.CatchUp(ctx, "")) })
		settle()
		r.publish(keys("k"))
		for range 50 {
			callers.Go(func() {
				assert.NoError(t, n.CatchUp(ctx, ""))
				assert.Equal(t, Outdated, n.judge(position{}, "k"))
			})
		}
		settle()
		release()
		callers.Wait()
		assert.EqualValues(t, 1+2, n.reads.Load())
	})
}
