package xfetch_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tiercache/tiercache/xfetch"
)

// With Poisson reads, n per load time d, a cycle has e^(1/beta) refreshes on
// average, and the first comes d * beta * (ln(n * beta) + gamma) before expiry.
func TestXFetchMatchesItsFormulas(t *testing.T) {
	const cycles, eulerGamma = 1500, 0.5772
	for _, load := range []time.Duration{200 * time.Microsecond, 5 * time.Millisecond, 900 * time.Millisecond, 5 * time.Second} {
		for _, c := range []struct{ n, beta float64 }{{140, 1}, {60, 2}} {
			t.Run(fmt.Sprintf("d=%v,n=%v,beta=%v", load, c.n, c.beta), func(t *testing.T) {
				stored, err := xfetch.Decode((&xfetch.Envelope{Delta: load}).Encode())
				assert.NoError(t, err)
				random, d := rand.New(rand.NewPCG(uint64(load), 1)), float64(load)
				var refreshes, lead float64
				for range cycles {
					replacedAt := math.Inf(-1) // as time remaining, once the first refresh has begun
					for remaining := 16 * c.beta * d; remaining > replacedAt; remaining -= random.ExpFloat64() * d / c.n {
						if xfetch.XFetch(time.Duration(remaining), stored.Delta, c.beta, random.Float64()) {
							if refreshes++; math.IsInf(replacedAt, -1) {
								lead, replacedAt = lead+remaining, remaining-d
							}
						}
					}
				}
				assert.InEpsilon(t, math.Exp(1/c.beta), refreshes/cycles, 0.06)
				assert.InEpsilon(t, d*c.beta*(math.Log(c.n*c.beta)+eulerGamma), lead/cycles, 0.02)
			})
		}
	}
}

func TestDue(t *testing.T) {
	const s, luckiest, unluckiest = time.Second, 0, 0.999999
	both := xfetch.Policy{Beta: 1, RefreshAhead: 0.1}
	for name, c := range map[string]struct {
		policy           xfetch.Policy
		remaining, delta time.Duration
		u                float64
		want             bool
	}{
		"inside the window":              {both, 10 * s, 1, unluckiest, true},
		"just outside the window":        {both, 10*s + 1, 1, unluckiest, false},
		"XFetch fires":                   {both, 20 * s, 10 * s, math.Exp(-2.01), true},
		"XFetch holds back":              {both, 20 * s, 10 * s, math.Exp(-1.99), false},
		"never in the first half":        {both, 50*s + 1, time.Hour, luckiest, false},
		"from the middle on":             {both, 50 * s, time.Hour, luckiest, true},
		"no more than six loads early":   {both, 30*s + 1, 5 * s, luckiest, false},
		"six loads early":                {both, 30 * s, 5 * s, luckiest, true},
		"XFetch off":                     {xfetch.Policy{RefreshAhead: 0.1}, 11 * s, time.Hour, luckiest, false},
		"window off":                     {xfetch.Policy{Beta: 1}, s, time.Millisecond, 0.5, false},
		"both off":                       {xfetch.Policy{}, 1, time.Hour, luckiest, false},
		"a huge delta does not overflow": {xfetch.Policy{Beta: 1e30}, s, math.MaxInt64, 0.5, true},
	} {
		assert.Equal(t, c.want, c.policy.Due(c.remaining, 100*s, c.delta, c.u), name)
	}
}

func TestLifeIsSpreadBelowTheTTL(t *testing.T) {
	p, almostOne := xfetch.Policy{Jitter: 0.1}, math.Nextafter(1, 0)
	assert.Equal(t, 100*time.Second, p.Life(100*time.Second, 0))
	assert.Equal(t, 95*time.Second, p.Life(100*time.Second, 0.5))
	assert.InDelta(t, 90*time.Second, p.Life(100*time.Second, almostOne), 2)
	assert.Equal(t, time.Second, xfetch.Policy{}.Life(time.Second, almostOne))
	assert.Positive(t, xfetch.Policy{Jitter: almostOne}.Life(500*time.Microsecond, almostOne))
}

func TestRemainingKeepsToTheReadersTTL(t *testing.T) {
	written := time.Unix(1_800_000_000, 0)
	e := xfetch.Envelope{Expiry: written.Add(time.Hour), Life: time.Hour}
	for name, c := range map[string]struct{ since, ttl, remaining, life time.Duration }{
		"midway":                  {20 * time.Minute, time.Hour, 40 * time.Minute, time.Hour},
		"at expiry":               {time.Hour, time.Hour, 0, time.Hour},
		"a shorter TTL":           {20 * time.Minute, 30 * time.Minute, 10 * time.Minute, 30 * time.Minute},
		"the writer's clock fast": {-5 * time.Hour, time.Hour, time.Hour, time.Hour},
	} {
		remaining, life := e.Remaining(written.Add(c.since), c.ttl)
		assert.Equal(t, []time.Duration{c.remaining, c.life}, []time.Duration{remaining, life}, name)
	}
}
