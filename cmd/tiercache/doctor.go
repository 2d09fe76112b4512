package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"

	"github.com/tiercache/tiercache/l2"
)

func defineDoctor(*pflag.FlagSet) func(context.Context, *invocation) error {
	return func(ctx context.Context, in *invocation) error {
		return in.withRedis(ctx, func(rdb redis.UniversalClient) error {
			findings, err := l2.Diagnose(ctx, rdb, in.prefix)
			if err != nil {
				return err
			}
			if in.json {
				err = sayJSON(in, findings)
			} else {
				printFindings(in, findings)
			}
			if i := slices.IndexFunc(findings, func(f l2.Finding) bool { return f.Status == l2.Failure }); i >= 0 {
				return fmt.Errorf("%s failed on %s: %s", findings[i].Check, findings[i].Node, findings[i].Detail)
			}
			return err
		})
	}
}

func printFindings(in *invocation, findings []l2.Finding) {
	for i, f := range findings {
		if i == 0 || f.Node != findings[i-1].Node {
			in.say("%s", f.Node)
		}
		in.say("  %-8s %-18s %s", f.Status, f.Check, f.Detail)
	}
}
