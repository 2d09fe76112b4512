// Package xfetch holds the envelope in which an entry is stored, and the pure
// decisions about its life: how long it lasts, and when to refresh it. It does
// no I/O; time and randomness are arguments.
package xfetch

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// The layout of a stored entry. docs/wire-format.md describes it.
const (
	// LeaseSize is the width of the lease that starts every entry. Scripts
	// rewrite it in place, so it is outside the checksum, and it is the same in
	// every format version.
	LeaseSize = 22
	// HeaderSize is the number of bytes before the payload.
	HeaderSize = offTags + 8

	offVersion     = LeaseSize
	offChecksum    = offVersion + 1
	offFlags       = offChecksum + 8 // the checksum covers everything from here on
	offExpiry      = offFlags + 1
	offLife        = offExpiry + 8
	offDelta       = offLife + 8
	offFingerprint = offDelta + 8
	offTags        = offFingerprint + 8

	formatVersion = 1

	flagNotFound   = 1 << 0
	flagCompressed = 1 << 1
)

// noLease is the lease of an entry that nobody is loading.
var noLease = strings.Repeat("-", LeaseSize)

// The reasons why bytes are not an envelope.
var (
	// ErrNoValue means that the key is absent or holds only a lease.
	ErrNoValue = errors.New("xfetch: no value")
	// ErrFormat means that the entry is in a format this release does not know.
	ErrFormat = errors.New("xfetch: unknown format version")
	// ErrDamaged means that the entry is truncated or fails its checksum.
	ErrDamaged = errors.New("xfetch: damaged entry")
)

// Envelope is an encoded value and what a reader must know to trust it. Times
// are stored in microseconds.
type Envelope struct {
	NotFound    bool          // the source has no such key, and Payload is empty
	Compressed  bool          // Payload is compressed
	Expiry      time.Time     // by the writer's wall clock
	Life        time.Duration // from the write until Expiry; never zero once stored
	Delta       time.Duration // how long the load took; never zero once stored
	Fingerprint uint64        // of the value's type, codec and version
	Tags        uint64        // digest of the tags' versions; zero without tags
	Payload     string
}

// Encode returns the bytes to store, with no lease.
func (e *Envelope) Encode() string {
	var flags byte
	if e.NotFound {
		flags |= flagNotFound
	}
	if e.Compressed {
		flags |= flagCompressed
	}
	var header [HeaderSize]byte
	copy(header[:], noLease)
	header[offVersion] = formatVersion
	header[offFlags] = flags
	binary.BigEndian.PutUint64(header[offExpiry:], uint64(e.Expiry.UnixMicro()))
	binary.BigEndian.PutUint64(header[offLife:], uint64(max(e.Life.Microseconds(), 1)))
	binary.BigEndian.PutUint64(header[offDelta:], uint64(max(e.Delta.Microseconds(), 1)))
	binary.BigEndian.PutUint64(header[offFingerprint:], e.Fingerprint)
	binary.BigEndian.PutUint64(header[offTags:], e.Tags)

	sum := xxhash.New()
	_, _ = sum.Write(header[offFlags:]) // a digest never fails
	_, _ = sum.WriteString(e.Payload)
	binary.BigEndian.PutUint64(header[offChecksum:], sum.Sum64())
	return string(header[:]) + e.Payload
}

// Decode parses stored bytes, whatever their lease. Payload is a part of raw.
func Decode(raw string) (Envelope, error) {
	switch {
	case len(raw) == 0 || len(raw) == LeaseSize:
		return Envelope{}, ErrNoValue
	case len(raw) > offVersion && raw[offVersion] != formatVersion:
		return Envelope{}, ErrFormat
	case len(raw) < HeaderSize || field(raw, offChecksum) != xxhash.Sum64String(raw[offFlags:]):
		return Envelope{}, ErrDamaged
	case raw[offFlags]&^(flagNotFound|flagCompressed) != 0:
		return Envelope{}, ErrFormat
	}
	life, delta := field(raw, offLife), field(raw, offDelta)
	if min(life, delta) == 0 || max(life, delta) > math.MaxInt64/uint64(time.Microsecond) {
		return Envelope{}, ErrDamaged
	}
	return Envelope{
		NotFound:    raw[offFlags]&flagNotFound != 0,
		Compressed:  raw[offFlags]&flagCompressed != 0,
		Expiry:      time.UnixMicro(int64(field(raw, offExpiry))),
		Life:        time.Duration(life) * time.Microsecond,
		Delta:       time.Duration(delta) * time.Microsecond,
		Fingerprint: field(raw, offFingerprint),
		Tags:        field(raw, offTags),
		Payload:     raw[HeaderSize:],
	}, nil
}

// Stamp returns the few bytes after the lease that tell one write of a key from
// another: the version and the checksum. It accepts damaged entries too.
func Stamp(raw string) string {
	return raw[min(len(raw), offVersion):min(len(raw), offFlags)]
}

func field(raw string, offset int) uint64 {
	return binary.BigEndian.Uint64([]byte(raw[offset : offset+8]))
}
