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

func openRueidis[K comparable](t *trial, s setup[K]) instance[K] {
	const bytesPerEntry = 550 // by its own reckoning, for a product
	option := rueidis.ClientOption{
		InitAddress: s.redis.Options().Addrs,
		// Each connection has a cache of its own, so one to each node keeps them whole.
		PipelineMultiplex: -1,
		CacheSizeEachConn: s.entries * bytesPerEntry / len(s.redis.Primaries()),
	}
	if s.proxy != nil {
		var o redis.UniversalOptions
		s.proxy.Route(&o)
		option.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return o.Dialer(ctx, "tcp", addr)
		}
	}
	client := got(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: option}))
	t.Cleanup(client.Close)
	decode := func(text string) (*product, error) {
		p := new(product)
		return p, msgpack.Unmarshal([]byte(text), p)
	}
	typed := rueidisaside.NewTypedCacheAsideClient(client, func(p *product) (string, error) {
		data, err := msgpack.Marshal(p)
		return rueidis.BinaryString(data), err
	}, decode)
	load := func(_ context.Context, name string) (*product, error) { return new(s.loadOne(name)), nil }
	return instance[K]{
		get: func(key K) (product, error) {
			p, err := typed.Get(ctx, ttl, s.spell(key), load)
			if err != nil {
				return product{}, err
			}
			return *p, nil
		},
		// It has no batch call, so this is the one of the client beneath it.
		getMany: func(keys []K) (int, error) {
			replies, err := rueidis.MGetCache(client.Client(), ctx, ttl, spellAll(keys, s.spell))
			products := make(map[string]*product, len(replies))
			for name, reply := range replies {
				products[name] = got(decode(got(reply.ToString())))
			}
			return len(products), err
		},
		invalidate: func(key K) error { return typed.Del(ctx, s.spell(key)) },
	}
}

func openGoRedisCache[K comparable](t *trial, s setup[K]) instance[K] {
	cache := rediscache.New(&rediscache.Options{
		Redis: s.connect(t), LocalCache: rediscache.NewTinyLFU(s.entries, ttl),
		Marshal: msgpack.Marshal, Unmarshal: msgpack.Unmarshal,
	})
	load := func(item *rediscache.Item) (any, error) { return new(s.loadOne(item.Key)), nil }
	return instance[K]{get: func(key K) (p product, err error) {
		err = cache.Once(&rediscache.Item{Ctx: ctx, Key: s.spell(key), Value: &p, TTL: ttl, Do: load})
		return p, err
	}}
}

func openSturdyc[K comparable](t *trial, s setup[K]) instance[K] {
	const shards, evictPercent = 10, 10
	cache := sturdyc.New[product](s.entries, shards, ttl, evictPercent,
		sturdyc.WithNoContinuousEvictions(), sturdyc.WithDistributedStorage(redisStorage{s.connect(t)}))
	loadMany := func(_ context.Context, names []string) (map[string]product, error) { return s.load(names...), nil }
	return instance[K]{
		get: func(key K) (product, error) {
			name := s.spell(key)
			return cache.GetOrFetch(ctx, name, func(context.Context) (product, error) { return s.loadOne(name), nil })
		},
		getMany: func(keys []K) (int, error) {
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

func openOtter[K comparable](t *trial, s setup[K]) instance[K] {
	cache := otter.Must(&otter.Options[K, product]{MaximumSize: s.entries, ExpiryCalculator: otter.ExpiryWriting[K, product](ttl)})
	t.Cleanup(func() { cache.StopAllGoroutines() })
	var load otter.Loader[K, product] = otter.LoaderFunc[K, product](func(_ context.Context, key K) (product, error) {
		return s.loadOne(s.spell(key)), nil
	})
	return instance[K]{get: func(key K) (product, error) { return cache.Get(ctx, key, load) }}
}

// openGoRedis is cache-aside by hand.
func openGoRedis[K comparable](s setup[K], rdb redis.UniversalClient) instance[K] {
	return instance[K]{
		get: func(key K) (p product, err error) {
			name := s.spell(key)
			data, err := rdb.Get(ctx, name).Bytes()
			if errors.Is(err, redis.Nil) {
				p = s.loadOne(name)
				return p, rdb.Set(ctx, name, got(msgpack.Marshal(&p)), ttl).Err()
			}
			if err == nil {
				err = msgpack.Unmarshal(data, &p)
			}
			return p, err
		},
		getMany: func(keys []K) (int, error) {
			products := make(map[string]product, len(keys))
			for name, data := range (redisStorage{rdb}).GetBatch(ctx, spellAll(keys, s.spell)) {
				var p product
				must(msgpack.Unmarshal(data, &p))
				products[name] = p
			}
			return len(products), nil
		},
	}
}

// handOff serves reads, one at a time, on a goroutine of their own.
func handOff[K comparable](t *trial, cache instance[K]) instance[K] {
	keys, products := make(chan K, 1), make(chan product, 1)
	t.Cleanup(func() { close(keys) })
	go func() {
		for key := range keys {
			products <- got(cache.get(key))
		}
	}()
	return instance[K]{get: func(key K) (product, error) {
		keys <- key
		return <-products, nil
	}}
}
