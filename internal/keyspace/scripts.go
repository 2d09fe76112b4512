package keyspace

import (
	"time"

	"github.com/tiercache/tiercache/internal/pipe"
)

// Each lease script takes the caller's lease as ARGV[1].
var leaseLua = leaseFields + `
local state, write = stateOf(head), writeOf(head)
local leased = state == 'L' or state == 'W'
local mine = leased and tokenOf(head) == tokenOf(ARGV[1])
local function hold()
	local lease = (leased and state or 'L') .. tokenOf(ARGV[1])
	if write == '' then
		call('SET', key, lease .. string.format(endFormat, 0), 'PX', leaseMs)
		return
	end
	local ttl = call('PTTL', key)
	call('SETRANGE', key, 0, lease .. string.format(endFormat, math.max(ttl - leaseMs, 0)))
	if ttl < leaseMs then call('PEXPIRE', key, leaseMs) end
end
`

// A lease script replies with the state in which it found or left the caller's lease, with
// a dash if that is gone, or with one of these.
const (
	replyChanged = 'C' // followed by a value that the caller has not seen
	replyHeld    = 'H' // followed by the other holder
)

// claimScript takes the xfetch.WriteID of the value that the caller has rejected, and
// whether the caller will wait for another holder.
var claimScript = pipe.NewScript(leaseLua + `
if not leased or holderOf(head) ~= holderOf(ARGV[1]) then
	if write ~= '' and write ~= ARGV[2] then return 'C' .. call('GET', key) end
	local ends = leased and endOf(head)
	local left = ends and call('PTTL', key) - ends
	if left and left > 0 and left <= leaseMs then
		-- A full Redis refuses the mark, and the waiter still polls.
		if state == 'L' and ARGV[3] == '1' then redis.pcall('SETRANGE', key, 0, 'W') end
		return 'H' .. holderOf(head)
	end
end
hold()
return 'L'
`)

var renewScript = pipe.NewScript(leaseLua + `
if mine then hold() end
return ''
`)

// fillScript takes the envelope and its life in milliseconds. Run again, it recognises
// its own envelope.
var fillScript = pipe.NewScript(leaseLua + `
if not mine then return write == writeOf(ARGV[2]) and 'W' or '-' end
call('SET', key, ARGV[2], 'PX', ARGV[3])
return state
`)

// releaseScript takes whether to keep the value.
var releaseScript = pipe.NewScript(leaseLua + `
if not mine then return '-' end
if write ~= '' and ARGV[2] == '1' then
	call('SETRANGE', key, 0, noLease)
else
	call('DEL', key)
end
return state
`)

// tagScript returns a tag's token, and makes it last at least ARGV[2] milliseconds. If
// there is none it stores ARGV[1], unless that is empty.
var tagScript = pipe.NewScript(`
local token = call('GET', key)
if token and token ~= '' then
	if call('PTTL', key) < tonumber(ARGV[2]) then call('PEXPIRE', key, ARGV[2]) end
	return token
end
if ARGV[1] ~= '' then call('SET', key, ARGV[1], 'PX', ARGV[2]) end
return ARGV[1]
`)

// millis rounds up, since Redis refuses a life of zero.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
