// Package memnet has connections that live in memory. A goroutine that waits on one
// lets the clock of a testing/synctest bubble move on, which a socket does not.
package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// Conn is one end of a Pipe.
type Conn struct{ in, out *stream }

// Pipe returns the two ends of a connection. Unlike with net.Pipe, a write never waits
// for the reader, so a client can send a whole pipeline before it reads a reply.
func Pipe() (*Conn, *Conn) {
	a, b := newStream(), newStream()
	return &Conn{a, b}, &Conn{b, a}
}

// A stream is one direction of a connection.
type stream struct {
	mu       sync.Mutex
	changed  sync.Cond
	unread   bytes.Buffer
	end      error     // what the reader gets once unread is empty
	deadline time.Time // the reader's
}

func newStream() *stream {
	s := &stream{}
	s.changed.L = &s.mu
	return s
}

func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	if err := c.in.awaitLocked(); err != nil {
		return 0, err
	}
	return c.in.unread.Read(p)
}

// Next is Read for all that has been written so far.
func (c *Conn) Next() ([]byte, error) {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	err := c.in.awaitLocked()
	return bytes.Clone(c.in.unread.Next(c.in.unread.Len())), err
}

func (s *stream) awaitLocked() error {
	for s.unread.Len() == 0 {
		switch left := time.Until(s.deadline); {
		case s.end != nil:
			return s.end
		case s.deadline.IsZero():
			s.changed.Wait()
		case left > 0:
			alarm := time.AfterFunc(left, func() { s.update(func() {}) })
			s.changed.Wait()
			alarm.Stop()
		default:
			return &net.OpError{Op: "read", Net: network, Err: os.ErrDeadlineExceeded}
		}
	}
	return nil
}

// Write implements net.Conn. As with TCP, the first sign that the other end has closed
// is the end of what it sent.
func (c *Conn) Write(p []byte) (int, error) {
	c.out.update(func() {
		if c.out.end == nil {
			c.out.unread.Write(p)
		}
	})
	return len(p), nil
}

// Close implements net.Conn. The other end can still read what was written.
func (c *Conn) Close() error {
	c.in.update(func() {
		c.in.unread.Reset()
		c.in.end = &net.OpError{Op: "read", Net: network, Err: net.ErrClosed}
	})
	c.out.update(func() {
		if c.out.end == nil {
			c.out.end = io.EOF
		}
	})
	return nil
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.deadline = t })
	return nil
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }

// LocalAddr implements net.Conn.
func (*Conn) LocalAddr() net.Addr { return address{} }

// RemoteAddr implements net.Conn.
func (*Conn) RemoteAddr() net.Addr { return address{} }

const network = "memory"

type address struct{}

func (address) Network() string { return network }
func (address) String() string  { return network }
