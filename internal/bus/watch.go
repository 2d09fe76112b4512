package bus

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/xfetch"
)

// Watch calls ready once it is subscribed, and then seen for each invalidation. It
// returns when ctx ends or the connection fails.
func Watch(ctx context.Context, store *keyspace.Store, ready func(), seen func(Message)) error {
	return newServer(store).listen(ctx, keyspace.Patience, ready, func(payload string) {
		if a, ok := parse(payload); ok && a.numbered() {
			for _, m := range messages(a.targets) {
				seen(m)
			}
		}
	})
}

// Logged is an invalidation in the log.
type Logged struct {
	Message  // only the part that was asked for
	Position xfetch.Position
	Age      time.Duration
}

// Recent returns the log's invalidations of the names, oldest first, and how far back the
// log has every message. Those of everything are included.
func Recent(ctx context.Context, store *keyspace.Store, names []Name) (found []Logged, covered time.Duration, err error) {
	for from := uint64(0); ; {
		p, err := newServer(store).read(ctx, from, pageBytes)
		if err != nil {
			return nil, 0, err
		}
		for _, e := range p.entries {
			wanted := slices.DeleteFunc(e.targets, func(t target) bool {
				return t.hash() != everything && !slices.Contains(names, t.hash())
			})
			for _, m := range messages(wanted) {
				found = append(found, Logged{m, e.next, e.age})
			}
		}
		from = p.next
		if from > p.head.Count {
			return found, p.covered, p.noLog
		}
	}
}
