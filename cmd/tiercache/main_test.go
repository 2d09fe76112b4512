package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) { redistest.Main(m) }

type output struct {
	mu sync.Mutex
	strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.Builder.Write(p)
}

func execute(t *testing.T, stdin string, args ...string) (stdout, stderr string, exitCode int) {
	var out, errOut output
	exitCode = run(t.Context(), args, &invocation{stdin: strings.NewReader(stdin), stdout: &out, stderr: &errOut})
	return out.String(), errOut.String(), exitCode
}

// shop is a running cache. Its URL names one node, as an operator's would.
type shop struct {
	t      *testing.T
	client *tier.Client
	cache  *tier.Cache[string, []string]
	flags  []string
	prefix string
}

func newShop(t *testing.T, d redistest.Deployment) *shop {
	s := &shop{t: t, prefix: redistest.Prefix()}
	s.flags = []string{"--redis", "redis://" + d.Options().Addrs[0], "--prefix", s.prefix}
	var err error
	s.client, err = tier.NewClient(tier.ClientConfig{Redis: redistest.Connect(t, d), Prefix: s.prefix, RedisTimeout: 3 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.client.Close()) })
	s.cache, err = tier.New(s.client, tier.Config[string, []string]{
		Name: "c", TTL: time.Hour,
		Load: func(_ context.Context, key string) ([]string, error) { return []string{key, "\x1b[2J\u009b"}, nil },
		Tags: func(key string) []string { return []string{"tag," + key} },
	})
	require.NoError(t, err)
	return s
}

func (s *shop) ok(stdin, command string, args ...string) string {
	s.t.Helper()
	stdout, stderr, exitCode := execute(s.t, stdin, append(append([]string{command}, s.flags...), args...)...)
	require.Zero(s.t, exitCode, stderr)
	return stdout
}

// reloaded warms the keys, runs a change, and returns those that it invalidated.
func (s *shop) reloaded(keys []string, invalidations int, change func()) (reloaded []string) {
	_, err := s.cache.GetMany(s.t.Context(), keys)
	require.NoError(s.t, err)
	want := s.client.Stats().Invalidations + uint64(invalidations)
	change()
	require.Eventually(s.t, func() bool { return s.client.Stats().Invalidations == want }, 10*time.Second, time.Millisecond)
	items, err := s.cache.GetItems(s.t.Context(), keys)
	require.NoError(s.t, err)
	for _, key := range keys {
		if items[key].Source == tier.FromLoader {
			reloaded = append(reloaded, key)
		}
	}
	return reloaded
}

func TestPublish(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		s, keys := newShop(t, d), []string{"a", "b", "-1", "é", " b "}
		for _, c := range []struct {
			stdin         string
			args          []string
			printed       string
			invalidations int
			want          []string
		}{
			{"", []string{"--cache", "c", "a", "--json", "--", "-1"}, `{"keys":2,"tags":0,"all":false}`, 2, []string{"a", "-1"}},
			{"", []string{"--tag", "tag,a", "--tag", "tag,b"}, "keys: 0, tags: 2", 2, []string{"a", "b"}},
			{"", []string{"--cache", "c", "--all"}, "all keys of c", 1, keys},
			{"\ufeffa\r\n\r\n  \né", []string{"--cache", "c"}, "keys: 2,", 2, []string{"a", "é"}},
			{"\xff\xfe\xe9\x00\r\x00\n\x00", []string{"--cache", "c"}, "keys: 1,", 1, []string{"é"}},
			{"a\rb\r", []string{"--cache", "c"}, "keys: 2,", 2, []string{"a", "b"}},
			{" b \n", []string{"--cache", "c"}, "keys: 1,", 2, []string{"b", " b "}},
			{strings.Repeat("x\n", 12_000) + "b\n", []string{"--cache", "c"}, "keys: 12001,", 12_001, []string{"b"}},
		} {
			assert.Equal(t, c.want, s.reloaded(keys, c.invalidations, func() { assert.Contains(t, s.ok(c.stdin, "publish", c.args...), c.printed) }))
		}
		assert.Equal(t, []string{"a", "b"}, s.reloaded(keys, 2, func() {
			_, stderr, exitCode := execute(t, "a\n"+strings.Repeat("k", 9000)+"\nb\n", append([]string{"publish", "--cache", "c"}, s.flags...)...)
			assert.Equal(t, 1, exitCode)
			assert.Regexp(t, "line 2: .*over the limit.*other 2 keys were published", stderr)
		}))
	})
}

