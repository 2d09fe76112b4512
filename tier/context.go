package tier

import (
	"context"

	"github.com/tiercache/tiercache/internal/scope"
)

// Tag gives tags to every key of a load. Call it in a loader, with the loader's
// context. They work with Client.PublishTags as those of Config.Tags do, even if one is
// published while the loader runs. Elsewhere it does nothing.
func Tag(ctx context.Context, tags ...string) {
	if load := scope.Of(ctx).Load; load != nil {
		load.AddTags(tags)
	}
}

// RecentlyChanged tells a loader whether to read the primary instead of a replica. It
// reports whether one of the load's keys, or a tag or a part that is known so far, was
// invalidated within SourceLag. It is also true in InTx and under Bypass.
func RecentlyChanged(ctx context.Context) bool {
	s := scope.Of(ctx)
	return s.Private() || s.Load != nil && s.Load.RecentlyChanged()
}

// Bypass returns a context with which reads pass by both tiers. They call the loader with
// that context, on the caller's goroutine, and store nothing. Peek finds nothing.
func Bypass(ctx context.Context) context.Context {
	s := scope.Of(ctx)
	s.Bypass = true
	return scope.With(ctx, s)
}

// Untracked returns a context with which a loader can read a cache without its own value
// coming to depend on what it reads.
func Untracked(ctx context.Context) context.Context {
	s := scope.Of(ctx)
	if s.Load == nil {
		return ctx
	}
	s.Untracked = true
	return scope.Narrow(ctx, s)
}
