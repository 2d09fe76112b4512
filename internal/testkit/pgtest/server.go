// Package pgtest starts real PostgreSQL servers on loopback for tests, and leaves the
// choice of a driver to them. Without PostgreSQL, a test fails rather than skips.
package pgtest

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

// Server is one PostgreSQL instance. Stop and Restart are for one goroutine at a time.
type Server struct {
	t        redistest.T
	dir      string
	owner    *syscall.Credential // nil unless we are root, as whom PostgreSQL will not run
	port     int
	password string // of the superuser, so that other users of the host cannot connect
	settings []string
	process  *exec.Cmd
}

// Start runs a new, empty server until the test ends. Each setting is "name=value".
func Start(t redistest.T, settings ...string) *Server {
	t.Helper()
	s := prepare(t, rand.Text(), settings)
	initdb := s.command("initdb", "--pgdata=data", "--username=postgres", "--pwfile=password", "--auth=md5",
		"--encoding=UTF8", "--no-locale", "--no-sync")
	passwordFile := filepath.Join(s.dir, "password")
	require.NoError(t, os.WriteFile(passwordFile, []byte(s.password), 0o600))
	s.give(passwordFile)
	s.startAfter(initdb)
	return s
}

// Replica runs a streaming replica of s until the test ends.
func (s *Server) Replica(t redistest.T, settings ...string) *Server {
	t.Helper()
	r := prepare(t, s.password, settings)
	r.startAfter(r.command("pg_basebackup", "--pgdata=data", "--dbname="+s.URL("postgres"),
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"))
	return r
}

// URL returns the superuser's way into a database. A new server has one, "postgres".
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/%s?sslmode=disable", s.password, s.port, database)
}

// Stop ends the server at once and with no checkpoint, as a crash does.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT)
		_ = s.process.Wait() // how it ended does not matter
		s.process = nil
	}
}

// Restart stops the server, and starts it on the same port and files.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	require.NoError(s.t, s.run())
}

// Program returns the path of one of PostgreSQL's programs, such as pgbench. It looks
// in $POSTGRES_BIN, in Debian's folder, and then on the PATH.
func Program(name string) string {
	folders, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // the pattern is valid
	var newest string
	if len(folders) > 0 {
		newest = filepath.Dir(folders[len(folders)-1])
	}
	return filepath.Join(cmp.Or(os.Getenv("POSTGRES_BIN"), newest), name)
}

func prepare(t redistest.T, password string, settings []string) *Server {
	dir, err := os.MkdirTemp("", "pgtest")
	require.NoError(t, err)
	s := &Server{t: t, dir: dir, password: password, settings: settings}
	t.Cleanup(func() {
		s.Stop()
		_ = os.RemoveAll(dir)
	})
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		require.NoError(t, err)
		s.owner = new(syscall.Credential)
		_, err = fmt.Sscan(nobody.Uid+" "+nobody.Gid, &s.owner.Uid, &s.owner.Gid)
		require.NoError(t, err)
	}
	s.give(dir)
	return s
}

func (s *Server) give(path string) {
	if s.owner != nil {
		require.NoError(s.t, os.Chown(path, int(s.owner.Uid), int(s.owner.Gid)))
	}
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(Program(program), args...)
	cmd.Dir = s.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"} // PGDATA and its kin must not lead elsewhere
	redistest.DieWithParent(cmd)
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Credential = s.owner
	cmd.SysProcAttr.Setpgid = true // so that Ctrl-C leaves the order of stopping to us
	return cmd
}

// startAfter runs the command that makes the data folder, and then the server.
func (s *Server) startAfter(create *exec.Cmd) {
	s.t.Helper()
	output, err := create.CombinedOutput()
	require.NoError(s.t, err, "%srun `make test`, which installs PostgreSQL, or set POSTGRES_BIN", output)
	for range 5 { // another test binary may take the port first
		s.port = redistest.FreePort(s.t)
		if err = s.run(); err == nil {
			break
		}
	}
	require.NoError(s.t, err)
}

// run returns once the process itself says that it takes connections.
func (s *Server) run() error {
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-k", "", "--fsync=off"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	cmd := s.command("postgres", args...)
	output, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		log.WriteString(lines.Text() + "\n")
		if strings.Contains(lines.Text(), "is ready to accept") {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			s.process = cmd
			return nil
		}
	}
	return fmt.Errorf("postgres did not start: %w\n%s", cmd.Wait(), &log)
}
