package flight

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/scope"
)

// Stage is a slow part of a call, as tier.Stage documents it.
type Stage string

// The stages.
const (
	StageL2        Stage = "l2"
	StageLeaseWait Stage = "lease_wait"
	StageLoad      Stage = "load"
)

func (t *Table[K, V]) trace(ctx context.Context, stage Stage) (context.Context, func(error)) {
	if t.Trace == nil {
		return ctx, endNothing
	}
	return t.Trace(ctx, stage)
}

func endNothing(error) {}

// A readValues is a context that shows the values of a read, for as long as it has one.
type readValues struct {
	context.Context
	read atomic.Pointer[context.Context]
}

func (l *readValues) Value(key any) any {
	if read := l.read.Load(); read != nil {
		if value := (*read).Value(key); value != nil {
			return value
		}
	}
	return l.Context.Value(key)
}

// guard runs the application's code as one traced load, and turns a panic into an error.
//
// A shared load must not run in one request's transaction or under its identity. So only the
// trace hook sees the read's values, by which a span finds its parent, and the loader sees
// what the hook has added.
func (t *Table[K, V]) guard(ctx context.Context, o *origin[K, V], s scope.Scope, work func(context.Context) error) (err error) {
	var values *readValues
	if o.ctx != nil && o.inline == nil {
		values = &readValues{Context: ctx}
		values.read.Store(new(context.WithoutCancel(o.ctx)))
		ctx = values
	}
	ctx, endStage := t.trace(ctx, StageLoad)
	if values != nil && !t.InheritValues {
		values.read.Store(nil)
	}
	ctx, leave := scope.Enter(ctx, s)
	defer leave()

	err = errGoexit
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the loader panicked: %v\n%s", r, debug.Stack())
		}
		if err != nil && !errors.Is(err, errGoexit) && callerGone(ctx) == nil {
			t.Counters.LoadErrors.Add(1)
		}
		endStage(err)
	}()
	return work(ctx)
}

// callLoader returns a value for each key, which is nil if the source lacks it.
func (t *Table[K, V]) callLoader(ctx context.Context, o *origin[K, V], keys []K) (values []*V, delta time.Duration, err error) {
	t.Counters.Loads.Add(1)
	t.Counters.LoadedKeys.Add(uint64(len(keys)))
	began := t.Trust.Now()
	var one V
	var many map[K]V
	single := o.inline != nil || t.LoadMany == nil || t.Load != nil && len(keys) == 1 && !o.batch
	switch {
	case o.inline != nil:
		one, err = o.inline.load(ctx)
	case single:
		one, err = t.Load(ctx, keys[0])
	default:
		many, err = t.LoadMany(ctx, slices.Clone(keys))
	}
	delta = t.Trust.Now() - began
	t.Counters.LoadTime.Add(int64(delta))

	// Neither of the first two errors wraps the loader's, so that no caller takes it for not-found.
	_, inner := errors.AsType[*notFoundError](err)
	switch {
	case inner:
		return nil, delta, fmt.Errorf("the loader returned the error of a read of its own (%s): "+
			"if that means that this key is absent too, return tier.ErrNotFound itself", err.Error())
	case errors.Is(err, ErrNotFound) && len(keys) > 1:
		return nil, delta, fmt.Errorf("LoadMany failed for all %d keys (%s): "+
			"leave an absent key out of the map, and return no error", len(keys), err.Error())
	case errors.Is(err, ErrNotFound):
		return []*V{nil}, delta, nil
	case err != nil:
		return nil, delta, err
	case single:
		return []*V{&one}, delta, nil
	}
	return t.match(keys, many), delta, nil
}

// match finds each key's answer. Keys are stored by their spelling, so an answer under
// another key that is spelt alike counts too.
func (t *Table[K, V]) match(keys []K, answers map[K]V) []*V {
	values, backing, matched := make([]*V, len(keys)), make([]V, len(keys)), 0
	for i, key := range keys {
		if value, found := answers[key]; found {
			backing[i], values[i] = value, &backing[i]
			matched++
		}
	}
	if matched == len(keys) || len(answers) == 0 {
		return values
	}
	spelt := make(map[string]K, len(answers))
	for key := range answers {
		spelt[t.Keys.Spell(key)] = key
	}
	for i, key := range keys {
		if values[i] != nil {
			continue
		}
		if alike, found := spelt[t.Keys.Spell(key)]; found {
			backing[i], values[i] = answers[alike], &backing[i]
		}
	}
	return values
}
