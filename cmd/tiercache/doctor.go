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
			if _, clustered := rdb.(*redis.ClusterClient); clustered && namesOneServer(in.address()) {
				findings = append(findings, l2.Finding{Node: "cluster", Check: "client", Status: l2.Warning,
					Detail: "the URL names one node of a cluster, on which a plain Client fails; these checks used a ClusterClient"})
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

func namesOneServer(address string) bool {
	_, err := redis.ParseURL(address) // which refuses the options of a cluster or of Sentinel
	return err == nil
}

func printFindings(in *invocation, findings []l2.Finding) {
	for i, f := range findings {
		if i == 0 || f.Node != findings[i-1].Node {
			in.say("%s", f.Node)
		}
		in.say("  %-8s %-18s %s", f.Status, f.Check, f.Detail)
	}
}
