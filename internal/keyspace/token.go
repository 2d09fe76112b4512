package keyspace

import (
	"fmt"
	"math/rand/v2"

	"github.com/tiercache/tiercache/xfetch"
)

// tokenFormat spells a tag's token: random digits, and the position at which it was made.
const tokenFormat = "%016x@%d:%x"

// tokenPosition returns the position at which a tag's token was made. It is zero for a
// token of format 1.
func tokenPosition(token string) (p xfetch.Position) {
	var random uint64
	if _, err := fmt.Sscanf(token, tokenFormat, &random, &p.Count, &p.ID); err != nil {
		return xfetch.Position{}
	}
	return p
}

// A newToken is an argument that differs each time it is written to the wire. If a command
// that is sent again could bring a deleted token back, it would make invalidated entries valid.
type newToken xfetch.Position

func (t newToken) MarshalBinary() ([]byte, error) {
	return fmt.Appendf(nil, tokenFormat, rand.Uint64(), t.Count, t.ID), nil
}

// tagStamp is zero for a tag with no token.
func tagStamp(tag, token string) uint64 {
	if token == "" {
		return 0
	}
	return xfetch.TagStamp(tag, token)
}
