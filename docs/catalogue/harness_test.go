package main

import (
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/pgtest"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

const (
	patience = 30 * time.Second
	tick     = 50 * time.Millisecond
)

// TestMain lets the test binary stand in for the program, so that instances are real processes.
func TestMain(m *testing.M) {
	if os.Getenv("CATALOGUE_RUN_MAIN") != "" {
		main()
		return
	}
	redistest.Main(m)
}

// process is the address of a running HTTP server.
type process string

func freeAddress(t *testing.T) string { return fmt.Sprint("127.0.0.1:", redistest.FreePort(t)) }

// start runs cmd until the test ends, when SIGTERM must stop it cleanly.
func start(t *testing.T, cmd *exec.Cmd, addr, readyPath string) process {
	t.Helper()
	cmd.Stderr = t.Output()
	redistest.DieWithParent(cmd)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, cmd.Wait())
	})
	p := process(addr)
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, http.StatusOK, p.get(c, readyPath).status) })
	return p
}

// startPair runs two instances on one new database and one new Redis.
func startPair(t *testing.T) (a, b process, server *redistest.Server, db *sql.DB) {
	t.Helper()
	server = redistest.Start(t)
	dbURL := pgtest.Start(t).URL("postgres")
	db, err := sql.Open("pgx", dbURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	instance := func() process {
		addr := freeAddress(t)
		cmd := exec.Command(os.Args[0], "-listen", addr, "-db", dbURL, "-redis", "redis://"+server.Addr)
		cmd.Env = append(os.Environ(), "CATALOGUE_RUN_MAIN=1")
		return start(t, cmd, addr, "/metrics")
	}
	return instance(), instance(), server, db
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, tick)
}

type reply struct {
	status      int
	body, cache string
}

// send makes a request with headers of the form "Name: value", and also returns the reply's cookies in that form.
func (p process) send(t require.TestingT, method, path, body string, headers ...string) (_ reply, cookies []string) {
	request, err := http.NewRequest(method, "http://"+string(p)+path, strings.NewReader(body))
	require.NoError(t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	response, err := (&http.Client{Timeout: patience}).Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	for _, cookie := range response.Cookies() {
		cookies = append(cookies, "Cookie: "+cookie.Name+"="+cookie.Value)
	}
	return reply{response.StatusCode, strings.TrimSpace(string(text)), response.Header.Get("X-Cache")}, cookies
}

func (p process) do(t require.TestingT, method, path, body string, headers ...string) reply {
	got, _ := p.send(t, method, path, body, headers...)
	return got
}

func (p process) get(t require.TestingT, path string, headers ...string) reply {
	return p.do(t, "GET", path, "", headers...)
}

// metric returns the sum of a tiercache metric's series.
func (p process) metric(t require.TestingT, name string) (sum int) {
	matches := regexp.MustCompile(`(?m)^tiercache_`+name+`\{.*\} (\S+)$`).FindAllStringSubmatch(p.get(t, "/metrics").body, -1)
	require.NotEmpty(t, matches, "no metric %s", name)
	for _, match := range matches {
		value, err := strconv.Atoi(match[1])
		require.NoError(t, err)
		sum += value
	}
	return sum
}
