package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
)

// urlVariable keeps a password out of the process list.
const urlVariable = "TIERCACHE_REDIS"

func (in *invocation) address() string { return cmp.Or(in.url, os.Getenv(urlVariable)) }

// withRedis checks the flags that the operator's commands share, and connects.
func (in *invocation) withRedis(ctx context.Context, work func(redis.UniversalClient) error) error {
	address := in.address()
	if address == "" {
		return errors.New("--redis is required, or else $" + urlVariable)
	}
	if err := checkName("prefix", in.prefix); err != nil {
		return err
	}
	rdb, err := connectFor(ctx, address, in.prefix)
	if err != nil {
		return err
	}
	defer func() { _ = rdb.Close() }()
	return work(rdb)
}

// connect is connectFor a command that has no --prefix.
func connect(ctx context.Context, address string) (redis.UniversalClient, error) {
	return connectFor(ctx, address, "tiercache")
}

// connectFor returns a client that has had an answer from Redis.
func connectFor(ctx context.Context, address, prefix string) (redis.UniversalClient, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Opaque != "" || parsed.Scheme == "" { // the error would quote a password
		return nil, errors.New("--redis is not a URL such as redis://user:password@host:6379 (percent-encode a password's symbols)")
	}
	rdb, err := dial(address, parsed.Query(), false)
	if err != nil {
		return nil, fmt.Errorf("--redis: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, keyspace.Patience)
	defer cancel()
	if err := rdb.Ping(ctx).Err(); err != nil && !redis.IsPermissionError(err) && !redis.HasErrorPrefix(err, "MISCONF") {
		return nil, errors.Join(fmt.Errorf("cannot use Redis at %s: %w", cmp.Or(parsed.Host, parsed.Path), pipe.Redact(err)), rdb.Close())
	}
	if _, single := rdb.(*redis.Client); single && redirects(ctx, rdb, prefix) {
		_ = rdb.Close()
		return dial(address, parsed.Query(), true)
	}
	return rdb, nil
}

// redirects reports whether a plain client has reached one node among several. An endpoint
// that serves every slot itself, as serverless ones do, keeps the client that the URL gave.
func redirects(ctx context.Context, rdb redis.UniversalClient, prefix string) bool {
	for _, slots := range rdb.ClusterSlots(ctx).Val() { // a cluster client must be granted this anyway
		if err := rdb.Get(ctx, prefix+"::probe:"+pipe.TagOfSlot(slots.Start)).Err(); !errors.Is(err, redis.Nil) {
			return true
		}
	}
	return false
}

func dial(address string, query url.Values, cluster bool) (redis.UniversalClient, error) {
	switch {
	case query.Has("master_name"):
		options, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled = true
		if options.RouteByLatency || options.RouteRandomly {
			return redis.NewFailoverClusterClient(options), nil
		}
		return redis.NewFailoverClient(options), nil
	case cluster || query.Has("addr"):
		options, err := redis.ParseClusterURL(address)
		if err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled = true
		return redis.NewClusterClient(options), nil
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled = true
	return redis.NewClient(options), nil
}
