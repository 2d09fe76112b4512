package value

import (
	"fmt"
	"unsafe"

	"github.com/klauspost/compress/s2"
)

// minCompressed is the smallest payload worth compressing: below it, the round
// trip to Redis costs the same either way.
const minCompressed = 4 << 10

// Compress returns payload as an S2 block, if it is large and that saves at least
// an eighth. Otherwise it returns payload and false.
func Compress(payload string) (string, bool) {
	if len(payload) >= minCompressed {
		if block := s2.Encode(nil, view(payload)); len(block) <= len(payload)-len(payload)/8 {
			return string(block), true
		}
	}
	return payload, false
}

// Decompress reverses Compress. It refuses, before it allocates, a block that
// would grow past limit bytes.
func Decompress(block string, limit int) (string, error) {
	src := view(block)
	if n, err := s2.DecodedLen(src); err == nil && n > limit {
		return "", fmt.Errorf("payload of %d bytes is over the limit of %d", n, limit)
	}
	payload, err := s2.Decode(nil, src)
	return unsafe.String(unsafe.SliceData(payload), len(payload)), err // nothing else refers to it
}

// view returns the bytes of s, for reading only. Copies would double the cost of a
// large value.
func view(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
