package value_test

import (
	"math/big"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/value"
)

func seeded(seed byte) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{seed}) }

type (
	label  string
	labels map[string]string
	point  struct {
		X int8
		Y float64
	}
	// everything has each shape that the codec and the copier treat in their own way.
	everything struct {
		Bool     bool
		Ints     [3]int64
		Small    uint16
		Float    float32
		Label    label
		Bytes    []byte
		Strings  []label
		Points   []point
		Empties  []struct{}
		Grid     [2][]int32
		At       time.Time
		Times    []time.Time
		Labels   labels
		Lists    map[string][]string
		Counts   map[int64]int64
		Pointers []*point
		ByPoint  map[point][]string
		ToSlice  *[]int
		ToPtr    **string
		Children []*everything
		ByName   map[string]everything
		Next     *everything
		Any      any
		Anys     map[label]any
		Date     date
		Sets     map[int]struct{}
		ByID     map[uint64]*point
		Layouts  []struct {
			A *[]string
			B *[1]point
			C []*time.Time
			D *struct {
				S string
				N [3]int
			}
			E *struct {
				N [3]int
				S string
			}
		}
		private    []label //nolint:unused // generate sets it
		Unfaithful unfaithful
	}
)

func generate(r *rand.Rand, v reflect.Value, depth int) {
	length := r.IntN(4)
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[handle]():
		v.Set(reflect.ValueOf(newHandle(strings.Repeat("h", length), r.IntN(2))))
	case kind == reflect.Interface:
		held := reflect.New(reflect.TypeOf([]any{0, "", 0.0, int32(0), []any{}, map[string]any{}, []int64{}, time.Time{}}[r.IntN(8)])).Elem()
		generate(r, held, depth)
		v.Set(held)
	case kind == reflect.Struct && v.CanConvert(reflect.TypeFor[time.Time]()):
		zone := []*time.Location{time.UTC, time.FixedZone("Z", r.IntN(24)*1800-20000)}[r.IntN(2)]
		v.Set(reflect.ValueOf(time.Unix(r.Int64N(1<<36)-1<<35, r.Int64N(1e9)).In(zone)).Convert(v.Type()))
	case kind == reflect.Bool:
		v.SetBool(length > 1)
	case v.CanInt():
		v.SetInt(int64(r.Uint64()) >> r.IntN(64))
	case v.CanUint():
		v.SetUint(r.Uint64() >> r.IntN(64))
	case v.CanFloat():
		v.SetFloat(r.NormFloat64())
	case kind == reflect.String:
		v.SetString(strings.Repeat(string([]byte{byte(r.Uint32())}), length*r.IntN(100)))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			generate(r, exposed(v.Field(i)), depth)
		}
	case kind != reflect.Array && (depth == 0 || r.IntN(4) == 0): // it stays nil
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		generate(r, v.Elem(), depth-1)
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range length {
			key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			generate(r, key, depth-1)
			generate(r, elem, depth-1)
			v.SetMapIndex(key, elem)
		}
	default:
		if kind == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), length, length))
			depth--
		}
		for i := range v.Len() {
			generate(r, v.Index(i), depth)
		}
	}
}

