package bus

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/xfetch"
)

// A payload is "previous next body". The body is a version and then fields, each a
// letter, a decimal length, a colon and that many bytes. docs/wire-format.md
// describes it.
const (
	bodyVersion = "1"
	noHead      = "-"

	fieldOrigin = 'o' // the Client that published, which has applied it already
	fieldCache  = 'c' // the cache of the fields that follow
	fieldKey    = 'k'
	fieldTag    = 't'
	fieldAll    = 'a' // of the cache; with no cache, of every cache

	splitBodyBytes = 32 << 10 // a body is closed once it is this long
	maxBodyBytes   = 64 << 10 // a longer one is not read
)

// An announcement is a parsed payload.
type announcement struct {
	payload        string
	previous, next position // both zero for the news that leases were released
	origin         string
	targets        []target
}

func (a announcement) numbered() bool { return a.next != position{} }

// oneBody returns how many of the targets, from the first, go in one body.
func oneBody(targets []target) int {
	bytes := 0
	for i := range targets {
		if bytes >= splitBodyBytes {
			return i
		}
		bytes += wireBytes(targets, i)
	}
	return len(targets)
}

// wireBytes is the most that targets[i] adds to a body.
func wireBytes(targets []target, i int) int {
	const framing = len("k8192:")
	t := targets[i]
	if i > 0 && targets[i-1].cache == t.cache {
		return framing + len(t.name)
	}
	return 2*framing + len(t.cache) + len(t.name)
}

// encode returns the body that announces targets.
func encode(origin string, targets []target) string {
	body := []byte(bodyVersion)
	if origin != "" {
		body = appendField(body, fieldOrigin, origin)
	}
	cache := ""
	for _, t := range targets {
		if t.cache != cache && (t.all || t.cache != "") {
			cache = t.cache
			body = appendField(body, fieldCache, cache)
		}
		switch {
		case t.all:
			body = appendField(body, fieldAll, "")
		case t.cache == "":
			body = appendField(body, fieldTag, t.name)
		default:
			body = appendField(body, fieldKey, t.name)
		}
	}
	return string(body)
}

func appendField(body []byte, kind byte, text string) []byte {
	body = strconv.AppendInt(append(body, kind), int64(len(text)), 10)
	return append(append(body, ':'), text...)
}

// unnumbered makes a payload of a body that is no part of the chain.
func unnumbered(body string) string { return noHead + " " + noHead + " " + body }

// parse reports false for a payload that is none of ours. A body that it cannot
// read, perhaps from a later release, is taken to invalidate everything.
func parse(payload string) (a announcement, ok bool) {
	previous, rest, _ := strings.Cut(payload, " ")
	next, body, _ := strings.Cut(rest, " ")
	var previousOK, nextOK bool
	a.previous, previousOK = parseHead(previous)
	a.next, nextOK = parseHead(next)
	if !previousOK || !nextOK {
		return announcement{}, false
	}
	a.payload = payload
	if !a.parseBody(body) {
		a.origin, a.targets = "", []target{{all: true}}
	}
	return a, true
}

func (a *announcement) parseBody(body string) bool {
	rest, ok := strings.CutPrefix(body, bodyVersion)
	if !ok || len(body) > maxBodyBytes {
		return false
	}
	for cache := ""; rest != ""; {
		kind := rest[0]
		digits, after, ok := strings.Cut(rest[1:], ":")
		n, err := strconv.ParseUint(digits, 10, 31)
		if !ok || err != nil || int(n) > len(after) {
			return false
		}
		text := after[:n]
		rest = after[n:]
		switch {
		case kind == fieldOrigin:
			a.origin = text
		case kind == fieldCache:
			cache = text
		case kind == fieldKey && cache != "":
			a.targets = append(a.targets, target{cache: cache, name: text})
		case kind == fieldTag:
			a.targets = append(a.targets, target{name: text})
		case kind == fieldAll:
			a.targets = append(a.targets, target{cache: cache, all: true})
		default:
			return false
		}
	}
	return true
}

// A position names one point in the chain. Its ID tells it from the same count in a
// chain that was lost or rolled back. The zero position is no head.
type position = xfetch.Position

// parseHead reads "count:random". Sixteen hex digits are the ID itself, so that an ID
// can be spelt again; any other random part is hashed.
func parseHead(text string) (position, bool) {
	const longest = 32
	digits, random, _ := strings.Cut(text, ":")
	if len(text) > longest || random == "" {
		return position{}, text == noHead
	}
	id, err := strconv.ParseUint(random, 16, 64)
	if err != nil || len(random) != 16 {
		id = xxhash.Sum64String(random)
	}
	count, err := strconv.ParseUint(digits, 10, 64)
	return position{Count: count, ID: id}, err == nil
}

func spellID(id uint64) string { return fmt.Sprintf("%016x", id) }

// SpellPosition spells a position as the head key does.
func SpellPosition(p xfetch.Position) string {
	return strconv.FormatUint(p.Count, 10) + ":" + spellID(p.ID)
}
