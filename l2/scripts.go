package l2

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

// LeaseTime is how long a lease lasts unless it is renewed. It is a part of the
// format: a lease that claims to last longer is taken for damage.
const LeaseTime = 1500 * time.Millisecond

// A script touches one key and replies with a string. go-redis sends a command
// again when its reply is lost, so each is safe to run twice.
type script struct{ source, sha string }

func newScript(body string) *script {
	source := commonLua + body
	return &script{source, redis.NewScript(source).Hash()}
}

// call is redis.call, except that it replaces a key of the wrong type, and names
// the command in a permission error, which Redis does not always do.
const commonLua = `
local key = KEYS[1]
local function call(command, ...)
	local reply = redis.pcall(command, ...)
	if type(reply) ~= 'table' or not reply.err then return reply end
	if string.find(reply.err, 'WRONGTYPE') then
		call('DEL', key)
	elseif string.find(reply.err, 'executing the script') or string.find(reply.err, 'ACL') then
		local what = string.find(reply.err, ' key') and 'key' or string.find(reply.err, 'channel') and 'channel'
		error('NOPERM for the ' .. (what or "'" .. command .. "' command") .. ' in a script')
	end
	return redis.call(command, ...)
end
`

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
var claimScript = newScript(leaseLua + `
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

var renewScript = newScript(leaseLua + `
if mine then hold() end
return ''
`)

// fillScript takes the token, the envelope and its life in milliseconds. Run
// again, it recognises its own envelope.
var fillScript = newScript(leaseLua + `
if not mine then return stamp == string.sub(ARGV[2], 23, 31) and 'W' or '-' end
call('SET', key, ARGV[2], 'PX', ARGV[3])
return state
`)

// releaseScript takes the token, and whether to keep the value.
var releaseScript = newScript(leaseLua + `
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
var tagScript = newScript(`
local version = call('GET', key)
if version and version ~= '' then
	if call('PTTL', key) < tonumber(ARGV[2]) then call('PEXPIRE', key, ARGV[2]) end
	return version
end
if ARGV[1] ~= '' then call('SET', key, ARGV[1], 'PX', ARGV[2]) end
return ARGV[1]
`)

// GETEX makes a replica refuse the script. A script whose first write is a DEL
// may go on to SET on a full server.
const headLua = `
local head = call('GETEX', key) or ''
local count = #head <= 32 and string.match(head, '^(%d+):%x+$')
local function advance(count)
	head = string.format('%d', count) .. ':' .. ARGV[1]
	call('DEL', key)
	call('SET', key, head)
end
if count and #count > 15 then count = nil end
`

// headScript takes a random text, and returns the head.
var headScript = newScript(headLua + `
if not count then advance(0) end
return head
`)

// announceScript takes a random text, the channel and the message's body.
var announceScript = newScript(headLua + `
local previous = count and head or '-'
advance((count and tonumber(count) or 0) + 1)
call('PUBLISH', ARGV[2], previous .. ' ' .. head .. ' ' .. ARGV[3])
return head
`)

// freshRandom is an argument that differs each time it is written to the wire.
// If a command that is sent again could bring a deleted version back, it would
// make invalidated entries valid.
type freshRandom struct{}

func (freshRandom) MarshalBinary() ([]byte, error) {
	return fmt.Appendf(nil, "%016x", rand.Uint64()), nil
}

// millis rounds up, since Redis refuses a life of zero.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
