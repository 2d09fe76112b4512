package bus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func localChanges() *Changes { return NewChanges(NewTrust(maxStaleness, time.Minute), maxMemoryCost) }

func TestSinceSeesOnlyLaterChangesOfItsNames(t *testing.T) {
	tagged := append(named("k"), TagName("t"))
	for name, c := range map[string]struct {
		change Message
		want   bool
	}{
		"the key":                  {keys("k"), true},
		"its tag":                  {Message{Tags: []string{"t"}}, true},
		"its cache":                {Message{Cache: "c", All: true}, true},
		"everything":               {Message{All: true}, true},
		"another key":              {keys("t"), false},
		"the key of another cache": {Message{Cache: "d", Keys: []string{"k"}}, false},
		"a tag spelt like the key": {Message{Tags: []string{"k", "c"}}, false},
	} {
		changes := localChanges()
		before, during := changes.Mark(), (*Mark)(nil)
		changes.Apply(c.change, func() {
			during = changes.Mark()
			assert.Equal(t, c.want, changes.Since(before, tagged), "%s must be noted before its drop", name)
		})
		after := changes.Mark()
		changes.Apply(keys("unrelated"), func() {})
		assert.Equal(t, c.want, changes.Since(before, tagged), name)
		assert.Equal(t, c.want, changes.Since(during, tagged), "%s: a load may have read L1 before the drop", name)
		assert.False(t, changes.Since(after, tagged), name)
		_, changed := changes.Last(tagged)
		assert.Equal(t, c.want, changed, name)
	}
}

func TestAChangeIsRecentForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changes := localChanges()
		old := changes.Mark()
		time.Sleep(time.Second)
		changes.Apply(keys("k"), func() {})
		time.Sleep(span)
		at, ok := changes.Last(named("k"))
		assert.Equal(t, []any{time.Second, true}, []any{at, ok})

		time.Sleep(time.Nanosecond)
		_, ok = changes.Last(named("k"))
		assert.False(t, ok)
		changes.Apply(keys("other"), func() {})
		assert.Len(t, changes.names, 1)
		assert.True(t, changes.Since(old, named("k")), "what it has forgotten may have changed")
	})
}

func TestMemoryIsBounded(t *testing.T) {
	changes, names := localChanges(), numbered(1000, "%d")
	first := changes.Mark()
	for _, cache := range numbered(maxMemoryCost/cost(0, len(names))+10, "c%d") {
		changes.Apply(Message{Cache: cache, Keys: names}, func() {})
	}
	assert.LessOrEqual(t, len(changes.names), maxMemoryCost/64)
	assert.True(t, changes.Since(first, []Name{KeyName("c0", "0")}))
	assert.Equal(t, Current, changes.Judge(position{}, named("untouched")), "a bulk must not outdate other entries")
}

func TestAskingAllocatesNothing(t *testing.T) {
	changes := localChanges()
	mark := changes.Mark()
	changes.Apply(keys("k"), func() {})
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		names := []Name{CacheName("c"), KeyName("c", "k"), TagName("t")}
		changes.Since(mark, names)
		changes.Last(names)
		changes.Judge(changes.Mark().Latest, names)
	}))
}

func TestOrphansKeepTheProofFromBeforeTheirOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const s = time.Second
		trust := NewTrust(maxStaleness, time.Minute)
		knownRight := func(asOf time.Duration) time.Duration { return trust.KnownRight(asOf, trust.Proof()) }
		trust.proof.Store(int64(5 * s))
		assert.False(t, trust.Orphaned(0))

		time.Sleep(10 * s)
		trust.orphan()
		trust.prove(20 * s)
		assert.Equal(t, []time.Duration{5 * s, 8 * s, 20 * s}, []time.Duration{knownRight(s), knownRight(8 * s), knownRight(11 * s)})
		assert.Equal(t, []bool{true, false}, []bool{trust.Orphaned(10 * s), trust.Orphaned(11 * s)})

		time.Sleep(20 * s)
		trust.orphan()
		trust.prove(40 * s)
		assert.Equal(t, []time.Duration{s, 20 * s, 40 * s}, []time.Duration{knownRight(s), knownRight(11 * s), knownRight(31 * s)})
	})
}
