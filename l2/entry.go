package l2

import (
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"

	"github.com/tiercache/tiercache/xfetch"
)

// Lease says where an Entry stands with its key's lease.
type Lease uint8

// The states of a lease.
const (
	Unclaimed Lease = iota // not asked for, or the key has changed: look, and claim again
	Won                    // this Entry holds it
	Held                   // another holds it
	Ended                  // it was this Entry's until a Fill or a Release
	Lost                   // it was gone by then: the key was deleted, evicted or taken over
)

// Entry is one attempt to read, and perhaps to fill, one key. A Batch updates it
// in Wait. It belongs to one goroutine at a time.
type Entry struct {
	Key  string // in Redis
	Tags []string

	Raw string // the bytes last read; empty if there were none
	// TagDigest identifies the versions of Tags when they were last read, if
	// TagsExist. A tag without a version has been invalidated or evicted.
	TagDigest uint64
	TagsExist bool

	Lease   Lease
	Holder  string // identifies the holder, if Held
	Awaited bool   // another process was waiting when the lease Ended
	Err     error  // of the last step that failed

	token *token // set by the first Claim or Seize
}

// A token is random but for its last byte, which counts how often a claim has been
// written to the wire. A claim knows its own lease by the random part, and so
// survives a lost reply. A fill must match the count too: or else an early copy of the
// claim, arriving after an invalidation, would give an overtaken load its lease back.
type token struct {
	random uint64
	claims atomic.Uint32
}

func (t *token) append(to []byte, claims uint32) []byte {
	return binary.BigEndian.AppendUint64(to, t.random<<8|uint64(byte(claims)))
}

// held returns the token as the last claim wrote it.
func (t *token) held() string {
	if t == nil {
		return ""
	}
	return string(t.append(nil, t.claims.Load()))
}

// newLease is the argument that claims a lease with a token.
type newLease struct{ *token }

func (l newLease) MarshalBinary() ([]byte, error) {
	lease := append(make([]byte, 0, xfetch.LeaseSize), replyWon)
	return append(l.append(lease, l.claims.Add(1)), "0000000000000"...), nil
}

func (e *Entry) newLease() newLease {
	if e.token == nil {
		e.token = &token{random: rand.Uint64()}
	}
	return newLease{e.token}
}

// setLease returns the command that leaves the key with nothing but e's lease.
func (e *Entry) setLease() []any {
	return append(make([]any, 0, 6), "set", e.Key, e.newLease(), "px", millis(LeaseTime))
}
