package tier

import (
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/flight"
	"github.com/tiercache/tiercache/internal/key"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/xfetch"
)

// Cache holds values of one type, under keys of one type.
type Cache[K comparable, V any] struct {
	client  *Client
	flights *flight.Table[K, V]

	// What an L1 hit needs of those two, one step nearer.
	trust     *bus.Trust
	l1        *l1.Table[K, entry.Item[V]]
	shares    bool // assigning a stored value is all the copying that it needs
	hasLoader bool
}

// New adds a cache to a Client. An error names the field that is at fault.
func New[K comparable, V any](client *Client, cfg Config[K, V]) (*Cache[K, V], error) {
	if client == nil {
		return nil, errors.New("tier: New needs a Client from NewClient")
	}
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	rules, err := cfg.rules(client)
	if err != nil {
		return nil, err
	}
	flights, err := flight.New(client.flights, flight.Config[K, V]{
		Rules: rules, Load: cfg.Load, LoadMany: cfg.LoadMany, InheritValues: cfg.InheritValues, Trace: client.cfg.Trace.of(cfg.Name),
		LoadTimeout: cfg.LoadTimeout, SoftTimeout: cfg.SoftTimeout, MaxLoads: cfg.MaxLoads, MaxBatch: cfg.MaxBatch,
	})
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{
		client: client, flights: flights, trust: rules.Trust, l1: flights.L1,
		shares: rules.Values.Shares(), hasLoader: cfg.Load != nil || cfg.LoadMany != nil,
	}, nil
}

func (cfg *Config[K, V]) rules(client *Client) (r entry.Rules[K, V], err error) {
	r = entry.Rules[K, V]{
		Cache: cfg.Name, Trust: client.flights.Trust, WallClock: client.wallClock,
		Policy: xfetch.Policy{Jitter: cfg.Jitter, Beta: cfg.Beta, RefreshAhead: cfg.RefreshAhead},
		TTL:    cfg.TTL, NotFoundTTL: cfg.NotFoundTTL, StaleIfError: cfg.StaleIfError, SourceLag: cfg.SourceLag,
		MaxValueBytes: cfg.MaxValueBytes, Tags: cfg.Tags, TagsFor: cfg.TagsFor, TTLFor: cfg.TTLFor,
	}
	if client.redis != nil {
		r.KeyPrefix, r.L1TTL = client.redis.KeyPrefix(cfg.Name), cfg.L1TTL
	}
	r.Keys, err = key.Examine(cfg.Key)
	if err != nil {
		return r, fmt.Errorf("tier: Config.Key %w", err)
	}
	r.Values, err = value.Examine[V](value.Options{
		Codec: cfg.Codec, Version: cfg.Version, NoCopy: cfg.NoCopy, KeyShape: r.Keys.Shape(), MaxBytes: cfg.MaxValueBytes,
	})
	if err != nil {
		return r, fmt.Errorf("tier: Config.Codec cannot carry the values of %s: %w", cfg.Name, err)
	}
	return r, nil
}

// SetEnabled switches the cache off, or on again, in this process. While it is off, every
// read is a load that is not stored, and Set only invalidates. Concurrent reads of a key
// still share a load, MaxLoads still holds, and invalidations still go out.
func (c *Cache[K, V]) SetEnabled(enabled bool) { c.flights.SetEnabled(enabled) }
