package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"

	"github.com/tiercache/tiercache/invalidation"
)

type sighting struct {
	Time  time.Time `json:"time"`
	Cache string    `json:"cache,omitempty"`
	Keys  []string  `json:"keys,omitempty"`
	Tags  []string  `json:"tags,omitempty"`
	All   bool      `json:"all,omitempty"`
}

func defineWatch(*pflag.FlagSet) func(context.Context, *invocation) error {
	return func(ctx context.Context, in *invocation) error {
		return in.withRedis(ctx, func(rdb redis.UniversalClient) error {
			ready := func() { in.note("watching %s", in.prefix) }
			err := invalidation.Watch(ctx, rdb, in.prefix, ready, func(m invalidation.Message) {
				sighting{time.Now(), m.Cache, m.Keys, m.Tags, m.All}.print(in)
			})
			if ctx.Err() != nil {
				return nil //nolint:nilerr // an interrupt is how it is meant to end
			}
			return fmt.Errorf("the subscription failed: %w", err)
		})
	}
}

func (s sighting) print(in *invocation) {
	if in.json {
		_ = sayJSON(in, s) // it holds nothing that can fail to encode
		return
	}
	at := s.Time.Format("15:04:05.000")
	if s.All && s.Cache == "" {
		in.say("%s everything", at)
	} else if s.All {
		in.say("%s all of %q", at, s.Cache)
	}
	for _, key := range s.Keys {
		in.say("%s key %q of %q", at, key, s.Cache)
	}
	for _, tag := range s.Tags {
		in.say("%s tag %q", at, tag)
	}
}
