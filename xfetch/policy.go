package xfetch

import (
	"math"
	"time"
)

// maxLead is the earliest that Policy lets XFetch fire, in units of
// beta * delta. Unbounded, the lead grows with the logarithm of the read rate,
// and a key read a million times a second would be reloaded far more often than
// it takes to be ready in time.
const maxLead = 6

// XFetch is the rule of Vattani, Chierichetti and Lowenstein: refresh when
// -beta * delta * ln(u) >= remaining, for a u drawn uniformly from [0, 1).
func XFetch(remaining, delta time.Duration, beta, u float64) bool {
	return -beta*float64(delta)*math.Log(u) >= float64(remaining)
}

// Policy decides how long entries live and when they are refreshed. A zero
// field turns its rule off.
type Policy struct {
	Jitter       float64 // the largest share of its TTL that an entry may lose
	Beta         float64 // XFetch's beta
	RefreshAhead float64 // the last share of a life, in which every read refreshes
}

// Life returns how long an entry lives: more than zero and at most ttl. u is
// drawn uniformly from [0, 1).
func (p Policy) Life(ttl time.Duration, u float64) time.Duration {
	return max(ttl-time.Duration(p.Jitter*u*float64(ttl)), 1)
}

// Lead returns how long before expiry a refresh can first be due. It is never
// in the first half of a life.
func (p Policy) Lead(life, delta time.Duration) time.Duration {
	lead := max(p.RefreshAhead*float64(life), maxLead*p.Beta*float64(delta))
	return time.Duration(min(lead, float64(life/2)))
}

// Due reports whether a read should start a refresh of an entry that has time
// remaining. u is drawn uniformly from [0, 1).
func (p Policy) Due(remaining, life, delta time.Duration, u float64) bool {
	if remaining > p.Lead(life, delta) {
		return false
	}
	return float64(remaining) <= p.RefreshAhead*float64(life) || XFetch(remaining, delta, p.Beta, u)
}

// Remaining returns the envelope's life and what is left of it, for a reader
// whose own limit is ttl. A writer with a longer TTL, or with a clock that runs
// ahead, cannot stretch either past that limit.
func (e *Envelope) Remaining(now time.Time, ttl time.Duration) (remaining, life time.Duration) {
	life = min(e.Life, ttl)
	age := max(now.Sub(e.Expiry.Add(-e.Life)), 0)
	return life - age, life
}
