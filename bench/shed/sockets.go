package main

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/testutil/loadsim"
	"github.com/ratelimit/ratelimit/middleware"
	"github.com/ratelimit/ratelimit/shed"
)

// warmUp is the time at the start of each run that is excluded from the results.
const warmUp = time.Second

func consumeCPU(rounds int) (sum [sha256.Size]byte) {
	for range rounds {
		sum = sha256.Sum256(sum[:])
	}
	return sum
}

// runServer is the main function of the server process. It prints the server's address, and returns
// when standard input is closed.
func runServer(name, roundsArgument string) {
	rounds := must(strconv.Atoi(roundsArgument))
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%x", consumeCPU(rounds)) })
	limited := middleware.Shed(shed.New(shed.Config{}))(handler)
	if name != shedName {
		implementations := selectImplementations()
		admit := implementations[slices.IndexFunc(implementations, func(impl implementation) bool { return impl.name == name })].build(runtime.GOMAXPROCS(0))
		limited = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			done := admit("")
			if done == nil {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			defer done()
			handler(w, r)
		})
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr())
	go func() { panicOnError(http.Serve(listener, limited)) }()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// withServer starts a server process with half of the CPUs, calls use with its URL, and stops it.
func withServer(name string, rounds int, use func(url string)) {
	cmd := exec.Command(must(os.Executable()), "serve", name, strconv.Itoa(rounds))
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", max(1, runtime.NumCPU()/2)))
	cmd.Stderr = os.Stderr
	input := must(cmd.StdinPipe())
	output := must(cmd.StdoutPipe())
	panicOnError(cmd.Start())
	defer func() {
		panicOnError(input.Close())
		panicOnError(cmd.Wait())
	}()
	address, _, err := bufio.NewReader(output).ReadLine()
	panicOnError(err)
	use("http://" + string(address))
}

func newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 10_000}, Timeout: 4 * *runDuration}
}

func sendRequest(client *http.Client, url string) (served bool) {
	response := must(client.Get(url))
	defer response.Body.Close()
	must(io.Copy(io.Discard, response.Body))
	return response.StatusCode == http.StatusOK
}

// measureCapacity returns the number of requests per second that the server can complete.
func measureCapacity(url string) float64 {
	var served atomic.Int64
	var callers sync.WaitGroup
	client := newClient()
	start := time.Now()
	for range 4 * runtime.NumCPU() {
		callers.Go(func() {
			for time.Since(start) < 2*warmUp {
				sendRequest(client, url)
				served.Add(1)
			}
		})
	}
	callers.Wait()
	return float64(served.Load()) / time.Since(start).Seconds()
}

// runOpenLoop sends requests as a Poisson process with a mean of rate per second. It measures each
// latency from the request's scheduled send time.
func runOpenLoop(url string, rate float64) loadsim.Log {
	var log loadsim.Log
	random := rand.New(rand.NewPCG(1, 1))
	for due := time.Duration(0); due < *runDuration; due += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		log = append(log, loadsim.Request{SentAt: due})
	}
	var calls sync.WaitGroup
	client := newClient()
	start := time.Now()
	for i := range log {
		r := &log[i]
		time.Sleep(r.SentAt - time.Since(start))
		calls.Go(func() {
			r.Rejected = !sendRequest(client, url)
			r.Latency = time.Since(start) - r.SentAt
		})
	}
	calls.Wait()
	return log
}

func benchmarkSockets() {
	const calibrationRounds = 1_000_000
	start := time.Now()
	consumeCPU(calibrationRounds)
	rounds := int(calibrationRounds * *cpuPerRequest / time.Since(start))

	var capacity float64
	withServer(unlimited.name, rounds, func(url string) { capacity = measureCapacity(url) })
	fmt.Printf("Capacity: %.0f requests per second. Throughput, p99 latency and rejections at %v times the capacity:\n", capacity, *loadFactor)
	for _, impl := range selectImplementations() {
		withServer(impl.name, rounds, func(url string) {
			log := runOpenLoop(url, *loadFactor*capacity)
			measured := log.SentBetween(warmUp, *runDuration)
			fmt.Printf("%-18s %3.0f%%, %-7s %3.0f%%\n", impl.name,
				100*log.Throughput(warmUp, *runDuration)/capacity, formatLatency(measured.P99().Seconds()), 100*measured.RejectedFraction())
		})
	}
}
