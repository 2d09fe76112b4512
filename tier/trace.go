package tier

import "context"

// Stage is a slow part of a read.
type Stage string

// The stages that a TraceFunc is told of.
const (
	StageL2        Stage = "l2"         // reading Redis
	StageLeaseWait Stage = "lease_wait" // waiting for another process's load
	StageLoad      Stage = "load"       // one call to a loader
)

// TraceFunc is called when a stage begins, with the context of the read that
// caused it, and end is called with the stage's error. The loader gets the context
// that is returned. Neither function may block or panic.
type TraceFunc func(ctx context.Context, cache string, stage Stage) (_ context.Context, end func(error))

func (c *Cache[K, V]) trace(ctx context.Context, stage Stage) (context.Context, func(error)) {
	if c.client.cfg.Trace == nil {
		return ctx, endNothing
	}
	return c.client.cfg.Trace(ctx, c.cfg.Name, stage)
}

func endNothing(error) {}
