package faultproxy

import (
	"bytes"
	"io"
	"time"
)

// Distant returns a Proxy that adds lag to each round trip. As on a network, and unlike
// with Delay, a reply that is on its way does not hold up the next.
func Distant(t interface{ Cleanup(func()) }, lag time.Duration) *Proxy {
	p := New(t)
	p.lag = lag
	return p
}

type packet struct {
	data []byte
	sent time.Time
}

// A wire takes packets without waiting for them to arrive.
type wire chan packet

func (w wire) Write(data []byte) (int, error) {
	w <- packet{bytes.Clone(data), time.Now()}
	return len(data), nil
}

func lagging(to io.Writer, lag time.Duration) (_ io.Writer, stop func()) {
	if lag == 0 {
		return to, func() {}
	}
	w := make(wire, 1024)
	go func() {
		for p := range w {
			time.Sleep(lag - time.Since(p.sent))
			_, _ = to.Write(p.data) // the other direction notices a closed connection
		}
	}()
	return w, func() { close(w) }
}
