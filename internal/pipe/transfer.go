package pipe

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// UnknownSize is the Expect of a Get whose value could be of any size.
const UnknownSize = -1

const (
	// largeBytes take 2 ms on a link of 1 Gbit/s. A call of this size goes in the bulk lane.
	largeBytes = 256 << 10
	// headBytes is how much of a value that may be large is read in the read lane.
	headBytes = 16 << 10
	// byteTime is allowed for each byte whose progress cannot be seen: 80 Mbit/s.
	byteTime = 100 * time.Nanosecond
	// mixedTime is how long one unexpectedly large value makes every read of its node suspect.
	mixedTime = 5 * time.Minute
)

// A transfer is how a Get fetches its value, so that a large one delays no small one.
type transfer uint8

const (
	whole     transfer = iota // it is expected to be small
	headFirst                 // it may be large: read its head, and stream it if there is more
	streamed                  // in the bulk lane, where the watchdog sees it arrive
)

// plan sets the transfer of each op, and returns the lane that suits their size.
func (p *Pipe) plan(lane Lane, ops []Op) Lane {
	size, unknown := 0, false
	for i := range ops {
		o := &ops[i]
		o.transfer, unknown = whole, unknown || o.Expect == UnknownSize
		suspect := o.Expect >= largeBytes || o.Node.mixed()
		if suspect && o.Kind == Get && lane == ReadLane && !p.replicaReads {
			o.transfer = headFirst
		} else {
			size += o.size()
		}
	}
	if lane == ControlLane || size < largeBytes && !unknown {
		return lane
	}
	for i := range ops {
		if o := &ops[i]; o.Kind == Get && (unknown || o.transfer == headFirst || o.Expect >= largeBytes) {
			o.transfer = streamed
		}
	}
	return bulkLane
}

// mixed reports whether the node has lately held a large value where a small one was expected.
func (n *Node) mixed() bool {
	until := n.mixedUntil.Load()
	return until != 0 && time.Now().UnixNano() < until
}

func (n *Node) noteSize(o *Op, size int) {
	if size >= largeBytes && o.Expect != UnknownSize && o.Expect < largeBytes {
		n.mixedUntil.Store(time.Now().Add(mixedTime).UnixNano())
	}
}

// A streamCmd is a GET or an MGET that tells its exchange as its reply arrives.
// go-redis neither retries it nor parses the reply.
type streamCmd struct {
	*redis.RawWriteToCmd
	exchange *exchange
	reply    strings.Builder
}

func (x *exchange) newStreamCmd(ctx context.Context, args []any, expect int) *streamCmd {
	c := &streamCmd{exchange: x}
	c.reply.Grow(expect + expect/16)
	c.RawWriteToCmd = redis.NewRawWriteToCmd(ctx, c, args...)
	return c
}

// Write takes only a further headBytes for headway, so that a trickle still times out.
func (c *streamCmd) Write(data []byte) (int, error) {
	if before := c.reply.Len(); (before+len(data))/headBytes > before/headBytes {
		c.exchange.heard.Store(int64(time.Since(c.exchange.node.created)))
	}
	c.reply.Grow(len(data)) // which doubles, where Write would add a quarter
	return c.reply.Write(data)
}

// texts parses a complete reply: a string, a nil, an error, or an array of those.
func (c *streamCmd) texts() (texts []string, err error) {
	for rest := c.reply.String(); rest != ""; {
		var line string
		line, rest, _ = strings.Cut(rest, "\r\n")
		size, _ := strconv.Atoi(line[1:])
		switch {
		case line[0] == '*':
		case line[0] == '_' || line == "$-1":
			texts = append(texts, "")
		case line[0] == '$':
			text := rest[:size]
			if size < c.reply.Cap()*3/4 { // or else a small value would keep the whole reply alive
				text = strings.Clone(text)
			}
			texts, rest = append(texts, text), rest[size+len("\r\n"):]
		case line[0] == '-':
			return nil, errorReply(line[1:])
		default:
			return nil, errorReply("unexpected reply to a read")
		}
	}
	return texts, nil
}
