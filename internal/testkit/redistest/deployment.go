package redistest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Deployment is a Server, a Cluster or a Sentinel group.
type Deployment interface {
	// Options has what it takes to connect, and defaults otherwise.
	Options() *redis.UniversalOptions
	// Primaries returns the servers that take writes now.
	Primaries() []*Server
}

// Options implements Deployment.
func (s *Server) Options() *redis.UniversalOptions {
	return &redis.UniversalOptions{Addrs: []string{s.Addr}}
}

// Primaries implements Deployment.
func (s *Server) Primaries() []*Server { return []*Server{s} }

// Connect returns a new client, which is closed when the test ends.
func Connect(t T, d Deployment, changes ...func(*redis.UniversalOptions)) redis.UniversalClient {
	options := d.Options()
	for _, change := range changes {
		change(options)
	}
	return closing(t, redis.NewUniversalClient(options))
}

// Prefix returns a key prefix that no other test uses.
func Prefix() string { return "t" + rand.Text()[:10] }

// Main is the body of a TestMain. It stops the shared deployments at the end.
func Main(m *testing.M) {
	redis.SetLogger(quiet{})
	m.Run()
	wholeRun.Close()
}

// The deployments that a package's tests share. Such tests keep to a Prefix, and do
// the servers no harm.
var (
	SharedServer  = sync.OnceValue(func() *Server { return Start(wholeRun) })
	SharedCluster = sync.OnceValue(func() *Cluster { return StartCluster(wholeRun, 0) })
)

// OnBoth runs a test on the shared server and on the shared cluster.
func OnBoth(t *testing.T, test func(*testing.T, Deployment)) {
	t.Run("standalone", func(t *testing.T) { test(t, SharedServer()) })
	t.Run("cluster", func(t *testing.T) { test(t, SharedCluster()) })
}

var wholeRun = new(Scope)

// Scope is a T for what outlives one test, or is no test. A failure panics.
type Scope struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper implements T.
func (*Scope) Helper() {}

// FailNow implements T.
func (*Scope) FailNow() { panic("a Redis deployment failed") }

// Errorf implements T.
func (*Scope) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format, args...) }

// Cleanup implements T.
func (s *Scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Close runs the cleanups, last first.
func (s *Scope) Close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.cleanups = nil
}

// quiet keeps go-redis from logging the faults that tests cause on purpose.
type quiet struct{}

func (quiet) Printf(context.Context, string, ...any) {}
