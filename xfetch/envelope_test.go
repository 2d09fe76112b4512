package xfetch_test

import (
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/xfetch"
)

var sample = xfetch.Envelope{
	Expiry: time.UnixMicro(1_800_000_000_000_000), Life: time.Minute, Delta: 200 * time.Microsecond,
	Fingerprint: 0x1122334455667788, Tags: 0x99aabbccddeeff00, Position: xfetch.Position{Count: 7, ID: 0xabcd}, Stamp: 0x5555,
	Uses:    xfetch.EncodeUses([]xfetch.Use{{Kind: xfetch.Part, Name: "role:1", Stamp: 9}, {Kind: xfetch.Tag, Name: "t", Stamp: 8}}),
	Payload: "\x92\x2a\xa2hi",
}

// Processes of different releases share these bytes. They must never change.
const (
	goldenLease  = "2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d"
	goldenFields = "0006651728988000" + "0000000003938700" + "00000000000000c8" + // expiry, life, delta
		"1122334455667788" + "99aabbccddeeff00" // fingerprint, tags

	golden1 = goldenLease + "01" + "a0a0b0b2c13c2153" + "00" + goldenFields + "922aa26869"
	golden2 = goldenLease + "02" + "9fdb48b2e3566d41" + "08" + goldenFields +
		"0000000000000007" + "000000000000abcd" + "0000000000005555" + // position, stamp
		"0000001d" + "70" + "0000000000000009" + "0006" + "726f6c653a31" + "74" + "0000000000000008" + "0001" + "74" + // uses
		"922aa26869"
)

func decodeHex(t *testing.T, text string) xfetch.Envelope {
	raw, err := hex.DecodeString(text)
	require.NoError(t, err)
	e, err := xfetch.Decode(string(raw))
	require.NoError(t, err)
	return e
}

func TestGoldenEnvelope(t *testing.T) {
	assert.Equal(t, golden2, hex.EncodeToString([]byte(sample.Encode())))
	assert.Equal(t, sample, decodeHex(t, golden2))
	assert.Equal(t, []xfetch.Use{{Kind: xfetch.Part, Name: "role:1", Stamp: 9}, {Kind: xfetch.Tag, Name: "t", Stamp: 8}}, slices.Collect(sample.Uses.All()))
}

func TestFormatOneStillOpens(t *testing.T) {
	want := sample
	want.Position, want.Stamp, want.Uses = xfetch.Position{}, 0xa0a0b0b2c13c2153, ""
	assert.Equal(t, want, decodeHex(t, golden1))
}

func TestAHeaderAloneGivesThePositionAndTheStamp(t *testing.T) {
	header := sample.Encode()[:xfetch.HeaderSize]
	assert.Equal(t, sample.Position, xfetch.PositionOf(header))
	assert.Equal(t, sample.Stamp, xfetch.StampOf(header))
	assert.Zero(t, xfetch.PositionOf(header[:xfetch.LeaseSize]))
	assert.Zero(t, xfetch.StampOf(header[:xfetch.LeaseSize]))
}

func TestMalformedUsesAreDamage(t *testing.T) {
	for cut := 1; cut < 12; cut++ {
		e := sample
		e.Uses = e.Uses[:len(e.Uses)-cut]
		_, err := xfetch.Decode(e.Encode())
		assert.ErrorIs(t, err, xfetch.ErrDamaged)
	}
}

func TestFlagsSurvive(t *testing.T) {
	for flag, change := range map[byte]func(*xfetch.Envelope){
		1: func(e *xfetch.Envelope) { e.NotFound = true },
		2: func(e *xfetch.Envelope) { e.Compressed = true },
		4: func(e *xfetch.Envelope) { e.Provisional = true },
	} {
		want := sample
		change(&want)
		got, err := xfetch.Decode(want.Encode())
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, flag|8, want.Encode()[31])
	}
}

func TestDeltaIsNeverZero(t *testing.T) {
	got, err := xfetch.Decode((&xfetch.Envelope{Delta: time.Nanosecond}).Encode())
	require.NoError(t, err)
	assert.Equal(t, time.Microsecond, got.Delta)
}

func TestAnyDamageOutsideTheLeaseIsSeen(t *testing.T) {
	raw := sample.Encode()
	for i := range len(raw) {
		_, err := xfetch.Decode(raw[:i])
		assert.Error(t, err, "cut to %d bytes", i)
		for bit := range 8 {
			damaged := []byte(raw)
			damaged[i] ^= 1 << bit
			_, err := xfetch.Decode(string(damaged))
			assert.Equal(t, i >= xfetch.LeaseSize, err != nil, "byte %d, bit %d", i, bit)
		}
	}
	_, err := xfetch.Decode(raw + "\x00")
	assert.ErrorIs(t, err, xfetch.ErrDamaged)
	_, err = xfetch.Decode(raw[:xfetch.LeaseSize])
	assert.ErrorIs(t, err, xfetch.ErrNoValue)
	_, err = xfetch.Decode(raw[:xfetch.LeaseSize] + "\x03 a later format")
	assert.ErrorIs(t, err, xfetch.ErrFormat)
}

func FuzzDecode(f *testing.F) {
	f.Add(sample.Encode())
	f.Add("")
	f.Add("Ltokentok0000000000000")
	f.Fuzz(func(t *testing.T, raw string) {
		assert.LessOrEqual(t, len(xfetch.WriteID(raw)), 9)
		if e, err := xfetch.Decode(raw); err == nil {
			again, err := xfetch.Decode(e.Encode())
			require.NoError(t, err)
			assert.Equal(t, e, again)
		}
		// A fuzzer cannot guess a checksum, so also give its bytes a good one.
		e := sample
		e.Payload = raw
		got, err := xfetch.Decode(e.Encode())
		require.NoError(t, err)
		assert.Equal(t, e, got)
	})
}
