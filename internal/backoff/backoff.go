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

	ceiling time.Duration // of the last delay; zero after Reset
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, b.Min), b.Max)
	return b.ceiling - rand.N(b.ceiling/2+1)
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
func (b *Backoff) Reset() { b.ceiling = 0 }
