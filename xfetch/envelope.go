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
	// HeaderSize is the number of bytes before the uses and the payload.
	HeaderSize = offStamp + 8
	// WriteIDSize is the length of a whole WriteID.
	WriteIDSize = offFlags - offVersion

	offVersion     = LeaseSize
	offChecksum    = offVersion + 1
	offFlags       = offChecksum + 8 // the checksum covers everything from here on
	offExpiry      = offFlags + 1
	offLife        = offExpiry + 8
	offDelta       = offLife + 8
	offFingerprint = offDelta + 8
	offTags        = offFingerprint + 8
	offPosition    = offTags + 8 // the header of format 1 ends here
	offStamp       = offPosition + 16

	formatVersion = 2

	flagNotFound    = 1 << 0
	flagCompressed  = 1 << 1
	flagProvisional = 1 << 2
	flagUses        = 1 << 3 // four bytes of length and the uses precede the payload
)

// formats has the header's size and the flags of each version that can be read.
var formats = [...]struct {
	headerSize int
	flags      byte
}{
	1: {offPosition, flagNotFound | flagCompressed},
	2: {HeaderSize, flagNotFound | flagCompressed | flagProvisional | flagUses},
}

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
	Provisional bool          // its source may have lagged, so Expiry is twice the lag after a change
	Expiry      time.Time     // by the writer's wall clock
	Life        time.Duration // from the write until Expiry; never zero once stored
	Delta       time.Duration // how long the load took; never zero once stored
	Fingerprint uint64        // of the value's type, codec and version
	Tags        uint64        // the sum of TagStamp over the key's tags
	Position    Position      // as of when the load began; zero in format 1
	// Stamp is what a view notes of this entry. A reload that finds the same value,
	// built from the same uses, has the same stamp. In format 1 it is the checksum.
	Stamp   uint64
	Uses    Uses
	Payload string
}

// Encode returns the bytes to store, with no lease.
func (e *Envelope) Encode() string {
	var header [HeaderSize + 4]byte
	copy(header[:], noLease)
	header[offVersion] = formatVersion
	header[offFlags] = flag(flagNotFound, e.NotFound) | flag(flagCompressed, e.Compressed) |
		flag(flagProvisional, e.Provisional) | flag(flagUses, e.Uses != "")
	for i, n := range [...]uint64{
		uint64(e.Expiry.UnixMicro()), uint64(max(e.Life.Microseconds(), 1)), uint64(max(e.Delta.Microseconds(), 1)),
		e.Fingerprint, e.Tags, e.Position.Count, e.Position.ID, e.Stamp,
	} {
		binary.BigEndian.PutUint64(header[offExpiry+8*i:], n)
	}
	size := HeaderSize
	if e.Uses != "" {
		binary.BigEndian.PutUint32(header[size:], uint32(len(e.Uses)))
		size += 4
	}

	sum := xxhash.New()
	_, _ = sum.Write(header[offFlags:size]) // a digest never fails
	_, _ = sum.WriteString(string(e.Uses))
	_, _ = sum.WriteString(e.Payload)
	binary.BigEndian.PutUint64(header[offChecksum:], sum.Sum64())
	return string(header[:size]) + string(e.Uses) + e.Payload
}

func flag(bit byte, set bool) byte {
	if set {
		return bit
	}
	return 0
}

// Decode parses stored bytes, whatever their lease. Uses and Payload are parts of raw.
func Decode(raw string) (Envelope, error) {
	switch {
	case len(raw) == 0 || len(raw) == LeaseSize:
		return Envelope{}, ErrNoValue
	case len(raw) < LeaseSize:
		return Envelope{}, ErrDamaged
	case raw[offVersion] == 0 || raw[offVersion] > formatVersion:
		return Envelope{}, ErrFormat
	}
	format := formats[raw[offVersion]]
	if len(raw) < format.headerSize || field(raw, offChecksum) != xxhash.Sum64String(raw[offFlags:]) {
		return Envelope{}, ErrDamaged
	}
	flags, life, delta := raw[offFlags], field(raw, offLife), field(raw, offDelta)
	if flags&^format.flags != 0 {
		return Envelope{}, ErrFormat
	}
	uses, payload, ok := Uses(""), raw[format.headerSize:], true
	if flags&flagUses != 0 {
		uses, payload, ok = cutUses(payload)
	}
	if !ok || min(life, delta) == 0 || max(life, delta) > math.MaxInt64/uint64(time.Microsecond) {
		return Envelope{}, ErrDamaged
	}
	return Envelope{
		NotFound:    flags&flagNotFound != 0,
		Compressed:  flags&flagCompressed != 0,
		Provisional: flags&flagProvisional != 0,
		Expiry:      time.UnixMicro(int64(field(raw, offExpiry))),
		Life:        time.Duration(life) * time.Microsecond,
		Delta:       time.Duration(delta) * time.Microsecond,
		Fingerprint: field(raw, offFingerprint),
		Tags:        field(raw, offTags),
		Position:    PositionOf(raw),
		Stamp:       StampOf(raw),
		Uses:        uses,
		Payload:     payload,
	}, nil
}

// PositionOf returns the position in an entry's first HeaderSize bytes. It is zero for
// format 1, and for a key that is only leased.
func PositionOf(header string) Position {
	if len(header) < HeaderSize || header[offVersion] != formatVersion {
		return Position{}
	}
	return Position{field(header, offPosition), field(header, offPosition+8)}
}

// StampOf returns the stamp in an entry's first HeaderSize bytes. It is zero for a key
// with no value.
func StampOf(header string) uint64 {
	switch {
	case len(header) < offFlags:
		return 0
	case len(header) < HeaderSize || header[offVersion] != formatVersion:
		return field(header, offChecksum)
	}
	return field(header, offStamp)
}

// WriteID returns the few bytes after the lease that tell one write of a key from
// another: the version and the checksum. It accepts damaged entries too.
func WriteID(raw string) string {
	return raw[min(len(raw), offVersion):min(len(raw), offFlags)]
}

func field(raw string, offset int) uint64 {
	return binary.BigEndian.Uint64([]byte(raw[offset : offset+8]))
}
