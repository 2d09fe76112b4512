package pipe

import (
	"errors"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

// The ways in which an operation fails without a word from Redis.
var (
	ErrTimeout = errors.New("no reply from Redis in time (it is down, slow or out of reach)")
	ErrDown    = errors.New("breaker is open after repeated Redis failures")
	ErrClosed  = errors.New("connection to Redis is closed")
)

// errNoDeletes marks the refusal of a probe, in whatever words it came.
var errNoDeletes = errors.New("the node takes no deletes")

// Redis 6.2 puts a script's error after a dash, in the middle of its own.
var (
	// writesOff is a node that still answers reads, with values that nobody can invalidate.
	writesOff = regexp.MustCompile(`(?:^| -)(MISCONF|NOREPLICAS|READONLY) `)
	// nodeState is a refusal that has nothing to do with which command was sent.
	nodeState = regexp.MustCompile(`(?:^| -)(MISCONF|NOREPLICAS|READONLY|OOM|LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|NOAUTH|WRONGPASS) `)
	// routine is a reply that says how or where to ask, and is no refusal.
	routine      = regexp.MustCompile(`^(MOVED|ASK|TRYAGAIN|NOSCRIPT) |cluster support disabled`)
	crossSlot    = regexp.MustCompile(`(?i)cross.?slot|same (hash )?slot`)
	namedCommand = regexp.MustCompile(`'([A-Za-z|]+)' command|unknown command .([A-Za-z]+)|^([A-Z]+): `)
)

// refused reports whether err is a reply from Redis, rather than the lack of one.
func refused(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func matches(pattern *regexp.Regexp, err error) bool {
	return refused(err) && pattern.MatchString(err.Error())
}

// stateOf returns the code of a refusal that is due to the node's state, or "".
func stateOf(err error) string {
	if code := nodeState.FindStringSubmatch(err.Error()); code != nil {
		return code[1]
	}
	return ""
}

func refusesWrites(err error) bool { return errors.Is(err, errNoDeletes) || matches(writesOff, err) }

// Unhealthy reports whether err says that a node cannot serve at all, rather than
// that it objects to one command. A full node is healthy, since it takes deletes.
func Unhealthy(err error) bool {
	if err == nil {
		return false
	}
	state := stateOf(err)
	return !refused(err) || state != "" && state != "OOM" ||
		errors.Is(err, errNoDeletes) || redis.IsAuthError(err) || redis.IsMaxClientsError(err)
}

// Redact removes from an error the arguments that Redis echoes for an unknown
// command, which could be a value or a password.
func Redact(err error) error {
	if err != nil {
		if text, _, echoed := strings.Cut(err.Error(), ", with args beginning with"); echoed {
			return errorReply(text)
		}
	}
	return err
}

type errorReply string

func (r errorReply) Error() string { return string(r) }
func (errorReply) RedisError()     {}

// Refusals counts the operations that Redis has answered with an error.
func (p *Pipe) Refusals() uint64 { return p.refusals.Load() }

// NoteRefusal counts and logs a refusal that no Result showed: that of a SUBSCRIBE, which
// goes through no lane, or of a command that a script caught and that err names.
func (p *Pipe) NoteRefusal(err error) { p.noteRefusal("subscribe", Redact(err)) }

// noteRefusal counts a refusal, and logs the first of its kind.
func (p *Pipe) noteRefusal(command string, err error) {
	_, moved := redis.IsMovedError(err)
	misdirected := moved && p.cluster == nil // only a cluster client can follow it
	if !refused(err) || matches(crossSlot, err) || matches(routine, err) && !misdirected {
		return
	}
	p.refusals.Add(1)
	text := err.Error()
	named := namedCommand.FindStringSubmatch(text)
	if named != nil { // it may be one that a script or go-redis's handshake sent
		command = strings.ToLower(named[1] + named[2] + named[3])
	}
	switch state, denied := stateOf(err), strings.Contains(text, "NOPERM"); {
	case misdirected:
		p.logOnce("MOVED", "tiercache: Redis is a cluster, and needs a ClusterClient")
	case state != "":
		p.logOnce(state, "tiercache: Redis refuses commands", "error", err)
	case !denied:
		p.logOnce(command, "tiercache: Redis refuses a command", "command", strings.ToUpper(command), "error", err)
	case named != nil:
		p.logGrant("+" + command)
	case strings.Contains(text, " channel"):
		p.logGrant("&" + p.prefix + ":* (channels)")
	default:
		p.logGrant("~" + p.prefix + ":* (keys)")
	}
}

func (p *Pipe) logGrant(rule string) {
	p.logOnce(rule, "tiercache: the Redis user lacks a grant", "grant", rule)
}

func (p *Pipe) logOnce(kind, message string, attributes ...any) {
	_, logged := p.logged.LoadOrStore(kind, true)
	if !logged {
		p.log.Error(message, attributes...)
	}
}
