package bus

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Processes of different releases share these bytes. They must never change.
func TestGoldenMessages(t *testing.T) {
	for body, m := range map[string]Message{
		"1o2:mec7:productk2:42k0:k5:a b\n\xff": {Cache: "product", Keys: []string{"42", "", "a b\n\xff"}},
		"1o2:met8:tenant:7":                    {Tags: []string{"tenant:7"}},
		"1o2:mec7:producta0:":                  {Cache: "product", All: true},
		"1o2:mea0:":                            {All: true},
	} {
		assert.Equal(t, body, encode("me", m.targets()))
		a, ok := parse("41:00000000000000ff 42:000000000000abcd " + body)
		require.True(t, ok)
		assert.Equal(t, announcement{a.payload, position{Count: 41, ID: 0xff}, position{Count: 42, ID: 0xabcd}, "me", m.targets()}, a)
		assert.Equal(t, []Message{m}, messages(a.targets))
	}
	assert.Equal(t, "- - 1c1:ck1:k", unnumbered(encode("", []target{{cache: "c", name: "k"}})))
}

func TestLongAnnouncementsAreSplit(t *testing.T) {
	var want, got []target
	for i := range 5000 {
		want = append(want, target{cache: []string{"a", "b", ""}[i/7%3], name: strconv.Itoa(i) + strings.Repeat("k1:", i%2700)})
	}
	want = append(want, target{cache: "a", all: true}, target{all: true}, target{cache: "a", name: "last"})
	for len(got) < len(want) {
		rest := want[len(got):]
		a, ok := parse(unnumbered(encode("me", rest[:oneBody(rest)])))
		require.True(t, ok)
		got = append(got, a.targets...)
	}
	assert.Equal(t, want, got)
}

func TestAnUnreadableBodyInvalidatesEverything(t *testing.T) {
	for _, body := range []string{
		"", "2c1:ck1:k", "1z0:", "1k1:k", "1c1:ck50000000:k", "1c1:ck-1:", "1c1:ck", "1o2:mex",
		"1c1:c" + strings.Repeat("k0:", maxBodyBytes),
	} {
		a, ok := parse("1:a 2:b " + body)
		require.True(t, ok)
		assert.Equal(t, []any{"", []target{{all: true}}}, []any{a.origin, a.targets}, "%.30q", body)
	}
	for _, foreign := range []string{"", "hello", "1:a", "x:a 2:b 1", "\xdd\x02\xfa\xf0\x80"} {
		_, ok := parse(foreign)
		assert.False(t, ok, "%q", foreign)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("41:00ff 42:abcd 1o2:mec7:productk2:42t1:ta0:")
	f.Add("- - 1c1:ck1:k")
	f.Fuzz(func(t *testing.T, payload string) {
		a, ok := parse(payload)
		if !ok {
			return
		}
		assert.LessOrEqual(t, len(a.targets), 1+min(len(payload), maxBodyBytes)/3)
		var again []target
		for len(again) < len(a.targets) {
			rest := a.targets[len(again):]
			b, ok := parse(unnumbered(encode("", rest[:oneBody(rest)])))
			require.True(t, ok)
			again = append(again, b.targets...)
		}
		assert.Equal(t, a.targets, again)
	})
}
