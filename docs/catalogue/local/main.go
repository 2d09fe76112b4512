// Local runs two instances of the catalogue on a PostgreSQL and a Redis of their own,
// until it is interrupted. Run it from the catalogue's folder.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testkit/pgtest"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func main() {
	a := flag.String("a", "127.0.0.1:8081", "address of the first instance")
	b := flag.String("b", "127.0.0.1:8082", "address of the second instance")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, func(db string) {
		fmt.Printf("Serving on http://%s and http://%s. Ctrl-C stops everything.\nTo change rows by hand: psql '%s'\n", *a, *b, db)
	}, *a, *b)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run calls ready with the database's URL once every instance is listening.
func run(ctx context.Context, ready func(db string), addresses ...string) error {
	dir, err := os.MkdirTemp("", "catalogue")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program := filepath.Join(dir, "catalogue")
	output, err := exec.CommandContext(ctx, "go", "build", "-o", program, "github.com/tiercache/tiercache/docs/catalogue").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building the catalogue: %w\n%s", err, output)
	}

	servers := new(redistest.Scope)
	defer servers.Close()
	db, redis := pgtest.Start(servers).URL("postgres"), "redis://"+redistest.Start(servers).Addr

	instances, running := errgroup.WithContext(ctx)
	for _, address := range addresses {
		cmd := exec.CommandContext(running, program, "-listen", address, "-db", db, "-redis", redis)
		cmd.Stderr = os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		redistest.DieWithParent(cmd)
		instances.Go(cmd.Run)
	}
	for _, address := range addresses {
		awaitListener(running, address)
	}
	if running.Err() == nil {
		ready(db)
	}
	if err := instances.Wait(); ctx.Err() == nil {
		return fmt.Errorf("an instance stopped: %w", err)
	}
	return nil
}

func awaitListener(ctx context.Context, address string) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			_ = conn.Close()
			return
		}
	}
}
