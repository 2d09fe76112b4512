package tier

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/flight"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/l1"
)

// Client is what the caches of one process share: one L1 budget, one subscription
// and one heartbeat.
type Client struct {
	cfg     ClientConfig
	flights *flight.Group
	skew    time.Duration // of the wall clock; only tests set it

	// Both are nil without Redis.
	redis *keyspace.Store
	bus   *bus.Bus

	publishedTags, writesQueued atomic.Uint64

	ctx    context.Context // ends when Close is called
	cancel context.CancelFunc
	close  func() error
	writes sync.WaitGroup // in progress
	mu     sync.RWMutex   // orders additions to writes with the end of ctx
}

// NewClient returns a Client. It succeeds while Redis is down, after waiting at
// most RedisTimeout, and joins when Redis comes.
func NewClient(cfg ClientConfig) (*Client, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	trust := bus.NewTrust(cfg.MaxStaleness, cfg.OutageStaleness)
	c := &Client{cfg: cfg, flights: flight.NewGroup(flight.Shared{
		Memory: l1.NewStore(cfg.L1MaxBytes), Trust: trust, Changes: bus.NewChanges(trust, cfg.L1MaxBytes/10),
		Logger: cfg.Logger.With("prefix", cfg.Prefix), OutageStaleness: cfg.OutageStaleness, PollInterval: flight.PollInterval,
	})}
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
	c.redis, err = keyspace.New(c.cfg.Redis, keyspace.Options{Prefix: c.cfg.Prefix, Timeout: c.cfg.RedisTimeout, Logger: c.cfg.Logger})
	if err != nil {
		return err
	}
	g := c.flights
	c.bus, err = bus.Start(bus.Config{
		Store: c.redis, Trust: g.Trust, Changes: g.Changes, Handler: g, Timeout: c.cfg.RedisTimeout, Logger: g.Logger,
	})
	if err != nil {
		c.redis.Close()
		return err
	}
	g.Remote = flight.Redis{Bus: c.bus, L2: c.redis}
	return nil
}

func (c *Client) wallClock() time.Time { return time.Now().Add(c.skew) }

// Position returns a short text that stands for the invalidations that this Client has
// made or heard so far. Give it to the user after a write, in a cookie for instance, and
// pass it to CatchUp wherever the user's next request arrives.
func (c *Client) Position() string {
	if c.bus == nil {
		return ""
	}
	return c.bus.Position()
}

// CatchUp returns once this Client has applied every invalidation up to a Position of any
// Client with its Prefix, so that later reads see those writes. If it already has, that costs
// no round trip. The empty position stands for all that Redis has announced by now. A position
// that is not genuine is an error, and harms nothing. After an error, read with Bypass.
func (c *Client) CatchUp(ctx context.Context, position string) error {
	switch {
	case c.closed():
		return ErrClosed
	case c.bus == nil:
		return nil
	}
	if err := c.bus.CatchUp(ctx, position); err != nil {
		return fmt.Errorf("tier: cannot catch up: %w", err)
	}
	return nil
}

// Close ends the loads in progress, releases their leases, finishes storing what has been
// loaded, and tries for up to two seconds to deliver queued invalidations. It returns an
// error if any is left. It does not wait for a loader that ignores its context. It may be
// called again.
func (c *Client) Close() error { return c.close() }

func (c *Client) shutDown() error {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()

	c.flights.Close()
	c.writes.Wait()
	defer c.flights.Memory.Close()
	if c.redis == nil {
		return nil
	}
	defer c.redis.Close()
	if err := c.bus.Close(); err != nil {
		return fmt.Errorf("tier: %w", err)
	}
	return nil
}

func (c *Client) closed() bool { return c.ctx.Err() != nil }
