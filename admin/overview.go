package admin

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/admin/internal/activity"
	"github.com/ratelimit/ratelimit/core"
)

// maxListedKeys is the maximum length of each list of keys.
const maxListedKeys = 10

// probeKey is passed to Peek to read the store's health and a schedule's active limit.
// It is never charged.
const probeKey = "admin:probe"

// An overview summarizes the activity of this process during the last activity.Window.
type overview struct {
	Host   string        `json:"host"`
	Time   time.Time     `json:"time"`
	Window seconds       `json:"window_seconds"`
	Store  storeHealth   `json:"store"`
	Rules  []ruleSummary `json:"rules"`
	// RulesError is the error of the last rules reload, if that reload failed.
	RulesError   string           `json:"rules_error,omitempty"`
	MostRejected []keySummary     `json:"most_refused"`
	MostAllowed  []keySummary     `json:"heaviest"`
	Shedders     []shedderSummary `json:"shedders,omitempty"`
}

type ruleSummary struct {
	Name     string            `json:"name"`
	Limit    string            `json:"limit"`
	Plans    map[string]string `json:"plans,omitempty"`
	Schedule *scheduleSummary  `json:"schedule,omitempty"`
	Lockout  seconds           `json:"lockout_seconds,omitempty"`
	Shadow   bool              `json:"shadow,omitempty"`
	// OnFailure has the same values as on-failure in a rules file.
	OnFailure string      `json:"on_failure"`
	Allowed   countSeries `json:"allowed"`
	Rejected  countSeries `json:"refused"`
	// Sampled is true if Allowed or Rejected is estimated from a sample.
	Sampled bool `json:"sampled,omitempty"`
}

// A scheduleSummary has the limit that is active now for a request without a plan.
type scheduleSummary struct {
	RangeCount int     `json:"ranges"`
	Limit      *int64  `json:"limit_now"` // nil if unlimited
	Window     seconds `json:"window_now_seconds"`
	// IsInFlight is true if Limit counts concurrent requests, and so has no Window.
	IsInFlight bool `json:"-"`
}

// A keySummary is one row of a list of keys. Reason, Used and Limit are those of the
// key's last recorded decision.
type keySummary struct {
	Rule      string      `json:"rule"`
	Key       string      `json:"key"`
	Truncated bool        `json:"cut,omitempty"`
	Count     countSeries `json:"count"`
	Reason    string      `json:"reason,omitempty"`
	Shadow    bool        `json:"shadow,omitempty"`
	Used      int64       `json:"used"`
	Limit     *int64      `json:"limit"` // nil if unlimited
	LastSeen  time.Time   `json:"last_seen"`
}

type shedderSummary struct {
	Name      string `json:"name"`
	Limit     int    `json:"limit"`
	InFlight  int    `json:"in_flight"`
	CPUBound  bool   `json:"cpu_bound"`
	Shadow    bool   `json:"shadow"`
	Admitted  int64  `json:"admitted"`
	Shed      int64  `json:"shed"`
	WouldShed int64  `json:"would_shed"`
}

var failurePolicyNames = map[core.FailurePolicy]string{core.FailLocal: "local", core.FailAllow: "allow", core.FailDeny: "deny"}

// buildOverview summarizes all rules. If ruleFilter is not empty, the lists of keys
// include only the rule with that name.
func (h *handler) buildOverview(ctx context.Context, rules []core.Rule, ruleFilter string) overview {
	host, _ := os.Hostname() // the page omits an empty host name
	summary := overview{
		Host:         host,
		Time:         time.Now().UTC(),
		Window:       toSeconds(activity.Window),
		MostRejected: []keySummary{}, // JSON must have [] instead of null
		MostAllowed:  []keySummary{},
		Shedders:     h.summarizeShedders(),
	}
	var degradedCount int64
	for _, rule := range rules {
		allowed, rejected := h.tracker.RuleStats(rule.Name)
		summary.Rules = append(summary.Rules, h.summarizeRule(ctx, rule, allowed, rejected))
		degradedCount += allowed.Degraded.Total() + rejected.Degraded.Total()
		if ruleFilter == "" || ruleFilter == rule.Name {
			summary.MostRejected = mergeTopKeys(summary.MostRejected, rule, rejected.Keys)
			summary.MostAllowed = mergeTopKeys(summary.MostAllowed, rule, allowed.Keys)
		}
	}
	summary.Store = h.getStoreHealth(ctx, rules, degradedCount)
	if err := h.tracker.ReloadError(); err != nil {
		summary.RulesError = err.Error()
	}
	return summary
}

func (h *handler) summarizeRule(ctx context.Context, rule core.Rule, allowed, rejected activity.OutcomeStats) ruleSummary {
	plans := map[string]string{}
	for name, limit := range rule.Plans {
		plans[name] = limit.String()
	}
	return ruleSummary{
		Name:      rule.Name,
		Limit:     rule.Limit.String(),
		Plans:     plans,
		Schedule:  h.summarizeSchedule(ctx, rule),
		Lockout:   toSeconds(rule.Lockout),
		Shadow:    rule.Shadow,
		OnFailure: failurePolicyNames[rule.OnFailure],
		Allowed:   countSeries(allowed.Counts),
		Rejected:  countSeries(rejected.Counts),
		Sampled:   allowed.Sampled || rejected.Sampled,
	}
}

// summarizeSchedule returns nil if rule has no schedule.
func (h *handler) summarizeSchedule(ctx context.Context, rule core.Rule) *scheduleSummary {
	if len(rule.Schedule) == 0 {
		return nil
	}
	decision, err := h.limiter.Peek(ctx, rule.Name, probeKey)
	if err != nil {
		return nil // a reload has just removed the rule, or the client has disconnected
	}
	return &scheduleSummary{
		RangeCount: len(rule.Schedule),
		Limit:      toOptionalLimit(decision.Limit),
		Window:     toSeconds(decision.Window),
		IsInFlight: decision.IsInFlight(),
	}
}

// mergeTopKeys adds ruleKeys to topKeys, and returns the maxListedKeys keys with the
// highest counts, in descending order.
func mergeTopKeys(topKeys []keySummary, rule core.Rule, ruleKeys []activity.KeyStats) []keySummary {
	for _, stats := range ruleKeys {
		topKeys = append(topKeys, keySummary{
			Rule:      rule.Name,
			Key:       formatKey(stats.Key),
			Truncated: stats.Truncated,
			Count:     countSeries(stats.Counts),
			Reason:    formatReason(stats.Last.Reason),
			Shadow:    rule.Shadow,
			Used:      stats.Last.Used,
			Limit:     toOptionalLimit(stats.Last.Limit),
			LastSeen:  stats.Last.At.UTC(),
		})
	}
	slices.SortFunc(topKeys, func(a, b keySummary) int {
		return cmp.Or(cmp.Compare(b.Count.Total(), a.Count.Total()), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key))
	})
	return topKeys[:min(len(topKeys), maxListedKeys)]
}

func (h *handler) summarizeShedders() []shedderSummary {
	var summaries []shedderSummary
	for _, name := range slices.Sorted(maps.Keys(h.config.Shedders)) {
		stats := h.config.Shedders[name].Stats()
		summaries = append(summaries, shedderSummary{
			Name:      name,
			Limit:     stats.Limit,
			InFlight:  stats.InFlight,
			CPUBound:  stats.CPUBound,
			Shadow:    stats.Shadow,
			Admitted:  stats.Admitted,
			Shed:      stats.Shed,
			WouldShed: stats.WouldShed,
		})
	}
	return summaries
}
