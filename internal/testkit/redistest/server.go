// Package redistest starts real Redis servers, clusters and Sentinels on loopback
// for tests. The program is $REDIS_SERVER, or redis-server on the PATH; without it,
// a test fails rather than skips.
package redistest

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// T is the part of testing.TB that the package needs.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

// Server is one redis-server process. Its methods are for one goroutine at a time.
type Server struct {
	Addr  string
	Admin *redis.Client // for a test's own commands

	t       T
	dir     string
	process *exec.Cmd
}

// Start runs a server until the test ends. Each setting is a line of redis.conf.
func Start(t T, settings ...string) *Server {
	t.Helper()
	return start(t, append([]string{`save ""`, "repl-diskless-sync-delay 0"}, settings...))
}

func start(t T, settings []string, flags ...string) *Server {
	t.Helper()
	dir, err := os.MkdirTemp("", "redistest")
	require.NoError(t, err)
	s := &Server{t: t, dir: dir}
	t.Cleanup(func() {
		s.Kill()
		_ = os.RemoveAll(dir)
	})
	for range 5 { // another test binary may take the port first
		port := FreePort(t)
		s.Addr = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
		config := fmt.Sprintf("bind 127.0.0.1\nport %d\ndir %q\n%s\n", port, dir, strings.Join(settings, "\n"))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "redis.conf"), []byte(config), 0o600))
		if err = s.run(flags...); err == nil {
			break
		}
	}
	require.NoError(t, err)
	s.Admin = s.client()
	return s
}

// FreePort returns a port that is free, as is its cluster bus port. Both are below
// the range that outgoing connections use, so a server can be restarted on them.
func FreePort(t T) int {
	t.Helper()
	free := func(port int) bool {
		l, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		return err == nil && l.Close() == nil
	}
	for range 100 {
		if port := 11000 + rand.N(10000); free(port) && free(port+10000) {
			return port
		}
	}
	require.FailNow(t, "no free port")
	return 0
}

// run returns once the process itself says that it is listening.
func (s *Server) run(flags ...string) error {
	program := cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server")
	cmd := exec.Command(program, append([]string{filepath.Join(s.dir, "redis.conf")}, flags...)...)
	DieWithParent(cmd)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w: run `make test`, which installs it, or set REDIS_SERVER", err)
	}
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		log.WriteString(lines.Text() + "\n")
		if strings.Contains(lines.Text(), "eady to accept connections") || strings.Contains(lines.Text(), "+monitor") {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			s.process = cmd
			return nil
		}
	}
	return fmt.Errorf("%s did not start: %w\n%s", program, cmd.Wait(), &log)
}

// Kill ends the process with SIGKILL, if it runs.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait() // it reports the signal
		s.process = nil
	}
}

// Restart kills the process, and starts another on the same port and files.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	require.NoError(s.t, s.run())
}

// Save writes a snapshot, once the one for a new replica is out of the way.
func (s *Server) Save() {
	s.t.Helper()
	await(s.t, "a snapshot", func() bool { return s.Admin.Save(context.Background()).Err() == nil })
}

// ForgetSnapshot removes what Save wrote, so that the next start is empty.
func (s *Server) ForgetSnapshot() {
	require.NoError(s.t, os.RemoveAll(filepath.Join(s.dir, "dump.rdb")))
}

// Freeze stops the process with SIGSTOP. Its port still accepts connections.
func (s *Server) Freeze() { require.NoError(s.t, s.process.Process.Signal(syscall.SIGSTOP)) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { require.NoError(s.t, s.process.Process.Signal(syscall.SIGCONT)) }

// Do runs a command that must succeed.
func (s *Server) Do(args ...any) any {
	s.t.Helper()
	reply, err := s.Admin.Do(context.Background(), args...).Result()
	require.NoError(s.t, err, "%v", args)
	return reply
}

// Info returns a field of INFO, or "".
func (s *Server) Info(field string) string {
	_, value, _ := strings.Cut(s.Admin.Info(context.Background(), "all").Val(), "\n"+field+":")
	value, _, _ = strings.Cut(value, "\r")
	return value
}

// Calls returns how often the server has run a command, in scripts too.
func (s *Server) Calls(command string) int {
	calls, _, _ := strings.Cut(strings.TrimPrefix(s.Info("cmdstat_"+command), "calls="), ",")
	n, _ := strconv.Atoi(calls) // none, if it is absent
	return n
}

func (s *Server) port() string {
	_, port, _ := strings.Cut(s.Addr, ":")
	return port
}

func (s *Server) client() *redis.Client {
	return closing(s.t, redis.NewClient(&redis.Options{Addr: s.Addr}))
}

func closing[C io.Closer](t T, c C) C {
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func await(t T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting for "+what)
	}
}
