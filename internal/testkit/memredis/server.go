// Package memredis runs miniredis inside a testing/synctest bubble, so that leases,
// heartbeats and outages take virtual time. It has one database and no blocking commands.
package memredis

import (
	"bytes"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/memnet"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

// RoundTrip is how long an exchange takes. If it took no time, a loop of exchanges
// would hold the clock still.
const RoundTrip = 100 * time.Microsecond

// noAddress is never dialled. It is no host name, since go-redis would look that up.
const noAddress = "127.0.0.1:0"

// Server is a redistest.Deployment with no process and no socket.
type Server struct {
	data  *miniredis.Miniredis
	front *server.Server // reads the connections, and passes each command to run

	// running lets one command run at a time. miniredis's own clock would visit every
	// key at each step of time, so expiries has the end of each key that has one.
	running  sync.Mutex
	expiries map[string]time.Time

	mu     sync.Mutex
	state  state
	thawed sync.Cond
	conns  []net.Conn
}

type state int

const (
	serving state = iota
	frozen
	killed
)

// Start runs a server until the test ends. Call it inside the bubble.
func Start(t redistest.T) *Server {
	s := &Server{data: miniredis.NewMiniRedis(), front: server.NewServerConn(), expiries: map[string]time.Time{}}
	s.thawed.L = &s.mu
	first, err := s.data.Dial() // which starts it with no listener
	require.NoError(t, err)
	require.NoError(t, first.Close())
	s.front.SetPreHook(s.run)
	t.Cleanup(func() {
		s.Kill()
		s.front.Close()
		s.data.Close()
	})
	return s
}

// Options implements redistest.Deployment.
func (s *Server) Options() *redis.UniversalOptions {
	// go-redis waits for a free connection on timers that the whole process shares,
	// and those cannot enter a bubble. So the pool never runs out.
	return &redis.UniversalOptions{Addrs: []string{noAddress}, Dialer: s.dial, PoolSize: 1000}
}

// Primaries implements redistest.Deployment. There is no process to return.
func (*Server) Primaries() []*redistest.Server { return nil }

// Freeze is SIGSTOP: connections are accepted, and requests wait for Resume.
func (s *Server) Freeze() { s.become(frozen) }

// Kill closes every connection, and refuses new ones until Resume.
func (s *Server) Kill() { s.become(killed) }

// Resume undoes Freeze or Kill, with the data as it was.
func (s *Server) Resume() { s.become(serving) }

// RestartEmpty is Kill and Resume, with the data lost in between.
func (s *Server) RestartEmpty() {
	s.Kill()
	s.running.Lock()
	s.data.FlushAll()
	clear(s.expiries)
	s.running.Unlock()
	s.Resume()
}

func (s *Server) become(next state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next == killed {
		for _, conn := range s.conns {
			_ = conn.Close() // it never fails
		}
		s.conns = nil
	}
	s.state = next
	s.thawed.Broadcast()
}

func (s *Server) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == killed {
		return nil, &net.OpError{Op: "dial", Net: "memory", Err: syscall.ECONNREFUSED}
	}
	near, far := memnet.Pipe()
	s.conns = append(s.conns, far)
	s.front.ServeConn(&requests{Conn: far, server: s})
	return near, nil
}

// requests is the server's end of a connection.
type requests struct {
	*memnet.Conn
	server  *Server
	arrived bytes.Buffer
}

func (r *requests) Read(p []byte) (int, error) {
	if r.arrived.Len() == 0 {
		if err := r.receive(); err != nil {
			return 0, err
		}
	}
	return r.arrived.Read(p)
}

// receive takes all that the client has written, so that a long pipeline is one trip.
func (r *requests) receive() error {
	data, err := r.Next()
	if err != nil {
		return err
	}
	if !handshake(data) {
		time.Sleep(RoundTrip)
	}
	s := r.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.state == frozen {
		s.thawed.Wait()
	}
	if s.state == killed {
		return net.ErrClosed
	}
	r.arrived.Write(data)
	return nil
}

// handshake reports whether a request sets a connection up, which takes no time. go-redis
// holds a mutex meanwhile, and the clock stands still while Close waits for that.
func handshake(request []byte) bool {
	_, rest, _ := bytes.Cut(request, []byte("\r\n"))
	return bytes.HasPrefix(rest, []byte("$5\r\nhello")) || bytes.HasPrefix(rest, []byte("$6\r\nclient"))
}

// run brings the TTLs of a command's keys up to date, and runs it. Any argument may be a key.
func (s *Server) run(peer *server.Peer, command string, args ...string) bool {
	s.running.Lock()
	defer s.running.Unlock()
	keys, now := args, time.Now()
	if command == "SCAN" || command == "KEYS" || command == "DBSIZE" {
		keys = slices.Collect(maps.Keys(s.expiries))
	}
	for _, key := range keys {
		switch expiry, expires := s.expiries[key]; {
		case expiry.After(now) && s.data.Exists(key):
			s.data.SetTTL(key, expiry.Sub(now))
		case expires:
			s.data.Del(key)
		}
	}
	s.data.Server().Dispatch(peer, append([]string{command}, args...))
	for _, key := range keys {
		if ttl := s.data.TTL(key); ttl > 0 {
			s.expiries[key] = now.Add(ttl)
		} else {
			delete(s.expiries, key)
		}
	}
	return true
}
