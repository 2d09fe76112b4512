package l1

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
)

func newTable(t *testing.T, budget int64) *Table[int, int] {
	store := NewStore(budget)
	t.Cleanup(store.Close)
	return NewTable[int, int](store, strconv.Itoa)
}

func put(table *Table[int, int], key, value int, bytes int64, uses ...uint64) {
	e := NewEntry[int, int](key)
	e.Value = value
	e.Weigh(bytes)
	table.Put(strconv.Itoa(key), e, uses...)
}

// settle waits for the policy's queue, which makes eviction repeatable.
func (s *Store) settle() {
	s.background.Wait()
	if s.policy != nil {
		s.policy.lfu.Wait()
	}
}

// check verifies what the Store's fields promise of each other.
func (s *Store) check(t *testing.T) {
	s.settle()
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[*resident]bool{}
	for hash := range uint64(segmentBuckets * len(*s.byID.directory.Load())) {
		for r := s.byID.bucket(hash).Load(); r != nil; r = r.nextByID.Load() {
			all[r] = true
		}
	}
	var bytes, windowBytes int64
	ids := map[uint64]bool{}
	for r := range all {
		bytes += r.cost()
		require.NotNil(t, r.ties.unchain, "an entry has outlived its sweep")
		if r.place != inPolicy {
			windowBytes += r.cost()
		} else {
			_, known := s.policy.lfu.GetTTL(r.id)
			require.True(t, known, "nothing would ever evict this entry")
		}
		for i := range r.ties.uses {
			ids[r.ties.uses[i].id] = true
		}
	}
	assert.Len(t, all, s.byID.count)
	assert.Len(t, ids, s.byUse.count)
	assert.Equal(t, bytes, s.Bytes())
	assert.Equal(t, windowBytes, s.window.bytes)
}

// Under heavy eviction an entry may be missing, but never old or back from the dead.
func TestPutsAndDropsAreExact(t *testing.T) {
	table, model, r := newTable(t, 64<<10), map[int]int{}, rand.New(rand.NewPCG(1, 1))
	usesOf := func(value int) []uint64 {
		return []uint64{uint64(value % 50), uint64(value % 7), uint64(value)}[:value%4]
	}
	for step := range 100_000 {
		key := r.IntN(1000)
		switch n := r.IntN(1000); {
		case n == 0:
			table.Reset()
			clear(model)
		case n < 10:
			id := r.Uint64N(50)
			table.store.DropUsers(id)
			maps.DeleteFunc(model, func(_, value int) bool { return slices.Contains(usesOf(value), id) })
		case n < 500:
			put(table, key, step, 0, usesOf(step)...)
			model[key] = step
			require.NotNil(t, table.Find(key, strconv.Itoa(key)), "a put must be seen at once")
		case n < 600:
			table.Drop(strconv.Itoa(key))
			delete(model, key)
		}
		if e := table.Get(key); e != nil {
			if want, ok := model[key]; !ok || want != e.Value {
				require.Failf(t, "a stale entry", "step %d: key %d has %d, want %d (%v)", step, key, e.Value, want, ok)
			}
		}
	}
	assert.Positive(t, table.store.Evictions())
	table.store.check(t)
}

func TestReadersNeverSeeAReplacedEntry(t *testing.T) {
	table := newTable(t, 256<<10)
	var floor [2000]atomic.Int64 // no entry of a lower value may be seen
	var stop atomic.Bool
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for !stop.Load() {
				key := rand.IntN(len(floor))
				lowest := floor[key].Load()
				if e := table.Get(key); e != nil && (e.key != key || int64(e.Value) < lowest) {
					t.Errorf("key %d: got key %d with %d, below %d", key, e.key, e.Value, lowest)
				}
			}
		})
	}
	for step := range 100_000 {
		key := rand.IntN(len(floor))
		if step%3 == 0 {
			table.Drop(strconv.Itoa(key))
		} else {
			put(table, key, step, 0)
		}
		if floor[key].Store(int64(step)); step%5000 == 0 {
			table.Reset() // so that the buckets grow again and again
		}
	}
	stop.Store(true)
	readers.Wait()
	table.store.check(t)
}

func TestTablesShareOneBudget(t *testing.T) {
	const budget = 4 << 20
	first := newTable(t, budget)
	second := NewTable[int, int](first.store, strconv.Itoa)
	for key := range 20_000 {
		put(first, key, 0, 1000)
		put(second, key, 0, 3000)
		require.LessOrEqual(t, first.store.Bytes(), int64(budget+budget/10))
	}
	first.store.settle()
	assert.InDelta(t, 0.9*budget, first.store.Bytes(), 0.1*budget)

	put(first, -1, 0, budget)
	assert.Nil(t, first.Get(-1), "an entry larger than the budget")
	first.store.Close()
	put(first, -2, 0, 0)
	assert.Nil(t, first.Get(-2))
	assert.Zero(t, first.store.Bytes(), "each entry is released exactly once")
}

