package l2

import (
	"context"
	"encoding/hex"
	"errors"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/xfetch"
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
	ops := []op{{kind: opGet, key: key}, {kind: opCommand, key: key, args: []any{"pttl", key}}}
	if err := s.do(ctx, laneRead, ops); err != nil {
		return KeyState{}, err
	}
	ttl, _ := ops[1].value.(int64)
	state := KeyState{Node: s.route(key).addr, Raw: ops[0].text, TTL: time.Duration(ttl) * time.Millisecond}
	if raw := state.Raw; len(raw) >= xfetch.LeaseSize && (raw[0] == replyWon || raw[0] == replyAwaited) {
		ends, err := strconv.ParseInt(raw[9:xfetch.LeaseSize], 10, 64)
		if left := time.Duration(ttl-ends) * time.Millisecond; err == nil && left > 0 && left <= LeaseTime {
			state.LeaseToken, state.LeaseLeft, state.LeaseAwaited = hex.EncodeToString([]byte(raw[1:9])), left, raw[0] == replyAwaited
		}
	}
	return state, errors.Join(ops[0].err, ops[1].err)
}
