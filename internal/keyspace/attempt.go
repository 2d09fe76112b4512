package keyspace

import (
	"math/rand/v2"

	"github.com/tiercache/tiercache/xfetch"
)

// Lease says where an Attempt stands with its key's lease.
type Lease uint8

// The states of a lease.
const (
	Unclaimed   Lease = iota // not asked for, or the key has changed: look, and claim again
	Won                      // this Attempt holds it
	HeldByOther              // another holds it
	Ended                    // it was this Attempt's until a Fill or a Release
	Lost                     // it was gone by then: it lapsed, or the key was deleted, evicted or seized
)

// Attempt is one attempt to read, and perhaps to fill, one key. A Batch updates it
// in Wait. It belongs to one goroutine at a time.
type Attempt struct {
	Key      string // in Redis
	Tags     []string
	Position xfetch.Position // goes into the tokens that are made for its tags

	Raw string // the bytes last read; empty if there were none
	// TagDigest identifies the tokens of Tags when they were last read, if TagsExist. A tag
	// without a token has been invalidated or evicted.
	TagDigest uint64
	TagsExist bool
	// TagStamps has the terms of TagDigest, as of the last Claim or Seize.
	TagStamps []uint64
	// Uses is what Check and Tag ask about. They write the stamps that they find into it.
	Uses []xfetch.Use

	Lease   Lease
	Awaited bool   // another process was waiting when the lease Ended
	Holder  string // identifies the holder, if HeldByOther
	Err     error  // of the last step that failed

	holder *holder // set by the first Claim or Seize
}

func (a *Attempt) claim() *holder {
	if a.holder == nil {
		a.holder = &holder{random: rand.Uint64()}
	}
	return a.holder
}

// setLease returns the command that leaves the key with nothing but a's lease.
func (a *Attempt) setLease() []any {
	return append(make([]any, 0, 6), "set", a.Key, a.claim(), "px", millis(LeaseTime))
}
