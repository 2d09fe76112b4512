package tier_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tier"
)

func TestReadsGoThroughEachTier(t *testing.T) {
	test := func(t *testing.T, d redistest.Deployment) {
		r := newRig(t, d)
		a, b := r.node(), r.node()
		assert.Equal(t, tier.FromLoader, a.item("k").Source)
		assert.Equal(t, tier.FromL1, a.item("k").Source)
		assert.Equal(t, tier.FromL2, b.item("k").Source)
		assert.Equal(t, tier.FromL1, b.item("k").Source)
		assert.True(t, r.inL2("k"))
		assert.Equal(t, tier.Stats{L1Hits: 1, L2Hits: 1}, b.Stats())

		r.bump("k")
		a.publish("k")
		assert.Equal(t, 2, a.version("k"))
		b.awaitInvalidations(1)
		assert.Equal(t, 2, b.version("k"))
		assert.Equal(t, 2, r.loadsOf("k"))
		assert.Empty(t, a.log.String()+b.log.String())
	}
	redistest.OnBoth(t, test)
	t.Run("sentinel", func(t *testing.T) { test(t, redistest.StartSentinel(t)) })
}

// With polling off, only the announcement of the fill can end the wait.
func TestStampedeLoadsOnce(t *testing.T) {
	const callers = 5000
	r := onCluster(t)
	nodes := r.nodes(8)
	for _, n := range nodes {
		tier.StopPolling(n.client)
	}
	_, release := r.hold()
	all := async(t, func() bool {
		harness.Together(callers, func(i int) { assert.Equal(t, 1, nodes[i%len(nodes)].version("k")) })
		return true
	})
	eventually(t, "everyone to wait", func() bool {
		var waiting uint64
		for _, n := range nodes {
			waiting += n.Stats().Coalesced + n.Stats().LeaseWaits + n.Stats().Loads
		}
		return waiting == callers
	})
	release()
	all()
	assert.Equal(t, 1, r.loadsOf("k"))
}

// contend reads a key on both nodes, and returns once a holds its lease and b waits for it.
func contend(r *rig, a, b *node, key string) (first, second func() tier.Item[row], release func()) {
	a.t.Helper()
	held, release := r.hold()
	first = async(a.t, func() tier.Item[row] { return a.item(key) })
	receive(a.t, held)
	second = async(b.t, func() tier.Item[row] { return b.item(key) })
	eventually(b.t, "b to wait", func() bool { return b.Stats().LeaseWaits == 1 })
	return first, second, release
}

func TestAWokenWaiterReadsAndDoesNotClaimAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, patient)
		a, b := r.node(), r.node()
		tier.StopPolling(b.client)
		first, second, release := contend(r, a, b, "k")

		scripts := b.count(faultproxy.Request("eval", r.redisKey("k")))
		release()
		assert.Equal(t, 1, first().Value.Version)
		assert.Equal(t, tier.FromL2, second().Source)
		assert.Zero(t, scripts.Load())
	})
}

func TestPollingStandsBehindALostWakeUp(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		b.proxy.BlackHole(faultproxy.Subscribers)
		first, second, release := contend(r, a, b, "k")
		release()
		assert.Equal(t, []int{1, 1, 1}, []int{first().Value.Version, second().Value.Version, r.loadsOf("k")})
	})
}

func TestAWaiterThatIsFencedIsStillWoken(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, tagged)
		a, b := r.node(), r.node()
		tier.StopPolling(b.client)
		first, second, release := contend(r, a, b, "t/k")
		// A message with no delete behind it, as when the delete came before the claim.
		r.announceByLua("1c3:rowk3:t/k")
		eventually(t, "b to wait again", func() bool { return b.Stats().LeaseWaits == 2 })
		release()
		assert.Equal(t, []int{1, 1, 2}, []int{first().Value.Version, second().Value.Version, r.callCount()}, "a's load began before the message")
	})
}

func TestAHotKeyIsRefreshedOncePerLifeWithNoWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, cacheWith(func(c *rowConfig) { c.TTL = 2 * time.Second }))
		r.always(taking(100 * time.Millisecond))
		nodes, end := r.nodes(4), in(10*time.Second)
		var waited atomic.Int64
		harness.Together(len(nodes), func(i int) {
			nodes[i].version("k")
			for time.Now().Before(end) {
				if nodes[i].item("k").Source != tier.FromL1 {
					waited.Add(1)
				}
				time.Sleep(time.Millisecond)
			}
		})
		t.Log("loads:", r.loadsOf("k"))
		assert.Zero(t, waited.Load())
		assert.LessOrEqual(t, r.loadsOf("k"), 9)
		assert.GreaterOrEqual(t, r.loadsOf("k"), 5, "no value may outlive its TTL")
	})
}

func TestASlowLoadKeepsItsLease(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, tagged)
		r.always(taking(5 * time.Second))
		nodes := r.nodes(3)
		harness.Together(len(nodes), func(i int) { assert.Equal(t, 1, nodes[i].version("k")) })
		assert.Equal(t, 1, r.loadsOf("k"))
	})
}

