package invalidation

import (
	"strconv"
	"strings"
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
	previous, next head // both zero for the news that leases were released
	origin         string
	targets        []target
}

func (a announcement) numbered() bool { return a.next != head{} }

// encode returns the bodies that announce targets.
func encode(origin string, targets []target) []string {
	var bodies []string
	for len(targets) > 0 {
		body := []byte(bodyVersion)
		if origin != "" {
			body = appendField(body, fieldOrigin, origin)
		}
		for cache := ""; len(targets) > 0 && len(body) < splitBodyBytes; targets = targets[1:] {
			t := targets[0]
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
		bodies = append(bodies, string(body))
	}
	return bodies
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

// A head names one point in the chain. The random part tells it from the same
// count in a chain that was lost or rolled back. The zero head is no head.
type head struct {
	count  uint64
	random string
}

func parseHead(text string) (head, bool) {
	const longest = 32
	digits, random, _ := strings.Cut(text, ":")
	if len(text) > longest || random == "" {
		return head{}, text == noHead
	}
	count, err := strconv.ParseUint(digits, 10, 64)
	return head{count, strings.Clone(random)}, err == nil
}
