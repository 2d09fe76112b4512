package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/invalidation"
)

type published struct {
	Keys int  `json:"keys"`
	Tags int  `json:"tags"`
	All  bool `json:"all"`
}

// A publisher publishes, and notes whether Redis held any of what it invalidated.
type publisher struct {
	rdb   redis.UniversalClient
	found bool
}

func (p *publisher) publish(ctx context.Context, m invalidation.Message) error {
	p.found = p.found || holdsAny(ctx, p.rdb, m)
	return invalidation.Publish(ctx, p.rdb, m)
}

// holdsAny reports true if it cannot tell, and leaves the error for the publish to find.
func holdsAny(ctx context.Context, rdb redis.UniversalClient, m invalidation.Message) bool {
	store, err := keyspace.Open(rdb, m.Prefix)
	if err != nil {
		return true
	}
	defer store.Close()
	var keys []string
	for _, key := range m.Keys {
		keys = append(keys, store.KeyPrefix(m.Cache)+key)
	}
	for _, tag := range m.Tags {
		keys = append(keys, store.TagPrefix()+tag)
	}
	headers, err := store.Headers(ctx, keys)
	if err != nil || slices.ContainsFunc(headers, func(header string) bool { return header != "" }) {
		return true
	}
	return m.All && store.Sweep(store.KeyPrefix(m.Cache)).Run(ctx, func(_ context.Context, keys []string) error {
		if len(keys) > 0 {
			return errors.New("found one, which ends the sweep")
		}
		return nil
	}) != nil
}

func definePublish(flags *pflag.FlagSet) func(context.Context, *invocation) error {
	var m invalidation.Message
	flags.StringVar(&m.Cache, "cache", "", "the `NAME` of the cache")
	flags.StringArrayVar(&m.Tags, "tag", nil, "invalidate a `TAG` in every cache; may be repeated")
	flags.BoolVar(&m.All, "all", false, "invalidate every key of the cache")
	return func(ctx context.Context, in *invocation) error {
		m.Prefix, m.Keys = in.prefix, in.args
		fromInput := len(m.Keys) == 0 && len(m.Tags) == 0 && !m.All
		if fromInput && isTerminal(in.stdin) {
			return errors.New("nothing to publish: give keys, --tag or --all, or pipe keys in")
		}
		if fromInput || len(m.Keys) > 0 || m.All {
			if err := checkName("cache", m.Cache); err != nil {
				return err
			}
		}
		return in.withRedis(ctx, func(rdb redis.UniversalClient) (err error) {
			p, done := &publisher{rdb: rdb}, published{len(m.Keys), len(m.Tags), m.All}
			if fromInput {
				done.Keys, err = publishLines(ctx, in, p, m)
			} else {
				err = p.publish(ctx, m)
			}
			if err == nil && !p.found {
				in.note("warning: Redis held none of these, so nothing was deleted; check the prefix, the cache, the database and the spelling")
			}
			switch {
			case err != nil:
				return err
			case in.json:
				return sayJSON(in, done)
			case m.All:
				in.say("published: all keys of %s, tags: %d", m.Cache, done.Tags)
			default:
				in.say("published: keys: %d, tags: %d", done.Keys, done.Tags)
			}
			return nil
		})
	}
}

func isTerminal(r io.Reader) bool {
	if file, ok := r.(*os.File); ok {
		info, err := file.Stat()
		return err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return false
}

// scanLines also ends a line at a lone CR, or such a file would pass for one key.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// publishLines publishes each line of standard input, and returns how many. A line
// that is too long is an error, after the others have gone out.
func publishLines(ctx context.Context, in *invocation, p *publisher, m invalidation.Message) (count int, err error) {
	const batchSize, longestLine = 5000, 1 << 20
	lines := bufio.NewScanner(transform.NewReader(in.stdin, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, longestLine)
	lines.Split(scanLines)
	var badLine error
	read, number, reported := 0, 0, time.Now()
	for more := true; more; {
		more = lines.Scan()
		if more {
			number++
			key := lines.Text()
			trimmed := strings.TrimSpace(key)
			if tooLong := keyspace.CheckKey(key); tooLong != nil {
				badLine = cmp.Or(badLine, fmt.Errorf("line %d: key %w", number, tooLong))
			} else if trimmed != "" {
				read++
				// Spaces around a key may be a part of it, or a slip. One key too many is harmless.
				m.Keys = append(m.Keys, key)
				if trimmed != key {
					m.Keys = append(m.Keys, trimmed)
				}
			}
		}
		if more && len(m.Keys) < batchSize {
			continue
		}
		if err := p.publish(ctx, m); err != nil {
			return count, fmt.Errorf("stopped after the first %d keys: %w", count, err)
		}
		count, m.Keys = read, m.Keys[:0]
		if more && time.Since(reported) >= time.Second {
			in.note("%d keys so far", count)
			reported = time.Now()
		}
	}
	if err := lines.Err(); err != nil {
		return count, fmt.Errorf("stopped after the first %d keys: line %d: %w", count, number+1, err)
	}
	if badLine != nil {
		return count, fmt.Errorf("%w (the other %d keys were published)", badLine, count)
	}
	return count, nil
}
