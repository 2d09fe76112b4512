package bus

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
)

const (
	// logLife is long, so that the log is the last key that volatile-ttl evicts.
	logLife = 7 * 24 * time.Hour
	// fillTime is how long the log waits for a Client to append a message that it lacks.
	fillTime = 2 * time.Second
	// mostPerScript bounds the messages that one script looks at.
	mostPerScript = 1000
)

// chainLua reads the head, which is KEYS[1], and opens the log, which is KEYS[2] if there
// is one. docs/wire-format.md describes both.
//
// GETEX makes a replica refuse the script. A script whose first write needs no memory may
// go on to write on a full server. The log's clock is its PTTL, since some services
// refuse TIME in a script.
var chainLua = fmt.Sprintf(`
local life, span, maxCost, fillTime, most = %d, %d, %d, %d, %d
`, logLife.Milliseconds(), span.Milliseconds(), maxLogCost, fillTime.Milliseconds(), mostPerScript) + `
local log = KEYS[2]
local head = call('GETEX', key) or ''
local count = #head <= 32 and string.match(head, '^(%d+):%x+$')
count = count and #count <= 15 and tonumber(count)

local function int(n) return string.format('%d', n) end
local function setHead(text)
	call('DEL', key)
	call('SET', key, text)
end

local fields = {'first', 'whole', 'last', 'passed', 'cost', 'since', 'awaited', 'due', 'ends'}
local s, stored, now, renew = {}, nil, 0, false
local function entry(n) return call('HGET', log, int(n)) end

local function open()
	stored = call('HGET', log, 'state')
	local i = 0
	for number in string.gmatch(stored or '', '%-?%d+') do
		i = i + 1
		s[fields[i] or 'rest'] = tonumber(number)
	end
	local ttl = call('PTTL', log)
	if not s.ends or ttl < 0 or s.last > count or count - s.whole > 100 * most then
		call('DEL', log)
		stored = nil
		s = {first = count + 1, whole = count, last = count, passed = 0, cost = 0, awaited = 0, due = 0}
		s.since = count == 0 and -span or 0
	else
		now = s.ends - ttl
	end
	renew = not stored or ttl < life / 2
	if renew then s.ends = now + life end
end

local function dropFirst()
	local at, cost, id = string.match(entry(s.first) or '', '^(%-?%d+) (%d+) %S+ %d+:(%x+)')
	if at then
		call('HDEL', log, int(s.first), '#' .. id)
		s.cost, s.since = s.cost - tonumber(cost), math.max(s.since, tonumber(at))
	end
	s.passed, s.whole, s.first = math.max(s.passed, s.first), math.max(s.whole, s.first), s.first + 1
end

local function append(n, id, age, cost, payload)
	call('HSET', log, int(n), int(now - tonumber(age)) .. ' ' .. cost .. ' ' .. payload, '#' .. id, int(n))
	s.cost, s.last = s.cost + tonumber(cost), math.max(s.last, n)
	if s.whole == n - 1 then s.whole = n end
	while s.cost > maxCost and s.first <= s.last do dropFirst() end
end

local function save()
	for _ = 1, most do
		if s.whole >= count then break end
		if not entry(s.whole + 1) then
			if s.whole >= s.awaited then s.awaited, s.due = count, now + fillTime end
			if now < s.due then break end
			s.since = math.max(s.since, s.due - fillTime)
		end
		s.whole = s.whole + 1
	end
	local numbers = {}
	for i, field in ipairs(fields) do numbers[i] = int(s[field]) end
	local state = table.concat(numbers, ' ')
	if state ~= stored then call('HSET', log, 'state', state) end
	if renew then call('PEXPIRE', log, int(life)) end
end

-- withLog returns why the work could not be done, or ''. The chain works without the log.
local function withLog(work)
	if not log then return '-' end
	local ok, failure = pcall(function() open() work() save() end)
	if ok then return '' end
	return type(failure) == 'table' and failure.err or tostring(failure)
end
`

