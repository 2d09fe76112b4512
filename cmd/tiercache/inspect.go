package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/xfetch"
)

type inspection struct {
	Key         string  `json:"key"`
	Slot        int     `json:"slot"`
	Node        string  `json:"node"`
	State       string  `json:"state"`
	Bytes       int     `json:"bytes"`
	Compressed  bool    `json:"compressed"`
	SecondsLeft float64 `json:"seconds_left"`
	LoadSeconds float64 `json:"load_seconds"`
	Fingerprint string  `json:"fingerprint,omitempty"`
	validity
	Lease *lease          `json:"lease"`
	Value json.RawMessage `json:"value,omitempty"`
}

type lease struct {
	Token       string  `json:"token"`
	SecondsLeft float64 `json:"seconds_left"`
	Awaited     bool    `json:"awaited"`
}

func defineInspect(flags *pflag.FlagSet) func(context.Context, *invocation) error {
	cache := flags.String("cache", "", "the `NAME` of the cache")
	showValue := flags.Bool("value", false, "show the value too")
	return func(ctx context.Context, in *invocation) error {
		if len(in.args) != 1 {
			return errors.New("inspect takes one KEY")
		}
		if err := cmp.Or(checkName("cache", *cache), keyspace.CheckKey(in.args[0])); err != nil {
			return err
		}
		return in.withRedis(ctx, func(rdb redis.UniversalClient) error {
			store, err := keyspace.Open(rdb, in.prefix)
			if err != nil {
				return err
			}
			defer store.Close()
			key := store.KeyPrefix(*cache) + in.args[0]
			state, err := store.Inspect(ctx, key)
			if err != nil {
				return err
			}
			found, env := describe(key, state, *showValue)
			found.validity, err = judge(ctx, store, *cache, in.args[0], env)
			if err != nil {
				return err
			}
			if in.json {
				return sayJSON(in, found)
			}
			found.print(in)
			return nil
		})
	}
}

// describe also returns the envelope, if there is one.
func describe(key string, state keyspace.KeyState, showValue bool) (inspection, *xfetch.Envelope) {
	found := inspection{Key: key, Slot: pipe.Slot(key), Node: state.Node, Bytes: len(state.Raw)}
	if state.LeaseToken != "" {
		found.Lease = &lease{state.LeaseToken, state.LeaseLeft.Seconds(), state.LeaseAwaited}
	}
	env, err := xfetch.Decode(state.Raw)
	switch {
	case errors.Is(err, xfetch.ErrNoValue):
		found.State = "absent"
	case errors.Is(err, xfetch.ErrFormat):
		found.State = "unknown format"
	case err != nil:
		found.State = "damaged"
	case !time.Now().Before(env.Expiry):
		found.State = "expired"
	case env.NotFound:
		found.State = "not found"
	default:
		found.State = "value"
	}
	if err != nil {
		return found, nil
	}
	found.Compressed, found.Fingerprint = env.Compressed, fmt.Sprintf("%016x", env.Fingerprint)
	found.SecondsLeft, found.LoadSeconds = time.Until(env.Expiry).Round(time.Millisecond).Seconds(), env.Delta.Seconds()
	if showValue && !env.NotFound {
		found.Value = render(env)
	}
	return found, &env
}

func seconds(s float64) time.Duration { return time.Duration(s * 1e9).Round(time.Microsecond) }

func (found inspection) print(in *invocation) {
	in.say("key          %q\nslot         %d\nnode         %s\nstate        %s", found.Key, found.Slot, found.Node, found.State)
	in.say("size         %d bytes%s", found.Bytes, map[bool]string{true: ", compressed"}[found.Compressed])
	if found.Fingerprint != "" {
		in.say("time left    %v\nload time    %v\nfingerprint  %s", seconds(found.SecondsLeft), seconds(found.LoadSeconds), found.Fingerprint)
	}
	if l := found.Lease; l != nil {
		in.say("lease        %s, %v left%s", l.Token, seconds(l.SecondsLeft), map[bool]string{true: ", awaited"}[l.Awaited])
	} else {
		in.say("lease        none")
	}
	found.validity.print(in)
	if found.Value != nil {
		in.say("value        %s", found.Value)
	}
}

// render shows a payload as JSON. An entry does not name its codec, so this goes by
// what parses: JSON, then msgpack, then plain text.
func render(env xfetch.Envelope) json.RawMessage {
	payload := env.Payload
	if env.Compressed {
		payload, _ = value.Decompress(payload, 256<<20) // nothing, if it is damaged
	}
	for _, candidate := range []any{json.RawMessage(payload), fromMsgpack(payload)} {
		if text, err := json.Marshal(candidate); err == nil && candidate != nil && payload != "" {
			return text
		}
	}
	text, _ := json.Marshal(payload) // a string always encodes
	return text
}

// fromMsgpack returns nil unless payload is one whole msgpack value.
func fromMsgpack(payload string) any {
	// The library nests and allocates as its input says, so it gets only a small and
	// complete one.
	reader := strings.NewReader(payload)
	if len(payload) > 1<<20 || msgpack.NewDecoder(reader).Skip() != nil || reader.Len() > 0 {
		return nil
	}
	decoder := msgpack.NewDecoder(strings.NewReader(payload))
	decoder.SetMapDecoder(func(d *msgpack.Decoder) (any, error) {
		n, err := d.DecodeMapLen()
		object := map[string]any{}
		for ; n > 0 && err == nil; n-- {
			var key, value any
			err = d.DecodeMulti(&key, &value)
			object[fmt.Sprint(key)] = value
		}
		return object, err
	})
	value, _ := decoder.DecodeInterface()
	return value
}
