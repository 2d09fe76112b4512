package keyspace

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/pipe"
)

// KeyState is what Redis holds for one key.
type KeyState struct {
	Node string
	Raw  string        // empty if the key is absent
	TTL  time.Duration // in Redis; negative if it has none

	LeaseToken   string // in hex; empty unless a lease is running
	LeaseLeft    time.Duration
	LeaseAwaited bool
}

// Inspect reads a Redis key from its primary, for an operator.
func (s *Store) Inspect(ctx context.Context, key string) (KeyState, error) {
	ops := []pipe.Op{{Kind: pipe.Get, Key: key}, {Kind: pipe.Command, Key: key, Args: []any{"pttl", key}}}
	if err := s.pipe.Do(ctx, pipe.ReadLane, ops); err != nil {
		return KeyState{}, err
	}
	ttl, _ := ops[1].Value.(int64)
	state := KeyState{Node: s.pipe.NodeFor(key).Addr(), Raw: ops[0].Text, TTL: time.Duration(ttl) * time.Millisecond}
	state.LeaseToken, state.LeaseLeft, state.LeaseAwaited = runningLease(state.Raw, state.TTL)
	return state, errors.Join(ops[0].Err, ops[1].Err)
}
