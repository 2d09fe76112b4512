package tier

import (
	"context"

	"github.com/tiercache/tiercache/internal/flight"
)

// Stage is a slow part of a call.
type Stage string

// The stages that a TraceFunc is told of.
const (
	StageL2        = Stage(flight.StageL2)        // "l2": reading Redis, and claiming what it lacks
	StageLeaseWait = Stage(flight.StageLeaseWait) // "lease_wait": waiting for another process's load
	StageLoad      = Stage(flight.StageLoad)      // "load": one call to a loader
	StageWrite     = Stage("write")               // a Publish, a Clear or a Set
)

// TraceFunc is called when a stage begins, with the context of the call that caused
// it, and end is called with the stage's error. cache is empty for a write of tags.
// The loader gets the values that the function adds to the context, and no others.
// Neither function may block or panic.
type TraceFunc func(ctx context.Context, cache string, stage Stage) (_ context.Context, end func(error))

func (trace TraceFunc) of(cache string) func(context.Context, flight.Stage) (context.Context, func(error)) {
	if trace == nil {
		return nil
	}
	return func(ctx context.Context, stage flight.Stage) (context.Context, func(error)) {
		return trace(ctx, cache, Stage(stage))
	}
}
