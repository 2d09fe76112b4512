// Command tiercache demonstrates the cache, and lets an operator invalidate, inspect
// and watch one, and check its Redis.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf16"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
)

// A command declares its own flags, and returns what runs once they are parsed.
type command struct {
	name, arguments, summary string
	define                   func(*pflag.FlagSet) func(context.Context, *invocation) error
}

var commands = []command{
	{"demo", "[--redis URL]", "Run plain cache-aside and tiercache side by side, on an embedded Redis or yours.", defineDemo},
	{"publish", "--redis URL --prefix P [--cache NAME] [KEY... | --all] [--tag TAG]",
		"Invalidate keys, tags or a whole cache. Without any of them, keys are read from standard input, one a line.", definePublish},
	{"inspect", "--redis URL --prefix P --cache NAME KEY", "Show what Redis holds for a key.", defineInspect},
	{"watch", "--redis URL --prefix P", "Show invalidations as they happen.", defineWatch},
	{"doctor", "--redis URL --prefix P", "Check that each Redis node suits the cache.", defineDoctor},
}

// An invocation is one run of a command.
type invocation struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	url, prefix string
	json        bool
	args        []string
}

func main() {
	redis.SetLogger(silent{}) // failures are reported once, as errors
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends it at once
	os.Exit(run(ctx, os.Args[1:], &invocation{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}))
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

func run(ctx context.Context, args []string, in *invocation) (exitCode int) {
	if err := dispatch(ctx, args, in); err != nil {
		in.note("tiercache: %s", strings.ReplaceAll(pipe.Redact(err).Error(), "\n", "; "))
		return 1
	}
	return 0
}

func dispatch(ctx context.Context, args []string, in *invocation) error {
	if len(args) == 0 || slices.Contains([]string{"help", "-h", "--help"}, args[0]) {
		in.say("Usage: tiercache COMMAND [--help]\n")
		for _, c := range commands {
			in.say("  %-8s %s", c.name, strings.SplitAfter(c.summary, ".")[0])
		}
		return nil
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == args[0] })
	if i < 0 {
		return fmt.Errorf("unknown command %.40q: see tiercache --help", args[0])
	}
	c, flags := commands[i], pflag.NewFlagSet(args[0], pflag.ContinueOnError)
	flags.StringVar(&in.url, "redis", "", "redis://, rediss:// or unix:// `URL` of a server or a cluster (default $"+urlVariable+")")
	flags.BoolVar(&in.json, "json", false, "print JSON")
	if c.name != "demo" {
		flags.StringVar(&in.prefix, "prefix", "", "the Prefix of the ClientConfig")
	}
	execute := c.define(flags)
	flags.Usage = func() {
		in.say("Usage: tiercache %s %s\n\n%s\n\n%s", c.name, c.arguments, c.summary, strings.TrimRight(flags.FlagUsages(), "\n"))
	}
	switch err := flags.Parse(args[1:]); {
	case errors.Is(err, pflag.ErrHelp):
		return nil
	case err != nil:
		return fmt.Errorf("%w (put -- before a key that starts with a dash)", err)
	case flags.NArg() > 0 && !strings.Contains(c.arguments, "KEY"):
		return fmt.Errorf("%s takes only flags: see tiercache %[1]s --help", c.name)
	}
	in.args = flags.Args()
	return execute(ctx, in)
}

// say and note print a line to standard output and standard error.
func (in *invocation) say(format string, args ...any)  { printLine(in.stdout, format, args) }
func (in *invocation) note(format string, args ...any) { printLine(in.stderr, format, args) }

// printLine escapes what a terminal could act on, in the way that JSON does.
func printLine(w io.Writer, format string, args []any) {
	var line strings.Builder
	for _, r := range fmt.Sprintf(format, args...) {
		if unicode.IsGraphic(r) || r == '\n' {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, _ = fmt.Fprintln(w, line.String()) // a closed pipe ends the process
}

func sayJSON[T any](in *invocation, v T) error {
	text, err := json.Marshal(v)
	if err == nil {
		in.say("%s", text)
	}
	return err
}

func checkName(flag, name string) error {
	if err := keyspace.CheckName(name); err != nil {
		return fmt.Errorf("--%s %w", flag, err)
	}
	return nil
}
