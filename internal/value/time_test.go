package value_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/value"
)

type date time.Time

func location(t *testing.T, name string) *time.Location {
	l, err := time.LoadLocation(name)
	require.NoError(t, err)
	return l
}

func TestTimesKeepTheirLocation(t *testing.T) {
	for _, want := range []time.Time{
		{},
		time.Now(),
		time.Date(2027, 3, 12, 9, 0, 0, 0, location(t, "America/New_York")),
		time.Date(2027, 1, 1, 0, 0, 0, 0, location(t, "CET")),
		time.Date(2027, 1, 1, 0, 0, 0, 0, time.FixedZone("CET", 3600)),
		time.Date(2027, 1, 1, 0, 0, 0, 0, time.FixedZone("Local", 60)),
		time.Date(2027, 1, 1, 0, 0, 0, 0, location(t, "Etc/GMT+5")),
		time.Date(2027, 7, 1, 12, 0, 0, 999_999_999, time.FixedZone("NPT", 5*3600+45*60)),
		time.Date(1883, 11, 18, 0, 0, 0, 0, time.FixedZone("", -(7*3600+52*60+58))),
		time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC),
		time.Time{}.In(time.FixedZone("X", 3600)),
	} {
		got := store(t, codec.Msgpack, want)()
		for _, days := range []int{0, 3, 200} {
			assert.Equal(t, want.AddDate(0, 0, days).String(), got.AddDate(0, 0, days).String())
		}
		assert.Equal(t, want.Location().String(), got.Location().String())
		assert.Equal(t, want.Location() == time.Local, got.Location() == time.Local)
		assert.Equal(t, map[date]bool{date(got): true}, map[date]bool{store(t, codec.Msgpack, date(want))(): true}, "two decodes must be ==")
	}
}

func TestTimesThatCannotBeRebuiltAreNotStored(t *testing.T) {
	// One transition, in 1970, from AAA at UTC to BBB an hour ahead of it.
	counts := strings.Repeat("\x00", 12) + "\x00\x00\x00\x01" + "\x00\x00\x00\x02" + "\x00\x00\x00\x08"
	rules := "TZif" + strings.Repeat("\x00", 16) + counts + "\x00\x00\x00\x01\x01" + "\x00\x00\x00\x00\x00\x00" + "\x00\x00\x0e\x10\x00\x04" + "AAA\x00BBB\x00"
	for _, name := range []string{"Nowhere/Special", "Europe/Paris", ""} {
		homemade, err := time.LoadLocationFromTZData(name, []byte(rules))
		require.NoError(t, err)
		assert.ErrorIs(t, encodeError(t, time.Now().In(homemade)), value.ErrLossy, name)
	}

	assert.ErrorIs(t, encodeError(t, map[time.Time]int{time.Now(): 1}), value.ErrLossy)
	assert.ErrorIs(t, encodeError(t, map[time.Time]int{time.Now().In(location(t, "Asia/Tokyo")): 1}), value.ErrLossy)
	keys := map[time.Time]int{time.Now().UTC(): 1, time.Now().Round(0): 2}
	assert.Equal(t, keys, store(t, codec.Msgpack, keys)())
}

// TestAReaderWithAnotherLocal runs itself again as the reader, under another TZ.
func TestAReaderWithAnotherLocal(t *testing.T) {
	const winter = "\x96\xd6\xff\x6b\x49\xd2\x00" // 2027-01-15 08:00 UTC
	const mst, mdt = "\xd1\x9d\x90", "\xd1\xab\xa0"
	if os.Getenv("TZ") != "America/Phoenix" {
		reader := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		reader.Env = append(os.Environ(), "TZ=America/Phoenix")
		output, err := reader.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	typ := examine[time.Time](t, codec.Msgpack)
	own, err := typ.Encode(time.Unix(1_800_000_000, 0))
	require.NoError(t, err)
	require.Equal(t, winter+mst+"\xa3MST"+mst+"\xafAmerica/Phoenix\xc3", own)

	for payload, want := range map[string]string{
		winter + mst + "\xa3MST" + mst + "\xa5Local\xc3":          "01:00 MST, local",
		winter + mst + "\xa3MST" + mdt + "\xaeAmerica/Denver\xc3": "02:00 MDT",
		winter + "\x00\xa3UTC\x00\xa0\xc3":                        "08:00 UTC",
		winter + mst + "\xa3MST" + mdt + "\xa5Local\xc3":          "", // Denver, which the writer could not name
		winter + mst + "\xa3MST" + mst + "\xaeAmerica/Denver\xc2": "", // by another edition of the database
		winter + mst + "\xa3MST" + mst + "\xacAmerica/Mars\xc2":   "",
	} {
		var stored value.Stored[time.Time]
		if _, err := typ.Decode(payload, &stored); want == "" {
			assert.ErrorIs(t, err, value.ErrForeign)
			continue
		}
		got := stored.Shared().Add(180 * 24 * time.Hour)
		assert.Equal(t, want, got.Format("15:04 MST")+map[bool]string{true: ", local"}[got.Location() == time.Local])
	}
}
