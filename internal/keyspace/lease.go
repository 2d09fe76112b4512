package keyspace

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/xfetch"
)

// LeaseTime is how long a lease lasts unless it is renewed. It is a part of the
// format: a lease that claims to last longer is taken for damage.
const LeaseTime = 1500 * time.Millisecond

// The layout of the lease that starts every entry, as the offset at which each field
// begins. The scripts get these numbers from leaseFields.
const (
	offState  = 0 // stateLeased, stateAwaited, or a dash for no lease
	offHolder = 1 // random
	// offClaims counts how often the claim has been written to the wire. A claim knows its
	// own lease by the holder alone, and so survives a lost reply. A fill must match the
	// count too, or else:
	//
	//	1. A claim is sent, is delayed, and is sent again. The second copy wins.
	//	2. An invalidation deletes the lease while the loader runs.
	//	3. The first copy arrives, and gives the overtaken load its lease back.
	offClaims = 8
	// offEnd has decimal digits: the PTTL that the key will have when the lease ends. So
	// Redis alone measures it.
	offEnd   = 9
	offValue = xfetch.LeaseSize

	stateLeased  = 'L'
	stateAwaited = 'W' // leased, and another process waits for it
)

// leaseFields gives a script each field of the lease, whose offsets count from 1 in Lua.
var leaseFields = fmt.Sprintf(`
local leaseMs, noLease, endFormat = %d, string.rep('-', %d), '%%0%dd'
local function stateOf(entry) return string.sub(entry, %d, %d) end
local function holderOf(entry) return string.sub(entry, %d, %d) end
local function tokenOf(entry) return string.sub(entry, %[6]d, %[8]d) end
local function endOf(entry) return tonumber(string.sub(entry, %d, %d)) end
local function writeOf(entry) return string.sub(entry, %d, %d) end
local head = call('GETRANGE', key, 0, %[12]d - 1)
`, LeaseTime.Milliseconds(), offValue, offValue-offEnd,
	offState+1, offHolder, offHolder+1, offClaims, offEnd, offEnd+1, offValue, offValue+1, offValue+xfetch.WriteIDSize)

// A holder is one Attempt's claim to a lease.
type holder struct {
	random uint64
	claims atomic.Uint32
}

// lease returns the lease as a claim wrote it to a key with no value.
func (h *holder) lease(claims uint32) []byte {
	lease := append(make([]byte, 0, offValue), stateLeased)
	lease = binary.BigEndian.AppendUint64(lease, h.random<<8|uint64(byte(claims)))
	for len(lease) < offValue {
		lease = append(lease, '0')
	}
	return lease
}

// held returns the lease as the last claim wrote it.
func (h *holder) held() string {
	if h == nil {
		return ""
	}
	return string(h.lease(h.claims.Load()))
}

// MarshalBinary makes a holder the argument of a claim, which counts each time it is sent.
func (h *holder) MarshalBinary() ([]byte, error) { return h.lease(h.claims.Add(1)), nil }

// runningLease reads the lease of a key that has the given TTL. token is empty if none runs.
func runningLease(raw string, ttl time.Duration) (token string, left time.Duration, awaited bool) {
	if len(raw) < offValue || raw[offState] != stateLeased && raw[offState] != stateAwaited {
		return "", 0, false
	}
	end, err := strconv.ParseInt(raw[offEnd:offValue], 10, 64)
	left = ttl - time.Duration(end)*time.Millisecond
	if err != nil || left <= 0 || left > LeaseTime {
		return "", 0, false
	}
	return hex.EncodeToString([]byte(raw[offHolder:offEnd])), left, raw[offState] == stateAwaited
}
