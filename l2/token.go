package l2

import (
	"fmt"

	"github.com/tiercache/tiercache/xfetch"
)

// tokenFormat spells a tag's token: random digits, and the position at which it was made.
const tokenFormat = "%016x@%d:%x"

// TokenPosition returns the position at which a tag's token was made. It is zero for a
// token of format 1.
func TokenPosition(token string) (p xfetch.Position) {
	var random uint64
	if _, err := fmt.Sscanf(token, tokenFormat, &random, &p.Count, &p.ID); err != nil {
		return xfetch.Position{}
	}
	return p
}