func exposed(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// wreck zeroes everything that can be reached from v, as a careless caller might.
func wreck(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		if !v.CanAddr() {
			clone := reflect.New(v.Type()).Elem()
			clone.Set(v)
			v = clone
		}
		if h, ok := v.Interface().(handle); ok && h.name != nil {
			clear(h.uses)
			break // its name is shared by design
		}
		for i := 0; i < v.NumField() && !v.CanConvert(reflect.TypeFor[time.Time]()); i++ {
			wreck(exposed(v.Field(i)))
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			wreck(v.Index(i))
		}
	case reflect.Map:
		for it := v.MapRange(); it.Next(); {
			wreck(it.Value())
		}
		v.Clear()
	case reflect.Pointer, reflect.Interface:
		wreck(v.Elem())
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func generated(seed byte) (v everything) {
	generate(rand.New(seeded(seed)), reflect.ValueOf(&v).Elem(), 3)
	return v
}

func TestGeneratedValuesSurviveCodecAndCopier(t *testing.T) {
	typ := examine[everything](t, codec.Msgpack)
	for seed := range byte(40) {
		original := generated(seed)
		get := store(t, codec.Msgpack, original)
		first, second := get(), get()
		wreck(reflect.ValueOf(&original))
		wreck(reflect.ValueOf(&first))
		if seed%10 == 0 {
			runtime.GC() // it would free whatever the copier had hidden from it
		}
		want := generated(seed)
		require.Equal(t, want, second, "seed %d", seed)
		require.Equal(t, want, get(), "seed %d", seed)

		payload, err := typ.Encode(want)
		require.NoError(t, err)
		again, err := typ.Encode(second)
		require.NoError(t, err)
		require.Equal(t, payload, again, "seed %d: equal values have equal payloads", seed)
	}
}

func FuzzDecode(f *testing.F) {
	typ := examine[everything](f, codec.Msgpack)
	for seed := range byte(4) {
		var small everything // the fuzzer would spend its time minimising a large one
		generate(rand.New(seeded(seed)), reflect.ValueOf(&small).Elem(), 1)
		payload, err := typ.Encode(small)
		require.NoError(f, err)
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		var stored value.Stored[everything]
		heapBytes, err := typ.Decode(payload, &stored)
		if err != nil {
			assert.NotContains(t, err.Error(), "panicked")
			return
		}
		assert.LessOrEqual(t, heapBytes, int64(200*len(payload)))
		_, err = typ.Copy(&stored)
		assert.NoError(t, err)
	})
}

func TestCopiesAllocateOnlyWhatTheTypeNeeds(t *testing.T) {
	type flat struct {
		Name string
		At   time.Time
	}
	type withSlices struct {
		Names []string
		IDs   []int64
		None  []string
	}
	getFlat := store(t, codec.Msgpack, flat{"a", time.Now()})
	assert.Zero(t, testing.AllocsPerRun(100, func() { getFlat() }))
	getSlices := store(t, codec.Msgpack, withSlices{Names: []string{"a"}, IDs: []int64{1, 2}})
	assert.InDelta(t, 2, testing.AllocsPerRun(100, func() { getSlices() }), 0)
	getPrices := store(t, codec.Msgpack, [9]decimal{{big.NewInt(1)}, {big.NewInt(2)}, {big.NewInt(3)}})
	assert.InDelta(t, 2, testing.AllocsPerRun(100, func() { getPrices() }), 0, "one for the big.Ints, and one for their digits")
}

func TestPartsOfACopyDoNotOverlap(t *testing.T) {
	type lists struct {
		A, B []byte
		C    *int64
		D, E []string
	}
	got := store(t, codec.Msgpack, lists{[]byte("a"), []byte("b"), new(int64(7)), []string{"d"}, []string{"e"}})()
	_, _, _ = append(got.A, "overflowing"...), append(got.B, 1, 2, 3, 4, 5, 6, 7, 8), append(got.D, "x")
	assert.Equal(t, lists{[]byte("a"), []byte("b"), new(int64(7)), []string{"d"}, []string{"e"}}, got)
	assert.Zero(t, uintptr(unsafe.Pointer(got.C))%8)
}

func checkEstimate[V any](t *testing.T, name string, v V) {
	typ := examine[V](t, codec.Msgpack)
	payload, err := typ.Encode(v)
	require.NoError(t, err)
	stored := make([]value.Stored[V], max(16, 2<<20/(len(payload)+100)))
	var estimate int64
	before := harness.HeapInUse()
	for i := range stored {
		size, err := typ.Decode(strings.Clone(payload), &stored[i])
		require.NoError(t, err)
		estimate += size
	}
	assert.InEpsilon(t, harness.HeapInUse()-before, estimate, 0.15, name)
	runtime.KeepAlive(stored)
	runtime.KeepAlive(payload)
	runtime.KeepAlive(v)
}

func TestSizeEstimatesAreCloseToTheHeap(t *testing.T) {
	for _, n := range []int{16, 100, 5000, 33 << 10, 1 << 20} {
		checkEstimate(t, "bytes "+strconv.Itoa(n), make([]byte, n))
		checkEstimate(t, "string "+strconv.Itoa(n), strings.Repeat("x", n))
	}
	for _, n := range []int{3, 9, 100, 3000} {
		m := map[string]int{}
		for i := range n {
			m["a rather long key "+strconv.Itoa(i)] = i
		}
		checkEstimate(t, "map "+strconv.Itoa(n), m)
	}
	checkEstimate(t, "JSON", map[string]any{"a": []any{1.5, "text", map[string]any{"b": 1000}}, "c": "more text"})
	checkEstimate(t, "decimals", []decimal{{big.NewInt(1)}, {big.NewInt(2)}})
	checkEstimate(t, "frozen", []handle{newHandle("a", 1), newHandle("b", 2)})
	checkEstimate(t, "everything", generated(1))
}
