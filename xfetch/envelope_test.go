package xfetch_test

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/xfetch"
)

var sample = xfetch.Envelope{
	Expiry: time.UnixMicro(1_800_000_000_000_000), Life: time.Minute, Delta: 200 * time.Microsecond,
	Fingerprint: 0x1122334455667788, Tags: 0x99aabbccddeeff00, Payload: "\x92\x2a\xa2hi",
}

// Processes of different releases share these bytes. They must never change.
const golden = "2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d" + // no lease
	"01" + "a0a0b0b2c13c2153" + "00" + // version, checksum, flags
	"0006651728988000" + "0000000003938700" + "00000000000000c8" + // expiry, life, delta
	"1122334455667788" + "99aabbccddeeff00" + "922aa26869" // fingerprint, tags, payload

func TestGoldenEnvelope(t *testing.T) {
	assert.Equal(t, golden, hex.EncodeToString([]byte(sample.Encode())))
	raw, err := hex.DecodeString(golden)
	require.NoError(t, err)
	got, err := xfetch.Decode(string(raw))
	require.NoError(t, err)
	assert.Equal(t, sample, got)
}

func TestFlagsSurvive(t *testing.T) {
	for flag, change := range map[byte]func(*xfetch.Envelope){
		1: func(e *xfetch.Envelope) { e.NotFound = true },
		2: func(e *xfetch.Envelope) { e.Compressed = true },
	} {
		want := sample
		change(&want)
		got, err := xfetch.Decode(want.Encode())
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, flag, want.Encode()[31])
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
	_, err = xfetch.Decode(raw[:xfetch.LeaseSize] + "\x02 a later format")
	assert.ErrorIs(t, err, xfetch.ErrFormat)
}

func FuzzDecode(f *testing.F) {
	f.Add(sample.Encode())
	f.Add("")
	f.Add("Ltokentok0000000000000")
	f.Fuzz(func(t *testing.T, raw string) {
		assert.LessOrEqual(t, len(xfetch.Stamp(raw)), 9)
		if e, err := xfetch.Decode(raw); err == nil {
			assert.Equal(t, raw[xfetch.LeaseSize:], e.Encode()[xfetch.LeaseSize:])
		}
		// A fuzzer cannot guess a checksum, so also give its bytes a good one.
		e := sample
		e.Payload = raw
		got, err := xfetch.Decode(e.Encode())
		require.NoError(t, err)
		assert.Equal(t, e, got)
	})
}
