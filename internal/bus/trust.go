package bus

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
	// orphans is never nil. It is stored before the proof that it qualifies.
	orphans atomic.Pointer[orphans]
}

// orphans are the entries that were read before Redis came back empty from an outage.
// What was announced during the outage is lost, so no later proof covers them.
type orphans struct {
	before  time.Duration // when the loss was found
	proof   time.Duration // the last one before the outage
	earlier time.Duration // what was read before this is from an earlier loss, and has no proof
}

// NewTrust returns a Trust with nothing to prove, until a Bus takes charge of it.
func NewTrust(maxStaleness, outageStaleness time.Duration) *Trust {
	t := &Trust{start: time.Now(), maxStaleness: maxStaleness, outageStaleness: outageStaleness}
	t.proof.Store(math.MaxInt64)
	t.orphans.Store(&orphans{before: math.MinInt64})
	return t
}

// Now reads the clock. A ticked copy would be wrong after the process was frozen.
func (t *Trust) Now() time.Duration { return time.Since(t.start) }

// Proof returns the time of the last proof. Read it before looking in L1: a later
// proof may rest on an announcement that dropped the entry found.
func (t *Trust) Proof() time.Duration { return time.Duration(t.proof.Load()) }

// KnownRight returns when an entry that was read at asOf was last known to be right.
func (t *Trust) KnownRight(asOf, proof time.Duration) time.Duration {
	if o := t.orphans.Load(); asOf < o.before {
		if asOf < o.earlier {
			return asOf
		}
		proof = o.proof
	}
	return max(asOf, proof)
}

// Orphaned reports whether Redis has come back empty from an outage since asOf.
func (t *Trust) Orphaned(asOf time.Duration) bool { return asOf < t.orphans.Load().before }

func (t *Trust) orphan() {
	// The clock may not have moved since the last entry was read.
	t.orphans.Store(&orphans{before: t.Now() + 1, proof: t.Proof(), earlier: t.orphans.Load().before})
}

// prove moves the proof forward, whichever of two callers comes last.
func (t *Trust) prove(at time.Duration) {
	for old := t.proof.Load(); old < int64(at) && !t.proof.CompareAndSwap(old, int64(at)); {
		old = t.proof.Load()
	}
}

// Level says whether a value may be served.
type Level uint8

// The levels of trust.
const (
	Trusted    Level = iota
	InOutage         // only if L2 does not answer
	Distrusted       // not at all
)

// Level judges a value that was last known to be right at the given time.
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
