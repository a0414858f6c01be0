//go:toCoreRules ignore

// Capture prints what a release stores in Redis, and what that release reads from
// it later. 59546ef.jsonl is its output at that commit. To capture a release, copy
// this file into a checkout of it and run there: go run capture.go
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

const period = time.Minute

type rule struct {
	Algorithm    string
	N            int64
	Per, Lockout time.Duration
}

func (r rule) toCoreRules() []core.Rule {
	return []core.Rule{{Name: "r", Lockout: r.Lockout, Limit: map[string]core.Limit{
		"FixedWindow": core.FixedWindow(r.N, r.Per), "SlidingWindow": core.SlidingWindow(r.N, r.Per), "SlidingLog": core.SlidingLog(r.N, r.Per),
		"TokenBucket": core.TokenBucket(r.N, r.Per, r.N), "LeakyBucket": core.LeakyBucket(r.N, r.Per, r.N-1), "InFlight": core.InFlight(r.N),
		"DailyQuota": core.DailyQuota(r.N, time.UTC), "MonthlyQuota": core.MonthlyQuota(r.N, time.UTC),
	}[r.Algorithm]}}
}

type key struct {
	Name    string
	Value   []byte    `json:",omitempty"`
	Members [][]byte  `json:",omitempty"`
	Scores  []float64 `json:",omitempty"`
}

type reading struct {
	After                  time.Duration
	Reason                 string
	Remaining              int64
	RetryAfter, ResetAfter time.Duration
}

// A capture is one key's history, ending under Rule.
type capture struct {
	Name     string
	Rule     rule
	Now      time.Time
	Keys     []key
	Readings []reading
	limiter  *core.Limiter
}

var ctx = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *capture) advanceClock(d time.Duration) { c.Now = c.Now.Add(d) }

// charge makes a call for keyCount keys, the first of which is the one captured.
func (c *capture) charge(cost int64, keyCount int) *core.Reservation {
	checks := []core.Check{{Rule: "r", Key: "k", Cost: cost}}
	for len(checks) < keyCount {
		checks = append(checks, core.Check{Rule: "r", Key: fmt.Sprint(len(checks)), Cost: cost})
	}
	return must(c.limiter.Reserve(ctx, core.Request{Checks: checks}))
}

func (c *capture) chargeRepeatedly(callCount, keyCount int, interval time.Duration) {
	for range callCount {
		c.advanceClock(interval)
		c.charge(3, keyCount)
	}
}

func (c *capture) changeLimit(n int64, per time.Duration) {
	c.Rule.N = n
	c.Rule.Per = per
	must(0, c.limiter.SetRules(c.Rule.toCoreRules()))
}

// The names of the histories appear in the captured files, and tests select captures by them.
var histories = []struct {
	name string
	run  func(c *capture)
}{
	{"spent", func(c *capture) { c.charge(100, 1) }},
	{"lone calls", func(c *capture) { c.chargeRepeatedly(12, 1, 7_000_001*time.Microsecond); c.charge(40, 1) }},
	{"busy calls", func(c *capture) {
		c.advanceClock(400 * time.Millisecond)
		c.chargeRepeatedly(17, 8, 3_990_003*time.Microsecond)
		c.chargeRepeatedly(5, 8, 70*time.Millisecond)
		c.charge(40, 8)
	}},
	{"refund", func(c *capture) {
		r := c.charge(30, 1)
		c.chargeRepeatedly(3, 1, 2*time.Second)
		must(0, r.Refund(ctx))
	}},
	{"debt", func(c *capture) { r := c.charge(10, 1); c.advanceClock(time.Second); must(0, r.Settle(ctx, 250)) }},
	{"lock-out", func(c *capture) {
		c.Rule.Lockout = 2 * period
		c.changeLimit(100, period)
		c.charge(100, 1)
		c.charge(1, 1)
	}},
	{"lowered", func(c *capture) {
		c.charge(90, 1)
		c.advanceClock(5 * time.Second)
		c.changeLimit(10, period)
		c.charge(1, 1)
	}},
	{"lengthened", func(c *capture) {
		c.charge(50, 1)
		c.advanceClock(5 * time.Second)
		c.changeLimit(200, 2*period)
		c.chargeRepeatedly(2, 1, time.Second)
	}},
	{"shortened", func(c *capture) {
		c.charge(50, 1)
		c.advanceClock(5 * time.Second)
		c.changeLimit(100, period/2)
		c.chargeRepeatedly(2, 1, time.Second)
	}},
}

func main() {
	server := must(redistest.Launch())
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	for _, algorithm := range strings.Fields("FixedWindow SlidingWindow SlidingLog TokenBucket LeakyBucket DailyQuota MonthlyQuota InFlight") {
		for i, history := range histories {
			if algorithm == "InFlight" && i > 0 || strings.HasSuffix(algorithm, "Quota") && i > 5 {
				break
			}
			must(client.FlushAll(ctx).Result())
			c := &capture{Name: history.name, Rule: rule{algorithm, 100, period, 0}, Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
			store := core.NewRedisStore(client, core.AppClock(func() time.Time { return c.Now }))
			c.limiter = must(core.New(core.Config{Store: store, Rules: c.Rule.toCoreRules()}))
			history.run(c)
			for _, name := range slices.Sorted(slices.Values(must(client.Keys(ctx, "*{k}*").Result()))) {
				k := key{Name: name}
				k.Value, _ = client.Get(ctx, name).Bytes() // fails for a sorted set, which is read below
				for _, z := range client.ZRangeWithScores(ctx, name, 0, -1).Val() {
					k.Members = append(k.Members, []byte(z.Member.(string)))
					k.Scores = append(k.Scores, z.Score)
				}
				c.Keys = append(c.Keys, k)
			}
			for _, after := range []time.Duration{time.Second / 4, period / 3, period * 5 / 6, period * 3 / 2} {
				store := core.NewRedisStore(client, core.AppClock(func() time.Time { return c.Now.Add(after) }))
				d := must(must(core.New(core.Config{Store: store, Rules: c.Rule.toCoreRules()})).Peek(ctx, "r", "k"))
				c.Readings = append(c.Readings, reading{after, d.Reason.String(), d.Remaining, d.RetryAfter, d.ResetAfter})
			}
			must(0, json.NewEncoder(os.Stdout).Encode(c))
		}
	}
}
