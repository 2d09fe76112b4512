// Command bench runs tiercache beside other Go caches, on real Redis servers that it
// starts. It prints samples in the format that benchstat reads, and can rewrite the
// table, the charts and the raw rows of docs/performance.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"time"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

var (
	only    = flag.String("run", "", "run only the scenarios that match this regular expression")
	rounds  = flag.Int("rounds", 3, "samples of each library in each scenario")
	slice   = flag.Duration("slice", 100*time.Millisecond, "length of one sample")
	traces  = flag.String("traces", "", "folder with web12.trace.xz and orm-busy.trace.xz")
	docs    = flag.String("docs", "", "folder whose performance.md, performance.csv and charts are to be rewritten")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this file")

	ctx = context.Background() // for the calls that set a scenario up
)

// A scenario is one job, given to each library that can do it.
type scenario struct {
	name string
	run  func(*trial)
}

func main() {
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}
	if *profile != "" {
		must(pprof.StartCPUProfile(got(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	servers := new(redistest.Scope)
	defer servers.Close()
	deployments := []deployment{{"standalone", redistest.Start(servers)}, {"cluster", redistest.StartCluster(servers, 0)}}

	var results []*series
	for _, scenarios := range [][]scenario{
		l1Scenarios(deployments[0]), l2Scenarios(deployments), coherenceScenarios(deployments), fleetScenarios(),
		serviceScenarios(deployments[0]), hitRatioScenarios(), memoryScenarios(), featureScenarios(deployments[0]),
	} {
		for _, s := range scenarios {
			if wanted.MatchString(s.name) {
				t, start := &trial{name: s.name}, time.Now()
				s.run(t)
				t.Close()
				fmt.Fprintf(os.Stderr, "%5.1f s  %s\n", time.Since(start).Seconds(), s.name)
				results = append(results, t.series...)
				for _, d := range deployments {
					for _, server := range d.Primaries() {
						server.Do("flushall")
					}
				}
			}
		}
	}
	fmt.Fprint(os.Stderr, table(results))
	if *docs != "" {
		rewriteDocs(*docs, results)
	}
}

type deployment struct {
	name string
	redistest.Deployment
}

// must ends the run, since a figure from a failed call would mean nothing.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func expectThat(ok bool, otherwise string) {
	if !ok {
		panic(otherwise)
	}
}

func expect(want int) func(found int, err error) {
	return func(found int, err error) {
		must(err)
		if found != want {
			panic(fmt.Sprint("found ", found, " of ", want))
		}
	}
}

func got[T any](v T, err error) T {
	must(err)
	return v
}
