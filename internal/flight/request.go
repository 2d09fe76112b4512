package flight

import (
	"context"

	"github.com/tiercache/tiercache/internal/entry"
)

// Source says where a read found its value. The first three are tier.Source's.
type Source uint8

// The sources.
const (
	FromL1 Source = iota + 1
	FromL2
	FromLoader
	FromStandIn // an expired entry in L1
)

// Answer is the result of a read of one key: Entry, Own or Err.
type Answer[K comparable, V any] struct {
	Entry  *entry.Entry[K, V]
	Own    *V // the loader's own value, which is the caller's alone
	Err    error
	Source Source
}

// NewRequest takes what a look in L1 has found. An entry that is good, but calls for a
// refresh, answers the request at once.
func NewRequest[K comparable, V any](key K, e *entry.Entry[K, V], v entry.Verdict) (q Request[K, V]) {
	q.Key = key
	if v.Serves() {
		q.Entry, q.Source, q.verdict = e, FromL1, v
	}
	return q
}

// Request is one caller's wait for one key.
type Request[K comparable, V any] struct {
	entry.Address[K]
	Answer[K, V]
	verdict entry.Verdict // of an entry from L1 or L2, which may call for a refresh

	flight   *flight[K, V] // the one being waited for
	role     role
	again    bool // it has seen a flight land, so any that it finds now started after it arrived
	silent   bool // L2 has not answered for this key, and is not asked again
	alone    bool // it must load for itself, outside the table
	unstored bool // the result is in neither tier

	holders    uint8
	lastHolder string
}

func (q *Request[K, V]) open() bool { return q.Entry == nil && q.Own == nil && q.Err == nil }

// A role is how a request came to its flight.
type role uint8

const (
	leads     role = iota // it started the flight
	precedes              // it joined before the load began
	follows               // it joined during the load, which may have read its value already
	waitsOut              // it joined when there was a value, which only had to be stored
	refreshes             // it has a value, and started the flight to run GetOrLoad's function
)

// Call says what kind of read a caller makes.
type Call[V any] struct {
	Peek  bool                             // it never loads
	Batch bool                             // it is for any number of keys
	Load  func(context.Context) (V, error) // GetOrLoad's function
}
