package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/keyspace"
)

// Off turns off Jitter, Beta, RefreshAhead, NotFoundTTL, L1TTL or SourceLag, for
// which zero means the default.
const Off = -1

// The range of every duration. The lower limit catches a missing unit.
const (
	minDuration = time.Millisecond
	maxDuration = 100 * 365 * 24 * time.Hour
)

// ClientConfig configures a Client. A zero field takes its default, and one that
// is out of range is an error from NewClient.
type ClientConfig struct {
	// Redis is a standalone, Sentinel or Cluster client. It stays the caller's, and
	// is never closed here. Nil means that the caches are in-process only.
	Redis redis.UniversalClient

	// Prefix starts every Redis key. Processes that share it share their caches. It
	// is required with Redis, and may hold letters, digits, '_', '.' and '-'.
	Prefix string

	// L1MaxBytes is the heap that all caches together may use. Default 64 MiB.
	L1MaxBytes int64

	// RedisTimeout is the longest that a silent Redis may hold up one read.
	// Default 250 ms.
	RedisTimeout time.Duration

	// MaxStaleness is how long a value may still be served after an invalidation
	// whose message was lost. Default 2 s.
	MaxStaleness time.Duration

	// OutageStaleness is the same bound while Redis cannot be reached. It is at
	// least MaxStaleness. Default 30 s, or MaxStaleness if that is more.
	OutageStaleness time.Duration

	// Logger gets changes of state, never a line per call. Default slog.Default().
	Logger *slog.Logger

	// Trace, if set, is told of the slow stages of a call. An L1 hit has none.
	Trace TraceFunc
}

// Config configures a Cache. A zero field takes its default, and one that is out of
// range is an error from New.
type Config[K comparable, V any] struct {
	// Name is required, and unique in its Client. It may hold the same characters as
	// Prefix. An entry's Redis key is "<prefix>:<name>:<key>".
	Name string

	// TTL is required. It is the longest that a value lives, in both tiers.
	TTL time.Duration

	// Load reads one key from the source, or returns ErrNotFound. It runs on a
	// goroutine of its own, perhaps after the read that caused it has returned. Its
	// context has none of that read's values, and ends at LoadTimeout or Close. What it
	// reads from the Client's caches with that context becomes a part of its value.
	Load func(context.Context, K) (V, error)

	// LoadMany is Load for a batch. A key that it leaves out is not found, and after
	// an error the map is ignored. Either loader serves both Get and GetMany, and
	// concurrent misses are gathered into calls to this one.
	LoadMany func(context.Context, []K) (map[K]V, error)

	// InheritValues gives a loader's context the values of the read that started it, and
	// turns gathering off. What is loaded is still shared with every other caller.
	InheritValues bool

	// Key spells a key for Redis, in at most 8 KiB. Keys that are spelt alike are the same
	// key. It is not needed for a string, an integer, a type that marshals as text, or a
	// struct of those and booleans. K may not hold pointers or interfaces.
	Key func(K) string

	// Tags names the groups that a key belongs to, for Client.PublishTags.
	Tags func(K) []string

	// TagsFor is Tags for groups that only the value can tell.
	TagsFor func(K, V) []string

	// SourceLag is how far a loader's source may be behind a commit. A value that is
	// loaded within this time of a change is reloaded once the time is up, and expires at
	// twice this time. At most 1 min; default 5 s.
	SourceLag time.Duration

	// TTLFor gives a value a life shorter than TTL. Zero or less: do not store it.
	TTLFor func(K, V) time.Duration

	// Jitter is the largest share of its TTL that an entry may lose, at random, so
	// that entries written together do not expire together. Below 1; default 0.1.
	Jitter float64

	// Beta scales XFetch, which refreshes a key the earlier, the slower its load and
	// the more often it is read. Default 1.
	Beta float64

	// RefreshAhead is the last share of an entry's life, in which any read starts a
	// refresh. At most 0.5; default 0.1.
	RefreshAhead float64

	// NotFoundTTL is how long ErrNotFound is cached. At most TTL; default 30 s, or
	// TTL if that is less.
	NotFoundTTL time.Duration

	// L1TTL is the time within which an L1 entry is read again from L2. It catches
	// changes that no message reports. Default 1 min; ignored without Redis.
	L1TTL time.Duration

	// LoadTimeout ends a load, with any wait for a lease or a slot. Default 30 s.
	LoadTimeout time.Duration

	// MaxLoads is how many calls to this cache's loaders run at once in this process.
	// Past it, misses queue and refreshes are shed. Default 32.
	MaxLoads int

	// MaxBatch is the most keys in one call to LoadMany. Default 1,000.
	MaxBatch int

	// StaleIfError is how long past its expiry a value may stand in for a load that
	// fails. An invalidated value never does. Default off.
	StaleIfError time.Duration

	// SoftTimeout serves such a value once the load has taken this long, and lets the
	// load go on. It needs StaleIfError. Default off.
	SoftTimeout time.Duration

	// NoCopy gives callers the stored value itself. They promise not to change it.
	NoCopy bool

	// Codec encodes values. Default codec.Msgpack.
	Codec codec.Codec

	// Version is raised when a value's meaning changes but its type does not.
	// Entries of another version are misses.
	Version int

	// MaxValueBytes limits an encoded value, before compression. A larger one is
	// returned, counted and not stored. At most 256 MiB; default 8 MiB.
	MaxValueBytes int
}