func TestAColdBatchIsOneLoadAndTwoExchanges(t *testing.T) {
	r := onCluster(t, patient, tagged)
	n, keys := r.node(), keysLike("t%d/k", 100)
	_, err := n.GetMany(ctx, keysLike("warm up the scripts %d", 50))
	require.NoError(t, err)
	n.awaitIdle()

	first := r.d.Primaries()[0].Addr
	requests := n.count(func(c faultproxy.Chunk) bool { return c.Server == first && faultproxy.Request(r.redisKey(""))(c) })
	rows, err := n.GetMany(ctx, keys)
	require.NoError(t, err)
	assert.Len(t, rows, 100)
	assert.Equal(t, 2, r.callCount())
	n.awaitIdle()
	assert.EqualValues(t, 2, requests.Load(), "to one node: claim, fill")
}

func TestKeysUnderOneHashTagAreOneMGET(t *testing.T) {
	r := onCluster(t)
	keys := keysLike(l2.HashTag("user:100", "%d"), 100)
	writer := r.node()
	_, err := writer.GetMany(ctx, keys)
	require.NoError(t, err)
	writer.awaitIdle()

	n := r.node()
	gets, mgets := n.count(faultproxy.Request("\nget\r", r.redisKey(""))), n.count(faultproxy.Request("mget", r.redisKey("")))
	rows, err := n.GetMany(ctx, keys)
	require.NoError(t, err)
	assert.Len(t, rows, 100)
	assert.Equal(t, []int{0, 1, 1}, []int{int(gets.Load()), int(mgets.Load()), r.callCount()})
}

func TestOverlappingBatchesLoadNoRowTwice(t *testing.T) {
	test := func(t *testing.T, r *rig, nodes []*node) {
		r.always(taking(5 * time.Millisecond))
		keys := keysLike("k%d", 300)
		harness.Together(40, func(i int) {
			n, random := nodes[i%len(nodes)], rand.New(rand.NewPCG(uint64(i), 0))
			var batch []string
			for _, k := range random.Perm(len(keys))[:60] {
				batch = append(batch, keys[k])
			}
			if i%5 == 0 {
				harness.Together(len(batch), func(k int) { n.version(batch[k]) })
				return
			}
			rows, err := n.GetMany(ctx, batch)
			assert.NoError(t, err)
			for _, key := range batch {
				assert.Equal(t, key, rows[key].Key)
			}
		})
		for _, key := range keys {
			assert.LessOrEqual(t, r.loadsOf(key), 1, key)
		}
	}
	t.Run("cluster", func(t *testing.T) { r := onCluster(t, patient); test(t, r, r.nodes(4)) })
	t.Run("in-process", func(t *testing.T) { r := newRig(t, nil); test(t, r, r.nodes(1)) })
}

func TestAFailingSourceDoesNotPutProcessesInSingleFile(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		nodes, broken := r.nodes(8), errors.New("broken")
		_, releaseFirst := r.hold(failing(broken))
		secondHeld, releaseSecond := r.hold(failing(broken))
		var rest []func()
		for range 6 {
			_, release := r.hold(failing(broken))
			rest = append(rest, release)
		}
		all := async(t, func() bool {
			harness.Together(len(nodes), func(i int) { assert.ErrorIs(t, nodes[i].err("k"), broken) })
			return true
		})
		eventually(t, "seven to wait", func() bool {
			var waits uint64
			for _, n := range nodes {
				waits += n.Stats().LeaseWaits
			}
			return waits == 7
		})
		releaseFirst()
		receive(t, secondHeld)
		time.Sleep(300 * time.Millisecond) // for every waiter to poll, and see the second holder
		assert.Equal(t, 2, r.callCount())
		releaseSecond()
		eventually(t, "the other six to load side by side", func() bool { return r.callCount() == 8 })
		for _, release := range rest {
			release()
		}
		all()
		assert.Equal(t, 1, nodes[0].version("k"), "an error must not be cached")
	})
}

func TestAQueuedLoadYieldsItsLeaseToAProcessWithRoom(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, cacheWith(func(c *rowConfig) { c.MaxLoads = 1 }))
		busy, idle := r.node(), r.node()
		held, release := r.hold()
		slow := async(t, func() int { return busy.version("slow") })
		receive(t, held)
		queued := async(t, func() int { return busy.version("k") })
		eventually(t, "the claim", func() bool { return r.leased("k") })
		assert.Equal(t, 1, idle.version("k"))
		release()
		assert.Equal(t, []int{1, 1, 1}, []int{slow(), queued(), r.loadsOf("k")})
	})
}

func TestNotFoundIsCachedInBothTiers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		for i := range 6 {
			assert.ErrorIs(t, []*node{a, b}[i%2].err("absent"), tier.ErrNotFound, strconv.Itoa(i))
		}
		assert.Equal(t, 1, r.loadsOf("absent"))
		assert.InDelta(t, 28.5, r.rdb.PTTL(ctx, r.redisKey("absent")).Val().Seconds(), 2)

		r.bump("absent")
		a.publish("absent")
		assert.Equal(t, 2, a.version("absent"))

		uncached := r.node(cacheWith(func(c *rowConfig) { c.NotFoundTTL = tier.Off }))
		assert.ErrorIs(t, uncached.err("absent2"), tier.ErrNotFound)
		assert.ErrorIs(t, uncached.err("absent2"), tier.ErrNotFound)
		assert.Equal(t, 2, r.loadsOf("absent2"))
		uncached.awaitIdle()
		assert.False(t, r.inL2("absent2"))
	})
}
