package value_test

import (
	"encoding/json"
	"errors"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

// unfaithful has a type for each way in which marshalling goes wrong, on some values or all.
type unfaithful struct {
	Rounded  rounded
	Nullable []nullable
	Hiding   *hiding
	Failing  map[string]failing
	IP       net.IP
	Handle   handle
	Handles  map[int64]handle
	Listed   []*handle
}

type rounded float64

func (r rounded) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(r), 'f', 2, 64), nil
}
func (r *rounded) UnmarshalText(b []byte) error {
	f, err := strconv.ParseFloat(string(b), 64)
	*r = rounded(f)
	return err
}

// A nullable takes "" for NULL.
type nullable struct {
	text  string
	valid bool
}

func (n nullable) MarshalText() ([]byte, error)  { return []byte(n.text), nil }
func (n *nullable) UnmarshalText(b []byte) error { *n = nullable{string(b), len(b) > 0}; return nil }

type hiding struct {
	Shown  int8
	Hidden []int `json:"-"`
	Next   *hiding
}

func (h *hiding) MarshalBinary() ([]byte, error) { return json.Marshal(h) }
func (h *hiding) UnmarshalBinary(b []byte) error { return json.Unmarshal(b, h) }

type failing struct{ Mode uint8 }

func (f failing) MarshalBinary() ([]byte, error) {
	switch f.Mode % 4 {
	case 0:
		return nil, errors.New("no")
	case 1:
		panic("boom")
	}
	return []byte{f.Mode}, nil
}

func (*failing) UnmarshalBinary(b []byte) error {
	if b[0]%4 == 2 {
		panic("bang")
	}
	return errors.New("never")
}

// A handle has an interned name, so only its own marshalling can rebuild it.
type handle struct {
	name *unique.Handle[string]
	uses []int
}

func newHandle(name string, uses int) handle { return handle{new(unique.Make(name)), []int{uses}} }

func (h handle) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{strings.ToLower(h.name.Value()): h.uses[0]})
}

func (h *handle) UnmarshalJSON(b []byte) error {
	var fields map[string]int
	err := json.Unmarshal(b, &fields)
	for name, uses := range fields {
		*h = newHandle(name, uses)
	}
	return err
}

func TestWhatOnlyAMarshallerCanCarryIsVerified(t *testing.T) {
	type row struct {
		Owners  []handle
		Pattern *regexp.Regexp
	}
	want := row{[]handle{newHandle("ann", 1), {}}, regexp.MustCompile(`^a+$`)} // the zero handle panics
	get := store(t, codec.Msgpack, want)
	got := get()
	assert.Equal(t, want, got)
	assert.True(t, *got.Owners[0].name == unique.Make("ann"), "it is still interned") //nolint:testifylint // identity
	got.Owners[0].uses[0] = 2
	got.Pattern.Longest()
	assert.Equal(t, want, get())

	for _, changed := range []row{{Owners: []handle{newHandle("Secret", 1)}}, {Owners: []handle{{uses: []int{1}, name: new(unique.Handle[string])}}}} {
		err := encodeError(t, changed)
		assert.ErrorIs(t, err, value.ErrLossy)
		assert.ErrorContains(t, err, "row.Owners[] (value_test.handle)")
		assert.NotContains(t, strings.ToLower(err.Error()), "secret")
	}
	assert.ErrorIs(t, encodeError(t, got), value.ErrLossy, "the pattern's text does not say that it is the longest match")
}

func TestOnlyTheFrozenPartIsDecodedForACopy(t *testing.T) {
	type row struct {
		Owner handle
		Names []string
	}
	small := store(t, codec.Msgpack, row{newHandle("ann", 1), []string{"a"}})
	large := store(t, codec.Msgpack, row{newHandle("ann", 1), strings.Fields(strings.Repeat(strings.Repeat("a", 300)+" ", 500))})
	assert.InDelta(t, testing.AllocsPerRun(50, func() { small() }), testing.AllocsPerRun(50, func() { large() }), 5)

	shared, err := value.Examine[row](value.Options{Codec: codec.Msgpack, NoCopy: true})
	require.NoError(t, err)
	payload, err := shared.Encode(small())
	require.NoError(t, err)
	var stored value.Stored[row]
	_, err = shared.Decode(payload, &stored)
	require.NoError(t, err)
	assert.Equal(t, small(), *stored.Shared(), "a shared value has no frozen part")
}

type sealed struct{ plain string }

func flip(b []byte) []byte {
	for i := range b {
		b[i] ^= 0xff
	}
	return b
}

func (s sealed) MarshalBinary() ([]byte, error)  { return flip([]byte(s.plain)), nil }
func (s *sealed) UnmarshalBinary(b []byte) error { s.plain = string(flip(b)); return nil }

func TestMarshallingThatEncryptsIsNotBypassed(t *testing.T) {
	payload, err := examine[[]sealed](t, codec.Msgpack).Encode([]sealed{{"password"}})
	require.NoError(t, err)
	assert.NotContains(t, payload, "password")
}

func TestEdgesOfUnfaithfulMarshalling(t *testing.T) {
	got := store(t, codec.Msgpack, []rounded{rounded(math.NaN()), rounded(math.Copysign(0, -1)), 0.25, 0.251})()
	assert.True(t, math.IsNaN(float64(got[0])) && math.Signbit(float64(got[1])))
	assert.Equal(t, []rounded{0.25, 0.251}, got[2:])

	orphan := &family{}
	orphan.Parent = orphan
	assert.ErrorIs(t, encodeError(t, orphan), value.ErrLossy, "a cycle that its marshalling would drop")
	assert.ErrorContains(t, decodeError[failing](t, "\xc4\x01\x02"), "bang")
}

// An option holds what its user gave it, so its private pointer is no handle.
type option[T any] struct{ value T }

func TestAContainerMayHoldAPointer(t *testing.T) {
	get := store(t, codec.Msgpack, option[*bool]{new(false)})
	*get().value = true
	assert.Equal(t, option[*bool]{new(false)}, get())
}
