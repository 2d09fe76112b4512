package key

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// code marshals as text exactly.
type code [2]byte

func (c code) MarshalText() ([]byte, error) { return c[:], nil }
func (c *code) UnmarshalText(text []byte) error {
	copy(c[:], text)
	return nil
}

// folded loses its case as text, changes itself while it does, and cannot marshal "!".
type folded struct{ text string }

func (f *folded) MarshalText() ([]byte, error) {
	if f.text == "!" {
		return nil, errors.New("no text")
	}
	f.text = strings.ToLower(f.text)
	return []byte(f.text), nil
}

func (f *folded) UnmarshalText(text []byte) error {
	f.text = string(text)
	return nil
}

type masked struct{ secret string }

func (masked) MarshalText() ([]byte, error) { return []byte("***"), nil }

type level int

func (level) MarshalText() ([]byte, error) { return []byte("high"), nil }
func (*level) UnmarshalText([]byte) error  { return nil }

type embedding struct {
	code
	N int
}

type pair struct{ Tenant, ID string }

func examine[K comparable](t *testing.T) *Type[K] {
	keys, err := Examine[K](nil)
	require.NoError(t, err)
	return keys
}

func spell[K comparable](t *testing.T, key K) string { return examine[K](t).Spell(key) }

func TestSpellings(t *testing.T) {
	noon := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	for _, c := range [][2]string{
		{"a:b%", spell(t, "a:b%")},
		{"-7", spell(t, int8(-7))},
		{"18446744073709551615", spell(t, ^uint64(0))},
		{"3", spell(t, level(3))},
		{"true", spell(t, true)},
		{"a:", spell(t, code{'a', ':'})},
		{"00ff", spell(t, [2]byte{0, 255})},
		{"acme:eu%3A1", spell(t, pair{"acme", "eu:1"})},
		{"acme%3Aeu:100%25", spell(t, pair{"acme:eu", "100%"})},
		{"a:b:c:", spell(t, [2]pair{{"a", "b"}, {"c", ""}})},
		{"xy:4", spell(t, embedding{code{'x', 'y'}, 4})},
		{"spring", spell(t, folded{"spring"})},
		{"%!Spring", spell(t, folded{"Spring"})},
		{"%!!", spell(t, folded{"!"})},
		{"pin", spell(t, masked{"pin"})},
		{"::1", spell(t, netip.IPv6Loopback())},
		{"2027-01-04T12:00:00Z", spell(t, noon)},
		{"2027-01-04T13:00:00+01:00[CET]", spell(t, noon.In(time.FixedZone("CET", 3600)))},
		{"2027-01-04T12:00:30+00:00:30", spell(t, noon.In(time.FixedZone("", 30)))},
	} {
		assert.Equal(t, c[0], c[1])
	}
}

func noCollisions[K comparable](t *testing.T, random func() K) {
	keys, seen := examine[K](t), map[string]K{}
	for range 10_000 {
		key := random()
		name := keys.Spell(key)
		if other, ok := seen[name]; ok && other != key {
			require.Failf(t, "a collision", "%#v and %#v are both %q", key, other, name)
		}
		seen[name] = key
		require.Equal(t, name, keys.Spell(keys.Own(key)))
	}
}

func TestUnequalKeysHaveUnequalNames(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	text := func() (s string) {
		for range r.IntN(3) {
			s += []string{":", "%", "%3A", "%25", "%!", "!", "a", "A"}[r.IntN(8)]
		}
		return s
	}
	type nested struct {
		a     folded
		empty struct{}
		embedding
		b [1]masked
	}
	noCollisions(t, func() pair { return pair{text(), text()} })
	noCollisions(t, func() folded { return folded{text() + text()} })
	noCollisions(t, func() [2]folded { return [2]folded{{text()}, {text()}} })
	noCollisions(t, func() nested {
		return nested{folded{text()}, struct{}{}, embedding{code{":%"[r.IntN(2)], "!:"[r.IntN(2)]}, r.IntN(2)}, [1]masked{{text()}}}
	})
}

func TestShapes(t *testing.T) {
	custom, err := Examine(func(p pair) string { return p.ID })
	require.NoError(t, err)
	assert.Equal(t, "7", custom.Spell(pair{"acme", "7"}))
	assert.Empty(t, custom.Shape()+examine[string](t).Shape()+examine[level](t).Shape()+examine[uint8](t).Shape())

	assert.Equal(t, "{Tenant string;ID string}", examine[pair](t).Shape(), "stored entries depend on it")
	assert.Equal(t, "{ID string;Tenant string}", examine[struct{ ID, Tenant string }](t).Shape())
	assert.Equal(t, "{code text hex2;N int}", examine[embedding](t).Shape())
}

func TestRefusals(t *testing.T) {
	_, err := Examine[struct{ At [2]float64 }](nil)
	assert.ErrorContains(t, err, "is required for struct { At [2]float64 }, since float64 has no exact spelling")
	_, err = Examine(func(k [2]float64) string { return fmt.Sprint(k) })
	assert.NoError(t, err)
	_, err = Examine(func(struct{ p *int }) string { return "" })
	assert.ErrorContains(t, err, "holds a pointer or an interface")
	_, err = Examine[any](nil)
	assert.ErrorContains(t, err, "holds a pointer or an interface")
}

func TestAnOwnedKeyOutlivesItsBuffer(t *testing.T) {
	type deep struct {
		n     int8
		pairs [2]pair
		masked
	}
	of := func(s string) deep { return deep{1, [2]pair{{s, s}, {s, s}}, masked{s}} }
	buffer := []byte("ann")
	borrowed := unsafe.String(&buffer[0], len(buffer))
	whole, plain := examine[deep](t).Own(of(borrowed)), examine[string](t).Own(borrowed)
	copy(buffer, "bob")
	assert.Equal(t, of("ann"), whole)
	assert.Equal(t, "ann", plain)

	keys := examine[embedding](t)
	assert.Zero(t, testing.AllocsPerRun(10, func() { keys.Own(embedding{N: 1}) }))
}
