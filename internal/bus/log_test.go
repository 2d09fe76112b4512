package bus

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnEntryIsJudgedByWhereItsLoadBegan(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.joined()
		before := a.here()
		a.publish("k")
		after := a.here()
		settle()
		for _, n := range []*node{a, b} {
			assert.Equal(t, Outdated, n.judge(before, "k"))
			assert.Equal(t, Outdated, n.judge(position{}, "k"))
			assert.Equal(t, Outdated, n.judge(position{Count: after.Count, ID: 1}, "k"), "the same count in another chain")
			assert.Equal(t, Current, n.judge(after, "k"))
			assert.Equal(t, Current, n.judge(position{}, "untouched"))
			assert.Equal(t, []string{"k"}, n.drops())
		}

		b.deaf.Store(true)
		a.publish("other")
		for p, want := range map[position]Verdict{a.here(): Current, {Count: 900, ID: 1}: Outdated} {
			if p.Count > b.here().Count {
				assert.Equal(t, Ahead, b.judge(p, "k"))
			}
			require.NoError(t, b.Reach(ctx, p))
			assert.Equal(t, want, b.judge(p, "k"))
		}
	})
}

func TestMissedMessagesAreReadFromTheLog(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a, b := r.joined(), r.joined()
		b.deaf.Store(true)
		a.publish("1")
		settle()
		b.deaf.Store(false)
		a.publish("2")
		settle()
		assert.Equal(t, []string{"2", "1"}, b.drops(), "a later message shows the gap")

		b.deaf.Store(true)
		a.publish("3")
		time.Sleep(heartbeat + b.patience())
		settle()
		assert.Equal(t, []string{"3"}, b.drops(), "or else the heartbeat does")
		assert.Zero(t, b.Stats().Gaps)
		b.assertProven()
	})
}

func TestANewClientKnowsTheLastMinute(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.publish(keys("first"))
		before := r.head()
		r.publish(keys("k"))
		time.Sleep(20 * time.Second)
		for _, key := range numbered(20, "%9000d") { // more than a page
			r.publish(keys(key[1000:]))
		}

		n := r.node()
		assert.Equal(t, r.head(), n.Changes.Mark().Applied)
		assert.Equal(t, Outdated, n.judge(before, "k"))
		assert.Equal(t, Current, n.judge(before, "first"))
		at, _ := n.Changes.Last(named("k"))
		assert.InDelta(t, 20, (n.Trust.Now() - at).Seconds(), 0.1)
		_, changed := n.Changes.Last(named("untouched"))
		assert.False(t, changed)
		assert.Equal(t, Stats{Covered: 1}, n.Stats())

		found, covered, err := Recent(ctx, r.store(slog.Default()), named("k"))
		require.NoError(t, err)
		require.Len(t, found, 1)
		assert.Equal(t, []any{keys("k"), before.Count + 1, span}, []any{found[0].Message, found[0].Position.Count, covered})
		assert.InDelta(t, 20, found[0].Age.Seconds(), 0.1)
	})
}

func TestClientsAppendWhatTheLogLacks(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		hearing, deaf := r.joined(), r.joined()
		deaf.deaf.Store(true)
		before := r.head()
		r.announceByLua("1")
		hearing.publish("2")
		r.announceByLua("3")
		time.Sleep(maxStaleness)
		assert.Equal(t, []string{"1", "2", "3"}, deaf.drops())
		assert.Equal(t, Stats{Received: 3, Covered: 1}, deaf.Stats())
		assert.Equal(t, Outdated, r.node().judge(before, "3"))
	})
}

func TestAClientThatStartsBeforeTheLogIsWholeStillLearnsOfTheChange(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.joined()
		for _, key := range []string{"in an empty log", "after another"} {
			before := r.head()
			r.announceByLua(key)
			n := r.node()
			time.Sleep(maxStaleness)
			assert.Contains(t, n.drops(), key)
			assert.Equal(t, Outdated, n.judge(before, key))
		}
	})
}

func TestOnlyAHoleEmptiesL1(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"nobody heard a publisher that does not log": func(r *rig) { r.announceByLua("k") },
		"the log is evicted":                         func(r *rig) { r.publish(keys("k")); r.rdb.Del(ctx, logKey) },
		"the log is overwritten":                     func(r *rig) { r.publish(keys("k")); r.rdb.Set(ctx, logKey, "x", 0) },
		"the head is evicted":                        func(r *rig) { r.rdb.Del(ctx, headKey) },
		"the head is evicted, and a message follows": func(r *rig) { r.rdb.Del(ctx, headKey); r.publish(keys("k")) },
		"FLUSHALL": func(r *rig) { r.rdb.FlushAll(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				n := r.joined()
				mark := n.Changes.Mark()
				n.deaf.Store(true)
				lose(r)
				time.Sleep(maxStaleness)
				assert.Contains(t, n.drops(), emptied)
				assert.True(t, n.Changes.Since(mark, named("any")))
				_, changed := n.Changes.Last(named("any"))
				assert.False(t, changed)
				n.assertProven()

				r.publish(keys("later"))
				time.Sleep(maxStaleness)
				assert.Equal(t, []string{"later"}, n.drops())
				assert.EqualValues(t, 1, n.Stats().Gaps)
			})
		})
	}
}

