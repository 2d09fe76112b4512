package l1

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newTable(t *testing.T, budget int64) *Table[int, int] {
	store := NewStore(budget)
	t.Cleanup(store.Close)
	return NewTable[int, int](store, strconv.Itoa)
}

func put(table *Table[int, int], key, value int, bytes int64) {
	e := NewEntry[int, int](key)
	e.Value = value
	e.Weigh(bytes)
	table.Put(strconv.Itoa(key), e)
}

// settle waits for the policy's queue, which makes eviction repeatable.
func (s *Store) settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy.Wait()
}

// Under heavy eviction an entry may be missing, but never old or back from the dead.
func TestPutsAndDropsAreExact(t *testing.T) {
	table, model, r := newTable(t, 64<<10), map[int]int{}, rand.New(rand.NewPCG(1, 1))
	for step := range 200_000 {
		key := r.IntN(400)
		switch n := r.IntN(1000); {
		case n == 0:
			table.Reset()
			clear(model)
		case n < 400:
			put(table, key, step, 0)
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
	assert.Greater(t, table.count, budget/5300*3/4, "the new values must have found room")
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

func TestAKeyDoesNotKeepWhatItWasCutFrom(t *testing.T) {
	type sku string
	request := strings.Repeat("k", 1000)
	for _, length := range []int{1, shortKey, shortKey + 1} {
		key := NewEntry[sku, int](sku(request[:length])).key
		assert.EqualValues(t, request[:length], key)
		assert.NotSame(t, unsafe.StringData(request), unsafe.StringData(string(key)))
	}
}