// announceScript takes the channel, the message's ID, the ID that it had before a
// rollback, its age, its cost and its body. Then it takes a lease for each of the first keys
// after the log's, and deletes the other keys. Only a first write shows that Redis is full,
// and then every key is deleted.
// It returns the two heads, the number of subscribers or why PUBLISH failed, and whether
// the message is new. One that the log has is not announced again.
var announceScript = pipe.NewScript(fmt.Sprintf(`
local leaseMs, leases = %d, #ARGV - 6
if leases > 0 and type(redis.pcall('SETRANGE', key, 0, '')) == 'table' then leases = 0 end
`, keyspace.LeaseTime.Milliseconds()) + chainLua + `
local id, body = ARGV[2], ARGV[6]
local previous = count and head or '-'
count = count or 0
local heads = previous .. ' ' .. int(count + 1) .. ':' .. id

local before
withLog(function()
	local n = call('HGET', log, '#' .. id) or ARGV[3] ~= '' and call('HGET', log, '#' .. ARGV[3])
	before = n and string.match(entry(tonumber(n)) or '', '^%S+ %S+ (%S+ %S+)')
	if not before then append(count + 1, id, ARGV[4], ARGV[5], heads .. ' ' .. body) end
end)
if before then return {before, 0, 0} end

for i = 1, math.min(leases, #KEYS - 2) do call('SET', KEYS[2 + i], ARGV[6 + i], 'PX', leaseMs) end
if #KEYS > 2 + leases then call('DEL', unpack(KEYS, 3 + leases)) end
setHead(int(count + 1) .. ':' .. id)
local receivers = redis.pcall('PUBLISH', ARGV[1], heads .. ' ' .. body)
return {heads, type(receivers) == 'table' and receivers.err or receivers, 1}
`)

// readScript takes a random text with which to start a chain, the first count to read and
// how many bytes. It returns the head, why there is no log, the numbers of a page, and
// its entries.
var readScript = pipe.NewScript(chainLua + `
if not count then
	count, head = 0, '0:' .. ARGV[1]
	setHead(head)
end
local failure = withLog(function() end)
if failure ~= '' then return {head, failure} end

local reply, n, left = {head, '', ''}, math.max(tonumber(ARGV[2]), s.first), tonumber(ARGV[3])
local last = math.min(count, n + most)
while n <= last and left > 0 do
	local text = entry(n)
	if text then reply[#reply + 1], left = text, left - #text end
	n = n + 1
end
reply[3] = table.concat({int(n), int(s.first), int(s.whole), int(s.passed), int(s.cost), int(now), int(s.since)}, ' ')
return reply
`)

// fillScript takes the age, cost and payload of each of some messages, and appends those
// that the log lacks.
var fillScript = pipe.NewScript(chainLua + `
if not count then return '' end
return withLog(function()
	for i = 1, #ARGV, 3 do
		local n, id = string.match(ARGV[i + 2], '^%S+ (%d+):(%x+)')
		n = tonumber(n)
		if n and n >= s.first and n <= count and not entry(n) then append(n, id, ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
	end
end)
`)

// trimScript takes the two heads of the last message that the second pass has dealt with,
// and drops the log up to it, unless the chain has gone another way.
var trimScript = pipe.NewScript(chainLua + `
if not count then return '' end
return withLog(function()
	local n = tonumber(string.match(ARGV[1], ' (%d+):'))
	local heads = string.match(entry(n) or '', '^%S+ %S+ (%S+ %S+)')
	if n > count or heads and heads ~= ARGV[1] then return end
	while s.first <= n do dropFirst() end
	s.passed = math.max(s.passed, n)
end)
`)

// leadScript takes a Client's origin and a time. It makes that Client the one that does
// the second pass, unless another is, and returns which one is.
var leadScript = pipe.NewScript(`
local leader = call('GETEX', key)
if leader and leader ~= ARGV[1] and call('PTTL', key) > 0 then return leader end
call('DEL', key)
call('SET', key, ARGV[1], 'PX', ARGV[2])
return ARGV[1]
`)
