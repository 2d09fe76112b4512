package backoff_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tiercache/tiercache/internal/backoff"
)

func TestDelaysDoubleUpToMaxWithJitter(t *testing.T) {
	b, last := backoff.Backoff{Min: time.Second, Max: 5 * time.Second}, map[time.Duration]bool{}
	for range 20 {
		var delay time.Duration
		for _, ceiling := range []float64{1, 2, 4, 5, 5} {
			delay = b.Next()
			assert.LessOrEqual(t, delay.Seconds(), ceiling)
			assert.GreaterOrEqual(t, delay.Seconds(), ceiling/2)
		}
		last[delay] = true
		b.Reset()
	}
	assert.Greater(t, len(last), 10)
}

func TestWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 61*time.Second)
		defer cancel()
		b := backoff.Backoff{Min: time.Minute, Max: time.Hour}
		assert.NoError(t, b.Wait(ctx))
		assert.ErrorIs(t, b.Wait(ctx), context.DeadlineExceeded)
	})
}
