package tier_test

import (
	"math"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestClientConfigErrorsNameTheField(t *testing.T) {
	server := redistest.SharedServer()
	rdb := redistest.Connect(t, server)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}})
	defer func() { _ = ring.Close() }()
	autoPipelined, err := rdb.AutoPipeline()
	require.NoError(t, err)

	for want, cfg := range map[string]tier.ClientConfig{
		"Prefix is required":         {Redis: rdb},
		`Prefix is "a:b"`:            {Redis: rdb, Prefix: "a:b"},
		`Prefix is "a{b}c"`:          {Prefix: "a{b}c"},
		"Prefix has 200 bytes":       {Prefix: strings.Repeat("p", 200)},
		"Redis is a nil":             {Redis: (*redis.Client)(nil), Prefix: "p"},
		"Redis: a Ring":              {Redis: ring, Prefix: "p"},
		"Redis: an AutoPipeliner":    {Redis: autoPipelined, Prefix: "p"},
		"L1MaxBytes is -1":           {L1MaxBytes: tier.Off},
		"RedisTimeout is 250ns":      {RedisTimeout: 250},
		"MaxStaleness is -1s":        {MaxStaleness: -time.Second},
		"OutageStaleness is 1s, but": {OutageStaleness: time.Second},
	} {
		_, err := tier.NewClient(cfg)
		assert.ErrorContains(t, err, "ClientConfig."+want)
	}
	client, err := tier.NewClient(tier.ClientConfig{MaxStaleness: time.Minute})
	require.NoError(t, err, "the default OutageStaleness follows MaxStaleness")
	assert.NoError(t, client.Close())
}

func TestConfigErrorsNameTheField(t *testing.T) {
	client := newRig(t, nil).node().client
	for want, change := range map[string]func(*rowConfig){
		"Name is required":    func(c *rowConfig) { c.Name = "" },
		`Name is "a*"`:        func(c *rowConfig) { c.Name = "a*" },
		"Name row is already": func(c *rowConfig) { c.Name = "row" },
		"TTL is required":     func(c *rowConfig) { c.TTL = 0 },
		"TTL is -1ns":         func(c *rowConfig) { c.TTL = tier.Off },
		"TTL is 500µs":        func(c *rowConfig) { c.TTL = 500 * time.Microsecond },
		"TTL is 2562047h":     func(c *rowConfig) { c.TTL = math.MaxInt64 },
		"Jitter is 1,":        func(c *rowConfig) { c.Jitter = 1 },
		"Jitter is -0.5":      func(c *rowConfig) { c.Jitter = -0.5 },
		"Beta is NaN":         func(c *rowConfig) { c.Beta = math.NaN() },
		"Beta is +Inf":        func(c *rowConfig) { c.Beta = math.Inf(1) },
		"RefreshAhead is 0.6": func(c *rowConfig) { c.RefreshAhead = 0.6 },
		"NotFoundTTL is 2h":   func(c *rowConfig) { c.NotFoundTTL = 2 * time.Hour },
		"L1TTL is -2ns":       func(c *rowConfig) { c.L1TTL = -2 },
		"LoadTimeout is -1ns": func(c *rowConfig) { c.LoadTimeout = tier.Off },
		"MaxLoads is -1":      func(c *rowConfig) { c.MaxLoads = -1 },
		"MaxBatch is -1":      func(c *rowConfig) { c.MaxBatch = -1 },
		"StaleIfError is -1":  func(c *rowConfig) { c.StaleIfError = -1 },
		"SoftTimeout needs":   func(c *rowConfig) { c.SoftTimeout = time.Second },
		"SourceLag is -2ns":   func(c *rowConfig) { c.SourceLag = -2 },
		"Version is -1":       func(c *rowConfig) { c.Version = -1 },
		"MaxValueBytes is -1": func(c *rowConfig) { c.MaxValueBytes = -1 },
		"Codec cannot carry":  func(c *rowConfig) { c.Codec = codec.Raw },
	} {
		cfg := rowConfig{Name: "c", TTL: time.Hour}
		change(&cfg)
		_, err := tier.New(client, cfg)
		assert.ErrorContains(t, err, "Config."+want)
	}
	_, err := tier.New(client, tier.Config[float64, int]{Name: "c", TTL: time.Hour})
	assert.ErrorContains(t, err, "Config.Key is required")
	_, err = tier.New(client, tier.Config[*row, int]{Name: "c", TTL: time.Hour, Key: func(r *row) string { return r.Key }})
	assert.ErrorContains(t, err, "Config.Key cannot serve *tier_test.row")
	_, err = tier.New(client, tier.Config[int, struct{ Err error }]{Name: "c", TTL: time.Hour})
	assert.ErrorContains(t, err, ".Err is an interface")
	_, err = tier.New(nil, rowConfig{Name: "c", TTL: time.Hour})
	assert.ErrorContains(t, err, "Client")

	_, err = tier.New(client, rowConfig{
		Name: "c", TTL: time.Millisecond,
		Jitter: tier.Off, Beta: tier.Off, RefreshAhead: tier.Off, NotFoundTTL: tier.Off, L1TTL: tier.Off,
	})
	assert.NoError(t, err, "a refused config must not have taken the name")
}

func TestTheLibraryImportsNothingForTestsOrMetrics(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "ristretto")
	assert.NotRegexp(t, `testify|miniredis|prometheus|opentelemetry|redistest|faultproxy|(?m)^testing$`, string(deps))
}
