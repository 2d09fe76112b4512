package invalidation

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestChain(t *testing.T) {
	// Each scenario starts with 5:a applied and a heartbeat on its way.
	for name, c := range map[string]struct {
		received []string // "previous next"
		gaps     int
		read     string // by the heartbeat
		want     standing
	}{
		"nothing has happened":                   {nil, 0, "5:a", caughtUp},
		"announcements overtook the heartbeat":   {[]string{"5:a 6:b", "6:b 7:c"}, 0, "6:b", caughtUp},
		"announcements are on their way":         {[]string{"5:a 6:b"}, 0, "8:d", behind},
		"one was missed":                         {[]string{"6:b 7:c"}, 1, "6:b", caughtUp},
		"a late one from before":                 {[]string{"3:x 4:y", "5:a 6:b"}, 0, "6:b", caughtUp},
		"Redis was rolled back":                  {nil, 0, "4:y", diverged},
		"rolled back, and at the same count":     {[]string{"4:y 5:z"}, 0, "5:z", diverged},
		"rolled back, and further on":            {[]string{"4:y 5:z", "5:z 6:w"}, 1, "6:w", caughtUp},
		"the head was evicted":                   {[]string{"- 1:n"}, 0, "1:n", diverged},
		"the subscription is on another primary": {[]string{"5:a 6:b"}, 0, "6:q", diverged},
	} {
		at := func(text string) head { h, _ := parseHead(text); return h }
		chain, gaps := chain{applied: at("5:a")}, 0
		chain.beginHeartbeat()
		for _, received := range c.received {
			if previous, next, _ := strings.Cut(received, " "); chain.follow(at(previous), at(next)) {
				gaps++
			}
		}
		assert.Equal(t, c.gaps, gaps, name)
		assert.Equal(t, c.want, chain.compare(at(c.read)), name)
	}
}

func TestTrustLevels(t *testing.T) {
	trust := NewTrust(2*time.Second, 30*time.Second)
	for age, want := range map[time.Duration]Level{
		2*time.Second - 1: Trusted, 2 * time.Second: InOutage, 30*time.Second - 1: InOutage, 30 * time.Second: Distrusted,
	} {
		assert.Equal(t, want, trust.Level(time.Hour, time.Hour+age), age)
	}
	assert.Equal(t, Trusted, trust.Level(trust.Proof(), 1000*time.Hour), "without a Bus there is nothing to prove")
}

func TestTagClock(t *testing.T) {
	var clock TagClock
	both := clock.Mark([]string{"a", "b"})
	assert.True(t, both.Valid())
	clock.Invalidate([]string{"b"})
	assert.False(t, both.Valid())
	assert.True(t, clock.Mark([]string{"a", "b"}).Valid())
	assert.True(t, clock.Mark(nil).Valid())
}

func manyKeys(cache string) []target {
	targets := make([]target, maxRememberedBytes/8000+1)
	for i := range targets {
		targets[i] = target{cache: cache, name: strconv.Itoa(i) + strings.Repeat("x", 8000)}
	}
	return targets
}

func TestOutboxOverflowWidens(t *testing.T) {
	var o outbox
	o.add([]target{{cache: "small", name: "k"}, {name: "tag"}}, progress{})
	assert.True(t, o.add(manyKeys("big"), progress{deleted: true}))
	assert.LessOrEqual(t, o.bytes, maxRememberedBytes)
	assert.True(t, o.undeleted("big", "any key", nil))
	assert.True(t, o.undeleted("small", "k", nil))
	assert.True(t, o.undeleted("small", "other", []string{"tag"}))
	assert.False(t, o.undeleted("small", "other", []string{"k"}))
}

func TestAnAttemptDoesNotCompleteALaterInvalidation(t *testing.T) {
	var o outbox
	key, deliver := []target{{cache: "c", name: "k"}}, func(p *progress) { *p = progress{true, true} }
	o.add(key, progress{})
	attempt := o.sample(10)
	o.add(key, progress{deleted: true})
	o.advance(attempt, key, deliver)
	assert.True(t, o.undeleted("c", "k", nil))
	o.advance(o.sample(10), key, deliver)
	assert.Zero(t, o.len())
	assert.Zero(t, o.bytes)
}

func TestJournal(t *testing.T) {
	var j journal
	old, recent := target{cache: "c", name: "old"}, target{cache: "c", name: "recent"}
	j.record(0, []target{old})
	j.record(30*time.Second, []target{recent})
	assert.Equal(t, []target{recent}, j.take(61*time.Second))
	assert.True(t, j.empty(61*time.Second))

	j.record(0, manyKeys("big"))
	j.record(time.Second, []target{recent})
	assert.Equal(t, []target{{cache: "big", all: true}, recent}, j.take(time.Second))
	j.record(0, manyKeys("big"))
	assert.False(t, j.empty(time.Minute))
	assert.True(t, j.empty(61*time.Second))
}