// A checker fills in defaults, and collects an error for each bad field.
type checker struct {
	config string
	errs   []error
}

func (c *checker) fail(field string, err error) {
	if err != nil {
		c.errs = append(c.errs, fmt.Errorf("tier: %s.%s %w", c.config, field, err))
	}
}

// within gives a zero field its default, and otherwise checks its range.
func within[T cmp.Ordered](c *checker, field string, value *T, byDefault, lowest, highest T) {
	var zero T
	switch {
	case *value == zero:
		*value = byDefault
	case *value >= lowest && *value <= highest: // false for NaN
	case *value > highest:
		c.fail(field, fmt.Errorf("is %v, but must be at most %v", *value, highest))
	default:
		c.fail(field, fmt.Errorf("is %v, but must be at least %v", *value, lowest))
	}
}

// withinOrOff is within for a field that accepts Off, which it turns into zero.
func withinOrOff[T float64 | time.Duration](c *checker, field string, value *T, byDefault, lowest, highest T) {
	if *value == Off {
		*value = 0
	} else {
		within(c, field, value, byDefault, lowest, highest)
	}
}

func (cfg *ClientConfig) resolve() error {
	c := &checker{config: "ClientConfig"}
	if v := reflect.ValueOf(cfg.Redis); v.Kind() == reflect.Pointer && v.IsNil() {
		c.fail("Redis", fmt.Errorf("is a nil %T: leave it unset for in-process use", cfg.Redis))
	}
	if cfg.Redis != nil || cfg.Prefix != "" {
		c.fail("Prefix", keyspace.CheckName(cfg.Prefix))
	}
	within(c, "L1MaxBytes", &cfg.L1MaxBytes, 64<<20, 1<<10, 1<<40)
	within(c, "RedisTimeout", &cfg.RedisTimeout, 250*time.Millisecond, minDuration, time.Hour)
	within(c, "MaxStaleness", &cfg.MaxStaleness, 2*time.Second, minDuration, maxDuration)
	within(c, "OutageStaleness", &cfg.OutageStaleness, max(30*time.Second, cfg.MaxStaleness), cfg.MaxStaleness, maxDuration)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return errors.Join(c.errs...)
}

// resolve leaves zero in the fields that are off.
func (cfg *Config[K, V]) resolve() error {
	c := &checker{config: "Config"}
	c.fail("Name", keyspace.CheckName(cfg.Name))
	if cfg.TTL == 0 {
		c.fail("TTL", errors.New("is required"))
	}
	within(c, "TTL", &cfg.TTL, 0, minDuration, maxDuration)
	withinOrOff(c, "Jitter", &cfg.Jitter, 0.1, 0, math.Nextafter(1, 0))
	withinOrOff(c, "Beta", &cfg.Beta, 1, 0, math.MaxFloat32)
	withinOrOff(c, "RefreshAhead", &cfg.RefreshAhead, 0.1, 0, 0.5)
	withinOrOff(c, "NotFoundTTL", &cfg.NotFoundTTL, min(30*time.Second, cfg.TTL), minDuration, cfg.TTL)
	withinOrOff(c, "L1TTL", &cfg.L1TTL, time.Minute, minDuration, maxDuration)
	withinOrOff(c, "SourceLag", &cfg.SourceLag, 5*time.Second, minDuration, time.Minute)
	within(c, "LoadTimeout", &cfg.LoadTimeout, 30*time.Second, minDuration, maxDuration)
	within(c, "MaxLoads", &cfg.MaxLoads, 32, 1, math.MaxInt)
	within(c, "MaxBatch", &cfg.MaxBatch, 1000, 1, math.MaxInt)
	within(c, "StaleIfError", &cfg.StaleIfError, 0, minDuration, maxDuration)
	within(c, "SoftTimeout", &cfg.SoftTimeout, 0, minDuration, cfg.LoadTimeout)
	if cfg.SoftTimeout > 0 && cfg.StaleIfError == 0 {
		c.fail("SoftTimeout", errors.New("needs StaleIfError, which says how old a value may stand in"))
	}
	within(c, "Version", &cfg.Version, 0, 0, math.MaxInt)
	within(c, "MaxValueBytes", &cfg.MaxValueBytes, 8<<20, 1, 256<<20)
	if cfg.Codec == nil {
		cfg.Codec = codec.Msgpack
	}
	return errors.Join(c.errs...)
}
