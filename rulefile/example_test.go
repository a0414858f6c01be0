package rulefile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/rulefile"
)

func ExampleParse() {
	rules, err := rulefile.Parse("rules.yaml", []byte(`
rules:
  user:
    algorithm: sliding-window
    limit: 100/min
    plans:
      pro: 10,000 per hour
`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(rules[0].Limit, rules[0].Plans["pro"])

	_, err = rulefile.Parse("rules.yaml", []byte(`rules: {user: {algorithm: sliding-window, limit: 100}}`))
	fmt.Println(err)
	// Output:
	// SlidingWindow(100, 1m0s) SlidingWindow(10000, 1h0m0s)
	// rules.yaml:1: rule "user": limit: "100": the limit needs a period, such as 100/s or 100/min
}

func ExampleWatch() {
	const path = "testdata/every-field.yaml"
	rules, err := rulefile.Load(path)
	if err != nil {
		log.Fatal(err)
	}
	lim, err := core.New(core.Config{Rules: rules})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := rulefile.Watch(ctx, lim, path); err != nil {
		fmt.Println(err)
		return
	}

	d, err := lim.Allow(ctx, "login", "ip:192.0.2.1")
	fmt.Println(d.Allowed, d.Remaining, err)
	// Output: true 4 <nil>
}
