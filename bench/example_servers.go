package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var serverTables = []table{{"wrk", "the example servers, 256 connections", benchmarkExampleServers}}

// benchmarkExampleServers runs wrk against each example server. It raises the example's limits, so
// that every request is counted and served.
func benchmarkExampleServers() {
	if _, err := exec.LookPath("wrk"); err != nil {
		fmt.Println("skipped:", err)
		return
	}
	dir := must(os.MkdirTemp("", "bench"))
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-o", dir, "./example/gin", "./example/stdlib")
	build.Dir = ".."
	build.Stderr = os.Stderr
	panicOnError(build.Run())
	rulesPath := filepath.Join(dir, "rules.yaml")
	source := must(os.ReadFile("../example/rules.yaml"))
	panicOnError(os.WriteFile(rulesPath, regexp.MustCompile(`\d+/(s|min)\b`).ReplaceAll(source, []byte("100000000/$1")), 0o600))
	backend := startRedis()
	defer backend.close()

	var implementations []implementation
	for _, name := range []string{"stdlib", "gin"} {
		for _, store := range [][2]string{{"memory", ""}, {"Redis", backend.servers[0].Addr}} {
			implementations = append(implementations, implementation{"ours, " + name + ", " + store[0], func() []float64 {
				return measureServer(exec.Command(filepath.Join(dir, name), "-addr", "127.0.0.1:0", "-rules", rulesPath, "-redis", store[1]))
			}})
		}
	}
	runComparisonAtMost(1, []column{{title: "requests/s: no limiter"}, {title: "one rule"}, {title: "three rules"}}, implementations...)
}

// measureServer starts server and returns its requests per second on routes with no rule, one rule
// and three rules.
func measureServer(server *exec.Cmd) (requestRates []float64) {
	output := must(server.StdoutPipe())
	panicOnError(server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	url := regexp.MustCompile(`http://[\d.]+:\d+`).FindString(must(bufio.NewReader(output).ReadString('\n')))

	for _, path := range []string{"/healthz", "/api/test", "/v1/orders"} {
		duration := fmt.Sprintf("%.0fs", max(runDuration.Seconds(), 1))
		report := string(must(exec.Command("wrk", "-t1", "-c256", "-d", duration, "-H", "X-User: 1001", url+path).Output()))
		if strings.Contains(report, "Non-2xx") {
			panicOnError(errors.New(report))
		}
		requestRates = append(requestRates, must(strconv.ParseFloat(regexp.MustCompile(`Requests/sec: *([\d.]+)`).FindStringSubmatch(report)[1], 64)))
	}
	metrics := must(http.Get(url + "/metrics"))
	defer metrics.Body.Close()
	if regexp.MustCompile(`degraded.*\} [1-9]`).Match(must(io.ReadAll(metrics.Body))) {
		panicOnError(errDegraded)
	}
	return requestRates
}
