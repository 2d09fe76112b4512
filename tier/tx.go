package tier

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/invalidation"
)

// InTx runs work, which begins and ends a database transaction. With the context that
// work is given, writes to any cache are held back, and a Set becomes a Publish. They go
// out when the outermost work ends, even in an error or a panic, since it may have
// committed all the same.
//
// Reads with that context call the loader with it, on the caller's goroutine, and what
// they load is neither stored nor shared. So the transaction sees its own writes. For a
// cached value, use the outer context.
//
// InTx returns work's error. An invalidation that is queued is no error, but one that is
// lost because its Client was closed adds ErrClosed.
func (c *Client) InTx(ctx context.Context, work func(context.Context) error) (err error) {
	if c.closed() {
		return ErrClosed
	}
	s := scope.Of(ctx)
	if s.Tx != nil {
		return work(ctx)
	}
	tx := new(transaction)
	s.Tx = tx
	inner, leave := scope.Enter(ctx, s)
	defer leave()
	defer func() {
		if lost := tx.end(context.WithoutCancel(ctx)); lost != nil {
			err = errors.Join(err, lost)
		}
	}()
	return work(inner)
}

// Pending returns what the enclosing InTx will publish, so that it can be saved in the
// transaction. Outside InTx it returns nil.
func Pending(ctx context.Context) []invalidation.Message {
	tx := transactionOf(ctx)
	if tx == nil {
		return nil
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	var pending []invalidation.Message
	for _, h := range tx.held {
		m := invalidation.Message(h.message)
		m.Keys, m.Tags = slices.Clone(m.Keys), slices.Clone(m.Tags)
		pending = append(pending, m)
	}
	return pending
}

// A transaction holds back the invalidations of one call to InTx.
type transaction struct {
	mu    sync.Mutex
	held  []heldBack  // one for each Client and cache; it does not change once ended is set
	ended atomic.Bool // written under mu
}

type heldBack struct {
	client  *Client
	message bus.Message
}

func transactionOf(ctx context.Context) *transaction {
	tx, _ := scope.Of(ctx).Tx.(*transaction)
	return tx
}

// Ended implements scope.Transaction.
func (tx *transaction) Ended() bool { return tx.ended.Load() }

// hold keeps a copy of m. It reports false if the transaction has ended meanwhile.
func (tx *transaction) hold(c *Client, m bus.Message) (held bool) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.Ended() {
		return false
	}
	i := slices.IndexFunc(tx.held, func(h heldBack) bool { return h.client == c && h.message.Cache == m.Cache })
	if i < 0 {
		i = len(tx.held)
		tx.held = append(tx.held, heldBack{c, bus.Message{Prefix: c.cfg.Prefix, Cache: strings.Clone(m.Cache)}})
	}
	to := &tx.held[i].message
	to.All = to.All || m.All
	for _, key := range m.Keys {
		to.Keys = append(to.Keys, strings.Clone(key))
	}
	for _, tag := range m.Tags {
		to.Tags = append(to.Tags, strings.Clone(tag))
	}
	return true
}

// covers reports whether the transaction will invalidate one of the names.
func (tx *transaction) covers(c *Client, names []bus.Name) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return slices.ContainsFunc(tx.held, func(h heldBack) bool {
		return h.client == c && slices.ContainsFunc(entry.MessageNames(h.message), func(name bus.Name) bool { return slices.Contains(names, name) })
	})
}

// end publishes what was held, side by side so that it shares round trips.
func (tx *transaction) end(ctx context.Context) (lost error) {
	tx.mu.Lock()
	tx.ended.Store(true)
	tx.mu.Unlock()

	errs := make([]error, len(tx.held))
	var publishing sync.WaitGroup
	for i, h := range tx.held {
		publishing.Go(func() { errs[i] = h.client.deliver(ctx, h.message) })
	}
	publishing.Wait()
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrQueued) })...)
}
