package tierpg

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// A lane is one kind of row. Each is relayed by itself, so that a change to a million
// rows or a Clear does not delay a change to one.
type lane struct {
	bulk     bool
	rows     int           // in one batch
	interval time.Duration // between looks at a lane that is empty or failing
	timeout  time.Duration // of a batch; PostgreSQL then frees the rows of a relay that hangs
}

var lanes = []lane{
	{bulk: false, rows: 500, interval: 100 * time.Millisecond, timeout: 10 * time.Second},
	{bulk: true, rows: 10, interval: 200 * time.Millisecond, timeout: 10 * time.Minute}, // a Clear scans Redis
}

const (
	lookTimeout = 5 * time.Second

	lookSQL = `select min(id) is not null from tiercache_outbox where prefix = $1 and bulk = $2`

	// Both end with the transaction. A deletion that a crash undoes only repeats an invalidation.
	settingsSQL = `select set_config('idle_in_transaction_session_timeout', $1, true),
		set_config('synchronous_commit', 'off', true)`

	takeSQL = `with taken as (
			delete from tiercache_outbox where prefix = $1 and bulk = $2 and id = any (array(
				select id from tiercache_outbox where prefix = $1 and bulk = $2 and id > $3
				order by id limit $4 for update skip locked))
			returning id, cache, names)
		select id, cache, name from taken left join unnest(names) as name on true`
)

// Relay delivers the outbox's rows for client's prefix until ctx ends, and then returns
// nil. A row is deleted only once Redis has its invalidation. Any number of relays may
// run, and each uses up to two of db's connections. db must lead to the primary.
//
// Relay outlasts outages of PostgreSQL and Redis, and tells [slog.Default] when one begins
// and ends. It returns an error if it first finds the outbox missing or forbidden, or
// if it has a row to deliver and client is closed.
func Relay(ctx context.Context, db *sql.DB, client *tier.Client) error {
	if db == nil || client == nil {
		return errors.New("tierpg: Relay needs a database and a Client")
	}
	prefix := client.Stats().Prefix
	if prefix == "" {
		return errors.New("tierpg: Relay needs a Client with a Prefix")
	}
	// ctx's values are left behind: those of an InTx would hold back what we publish.
	running, stop := context.WithCancel(context.Background())
	defer stop()
	defer context.AfterFunc(ctx, stop)()

	errs := make([]error, len(lanes))
	var relays sync.WaitGroup
	for i, l := range lanes {
		r := &relay{lane: l, db: db, client: client, prefix: prefix, log: slog.With("prefix", prefix, "bulk", l.bulk)}
		relays.Go(func() {
			defer stop()
			errs[i] = r.run(running)
		})
	}
	relays.Wait()
	return cmp.Or(errs...)
}

// A relay delivers one lane, on one goroutine.
type relay struct {
	lane
	db     *sql.DB
	client *tier.Client
	prefix string
	log    *slog.Logger

	// after is the id that the next batch starts after. It is zero unless the last batch
	// was full and failed, so that keys on a dead shard do not hold up those behind them.
	// It is no lasting cursor, since transactions commit out of the order of their ids.
	after int64
}

type health int

const (
	untried health = iota // nothing has succeeded yet
	working
	failing
)

func (r *relay) run(ctx context.Context) error {
	for state := untried; ; {
		more, err := r.step(ctx)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // the step was cut short because we were asked to stop
		case errors.Is(err, tier.ErrClosed):
			return fmt.Errorf("tierpg: %w", err)
		case state == untried && misconfigured(err):
			return fmt.Errorf("tierpg: the relay needs Schema to have run, and the right to change its table: %w", err)
		case err != nil && state != failing:
			r.log.Warn("tiercache: the outbox cannot be relayed, and keeps its rows", "error", err)
			state = failing
		case err == nil && state == failing:
			r.log.Info("tiercache: the outbox is being relayed again")
			state = working
		case err == nil:
			state = working
		}
		if more {
			continue
		}
		select {
		case <-time.After(r.interval):
		case <-ctx.Done():
			return nil
		}
	}
}

func misconfigured(err error) bool {
	const undefinedTable, insufficientPrivilege = "42P01", "42501"
	var refusal interface{ SQLState() string }
	return errors.As(err, &refusal) && (refusal.SQLState() == undefinedTable || refusal.SQLState() == insufficientPrivilege)
}

// step delivers one batch, and reports whether more rows may be waiting.
func (r *relay) step(ctx context.Context) (more bool, err error) {
	after := r.after
	r.after = 0
	if waiting, err := r.look(ctx); !waiting {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	tx, err := r.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }() // after a commit it does nothing

	// 1. The rows are deleted, which nobody else sees yet. 2. Redis is told. 3. We commit.
	// If we fail or die before 3, the rows are back, for this relay or another.
	b, err := r.take(ctx, tx, after)
	if err != nil {
		return false, err
	}
	full := b.rows == r.rows
	if err := r.publish(ctx, b); err != nil {
		if full {
			r.after = b.highestID
		}
		return false, err
	}
	err = tx.Commit()
	return full && err == nil, err
}

// look is all that an idle relay does: one read of the index, with no transaction.
func (r *relay) look(ctx context.Context) (waiting bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	err = r.db.QueryRowContext(ctx, lookSQL, r.prefix, r.bulk).Scan(&waiting)
	return waiting, err
}

// A batch is some rows of the outbox.
type batch struct {
	rows      int
	highestID int64
	messages  map[string]invalidation.Message // by cache; tags are under ""
}

func (r *relay) take(ctx context.Context, tx *sql.Tx, after int64) (batch, error) {
	if _, err := tx.ExecContext(ctx, settingsSQL, strconv.FormatInt(r.timeout.Milliseconds(), 10)); err != nil {
		return batch{}, err
	}
	names, err := tx.QueryContext(ctx, takeSQL, r.prefix, r.bulk, after, r.rows)
	if err != nil {
		return batch{}, err
	}
	defer func() { _ = names.Close() }() // Err reports the same

	b := batch{messages: map[string]invalidation.Message{}}
	ids := map[int64]bool{}
	for names.Next() {
		var id int64
		var cache string
		var name sql.NullString
		if err := names.Scan(&id, &cache, &name); err != nil {
			return batch{}, err
		}
		ids[id], b.highestID = true, max(b.highestID, id)
		m := b.messages[cache]
		m.Cache = cache
		switch {
		case !name.Valid:
			m.All = true
		case cache == "":
			m.Tags = append(m.Tags, name.String)
		default:
			m.Keys = append(m.Keys, name.String)
		}
		b.messages[cache] = m
	}
	b.rows = len(ids)
	return b, names.Err()
}

// publish returns an error if the batch must be kept.
func (r *relay) publish(ctx context.Context, b batch) (undelivered error) {
	for _, m := range b.messages {
		err := r.client.Publish(ctx, m)
		if errors.Is(err, tier.ErrQueued) || errors.Is(err, tier.ErrClosed) {
			undelivered = err
		} else if err != nil {
			// The rest has gone out, and trying again would not help.
			r.log.Warn("tiercache: the outbox named something that cannot be cached", "error", err)
		}
	}
	return undelivered
}
