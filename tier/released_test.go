package tier_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// releasedCommit is the last release without the log. Its processes share a Redis with
// these during a deploy.
const releasedCommit = "d2c833b"

func buildReleased(t *testing.T) (program string) {
	dir := t.TempDir()
	for _, command := range [][]string{
		{"git", "-C", "..", "archive", "-o", filepath.Join(dir, "source.tar"), releasedCommit},
		{"tar", "-C", dir, "-xf", filepath.Join(dir, "source.tar")},
		{"cp", "-r", "testdata/released", dir},
		{"go", "build", "-C", dir, "-o", "program", "./released"},
	} {
		output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s: %s", command, output)
	}
	return filepath.Join(dir, "program")
}

// An answer is what a process of either release says after each verb.
type answer struct {
	version       int
	fromL1        bool
	invalidations uint64
	gaps          uint64
}

type member func(verb, key string, version int) answer

func (r *rig) releasedMember(program string) member {
	process := exec.CommandContext(r.t.Context(), program, append([]string{r.prefix}, r.d.Options().Addrs...)...)
	process.Stderr = os.Stderr
	redistest.DieWithParent(process)
	in, err := process.StdinPipe()
	require.NoError(r.t, err)
	out, err := process.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, process.Start())
	r.t.Cleanup(func() { _ = process.Wait() }) // the test's context has killed it
	return func(verb, key string, version int) (a answer) {
		_, err := io.WriteString(in, fmt.Sprintln(verb, key, version))
		require.NoError(r.t, err)
		_, err = fmt.Fscanln(out, &a.version, &a.fromL1, &a.invalidations, &a.gaps)
		require.NoError(r.t, err)
		return a
	}
}

func (r *rig) currentMember() member {
	var source atomic.Int64
	client := r.node(direct, patient).client
	cache, err := tier.New(client, tier.Config[string, int]{
		Name: "version", TTL: time.Hour, SourceLag: tier.Off,
		Load: func(context.Context, string) (int, error) { return int(source.Load()), nil },
		Tags: func(key string) []string { return []string{strings.ToUpper(key)} },
	})
	require.NoError(r.t, err)
	return func(verb, key string, version int) answer {
		source.Store(int64(version))
		var item tier.Item[int]
		require.NoError(r.t, map[string]func() error{
			"stats":   func() error { return nil },
			"get":     func() (err error) { item, err = cache.GetItem(ctx, key); return err },
			"publish": func() error { return cache.Publish(ctx, key) },
			"set":     func() error { return cache.Set(ctx, key, version) },
			"tag":     func() error { return client.PublishTags(ctx, strings.ToUpper(key)) },
			"clear":   func() error { return cache.Clear(ctx) },
			"helper": func() error {
				return invalidation.Publish(ctx, r.rdb, invalidation.Message{Prefix: r.prefix, Cache: "version", Keys: []string{key}})
			},
		}[verb]())
		eventually(r.t, "flights to land", func() bool { return tier.Flights(cache) == 0 })
		return answer{item.Value, item.Source == tier.FromL1, client.Stats().Invalidations, client.Stats().Gaps}
	}
}

func TestAMixedFleetStaysCoherent(t *testing.T) {
	t.Parallel()
	program := buildReleased(t)
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		r := newRig(t, d)
		old, current := r.releasedMember(program), r.currentMember()
		for range 2 { // the first may come before go-redis knows the slots
			old("publish", "other", 1)
		}
		eventually(t, "both to be heard", func() bool { return current("stats", "-", 0).invalidations == 2 })
		old("get", "untouched", 1)
		assert.Equal(t, 1, current("get", "untouched", 2).version, "an entry of the earlier format is a hit")

		version := 1
		change := func(verb string, writer, reader member) {
			heard := reader("get", "k", version).invalidations
			version++
			writer(verb, "k", version)
			eventually(t, verb+" to arrive", func() bool {
				return reader("stats", "-", 0).invalidations > heard && writer("get", "k", version).version == version
			})
			assert.Equal(t, version, reader("get", "k", version).version, verb)
		}
		for _, verb := range []string{"publish", "set", "tag", "helper"} {
			change(verb, old, current)
			change(verb, current, old)
		}
		change("stats", func(verb, key string, version int) answer {
			if verb == "stats" {
				require.NoError(t, r.rdb.Del(ctx, r.prefix+":version:k").Err())
				r.announceByLua("1c7:versionk1:k")
			}
			return current(verb, key, version)
		}, old)
		for _, m := range []member{old, current} {
			a := m("get", "untouched", 2)
			assert.Equal(t, answer{1, true, a.invalidations, 0}, a)
		}
		change("clear", old, current)
		change("clear", current, old)
	})
}