func TestInspect(t *testing.T) {
	cluster := redistest.SharedCluster()
	s := newShop(t, cluster)
	inspect := func(cache, key string) (found inspection) {
		require.NoError(t, json.Unmarshal([]byte(s.ok("", "inspect", "--cache", cache, key, "--json", "--value")), &found))
		return found
	}
	assert.Equal(t, "absent", inspect("c", "k").State)

	_, err := s.cache.GetOrLoad(t.Context(), "k", func(context.Context) ([]string, error) {
		if lease := inspect("c", "k").Lease; assert.NotNil(t, lease) {
			assert.InDelta(t, 0.75, lease.SecondsLeft, 0.75)
		}
		return []string{"\x1b[2J\u009b"}, nil
	})
	require.NoError(t, err)
	found, key := inspect("c", "k"), s.prefix+":c:k"
	assert.Equal(t, []any{"value", pipe.Slot(key), cluster.Owner(key).Addr}, []any{found.State, found.Slot, found.Node})
	assert.InDelta(t, 3420, found.SecondsLeft, 190)
	assert.Positive(t, found.LoadSeconds)
	assert.Nil(t, found.Lease)
	assert.NotContains(t, s.ok("", "inspect", "--cache", "c", "k"), "2J", "the value only if asked")
	assert.Contains(t, s.ok("", "inspect", "--cache", "c", "k", "--value"), `value        ["\u001b[2J\u009b"]`)

	long := strings.Repeat("long ", 2000)
	store(s, "json", codec.JSON, map[int]string{1: "a"})
	store(s, "msgpack", codec.Msgpack, map[int]string{1: long})
	store(s, "raw", codec.Raw, "text")
	assert.JSONEq(t, `{"1":"a"}`, string(inspect("json", "k").Value))
	assert.JSONEq(t, `{"1":"`+long+`"}`, string(inspect("msgpack", "k").Value))
	assert.JSONEq(t, `"text"`, string(inspect("raw", "k").Value))
	cluster.Owner(key).Do("append", key, "x")
	assert.Equal(t, "damaged", inspect("c", "k").State)
}

func store[V any](s *shop, name string, c codec.Codec, value V) {
	cache, err := tier.New(s.client, tier.Config[string, V]{Name: name, TTL: time.Hour, Codec: c})
	require.NoError(s.t, err)
	require.NoError(s.t, cache.Set(s.t.Context(), "k", value))
}

func TestWatch(t *testing.T) {
	s := newShop(t, redistest.SharedCluster())
	ctx, interrupt := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	exited := make(chan int)
	go func() {
		exited <- run(ctx, append([]string{"watch"}, s.flags...), &invocation{stdout: writer, stderr: writer})
	}()
	lines := bufio.NewScanner(reader)
	next := func() string { require.True(t, lines.Scan()); return lines.Text() }

	require.Equal(t, "watching "+s.prefix, next())
	require.NoError(t, s.cache.Publish(ctx, "a\n\x1b[2J"))
	assert.Contains(t, next(), `key "a\n\x1b[2J" of "c"`)
	require.NoError(t, s.client.PublishTags(ctx, "t"))
	assert.Contains(t, next(), `tag "t"`)
	require.NoError(t, s.cache.Clear(ctx))
	assert.Contains(t, next(), `all of "c"`)
	interrupt()
	assert.Zero(t, <-exited)
}

func TestFailuresAreOneClearLine(t *testing.T) {
	t.Setenv(urlVariable, "")
	locked, stopped := redistest.Start(t, "requirepass right"), redistest.Start(t)
	stopped.Kill()
	for want, line := range map[string]string{
		"unknown command":      "frobnicate",
		"unknown flag":         "watch --frobnicate",
		"takes only flags":     "doctor extra",
		"--redis is required":  "doctor --prefix p",
		"--prefix is required": "doctor --redis redis://" + locked.Addr,
		"--cache is required":  "publish --prefix p 42",
		"one KEY":              "inspect --cache c",
		"not a URL":            "doctor --prefix p --redis redis://u:hunter2/x@" + locked.Addr,
		"such as redis://":     "doctor --prefix p --redis " + locked.Addr,
		"invalid URL scheme":   "doctor --prefix p --redis http://u:hunter2@" + locked.Addr,
		"WRONGPASS":            "watch --prefix p --redis redis://:hunter2@" + locked.Addr,
		"connection refused":   "demo --redis redis://:hunter2@" + stopped.Addr,
	} {
		stdout, stderr, exitCode := execute(t, "", strings.Fields(line)...)
		assert.Equal(t, 1, exitCode, line)
		assert.Regexp(t, `^tiercache: .*`+want+`.*\n$`, stdout+stderr)
		assert.NotContains(t, stderr, "hunter2")
	}
}

func TestHelp(t *testing.T) {
	overview, _, _ := execute(t, "", "--help")
	for _, c := range commands {
		stdout, _, exitCode := execute(t, "", c.name, "--help")
		assert.Zero(t, exitCode)
		assert.Contains(t, stdout, "--json")
		assert.Contains(t, overview, c.name)
	}
}
