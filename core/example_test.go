package core_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// newLimiter keeps the examples short.
func newLimiter(rules ...core.Rule) *core.Limiter {
	limiter, err := core.New(core.Config{Rules: rules})
	if err != nil {
		log.Fatal(err)
	}
	return limiter
}

func Example() {
	limiter, err := core.New(core.Config{
		// To share usage between instances, add Store: core.NewRedisStore(client).
		Rules: []core.Rule{{Name: "user", Limit: core.SlidingWindow(2, time.Hour)}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		decision, err := limiter.Allow(context.Background(), "user", "uid:1001")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(decision.Allowed, decision.Remaining, decision.RetryAfter.Round(time.Hour))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 1h0m0s
}

func ExampleNew_validationErrors() {
	_, err := core.New(core.Config{Rules: []core.Rule{
		{Name: "user", Limit: core.FixedWindow(10, 0)},
		{Name: "site"},
	}})
	fmt.Println(err)
	// Output:
	// ratelimit: rule "user": Limit: FixedWindow(10, 0s): the period must be from 1ms to 366 days
	// ratelimit: rule "site": Limit: not set: use a constructor such as core.TokenBucket
}

func ExampleLimiter_AllowN() {
	limiter := newLimiter(core.Rule{Name: "upload", Limit: core.TokenBucket(10, time.Hour, 10)})
	for _, megabytes := range []int64{8, 5, 1, 11} {
		decision, _ := limiter.AllowN(context.Background(), "upload", "uid:1001", megabytes)
		fmt.Printf("%d MB: %v, %d remaining\n", megabytes, decision.Reason, decision.Remaining)
	}
	// Output:
	// 8 MB: allowed, 2 remaining
	// 5 MB: limit exceeded, 2 remaining
	// 1 MB: allowed, 1 remaining
	// 11 MB: cost can never fit the limit, 1 remaining
}

func ExampleLimiter_Wait() {
	limiter := newLimiter(core.Rule{Name: "vendor", Limit: core.LeakyBucket(1000, time.Second, 10)})
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for call := range 3 {
		// Wait returns core.ErrRefused if the queue is full or the request cannot be admitted before
		// the deadline.
		if decision, err := limiter.Wait(ctx, "vendor", "global"); err == nil && decision.Allowed {
			fmt.Println("call", call) // one call per millisecond
		}
	}
	// Output:
	// call 0
	// call 1
	// call 2
}

func ExampleLimiter_Take() {
	ctx := context.Background()
	limiter := newLimiter(
		core.Rule{Name: "site", Limit: core.FixedWindow(10, time.Hour)},
		core.Rule{Name: "user", Limit: core.FixedWindow(1, time.Hour)},
	)
	for range 2 {
		decision, _ := limiter.Take(ctx, core.Request{Checks: []core.Check{{Rule: "site", Key: "global"}, {Rule: "user", Key: "uid:1001"}}})
		fmt.Println(decision.Rule, decision.Reason)
	}
	site, _ := limiter.Peek(ctx, "site", "global")
	fmt.Println("the site has", site.Remaining, "remaining")
	// Output:
	// user allowed
	// user limit exceeded
	// the site has 9 remaining
}

func ExampleLimiter_Peek() {
	limiter := newLimiter(core.Rule{Name: "user", Limit: core.FixedWindow(5, time.Hour)})
	for range 2 {
		decision, _ := limiter.Peek(context.Background(), "user", "uid:1001")
		fmt.Println(decision.Remaining, "of", decision.Limit)
	}
	// Output:
	// 5 of 5
	// 5 of 5
}

func ExampleLimiter_SetRules() {
	ctx := context.Background()
	limiter := newLimiter(core.Rule{Name: "user", Limit: core.FixedWindow(10, time.Hour)})
	before, _ := limiter.AllowN(ctx, "user", "uid:1001", 10)
	if err := limiter.SetRules([]core.Rule{{Name: "user", Limit: core.FixedWindow(25, time.Hour)}}); err != nil {
		log.Fatal(err)
	}
	after, _ := limiter.Peek(ctx, "user", "uid:1001")
	fmt.Println(before.Remaining, after.Remaining)
	// Output: 0 15
}

// Only failed logins count. Each attempt is charged first, so concurrent attempts cannot
// exceed the limit.
func ExampleReservation_Refund() {
	ctx := context.Background()
	limiter := newLimiter(core.Rule{Name: "login", Limit: core.SlidingLog(2, time.Hour)})
	for _, password := range []string{"correct", "correct", "wrong", "wrong", "correct"} {
		attempt, err := limiter.Reserve(ctx, core.Request{Checks: []core.Check{{Rule: "login", Key: "uid:1001"}}})
		if err != nil {
			log.Fatal(err)
		}
		if attempt.Allowed && password == "correct" {
			_ = attempt.Refund(ctx)
		}
		fmt.Println(password, attempt.Reason)
	}
	// Output:
	// correct allowed
	// correct allowed
	// wrong allowed
	// wrong allowed
	// correct limit exceeded
}

// Reserve an estimated cost, and settle the actual cost when it is known.
func ExampleReservation_Settle() {
	ctx := context.Background()
	limiter := newLimiter(core.Rule{Name: "tokens", Limit: core.SlidingWindow(10_000, time.Hour)})
	estimate, err := limiter.Reserve(ctx, core.Request{Checks: []core.Check{{Rule: "tokens", Key: "uid:1001", Cost: 4000}}})
	if err != nil {
		log.Fatal(err)
	}
	if err := estimate.Settle(ctx, 1234); err != nil {
		log.Print(err)
	}
	decision, _ := limiter.Peek(ctx, "tokens", "uid:1001")
	fmt.Println(estimate.Remaining, decision.Remaining)
	// Output: 6000 8766
}

func ExampleInFlight() {
	ctx := context.Background()
	limiter := newLimiter(core.Rule{Name: "export", Limit: core.InFlight(1)})
	job, err := limiter.Reserve(ctx, core.Request{Checks: []core.Check{{Rule: "export", Key: "uid:1001"}}})
	if err != nil {
		log.Fatal(err)
	}
	during, _ := limiter.Peek(ctx, "export", "uid:1001")
	_ = job.Release(ctx) // usually deferred
	after, _ := limiter.Peek(ctx, "export", "uid:1001")
	fmt.Println(job.Allowed, during.Allowed, after.Allowed)
	// Output: true false true
}

func ExampleDailyQuota() {
	limiter := newLimiter(core.Rule{Name: "reports", Limit: core.DailyQuota(100, time.FixedZone("CST", 8*60*60))})
	decision, _ := limiter.Allow(context.Background(), "reports", "uid:1001")
	fmt.Println(decision.Remaining, "remaining in this", decision.Window) // ResetAfter is the time until midnight in that zone
	// Output: 99 remaining in this 24h0m0s
}

func ExampleRule_plans() {
	limiter := newLimiter(core.Rule{
		Name:  "user",
		Limit: core.SlidingWindow(10, time.Hour),
		Plans: map[string]core.Limit{"pro": core.SlidingWindow(100, time.Hour), "staff": core.Unlimited()},
	})
	for _, plan := range []string{"free", "pro"} { // usage carries over
		decision, _ := limiter.Take(context.Background(), core.Request{Plan: plan, Checks: []core.Check{{Rule: "user", Key: "uid:1001"}}})
		fmt.Println(plan, decision.Remaining, "of", decision.Limit)
	}
	// Output:
	// free 9 of 10
	// pro 98 of 100
}

func ExampleRule_schedule() {
	saleStart := time.Now().Add(-time.Hour)
	limiter := newLimiter(core.Rule{
		Name:  "checkout",
		Limit: core.FixedWindow(100, time.Minute),
		Schedule: []core.Range{ // the first matching range applies
			{When: core.Between(saleStart, saleStart.Add(2*time.Hour)), Limit: core.FixedWindow(5, time.Minute)},
			{When: core.EveryDay("22:00", "06:00", time.UTC), Limit: core.Unlimited()},
		},
	})
	decision, _ := limiter.Allow(context.Background(), "checkout", "uid:1001")
	fmt.Println(decision.Limit)
	// Output: 5
}

func ExampleRule_lockout() {
	ctx := context.Background()
	limiter := newLimiter(core.Rule{Name: "login", Limit: core.SlidingLog(1, time.Hour), Lockout: 24 * time.Hour})
	attemptLogin := func() {
		decision, _ := limiter.Allow(ctx, "login", "ip:192.0.2.1")
		fmt.Println(decision.Reason, decision.RetryAfter)
	}
	attemptLogin()
	attemptLogin()
	if err := limiter.Reset(ctx, "login", "ip:192.0.2.1"); err != nil {
		log.Fatal(err)
	}
	attemptLogin()
	// Output:
	// allowed 0s
	// locked out 24h0m0s
	// allowed 0s
}

func ExampleRule_shadow() {
	limiter := newLimiter(core.Rule{Name: "trial", Limit: core.FixedWindow(1, time.Hour), Shadow: true})
	limiter.Observe(core.Observer{Decision: func(decision core.Decision) {
		if decision.Shadow && !decision.Allowed {
			fmt.Println(decision.Rule, "would have rejected", decision.Key)
		}
	}})
	for range 2 {
		decision, _ := limiter.Allow(context.Background(), "trial", "uid:1001")
		fmt.Println(decision.Allowed)
	}
	// Output:
	// true
	// trial would have rejected uid:1001
	// true
}
