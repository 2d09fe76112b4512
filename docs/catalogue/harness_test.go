package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
func startPair(t *testing.T) (a, b process, server *redistest.Server) {
	t.Helper()
	server = redistest.Start(t)
	dbFile := filepath.Join(t.TempDir(), "catalogue.db")
	instance := func() process {
		addr := freeAddress(t)
		cmd := exec.Command(os.Args[0], "-listen", addr, "-db", dbFile, "-redis", "redis://"+server.Addr)
		cmd.Env = append(os.Environ(), "CATALOGUE_RUN_MAIN=1")
		return start(t, cmd, addr, "/metrics")
	}
	return instance(), instance(), server
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, tick)
}

type reply struct {
	status      int
	body, cache string
}

func (p process) do(t require.TestingT, method, path, body string) reply {
	request, err := http.NewRequest(method, "http://"+string(p)+path, strings.NewReader(body))
	require.NoError(t, err)
	response, err := (&http.Client{Timeout: patience}).Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{response.StatusCode, strings.TrimSpace(string(text)), response.Header.Get("X-Cache")}
}

func (p process) get(t require.TestingT, path string) reply { return p.do(t, "GET", path, "") }

// metric returns the value of a tiercache metric, of which an instance has one series.
func (p process) metric(t require.TestingT, name string) float64 {
	match := regexp.MustCompile(`(?m)^tiercache_` + name + `\{.*\} (\S+)$`).FindStringSubmatch(p.get(t, "/metrics").body)
	require.NotNil(t, match, "no metric %s", name)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return value
}
