// Shed compares package shed with other concurrency limiters. docs/shedding.md has the results.
//
//	go run ./shed simulate   prints the table and writes the chart, using a fake clock
//	go run ./shed sockets    loads a CPU-bound server on loopback at twice its capacity
//	go run ./shed cost       measures the middleware's overhead for an admitted request
package main

import (
	"flag"
	"log"
	"time"
)

var (
	implementationPattern = flag.String("only", "", "run only the implementations whose names match this `regexp`")
	chartPath             = flag.String("chart", "../docs/shedding.svg", "the `file` to which simulate writes the chart")
	runDuration           = flag.Duration("time", 5*time.Second, "duration of each run of the sockets command")
	cpuPerRequest         = flag.Duration("work", 2*time.Millisecond, "CPU time of each request in the sockets command")
	loadFactor            = flag.Float64("load", 2, "request rate of the sockets command, as a multiple of the server's capacity")
)

func main() {
	flag.Parse()
	switch flag.Arg(0) {
	case "simulate":
		runOnFakeClock(runSimulations)
	case "sockets":
		benchmarkSockets()
	case "serve":
		runServer(flag.Arg(1), flag.Arg(2))
	case "cost":
		benchmarkOverhead()
	default:
		log.Fatal("usage: shed [flags] simulate|sockets|cost")
	}
}

func panicOnError(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}
