package flight

import (
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/scope"
)

// Package tier documents these.
var (
	ErrNotFound   = errors.New("tier: not found")
	ErrClosed     = errors.New("tier: client is closed")
	ErrOverloaded = errors.New("tier: too many loads are queued")
)

var (
	errGoexit      = errors.New("the loader called runtime.Goexit")
	errTooManyUses = fmt.Errorf("it has over %d parts and tags", scope.MaxUses)
)

// notFoundError is how a cache reports ErrNotFound. Its type tells a loader's own
// answer from that of a read which the loader made for some other key.
type notFoundError struct{ cache string }

func (e *notFoundError) Error() string { return "tier: " + e.cache + ": not found" }
func (e *notFoundError) Unwrap() error { return ErrNotFound }

// Errorf returns an error that names the cache.
func (t *Table[K, V]) Errorf(format string, args ...any) error {
	return fmt.Errorf("tier: %s: %w", t.Cache, fmt.Errorf(format, args...))
}