func TestARedisThatComesBackEmptyFromAnOutageOrphansL1(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		n.publish("k")
		time.Sleep(maxStaleness)
		n.cutOff.Store(true)
		settle()
		n.drops()
		proof := n.Trust.Proof()
		time.Sleep(maxStaleness)
		r.rdb.FlushAll(ctx)
		n.cutOff.Store(false)
		time.Sleep(maxStaleness)
		assert.Empty(t, n.drops())
		assert.True(t, n.Trust.Orphaned(proof))
		assert.Equal(t, proof, n.Trust.KnownRight(0, n.Trust.Proof()))
		n.assertProven()
	})
}

func TestStatsShowHowMuchTheLogCovers(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		n.publish("k")
		r.rdb.Del(ctx, logKey)
		time.Sleep(span / 4)
		assert.InDelta(t, 0.25, n.Stats().Covered, 0.02)
		assert.Zero(t, n.Stats().Gaps)
	})
}

func TestWhatARollbackTakesIsAnnouncedAgainOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		nodes := []*node{r.joined(), r.joined(), r.joined()}
		for range 40 {
			nodes[0].publish("kept")
		}
		fork, rollBack := r.head(), r.snapshot()
		nodes[2].deaf.Store(true)
		nodes[2].cutOff.Store(true)
		lost := numbered(150, "lost%d")
		for _, key := range lost {
			r.publish(keys(key))
		}
		time.Sleep(10 * time.Second)
		rollBack()
		r.publish(keys("new"))
		nodes[2].cutOff.Store(false)
		assert.Equal(t, Outdated, nodes[1].judge(fork, "lost0"), "even before it notices")
		time.Sleep(maxStaleness)

		assert.Equal(t, fork.Count+1+150, r.head().Count)
		for _, n := range append(nodes, r.node()) {
			assert.Equal(t, Outdated, n.judge(fork, "lost149"))
			assert.Equal(t, Current, n.judge(fork, "kept"))
			assert.Equal(t, Current, n.judge(r.head(), "lost149"))
			assert.Subset(t, n.drops(), lost)
			assert.Zero(t, n.Stats().Gaps)
			at, _ := n.Changes.Last(named("lost0"))
			assert.InDelta(t, 12, (n.Trust.Now() - at).Seconds(), 0.5)
		}
	})
}

func TestARollbackAfterAQuietTimeIsNoHole(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		n := r.joined()
		n.publish("old")
		time.Sleep(span + 10*time.Second)
		assert.Zero(t, n.Changes.size.Load())
		rollBack := r.snapshot()
		n.publish("k")
		rollBack()
		time.Sleep(maxStaleness)
		assert.Equal(t, []string{"old", "k", "k"}, n.drops())
	})
}

// Whatever is lost, each Client hears of each change or empties L1, and no change that a
// Client has heard leaves an entry from before it Current.
func TestRandomFaultsNeverHideAChange(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				witness, nodes := r.joined(), []*node{r.joined(), r.joined()}
				before, rollBack := map[string]position{}, r.snapshot()
				for i := range 120 {
					n, key := nodes[random.IntN(2)], fmt.Sprint(i)
					switch random.IntN(12) {
					case 0:
						n.deaf.Store(!n.deaf.Load())
					case 1:
						n.cutOff.Store(!n.cutOff.Load())
					case 2:
						n.repliesLost.Store(!n.repliesLost.Load())
					case 3:
						rollBack = r.snapshot()
					case 4:
						rollBack()
					case 5:
						before[key] = r.head()
						r.announceByLua(key)
					case 6, 7:
						before[key] = r.head()
						r.publish(keys(key))
					default:
						before[key] = r.head()
						_ = n.Publish(ctx, keys(key)) // it may be queued
					}
					time.Sleep(time.Duration(random.Int64N(int64([]time.Duration{time.Millisecond, heartbeat}[random.IntN(2)]))))
				}
				for _, n := range nodes {
					n.cutOff.Store(false)
					n.repliesLost.Store(false)
				}
				time.Sleep(4 * maxStaleness)

				for _, n := range append(nodes, witness, r.node()) {
					dropped := n.drops()
					for key, p := range before {
						if n == witness || !slices.Contains(dropped, emptied) {
							require.NoError(t, n.Reach(ctx, p))
							require.Contains(t, dropped, key)
							require.Equal(t, Outdated, n.judge(p, key), key)
						}
						require.Equal(t, Current, n.judge(r.head(), key), key)
					}
					assert.False(t, n.chain.hasEarly(n.Trust.Now()))
					assert.False(t, n.chain.hasLost())
					n.assertProven()
				}
			})
		})
	}
}
