package invalidation

import (
	"math"
	"sync/atomic"
	"time"
)

// Trust is the rule for how long L1 may be believed. Its times are durations
// since it was made, on the monotonic clock.
type Trust struct {
	start                         time.Time
	maxStaleness, outageStaleness time.Duration
	// proof is a time such that L1 reflects every announcement made before it.
	proof atomic.Int64
}

// NewTrust returns a Trust with nothing to prove, until a Bus takes charge of it.
func NewTrust(maxStaleness, outageStaleness time.Duration) *Trust {
	t := &Trust{start: time.Now(), maxStaleness: maxStaleness, outageStaleness: outageStaleness}
	t.proof.Store(math.MaxInt64)
	return t
}

// Now reads the clock. A ticked copy would be wrong after the process was frozen.
func (t *Trust) Now() time.Duration { return time.Since(t.start) }

// Proof returns the time of the last proof. Read it before looking in L1: a later
// proof may rest on an announcement that dropped the entry found.
func (t *Trust) Proof() time.Duration { return time.Duration(t.proof.Load()) }

// Level says whether a value may be served.
type Level uint8

// The levels of trust.
const (
	Trusted    Level = iota
	InOutage         // only if L2 does not answer
	Distrusted       // not at all
)

// Level judges a value that was last known to be right at the given time: the
// later of its own reading and a proof.
func (t *Trust) Level(knownRight, now time.Duration) Level {
	switch age := now - knownRight; {
	case age < t.maxStaleness:
		return Trusted
	case age < t.outageStaleness:
		return InOutage
	default:
		return Distrusted
	}
}
