package value_test

import (
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"math/big"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

type (
	plainRow struct {
		base
		Name    string `json:"name"`
		Note    *string
		Bytes   []byte
		Grid    [2][]int8
		Rates   map[string]float64
		Took    time.Duration
		At      time.Time
		Null    sql.NullTime
		JSON    json.RawMessage
		ToList  *[]uint16
		Skipped func() `msgpack:"-"`
		Tree    *node
	}
	vouchedRow struct {
		Int    *big.Int
		Rat    *big.Rat
		Addr   netip.Addr
		Port   netip.AddrPort
		Prefix netip.Prefix
	}
	jsonOnly struct{ N int }

	// Six models that all refer to each other.
	a6 struct {
		B *b6
		C *c6
		D *d6
		E *e6
		F []f6
	}
	b6 struct {
		A *a6
		C *c6
		D *d6
		E *e6
		F []f6
	}
	c6 struct {
		A *a6
		B *b6
		D *d6
		E *e6
		F []f6
	}
	d6 struct {
		A *a6
		B *b6
		C *c6
		E *e6
		F []f6
	}
	e6 struct {
		A *a6
		B *b6
		C *c6
		D *d6
		F []f6
	}
	f6 struct {
		A *a6
		B *b6
		C *c6
		D *d6
		E *e6
	}
)

func (jsonOnly) MarshalJSON() ([]byte, error) { return []byte("0"), nil }
func (*jsonOnly) UnmarshalJSON([]byte) error  { return nil }

// The fingerprints and payloads here were written by commit d2c833b, and never change. Since
// this code writes the same bytes, each of the two reads what the other has stored.
func TestReleasedEntriesStayHits(t *testing.T) {
	at := time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC)
	staysAHit(t, codec.Msgpack, plainRow{
		base{300}, "a", nil, []byte{}, [2][]int8{{-1}}, map[string]float64{"b": 0.5}, time.Second, at, sql.NullTime{},
		json.RawMessage("{}"), new([]uint16), nil, &node{Kids: []node{{}}},
	}, 0x61309eb9959375a7, "9c91cd012ca161c0c4009291ffc081a162cb3fe0000000000000ce3b9aca00d7ff000000186b38692592c70cff00000000fffffff1886e0900c2c4027b7d91c092c09192c0c0")
	staysAHit(t, codec.Msgpack, vouchedRow{
		big.NewInt(-7), big.NewRat(1, 3), netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddrPort("192.0.2.1:80"), netip.Prefix{},
	}, 0x3cd8fabfb567dd1d, "95c4022d37c403312f33c414fe80000000000000000000000000000165746830c406c00002015000c401ff")
	staysAHit(t, codec.Msgpack, jsonOnly{4}, 0xc92313eed550873f, "9104")
	staysAHit(t, codec.Msgpack, a6{F: []f6{{}}}, 0xe4686b75e878128b, "95c0c0c0c09195c0c0c0c0c0")
	staysAHit(t, codec.JSON, struct {
		IP  net.IP
		Any any
	}{net.ParseIP("::1"), "a"}, 0x66baa0e00559696, "7b224950223a223a3a31222c22416e79223a2261227d")
	staysAHit(t, codec.Raw, []byte("raw"), 0xe1137761739e6880, "726177")
}

func TestReleasedEntriesThatMayHaveChangedAreMisses(t *testing.T) {
	isAMiss(t, time.Unix(1_800_000_000, 0).In(time.FixedZone("CET", 3600)), 0x3911ab2305abf27, "93d6ff6b49d200cd0e10a3434554")
	isAMiss(t, []net.IP{{192, 0, 2, 1}}, 0x704a5b6b260ad084, "91c4093139322e302e322e31")
	isAMiss(t, map[string]*hiding{"a": {Hidden: []int{1}}}, 0xdae243700fc708fa, "81a161c4177b2253686f776e223a302c224e657874223a6e756c6c7d")
	isAMiss(t, struct{ F *big.Float }{big.NewFloat(0.1)}, 0x41d52fab0cb8691b, "91c403302e31")
}

