package l2

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/pipe"
)

// LeaseTime is how long a lease lasts unless it is renewed. It is a part of the
// format: a lease that claims to last longer is taken for damage.
const LeaseTime = 1500 * time.Millisecond

// The lease is a state ('L', or 'W' once another process awaits it), an 8-byte
// token, and 13 digits: the PTTL that the key will have when the lease ends. So
// Redis alone measures it. The 9 bytes after it are the value's stamp.
var leaseLua = fmt.Sprintf(`
local token, leaseMs = ARGV[1], %d
local head = call('GETRANGE', key, 0, 30)
local state, stamp = string.sub(head, 1, 1), string.sub(head, 23)
local leased = state == 'L' or state == 'W'
local mine = leased and string.sub(head, 2, 9) == token
local function hold()
	local lease = (leased and state or 'L') .. token
	if stamp == '' then
		call('SET', key, lease .. '0000000000000', 'PX', leaseMs)
		return
	end
	local ttl = call('PTTL', key)
	call('SETRANGE', key, 0, lease .. string.format('%%013d', math.max(ttl - leaseMs, 0)))
	if ttl < leaseMs then call('PEXPIRE', key, leaseMs) end
end
`, LeaseTime.Milliseconds())

// The first byte of a lease script's reply.
const (
	replyWon     = 'L' // the lease is, or was, the caller's
	replyAwaited = 'W' // the same, and another process waits for it
	replyChanged = 'C' // followed by a value that the caller has not seen
	replyHeld    = 'H' // followed by the random part of the holder's token
)

// claimScript takes a new lease, the stamp of the value that the caller has
// rejected, and whether the caller will wait for another holder.
var claimScript = pipe.NewScript(leaseLua + `
token = string.sub(token, 2, 9)
local holder = string.sub(head, 2, 8)
if not leased or holder ~= string.sub(token, 1, 7) then
	if stamp ~= '' and stamp ~= ARGV[2] then return 'C' .. call('GET', key) end
	local ends = leased and tonumber(string.sub(head, 10, 22))
	local left = ends and call('PTTL', key) - ends
	if left and left > 0 and left <= leaseMs then
		-- A full Redis refuses the mark, and the waiter still polls.
		if state == 'L' and ARGV[3] == '1' then redis.pcall('SETRANGE', key, 0, 'W') end
		return 'H' .. holder
	end
end
hold()
return 'L'
`)

var renewScript = pipe.NewScript(leaseLua + `
if mine then hold() end
return ''
`)

// fillScript takes the token, the envelope and its life in milliseconds. Run
// again, it recognises its own envelope.
var fillScript = pipe.NewScript(leaseLua + `
if not mine then return stamp == string.sub(ARGV[2], 23, 31) and 'W' or '-' end
call('SET', key, ARGV[2], 'PX', ARGV[3])
return state
`)

// releaseScript takes the token, and whether to keep the value.
var releaseScript = pipe.NewScript(leaseLua + `
if not mine then return '-' end
if stamp ~= '' and ARGV[2] == '1' then
	call('SETRANGE', key, 0, string.rep('-', 22))
else
	call('DEL', key)
end
return state
`)

// tagScript returns a tag's version, and makes it last at least ARGV[2]
// milliseconds. If there is none it stores ARGV[1], unless that is empty.
var tagScript = pipe.NewScript(`
local version = call('GET', key)
if version and version ~= '' then
	if call('PTTL', key) < tonumber(ARGV[2]) then call('PEXPIRE', key, ARGV[2]) end
	return version
end
if ARGV[1] ~= '' then call('SET', key, ARGV[1], 'PX', ARGV[2]) end
return ARGV[1]
`)

// millis rounds up, since Redis refuses a life of zero.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
