package value_test

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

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
	}
)

func generate(r *rand.Rand, v reflect.Value, depth int) {
	length := r.IntN(4)
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		zone := []*time.Location{time.UTC, time.FixedZone("Z", r.IntN(24)*1800-20000)}[r.IntN(2)]
		v.Set(reflect.ValueOf(time.Unix(r.Int64N(1<<36)-1<<35, r.Int64N(1e9)).In(zone)))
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
			generate(r, v.Field(i), depth)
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

// wreck zeroes everything that can be reached from v, as a careless caller might.
func wreck(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := 0; i < v.NumField() && v.Type().Field(i).IsExported(); i++ {
			wreck(v.Field(i))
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
	case reflect.Pointer:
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
	for seed := range byte(200) {
		original := generated(seed)
		get := store(t, codec.Msgpack, original)
		first, second := get(), get()
		wreck(reflect.ValueOf(&original))
		wreck(reflect.ValueOf(&first))
		if seed%50 == 0 {
			runtime.GC() // it would free whatever the copier had hidden from it
		}
		want := generated(seed)
		require.Equal(t, want, second, "seed %d", seed)
		require.Equal(t, want, get(), "seed %d", seed)
	}
}

func FuzzDecode(f *testing.F) {
	typ := examine[everything](f, codec.Msgpack)
	for seed := range byte(4) {
		payload, err := typ.Encode(generated(seed))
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
	checkEstimate(t, "everything", generated(1))
}
