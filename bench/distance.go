package main

import (
	"bytes"
	"context"
	"net"
	"time"
)

// far is the round trip to a Redis in the same region.
const far = 500 * time.Microsecond

// A link makes Redis distant, by holding back what clients write. A proxy would do it at
// the price of a second socket, on the cores that are being measured.
type link struct {
	delay   time.Duration
	packets chan packet // in the order in which they are due
	closed  chan struct{}
}

type packet struct {
	to   net.Conn
	data []byte
	due  time.Time
}

// newLink must be called before its clients are opened, so that it outlasts them.
func newLink(t *trial, delay time.Duration) *link {
	l := &link{delay, make(chan packet, 1<<14), make(chan struct{})}
	t.Cleanup(func() { close(l.closed) })
	go func() {
		sleep, release := exactSleeper()
		defer release()
		for {
			select {
			case p := <-l.packets:
				sleep(time.Until(p.due))
				_, _ = p.to.Write(p.data) // the client's read notices a closed connection
			case <-l.closed:
				return
			}
		}
	}()
	return l
}

func (l *link) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return distantConn{conn.(*net.TCPConn), l}, nil
}

type distantConn struct {
	*net.TCPConn
	link *link
}

func (c distantConn) Write(data []byte) (int, error) {
	c.link.packets <- packet{c.TCPConn, bytes.Clone(data), time.Now().Add(c.link.delay)}
	return len(data), nil
}
