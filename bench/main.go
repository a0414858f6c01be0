// Bench measures this library and other rate limiters (its peers), in memory and on Redis servers
// that it starts on loopback. docs/performance.md has the results.
//
// The implementations in a table run alternately, and each printed value is the median of the
// repeats. The program panics if a decision is degraded or miscounted.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/gin-gonic/gin"
)

var (
	tablePattern          = flag.String("run", "", "run only the tables whose names match this `regexp`")
	implementationPattern = flag.String("only", "", "run only the implementations whose names match this `regexp`")
	runDuration           = flag.Duration("time", 300*time.Millisecond, "duration of each timed run")
	repeatCount           = flag.Int("repeats", 5, "number of runs of each implementation; slow tables use fewer")
	listOnly              = flag.Bool("list", false, "print the names of the tables and exit")
	cpuProfilePath        = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

// A table is one benchmark. Its run function measures each implementation and prints the results.
type table struct {
	name, description string
	run               func()
}

func main() {
	flag.Parse()
	gin.SetMode(gin.ReleaseMode)
	if *cpuProfilePath != "" {
		panicOnError(pprof.StartCPUProfile(must(os.Create(*cpuProfilePath))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s, %d CPUs, medians of %d runs of %v\n", runtime.Version(), runtime.NumCPU(), *repeatCount, *runDuration)
	pattern := must(regexp.Compile(*tablePattern))
	for _, tables := range [][]table{redisTables, memoryTables, httpTables, featureTables, serverTables} {
		for _, t := range tables {
			switch {
			case !pattern.MatchString(t.name):
			case *listOnly:
				fmt.Printf("%-18s %s\n", t.name, t.description)
			default:
				fmt.Printf("\n## %s: %s\n", t.name, t.description)
				t.run()
			}
		}
	}
}

// panicOnError panics instead of exiting, so that deferred calls stop the Redis servers.
func panicOnError(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}
