package xfetch

// Position is a head of the invalidation chain. An entry carries the one as of which
// its load began, so that a reader can tell whether an invalidation came later. Counts
// alone cannot be compared, since an eviction or a rollback reuses them. The zero
// Position is older than every other.
type Position struct {
	Count uint64
	ID    uint64 // stands for the head's random part
}
