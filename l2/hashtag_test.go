package l2_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/l2"
)

func TestHashTag(t *testing.T) {
	assert.Equal(t, "{user:100}:profile", l2.HashTag("user:100", "profile"))
	assert.NotEqual(t, l2.HashTag("a}:b", "c"), l2.HashTag("a", "b}:c"))
	assert.NotEqual(t, l2.HashTag("%7D", "k"), l2.HashTag("}", "k"))
	assert.NotEqual(t, l2.HashTag("", "k"), l2.HashTag("%", "k"))
	for _, tag := range []string{"", "}", "{", "a}b"} {
		assert.Equal(t, pipe.Slot("p:c:"+l2.HashTag(tag, "x")), pipe.Slot("p:c:"+l2.HashTag(tag, "y")), "%q", tag)
	}
}
