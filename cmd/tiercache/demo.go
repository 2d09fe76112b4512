package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/tier"
)

const instances = 4

// A fleet is several instances of a service that cache one source, in one of two ways.
type fleet interface {
	get(ctx context.Context, instance int, key string) (int, error)
	invalidate(ctx context.Context, key string) error
}

// A config describes a fleet's cache. The usual pattern has use for TTL and Load only.
type config = tier.Config[string, int]

// A stage is where a scenario runs. It keeps the first error that nobody expected.
type stage struct {
	ctx      context.Context
	newFleet func(config) fleet
	fail     context.CancelCauseFunc
}

type figure struct {
	label string
	value string
}

type demoRow struct {
	Scenario  string `json:"scenario"`
	Figure    string `json:"figure"`
	Plain     string `json:"cache_aside"`
	Tiercache string `json:"tiercache"`
}

func defineDemo(*pflag.FlagSet) func(context.Context, *invocation) error {
	return func(ctx context.Context, in *invocation) (err error) {
		where := "your Redis"
		var rdb redis.UniversalClient
		if in.url == "" {
			embedded, err := miniredis.Run()
			if err != nil {
				return err
			}
			defer embedded.Close()
			embedded.ClockTTL(true)
			rdb, where = redis.NewClient(&redis.Options{Addr: embedded.Addr()}), "an embedded Redis"
		} else {
			rdb, err = connect(ctx, in.url)
		}
		if err != nil {
			return err
		}
		defer func() { _ = rdb.Close() }()
		prefix := "tiercache-demo-" + rand.Text()[:8]
		defer func() { err = errors.Join(err, removeKeys(rdb, prefix)) }()
		in.note("%d instances of a service on %s, under the prefix %s", instances, where, prefix)
		return runDemo(ctx, in, rdb, prefix)
	}
}

func removeKeys(rdb redis.UniversalClient, prefix string) error {
	store, err := keyspace.Open(rdb, prefix)
	if err == nil {
		defer store.Close()
		err = store.Sweep(prefix+":").Run(context.Background(), store.DeleteKeys)
	}
	return err
}

func runDemo(ctx context.Context, in *invocation, rdb redis.UniversalClient, prefix string) (err error) {
	var clients []*tier.Client
	for range instances {
		client, clientErr := tier.NewClient(tier.ClientConfig{
			Redis: rdb, Prefix: prefix, Logger: slog.New(slog.NewTextHandler(in.stderr, nil)),
			RedisTimeout: 10 * time.Second, // an embedded Redis on a busy machine is slow, not down
		})
		if clientErr != nil {
			return clientErr
		}
		defer func() { err = errors.Join(err, client.Close()) }()
		clients = append(clients, client)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var rows []demoRow
	for i, s := range scenarios {
		heading := in.say
		if in.json {
			heading = in.note
		}
		heading("\n[%d/%d] %s", i+1, len(scenarios), s.title)
		plain := s.run(stage{ctx, func(cfg config) fleet {
			return cacheAside{rdb, prefix + ":plain-" + s.name + ":", cfg.TTL, cfg.Load}
		}, fail})
		tiered := s.run(stage{ctx, func(cfg config) fleet {
			cfg.Name = s.name
			return newTiered(clients, cfg)
		}, fail})
		if ctx.Err() != nil {
			return fmt.Errorf("%s: %w", s.name, context.Cause(ctx))
		}
		const columns = "      %-40s %12s %12s"
		if !in.json {
			in.say(columns, "", "cache-aside", "tiercache")
		}
		for j, f := range plain {
			rows = append(rows, demoRow{s.name, f.label, f.value, tiered[j].value})
			if !in.json {
				in.say(columns, f.label, f.value, tiered[j].value)
			}
		}
	}
	if in.json {
		return sayJSON(in, rows)
	}
	return nil
}

// cacheAside is the usual pattern: GET, and on a miss load and SET.
type cacheAside struct {
	rdb       redis.UniversalClient
	keyPrefix string
	ttl       time.Duration
	load      func(context.Context, string) (int, error)
}

func (c cacheAside) get(ctx context.Context, _ int, key string) (int, error) {
	value, err := c.rdb.Get(ctx, c.keyPrefix+key).Int()
	if errors.Is(err, redis.Nil) {
		value, err = c.load(ctx, key)
		if err == nil {
			err = c.rdb.Set(ctx, c.keyPrefix+key, value, c.ttl).Err()
		}
	}
	return value, err
}

func (c cacheAside) invalidate(ctx context.Context, key string) error {
	return c.rdb.Del(ctx, c.keyPrefix+key).Err()
}

type tiered []*tier.Cache[string, int]

func newTiered(clients []*tier.Client, cfg config) fleet {
	caches := make(tiered, len(clients))
	for i, client := range clients {
		var err error
		caches[i], err = tier.New(client, cfg)
		if err != nil {
			panic(err) // the configs are constants
		}
	}
	return caches
}

func (t tiered) get(ctx context.Context, instance int, key string) (int, error) {
	return t[instance%len(t)].Get(ctx, key)
}

func (t tiered) invalidate(ctx context.Context, key string) error { return t[0].Publish(ctx, key) }

// spread makes count calls at a steady rate, each on its own goroutine.
func (s stage) spread(count int, over time.Duration, call func(i int)) {
	var wg sync.WaitGroup
	start := time.Now()
	for i := 0; i < count && s.ctx.Err() == nil; i++ {
		time.Sleep(time.Until(start.Add(over * time.Duration(i) / time.Duration(count))))
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

func (s stage) check(value int, err error) int {
	if err != nil {
		s.fail(err)
	}
	return value
}
