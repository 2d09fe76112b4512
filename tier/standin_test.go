package tier_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/tier"
)

var (
	errBroken    = errors.New("the source is broken")
	staleIfError = cacheWith(func(c *rowConfig) { c.StaleIfError = 10 * time.Minute })
)

func TestStaleIfError(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("k")
		n.version("gone")
		require.ErrorIs(t, n.err("absent"), tier.ErrNotFound)
		time.Sleep(65 * time.Minute)
		r.once(failing(tier.ErrNotFound))
		assert.ErrorIs(t, n.err("gone"), tier.ErrNotFound, "an answer is no failure")

		r.always(failing(errBroken))
		want := tier.Item[row]{Value: row{"k", 1, []string{"note"}}, Source: tier.FromL1, Age: 65 * time.Minute, StandIn: true}
		assert.Equal(t, want, n.item("k"))
		items, err := n.GetItems(ctx, []string{"k", "cold"})
		assert.ErrorIs(t, err, errBroken)
		assert.Equal(t, map[string]tier.Item[row]{"k": want}, items)
		assert.EqualValues(t, 2, n.Stats().StandIns)
		_, found, _ := n.Peek(ctx, "k")
		assert.False(t, found)

		time.Sleep(time.Minute)
		assert.ErrorIs(t, n.err("gone"), errBroken, "not-found does not stand in")
		time.Sleep(4 * time.Minute)
		assert.ErrorIs(t, n.err("k"), errBroken)
	}, staleIfError)
}

func TestSoftTimeout(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("k")
		n.version("bound")
		r.bump("k")
		time.Sleep(time.Hour)
		r.always(taking(5 * time.Second))
		assert.Equal(t, time.Second, timed(func() { assert.True(t, n.item("k").StandIn) }))
		assert.Zero(t, timed(func() { assert.Equal(t, 1, n.batchVersionAlone("k")) }), "the load has already taken that long")
		assert.Equal(t, 5*time.Second, timed(func() { n.version("cold") }))
		assert.Equal(t, []int{2, 2}, []int{n.version("k"), r.loadsOf("k")}, "the load went on")
		assert.Equal(t, 5*time.Second, timed(func() {
			_, err := n.GetOrLoad(ctx, "bound", func(ctx context.Context) (row, error) { return r.load(ctx, "bound") })
			assert.NoError(t, err)
		}))
	}, staleIfError, cacheWith(func(c *rowConfig) { c.SoftTimeout = time.Second }))
}

func (n *node) batchVersionAlone(key string) int {
	rows, err := n.GetMany(ctx, []string{key})
	assert.NoError(n.t, err)
	return rows[key].Version
}

func TestAValueStandsInFromL2(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, ttl(20*time.Millisecond), staleIfError)
		r.node().version("k")
		time.Sleep(20 * time.Millisecond)
		r.always(failing(errBroken))
		assert.True(t, r.node().item("k").StandIn)
		assert.True(t, r.node().item("k").StandIn, "the failed load has kept it")
		assert.ErrorIs(t, r.node(cacheWith(func(c *rowConfig) { c.StaleIfError = 0 })).err("k"), errBroken)
	})
}

func TestAnInvalidatedValueNeverStandsIn(t *testing.T) {
	eachInvalidator(t, func(t *testing.T, r *rig, a *node, _ invalidator, invalidate func()) {
		a.version("t/k")
		time.Sleep(20 * time.Millisecond)
		held, release := r.hold(failing(errBroken))
		get := async(t, func() int { got, _ := a.Get(ctx, "t/k"); return got.Version })
		receive(t, held)
		invalidate()
		release()
		assert.NotEqual(t, 1, get())
	}, ttl(20*time.Millisecond), staleIfError, noRefresh)
}

func TestALostLeaseEndsAStandInBeforeTheMessageComes(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, ttl(20*time.Millisecond), staleIfError, patient)
		a := r.node()
		a.version("k")
		a.proxy.Stall(faultproxy.Subscribers)
		time.Sleep(20 * time.Millisecond)
		held, release := r.hold(failing(errBroken))
		get := async(t, func() error { return a.err("k") })
		receive(t, held)
		r.node().publish("k")
		release()
		assert.ErrorIs(t, get(), errBroken)
	})
}
