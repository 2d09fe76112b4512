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

// refused reports whether err is a reply from Redis, rather than the lack of one.
func refused(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

// Unhealthy reports whether err says that a node cannot serve at all, rather than
// that it objects to one command.
func Unhealthy(err error) bool {
	return err != nil && (!refused(err) || redis.IsLoadingError(err) || redis.IsMasterDownError(err) || redis.IsClusterDownError(err) ||
		redis.IsReadOnlyError(err) || redis.IsAuthError(err) || redis.IsMaxClientsError(err))
}

// Redact removes from an error the arguments that Redis echoes for an unknown
// command, which could be a value or a password.
func Redact(err error) error {
	if err != nil {
		if text, _, echoed := strings.Cut(err.Error(), ", with args beginning with"); echoed {
			return redactedReply(text)
		}
	}
	return err
}

type redactedReply string

func (r redactedReply) Error() string { return string(r) }
func (redactedReply) RedisError()     {}

var deniedCommand = regexp.MustCompile(`'([A-Za-z|]+)' command`)

// NoteRefusal logs each missing ACL grant once, as the rule that would give it.
func (p *Pipe) NoteRefusal(err error) {
	if err == nil || !strings.Contains(err.Error(), "NOPERM") {
		return
	}
	grant := "~" + p.prefix + ":* (keys)"
	if command := deniedCommand.FindStringSubmatch(err.Error()); command != nil {
		grant = "+" + strings.ToLower(command[1])
	} else if strings.Contains(err.Error(), " channel") {
		grant = "&" + p.prefix + ":* (channels)"
	}
	if _, logged := p.denials.LoadOrStore(grant, true); !logged {
		p.log.Error("tiercache: the Redis user lacks a grant", "prefix", p.prefix, "grant", grant)
	}
}
