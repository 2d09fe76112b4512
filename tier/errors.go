package tier

import (
	"errors"

	"github.com/tiercache/tiercache/internal/flight"
)

// Test for these with errors.Is.
var (
	// ErrNotFound means that the source has no such key. A loader returns or wraps
	// it, and that answer is cached for NotFoundTTL.
	ErrNotFound = flight.ErrNotFound

	// ErrOverloaded means that the cache's queue of loads is full: about 10,000 reads
	// are already waiting for the source. It is returned at once.
	ErrOverloaded = flight.ErrOverloaded

	// ErrQueued means that an invalidation has not reached Redis or the other
	// processes yet. It has taken effect on this Client, which retries it for as
	// long as it lives. The error also wraps the cause.
	ErrQueued = errors.New("tier: invalidation is queued")

	// ErrClosed is returned by every call on a closed Client and its caches.
	ErrClosed = flight.ErrClosed
)
