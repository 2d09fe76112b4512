package pipe

import (
	"fmt"
	"math/rand/v2"

	"github.com/redis/go-redis/v9"
)

// A Script is Lua for an Eval. go-redis sends a command again when its reply is
// lost, so it must be safe to run twice.
type Script struct{ source, sha string }

// NewScript returns a Script whose body can use key, which is KEYS[1], and call.
func NewScript(body string) *Script {
	source := commonLua + body
	return &Script{source, redis.NewScript(source).Hash()}
}

// call is redis.call, except that it replaces a key of the wrong type, and names
// the command that is refused, which Redis does not always do.
const commonLua = `
local key = KEYS[1]
local function call(command, ...)
	local reply = redis.pcall(command, ...)
	if type(reply) ~= 'table' or not reply.err then return reply end
	if string.find(reply.err, 'WRONGTYPE') then
		call('DEL', (...))
	elseif string.find(reply.err, 'executing the script') or string.find(reply.err, 'ACL') then
		local what = string.find(reply.err, ' key') and 'key' or string.find(reply.err, 'channel') and 'channel'
		error('NOPERM for the ' .. (what or "'" .. command .. "' command") .. ' in a script')
	elseif string.find(reply.err, '^ERR ') or not string.find(reply.err, '^%u+ ') then
		error("the '" .. command .. "' command in a script: " .. reply.err)
	end
	return redis.call(command, ...)
end
`

// FreshRandom is an argument that differs each time it is written to the wire.
// If a command that is sent again could bring a deleted version back, it would
// make invalidated entries valid.
type FreshRandom struct{}

// MarshalBinary returns 16 random hex digits.
func (FreshRandom) MarshalBinary() ([]byte, error) {
	return fmt.Appendf(nil, "%016x", rand.Uint64()), nil
}
