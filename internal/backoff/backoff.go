// Package backoff spaces out the attempts at something that keeps failing.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff gives delays that double from Min up to Max. Each is shortened at random by up
// to a half, so that processes that failed together do not retry together. It belongs
// to one goroutine at a time.
type Backoff struct {
	Min, Max time.Duration

	failures int // since Reset
}

// After returns the delay that follows so many failures in a row.
func (b Backoff) After(failures int) time.Duration {
	ceiling := min(b.Min<<min(failures-1, 16), b.Max)
	return ceiling - rand.N(ceiling/2+1)
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.failures++
	return b.After(b.failures)
}

// Wait sleeps for the next delay. It returns ctx's error if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) error {
	select {
	case <-time.After(b.Next()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Reset starts again from Min, after a success.
func (b *Backoff) Reset() { b.failures = 0 }
