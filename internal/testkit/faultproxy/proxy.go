// Package faultproxy puts a proxy between one Redis client and its servers, on loopback
// or in memory, so that a test can delay, hold, cut or swallow their traffic.
package faultproxy

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testkit/memnet"
)

// Proxy carries the connections of the clients that use its Route.
type Proxy struct {
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	pumps  sync.WaitGroup
	lag    time.Duration // of every reply

	mu    sync.Mutex
	conns map[*Conn]bool
	rules []*Rule
}

// New returns a Proxy that passes everything until the test ends.
func New(t interface{ Cleanup(func()) }) *Proxy {
	p := &Proxy{conns: map[*Conn]bool{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	t.Cleanup(func() {
		p.cancel()
		p.Cut(All)
		p.pumps.Wait()
	})
	return p
}

// Conn is one client connection.
type Conn struct {
	Server           string // the address that the client asked for
	client, server   net.Conn
	subscriber, dead atomic.Bool
	asked            atomic.Bool // a request has come since Delay last held up a reply
	lastRequest      atomic.Pointer[[]byte]
}

// Chunk is what one read of a connection returned.
type Chunk struct {
	*Conn
	Reply bool // from the server
	Data  []byte
}

// Action is what to do with a Chunk.
type Action int

// The actions.
const (
	Pass    Action = iota
	Swallow        // drop it and all that follows, as TCP cannot lose bytes and go on
	Close          // drop it, and cut the connection
	Dribble        // pass it on, a few bytes at a time
)

// A Rule may block, which holds up that direction of that connection.
type Rule func(Chunk) Action

// Route makes a client connect through the proxy, to whichever server it wants. The
// proxy goes on from there with the client's own Dialer, if it has one.
func (p *Proxy) Route(o *redis.UniversalOptions) {
	onward := o.Dialer
	if onward == nil {
		onward = new(net.Dialer).DialContext
	}
	o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		server, err := onward(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return p.carry(ctx, addr, server)
	}
}

// carry returns the client's end of a connection to server.
func (p *Proxy) carry(ctx context.Context, addr string, server net.Conn) (net.Conn, error) {
	near, far, err := pairLike(ctx, server)
	if err != nil {
		_ = server.Close()
		return nil, err
	}
	c := &Conn{Server: addr, client: far, server: server}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		c.close()
		return near, nil
	}
	p.conns[c] = true
	p.pumps.Go(func() { p.pump(c, far, server, false) })
	p.pumps.Go(func() {
		to, stop := lagging(far, p.lag)
		defer stop()
		p.pump(c, server, to, true)
	})
	return near, nil
}

// addressed shows the server's address, by which go-redis finds the connections
// to close after a Sentinel failover.
type addressed struct {
	*net.TCPConn
	server net.Addr
}

func (a addressed) RemoteAddr() net.Addr { return a.server }

// pairLike returns the two ends of a connection of the same kind as server.
func pairLike(ctx context.Context, server net.Conn) (near, far net.Conn, err error) {
	if _, inMemory := server.(*memnet.Conn); inMemory {
		near, far = memnet.Pipe()
		return near, far, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = listener.Close() }()
	if near, err = new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String()); err != nil {
		return nil, nil, err
	}
	far, err = listener.Accept()
	return addressed{near.(*net.TCPConn), server.RemoteAddr()}, far, err
}

func (p *Proxy) pump(c *Conn, from io.Reader, to io.Writer, reply bool) {
	defer func() {
		c.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, c)
	}()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		data := buf[:n]
		if !reply {
			request := bytes.Clone(data)
			c.lastRequest.Store(&request)
			c.asked.Store(true)
			if bytes.Contains(data, []byte("\r\nsubscribe\r\n")) {
				c.subscriber.Store(true)
			}
		}
		switch p.decide(Chunk{c, reply, data}) {
		case Pass:
			_, err = to.Write(data)
		case Dribble:
			for size := 1; len(data) > 0 && err == nil; size = size%7 + 1 {
				n, err = to.Write(data[:min(size, len(data))])
				data = data[n:]
			}
		case Swallow:
			c.dead.Store(true)
		case Close:
			return
		}
		if err != nil {
			return
		}
	}
}

func (p *Proxy) decide(chunk Chunk) Action {
	if chunk.dead.Load() {
		return Swallow
	}
	p.mu.Lock()
	rules := p.rules
	p.mu.Unlock()
	for _, rule := range rules {
		if action := (*rule)(chunk); action != Pass {
			return action
		}
	}
	return Pass
}

// Add applies a rule until remove is called.
func (p *Proxy) Add(rule Rule) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(slices.Clone(p.rules), &rule)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rules = slices.DeleteFunc(slices.Clone(p.rules), func(r *Rule) bool { return r == &rule })
	}
}

func (c *Conn) close() {
	_ = c.client.Close()
	_ = c.server.Close()
}
