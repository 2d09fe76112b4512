package tier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
)

// Client is what the caches of one process share: one L1 budget, one subscription
// and one heartbeat.
type Client struct {
	cfg    ClientConfig
	memory *l1.Store
	trust  *bus.Trust
	tags   tagClock

	changes *bus.Changes

	// Tests change these.
	wallClock    func() time.Time // used only for expiry
	pollInterval time.Duration

	// Both are nil without Redis.
	redis *l2.Store
	bus   *bus.Bus

	ctx    context.Context // ends when Close is called
	cancel context.CancelFunc
	work   sync.WaitGroup // flights and writes in progress
	close  func() error

	// mu orders additions to work and to caches with the end of ctx.
	mu     sync.RWMutex
	caches map[string]member // replaced, never changed
}

// A member is a Cache of any type, as its Client sees it.
type member interface {
	invalidate(names []string)
	invalidateAll()
	released(names []string)
	Stats() Stats
}

// NewClient returns a Client. It succeeds while Redis is down, after waiting at
// most RedisTimeout, and joins when Redis comes.
func NewClient(cfg ClientConfig) (*Client, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	c := &Client{
		cfg:          cfg,
		memory:       l1.NewStore(cfg.L1MaxBytes),
		trust:        bus.NewTrust(cfg.MaxStaleness, cfg.OutageStaleness),
		wallClock:    time.Now,
		pollInterval: pollInterval,
		caches:       map[string]member{},
	}
	c.changes = bus.NewChanges(c.trust)
	if cfg.Redis != nil {
		if err := c.connect(); err != nil {
			return nil, fmt.Errorf("tier: ClientConfig.Redis: %w", err)
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.close = sync.OnceValue(c.shutDown)
	return c, nil
}

func (c *Client) connect() (err error) {
	c.redis, err = l2.New(c.cfg.Redis, l2.Options{Prefix: c.cfg.Prefix, Timeout: c.cfg.RedisTimeout, Logger: c.cfg.Logger})
	if err != nil {
		return err
	}
	c.bus, err = bus.Start(bus.Config{
		Store: c.redis, Trust: c.trust, Changes: c.changes, Handler: localTier{c},
		Timeout: c.cfg.RedisTimeout, Logger: c.cfg.Logger.With("prefix", c.cfg.Prefix),
	})
	if err != nil {
		c.redis.Close()
	}
	return err
}

// Close ends the loads in progress, releases their leases, and tries for up to two
// seconds to deliver queued invalidations. It returns an error if any is left. It
// does not wait for a loader that ignores its context. It may be called again.
func (c *Client) Close() error { return c.close() }

func (c *Client) shutDown() (err error) {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()

	// With L1 empty, every read takes the slow path, which checks for Close.
	localTier{c}.Invalidate(bus.Message{All: true})
	c.work.Wait()
	if c.redis != nil {
		if err = c.bus.Close(); err != nil {
			err = fmt.Errorf("tier: %w", err)
		}
		c.redis.Close()
	}
	c.memory.Close()
	return err
}

func (c *Client) closed() bool { return c.ctx.Err() != nil }

// enter counts one piece of work that Close must wait for, to be ended with
// c.work.Done. It reports false after Close.
func (c *Client) enter() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed() {
		return false
	}
	c.work.Add(1)
	return true
}

func (c *Client) register(name string, cache member) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed():
		return ErrClosed
	case c.caches[name] != nil:
		return errors.New("tier: Config.Name " + name + " is already in use in this Client")
	}
	c.caches = maps.Clone(c.caches)
	c.caches[name] = cache
	return nil
}

func (c *Client) members() map[string]member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.caches
}

// localTier applies messages to a Client's L1 and its flights.
type localTier struct{ client *Client }

func (l localTier) Invalidate(m bus.Message) {
	l.client.tags.Invalidate(m.Tags)
	caches := l.client.members()
	switch cache := caches[m.Cache]; {
	case m.All && m.Cache == "":
		for _, cache := range caches {
			cache.invalidateAll()
		}
	case cache == nil:
	case m.All:
		cache.invalidateAll()
	default:
		cache.invalidate(m.Keys)
	}
}

func (l localTier) Released(m bus.Message) {
	if cache := l.client.members()[m.Cache]; cache != nil {
		cache.released(m.Keys)
	}
}
