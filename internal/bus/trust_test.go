package bus

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTrustLevels(t *testing.T) {
	trust := NewTrust(2*time.Second, 30*time.Second)
	for age, want := range map[time.Duration]Level{
		2*time.Second - 1: Trusted, 2 * time.Second: InOutage, 30*time.Second - 1: InOutage, 30 * time.Second: Distrusted,
	} {
		assert.Equal(t, want, trust.Level(time.Hour, time.Hour+age), age)
	}
	assert.Equal(t, Trusted, trust.Level(trust.Proof(), 1000*time.Hour), "without a Bus there is nothing to prove")
}
