package faultproxy

import (
	"bytes"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// A Filter picks connections.
type Filter func(*Conn) bool

// All picks every connection.
func All(*Conn) bool { return true }

// Subscribers picks the connections that have sent a SUBSCRIBE.
func Subscribers(c *Conn) bool { return c.subscriber.Load() }

// To picks the connections to one server.
func To(addr string) Filter { return func(c *Conn) bool { return c.Server == addr } }

// Existing narrows a filter to the connections that are open now.
func (p *Proxy) Existing(pick Filter) Filter {
	p.mu.Lock()
	defer p.mu.Unlock()
	open := maps.Clone(p.conns)
	return func(c *Conn) bool { return open[c] && pick(c) }
}

// Cut closes connections, and returns how many.
func (p *Proxy) Cut(pick Filter) (cut int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if pick(c) {
			c.close()
			cut++
		}
	}
	return cut
}

// Apply takes one action on all traffic of some connections, until it is healed.
func (p *Proxy) Apply(pick Filter, action Action) (heal func()) {
	return p.Add(func(c Chunk) Action {
		if pick(c.Conn) {
			return action
		}
		return Pass
	})
}

// BlackHole swallows traffic both ways. A connection that has had any stays dead
// after the healing.
func (p *Proxy) BlackHole(pick Filter) (heal func()) {
	return p.Apply(pick, Swallow)
}

// Stall holds traffic back, and delivers it all when it is healed.
func (p *Proxy) Stall(pick Filter) (heal func()) {
	healed := make(chan struct{})
	remove := p.Add(func(c Chunk) Action {
		if pick(c.Conn) {
			p.wait(healed)
		}
		return Pass
	})
	return sync.OnceFunc(func() {
		remove()
		close(healed)
	})
}

// Delay holds up each reply, once, however many chunks it takes.
func (p *Proxy) Delay(d time.Duration) (heal func()) {
	return p.Add(func(c Chunk) Action {
		if c.Reply && c.asked.Swap(false) {
			time.Sleep(d)
		}
		return Pass
	})
}

// A Match picks one chunk.
type Match func(Chunk) bool

// Request matches a request that contains all the texts.
func Request(texts ...string) Match {
	return func(c Chunk) bool { return !c.Reply && containsAll(c.Data, texts) }
}

// ReplyTo matches the reply to a request that contains all the texts, unless it
// asks for the script's source.
func ReplyTo(texts ...string) Match {
	return func(c Chunk) bool {
		request := c.lastRequest.Load()
		return c.Reply && request != nil && containsAll(*request, texts) && !bytes.HasPrefix(c.Data, []byte("-NOSCRIPT"))
	}
}

func containsAll(data []byte, texts []string) bool {
	for _, text := range texts {
		if !bytes.Contains(data, []byte(text)) {
			return false
		}
	}
	return true
}

// Hold stops the next chunk that matches. held is closed when it has done so.
func (p *Proxy) Hold(match Match) (held <-chan struct{}, release func()) {
	released := make(chan struct{})
	return p.once(match, func() Action {
		p.wait(released)
		return Pass
	}), sync.OnceFunc(func() { close(released) })
}

// Drop cuts the connection in place of the next chunk that matches.
func (p *Proxy) Drop(match Match) (dropped <-chan struct{}) {
	return p.once(match, func() Action { return Close })
}

func (p *Proxy) once(match Match, act func() Action) <-chan struct{} {
	matched := make(chan struct{})
	var used atomic.Bool
	remove := make(chan func(), 1)
	remove <- p.Add(func(c Chunk) Action {
		if used.Load() || !match(c) || used.Swap(true) {
			return Pass
		}
		(<-remove)()
		close(matched)
		return act()
	})
	return matched
}

func (p *Proxy) wait(event <-chan struct{}) {
	select {
	case <-event:
	case <-p.ctx.Done():
	}
}
