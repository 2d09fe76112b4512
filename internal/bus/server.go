package bus

import (
	"context"
	"encoding"
	"time"
)

// A server is all the I/O that a Bus does. Tests come between the two.
type server interface {
	// remove deletes the tasks that are not yet deleted, and notes which now are.
	remove(ctx context.Context, tasks []task) error
	// deletesInScripts reports whether a draft may have writes.
	deletesInScripts() bool
	announce(ctx context.Context, drafts []draft) ([]ack, error)
	// notify publishes outside the chain, where a loss goes unnoticed. It does not wait.
	notify(payload string)
	listen(ctx context.Context, patience time.Duration, subscribed func(), deliver func(payload string)) error

	// read returns the head, and about that many bytes of the log from a count on.
	read(ctx context.Context, from uint64, bytes int) (page, error)
	fill(ctx context.Context, records []record, now time.Duration) error
	trim(ctx context.Context, last record) error

	// lead takes or renews the lease of the second pass.
	lead(ctx context.Context, origin string) (won bool, err error)
	// outdate deletes what the tasks name, where older says so of its position.
	outdate(ctx context.Context, tasks []task, older ageTest) error
}

// An ageTest reports which positions are older than the changes with the given steps.
type ageTest func(ctx context.Context, positions []position, steps []uint64) ([]bool, error)

// A draft is a message on its way to Redis. Sent again, it is not announced again.
type draft struct {
	id       uint64
	formerID string // in the chain that lost it
	age      time.Duration
	origin   string
	targets  []target
	writes   []write
}

// A write is what the announcing script does to a target's key first.
type write struct {
	target
	lease encoding.BinaryMarshaler // to put there; with none, the key is deleted
}

// An ack says where in the chain a draft is.
type ack struct {
	announcement
	repeated    bool  // it was there already
	subscribers int   // about how many the busiest node has
	unpublished error // PUBLISH was refused, so only heartbeats will find it
}

// A page is a part of the log, and the state of the chain when it was read.
type page struct {
	head    position
	entries []logEntry
	next    uint64 // the count at which the next page begins

	noLog   error // why there is no log; the rest is then zero
	first   uint64
	whole   uint64 // up to this count, the log has every message that it will have
	passed  uint64 // the second pass has dealt with the messages up to this count
	cost    int
	covered time.Duration // how far back the log has every message
}

type logEntry struct {
	announcement
	age time.Duration
}