func TestValuesThatGrowStayWithinTheBudget(t *testing.T) {
	const budget, keys = 4 << 20, 2000
	table := newTable(t, budget)
	for _, size := range []int64{1000, 5000, 5000} {
		for key := range keys {
			put(table, key, 0, size)
			require.LessOrEqual(t, table.store.Bytes(), int64(budget+budget/10))
		}
	}
	// A burst can outrun the policy, and is then turned away. A steady pace is not.
	for key := range keys {
		put(table, key, 0, 5000)
		table.store.settle()
	}
	assert.Greater(t, table.byKey.count, budget/5300*3/4, "the new values must have found room")
}

func TestAKeyThatIsNotEqualToItself(t *testing.T) {
	store := NewStore(1 << 20)
	defer store.Close()

	floats := NewTable[float64, int](store, func(f float64) string { return fmt.Sprint(f) })
	floats.Put("NaN", NewEntry[float64, int](math.NaN()))
	assert.NotNil(t, floats.Find(math.NaN(), "NaN"))
	floats.Drop("NaN")
	assert.Nil(t, floats.Find(math.NaN(), "NaN"))
}

func TestAnIDThatIsSharedNeverFindsAnotherKey(t *testing.T) {
	table := newTable(t, 1<<20)
	table.Put("2", NewEntry[int, int](1)) // as if "1" and "2" had one hash
	assert.Nil(t, table.Find(2, "2"))
}

func TestKeysOfEveryLengthAreFound(t *testing.T) {
	type sku string
	store := NewStore(1 << 20)
	defer store.Close()
	table := NewTable[sku, int](store, func(key sku) string { return string(key) })
	for length := range 200 {
		key := strings.Repeat("k", length)
		assert.Nil(t, table.Get(sku(key)))
		e := NewEntry[sku, int](sku(key))
		table.Put(key, e)
		assert.Same(t, e, table.Get(sku(strings.Clone(key))))
	}
}

func TestDropUsersDropsOnlyTheUsers(t *testing.T) {
	const entries, shared = 20_000, 1 << 40
	rows := newTable(t, 64<<20)
	store := rows.store
	views := NewTable[int, int](store, strconv.Itoa)
	parts := make([]uint64, 10_000)
	for i := range parts {
		parts[i] = uint64(i)
	}
	put(rows, -1, 0, 0)
	plain := store.Bytes()
	put(views, 1, 0, 0, parts...)
	assert.Greater(t, store.Bytes(), int64(len(parts))*int64(unsafe.Sizeof(use{})), "uses count toward the budget")
	put(views, 2, 0, 0, 9_999, 9_999)
	put(views, 3, 0, 0, 9_999)
	put(views, 3, 0, 0, shared) // it no longer uses 9,999
	for key := range entries {
		put(rows, key, 0, 0, shared)
	}

	store.DropUsers(10_000, 9_999)
	assert.Nil(t, views.Get(1))
	assert.Nil(t, views.Get(2))
	assert.Equal(t, entries+2, store.byID.count)
	store.check(t)

	store.DropUsers(shared)
	assert.Nil(t, views.Get(3))
	assert.NotNil(t, rows.Get(-1))
	assert.Equal(t, plain, store.Bytes())
	assert.Equal(t, 3, store.byID.segments+store.byUse.segments+rows.byKey.segments, "the indexes shrink")
	store.check(t)
}

func TestAResetTableGivesItsMemoryBack(t *testing.T) {
	const budget = 8 << 20
	big := newTable(t, budget)
	small := NewTable[int, int](big.store, strconv.Itoa)
	for key := range 100 {
		put(small, key, key, 0)
	}
	kept, before := big.store.Bytes(), harness.HeapInUse()
	for key := range 25_000 {
		put(big, key, 0, 0, uint64(key))
		if key%1000 == 0 {
			big.store.settle()
		}
	}
	require.Greater(t, harness.HeapInUse()-before, int64(budget/2))

	big.Reset()
	assert.Nil(t, big.Find(1, "1"))
	big.store.check(t)
	assert.Equal(t, kept, big.store.Bytes())
	assert.Less(t, harness.HeapInUse()-before, int64(budget/32))
	assert.NotNil(t, small.Get(7))
}
