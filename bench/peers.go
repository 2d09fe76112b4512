package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"github.com/vmihailenco/msgpack/v5"
)

func openRueidis[K comparable, V any](t *trial, s setup[K, V]) instance[K, V] {
	option := rueidis.ClientOption{
		InitAddress: s.redis.Options().Addrs,
		// Each connection has a cache of its own, so one to each node keeps them whole.
		PipelineMultiplex: -1,
		CacheSizeEachConn: s.entries * bytesPerEntry / len(s.redis.Primaries()),
	}
	if s.link != nil {
		option.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return s.link.dial(ctx, "tcp", addr)
		}
	}
	client := got(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: option}))
	t.Cleanup(client.Close)
	decode := func(text string) (*V, error) {
		p := new(V)
		return p, msgpack.Unmarshal([]byte(text), p)
	}
	typed := rueidisaside.NewTypedCacheAsideClient(client, func(p *V) (string, error) {
		data, err := marshal(p)
		return rueidis.BinaryString(data), err
	}, decode)
	load := func(_ context.Context, name string) (*V, error) { return new(s.load(name)), nil }
	return instance[K, V]{
		get: func(ctx context.Context, key K) (V, error) {
			p, err := typed.Get(ctx, ttl, s.spell(key), load)
			if err != nil {
				return *new(V), err
			}
			return *p, nil
		},
		// It has no batch call, so this is the one of the client beneath it.
		getMany: func(ctx context.Context, keys []K) (int, error) {
			replies, err := rueidis.MGetCache(client.Client(), ctx, ttl, spellAll(keys, s.spell))
			rows := make(map[string]*V, len(replies))
			for name, reply := range replies {
				rows[name] = got(decode(got(reply.ToString())))
			}
			return len(rows), err
		},
		invalidate: func(ctx context.Context, key K) error { return typed.Del(ctx, s.spell(key)) },
	}
}

func openGoRedisCache[K comparable, V any](t *trial, s setup[K, V]) instance[K, V] {
	cache := rediscache.New(&rediscache.Options{
		Redis: s.connect(t), LocalCache: rediscache.NewTinyLFU(s.entries, ttl),
		Marshal: marshal, Unmarshal: msgpack.Unmarshal,
	})
	load := func(item *rediscache.Item) (any, error) { return new(s.load(item.Key)), nil }
	return instance[K, V]{get: func(ctx context.Context, key K) (p V, err error) {
		err = cache.Once(&rediscache.Item{Ctx: ctx, Key: s.spell(key), Value: &p, TTL: ttl, Do: load})
		return p, err
	}}
}

func openSturdyc[K comparable, V any](t *trial, s setup[K, V]) instance[K, V] {
	const shards, evictPercent = 10, 10
	cache := sturdyc.New[V](s.entries, shards, ttl, evictPercent,
		sturdyc.WithNoContinuousEvictions(), sturdyc.WithDistributedStorage(redisStorage{s.connect(t)}))
	loadMany := func(_ context.Context, names []string) (map[string]V, error) {
		s.query(len(names))
		rows := make(map[string]V, len(names))
		for _, name := range names {
			rows[name] = s.row(name)
		}
		return rows, nil
	}
	return instance[K, V]{
		get: func(ctx context.Context, key K) (V, error) {
			name := s.spell(key)
			return cache.GetOrFetch(ctx, name, func(context.Context) (V, error) { return s.load(name), nil })
		},
		getMany: func(ctx context.Context, keys []K) (int, error) {
			m, err := cache.GetOrFetchBatch(ctx, spellAll(keys, s.spell), func(name string) string { return name }, loadMany)
			return len(m), err
		},
	}
}

// redisStorage is the adapter that sturdyc leaves to its users.
type redisStorage struct{ rdb redis.UniversalClient }

func (r redisStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := r.rdb.Get(ctx, key).Bytes()
	return data, err == nil
}

func (r redisStorage) Set(ctx context.Context, key string, value []byte) {
	r.rdb.Set(ctx, key, value, ttl)
}

func (r redisStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	values := make(map[string][]byte, len(keys))
	if _, cluster := r.rdb.(*redis.ClusterClient); !cluster {
		for i, value := range r.rdb.MGet(ctx, keys...).Val() {
			if text, found := value.(string); found {
				values[keys[i]] = []byte(text)
			}
		}
		return values
	}
	pipe := r.rdb.Pipeline()
	for _, key := range keys {
		pipe.Get(ctx, key)
	}
	replies, _ := pipe.Exec(ctx) // each has its own error
	for i, reply := range replies {
		if data, err := reply.(*redis.StringCmd).Bytes(); err == nil {
			values[keys[i]] = data
		}
	}
	return values
}

func (r redisStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := r.rdb.Pipeline()
	for key, value := range records {
		pipe.Set(ctx, key, value, ttl)
	}
	_, _ = pipe.Exec(ctx) // the interface has no way to report it
}

func newOtter[K comparable, V any](t *trial, entries int) *otter.Cache[K, V] {
	cache := otter.Must(&otter.Options[K, V]{MaximumSize: entries, ExpiryCalculator: otter.ExpiryWriting[K, V](ttl)})
	t.Cleanup(func() { cache.StopAllGoroutines() })
	return cache
}

func openOtter[K comparable, V any](t *trial, s setup[K, V]) instance[K, V] {
	cache := newOtter[K, V](t, s.entries)
	var load otter.Loader[K, V] = otter.LoaderFunc[K, V](func(_ context.Context, key K) (V, error) {
		return s.load(s.spell(key)), nil
	})
	return instance[K, V]{get: func(ctx context.Context, key K) (V, error) { return cache.Get(ctx, key, load) }}
}

// openGoRedis is cache-aside by hand.
func openGoRedis[K comparable, V any](s setup[K, V], rdb redis.UniversalClient) instance[K, V] {
	return instance[K, V]{
		get: func(ctx context.Context, key K) (p V, err error) {
			name := s.spell(key)
			data, err := rdb.Get(ctx, name).Bytes()
			if errors.Is(err, redis.Nil) {
				p = s.load(name)
				return p, rdb.Set(ctx, name, got(marshal(&p)), ttl).Err()
			}
			if err == nil {
				err = msgpack.Unmarshal(data, &p)
			}
			return p, err
		},
		getMany: func(ctx context.Context, keys []K) (int, error) {
			rows := make(map[string]V, len(keys))
			for name, data := range (redisStorage{rdb}).GetBatch(ctx, spellAll(keys, s.spell)) {
				var p V
				must(msgpack.Unmarshal(data, &p))
				rows[name] = p
			}
			return len(rows), nil
		},
	}
}
