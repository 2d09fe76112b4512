package tier

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/xfetch"
)

// Cache holds values of one type, under keys of one type.
type Cache[K comparable, V any] struct {
	client    *Client
	trust     *bus.Trust
	table     *l1.Table[K, item[V]]
	values    *value.Type[V]
	shares    bool // values.Shares()
	notFound  error
	policy    xfetch.Policy
	keyPrefix string
	cfg       Config[K, V]

	// The loaders for Get and for GetMany. Both are nil, or neither.
	single, batch *loader[K, V]

	spareFlights sync.Pool
	counters     counters
	slots        *slots
	outageLoads  *semaphore.Weighted // one for each key being reloaded while L2 is silent
	lastDelta    atomic.Int64        // the last load's duration, which Set borrows for XFetch
	usualBytes   atomic.Int64        // of an entry in L2, by which reads are kept to exchanges that end in time

	// mu makes landing a flight and invalidating its key exclude each other. Every
	// put into table happens under it. Lock order: mu, then those of package l1.
	mu sync.Mutex
	// flights holds each key's current flight. Only that one may be joined, or may
	// put its result in L1: to remove a flight is to fence it.
	flights map[string]*flight[K, V]
	hadMany bool // flights has grown large
}

// New adds a cache to a Client. An error names the field that is at fault.
func New[K comparable, V any](client *Client, cfg Config[K, V]) (*Cache[K, V], error) {
	if client == nil {
		return nil, errors.New("tier: New needs a Client from NewClient")
	}
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	values, err := value.Examine[V](value.Options{Codec: cfg.Codec, Version: cfg.Version, NoCopy: cfg.NoCopy})
	if err != nil {
		return nil, fmt.Errorf("tier: Config.Codec cannot carry the values of %s: %w", cfg.Name, err)
	}
	c := &Cache[K, V]{
		client:      client,
		trust:       client.trust,
		table:       l1.NewTable[K, item[V]](client.memory, cfg.Key),
		values:      values,
		shares:      values.Shares(),
		notFound:    &notFoundError{cfg.Name},
		policy:      xfetch.Policy{Jitter: cfg.Jitter, Beta: cfg.Beta, RefreshAhead: cfg.RefreshAhead},
		cfg:         cfg,
		slots:       newSlots(cfg.MaxLoads),
		outageLoads: semaphore.NewWeighted(maxOutageLoads),
		flights:     map[string]*flight[K, V]{},
	}
	if client.redis != nil {
		c.keyPrefix = client.redis.KeyPrefix(cfg.Name)
	} else {
		c.cfg.L1TTL = 0
	}
	if cfg.LoadMany != nil {
		c.batch = &loader[K, V]{many: cfg.LoadMany}
		c.single = c.batch
	}
	if cfg.Load != nil {
		c.single = &loader[K, V]{one: cfg.Load}
		if c.batch == nil {
			c.batch = c.single
		}
	}
	if err := client.register(cfg.Name, c); err != nil {
		return nil, err
	}
	return c, nil
}