func staysAHit[V any](t *testing.T, c codec.Codec, want V, fingerprint uint64, payload string) {
	typ := examine[V](t, c)
	assert.Equal(t, fingerprint, typ.Fingerprint(), "%T", want)
	written, err := typ.Encode(want)
	require.NoError(t, err)
	assert.Equal(t, payload, hex.EncodeToString([]byte(written)))
	assert.Equal(t, want, store(t, c, want)())
}

func isAMiss[V any](t *testing.T, _ V, fingerprint uint64, payload string) {
	if examine[V](t, codec.Msgpack).Fingerprint() == fingerprint {
		data, err := hex.DecodeString(payload)
		require.NoError(t, err)
		assert.ErrorIs(t, decodeError[V](t, string(data)), value.ErrForeign)
	}
}

// Sixteen models, each of which refers to five others.
type (
	m0 struct {
		ID int
		R1 *m1
		R2 []m2
		R3 *m3
		R5 *m5
		R8 []m8
	}
	m1 struct {
		ID int
		R1 *m2
		R2 []m3
		R3 *m4
		R5 *m6
		R8 []m9
	}
	m2 struct {
		ID int
		R1 *m3
		R2 []m4
		R3 *m5
		R5 *m7
		R8 []m10
	}
	m3 struct {
		ID int
		R1 *m4
		R2 []m5
		R3 *m6
		R5 *m8
		R8 []m11
	}
	m4 struct {
		ID int
		R1 *m5
		R2 []m6
		R3 *m7
		R5 *m9
		R8 []m12
	}
	m5 struct {
		ID int
		R1 *m6
		R2 []m7
		R3 *m8
		R5 *m10
		R8 []m13
	}
	m6 struct {
		ID int
		R1 *m7
		R2 []m8
		R3 *m9
		R5 *m11
		R8 []m14
	}
	m7 struct {
		ID int
		R1 *m8
		R2 []m9
		R3 *m10
		R5 *m12
		R8 []m15
	}
	m8 struct {
		ID int
		R1 *m9
		R2 []m10
		R3 *m11
		R5 *m13
		R8 []m0
	}
	m9 struct {
		ID int
		R1 *m10
		R2 []m11
		R3 *m12
		R5 *m14
		R8 []m1
	}
	m10 struct {
		ID int
		R1 *m11
		R2 []m12
		R3 *m13
		R5 *m15
		R8 []m2
	}
	m11 struct {
		ID int
		R1 *m12
		R2 []m13
		R3 *m14
		R5 *m0
		R8 []m3
	}
	m12 struct {
		ID int
		R1 *m13
		R2 []m14
		R3 *m15
		R5 *m1
		R8 []m4
	}
	m13 struct {
		ID int
		R1 *m14
		R2 []m15
		R3 *m0
		R5 *m2
		R8 []m5
	}
	m14 struct {
		ID int
		R1 *m15
		R2 []m0
		R3 *m1
		R5 *m3
		R8 []m6
	}
	m15 struct {
		ID int
		R1 *m0
		R2 []m1
		R3 *m2
		R5 *m4
		R8 []m7
	}
)

func TestTypesThatReferToEachOtherAreExaminedOnce(t *testing.T) {
	// Spelling out every path among them takes gigabytes.
	var first uint64
	assert.Less(t, allocatedBy(func() { first = fingerprint[m0](t, codec.MsgpackWith(), 0) }), uint64(8<<20))
	assert.Equal(t, first, fingerprint[m0](t, codec.Msgpack, 0))
	assert.NotEqual(t, first, fingerprint[struct{ M m0 }](t, codec.Msgpack, 0))
	assert.NotEqual(t, first, fingerprint[m0](t, codec.Msgpack, 1))
	want := m0{R1: &m1{R2: []m3{{ID: 3}}}}
	assert.Equal(t, want, store(t, codec.Msgpack, want)())
}
