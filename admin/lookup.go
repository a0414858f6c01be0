package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// A keyStatus is the result of a lookup: the status of one key under each rule that
// the query selects.
type keyStatus struct {
	Key string `json:"key"`
	// Stored is true if any rule has usage, a lockout or a block for the key.
	Stored bool         `json:"stored"`
	Rules  []ruleStatus `json:"rules"`
	// Similar lists recent keys that contain Key as a substring. The operator may have
	// omitted a prefix such as "uid:", or entered one part of a key made by Combine.
	Similar []string `json:"similar,omitempty"`
}

// A ruleStatus is the decision that one rule would make now for a request with a
// cost of 1.
type ruleStatus struct {
	Rule    string `json:"rule"`
	Stored  bool   `json:"stored"`
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason,omitempty"`
	Shadow  bool   `json:"shadow,omitempty"`
	Used    int64  `json:"used"`
	Limit   *int64 `json:"limit"` // nil if unlimited
	// LimitFrom is the source of Limit, as one of the limitFrom constants.
	LimitFrom  string  `json:"limit_from"`
	RetryAfter seconds `json:"retry_after_seconds,omitempty"`
	ResetAfter seconds `json:"reset_after_seconds,omitempty"`
	// RecentRejections counts only the rejections in this process.
	RecentRejections countSeries `json:"recent_refusals"`
	// Degraded is true if Redis was failing and the rule's failure policy decided.
	Degraded bool `json:"degraded,omitempty"`

	window time.Duration // the limit's window, for pageData.DefaultBlockRule
}

const (
	limitFromRule        = "rule"
	limitFromPlan        = "plan"
	limitFromLastRequest = "last request"
)

func (h *handler) lookUpKey(ctx context.Context, q query) (*keyStatus, error) {
	result := &keyStatus{Key: formatKey(q.key), Similar: h.findSimilarKeys(q)}
	for _, rule := range q.rules {
		status, err := h.getRuleStatus(ctx, rule, q.key, q.plan)
		if err != nil {
			return nil, fmt.Errorf("the key could not be looked up: %w", err)
		}
		result.Stored = result.Stored || status.Stored
		result.Rules = append(result.Rules, status)
	}
	return result, nil
}

// findSimilarKeys returns up to maxListedKeys tracked keys that contain q.key,
// formatted for display, shortest first.
func (h *handler) findSimilarKeys(q query) []string {
	var keys []string
	for _, rule := range q.rules {
		allowed, rejected := h.tracker.RuleStats(rule.Name)
		for _, tracked := range slices.Concat(allowed.Keys, rejected.Keys) {
			if tracked.Key != q.key && !tracked.Truncated && strings.Contains(tracked.Key, q.key) {
				keys = append(keys, formatKey(tracked.Key))
			}
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	keys = slices.Compact(keys)
	return keys[:min(len(keys), maxListedKeys)]
}

func (h *handler) getRuleStatus(ctx context.Context, rule core.Rule, key, plan string) (ruleStatus, error) {
	used, err := h.limiter.Usage(ctx, rule.Name, key)
	if err != nil {
		return ruleStatus{}, err
	}
	decision, err := h.limiter.PeekPlan(ctx, rule.Name, key, plan)
	if err != nil {
		return ruleStatus{}, err
	}
	rejections, last := h.tracker.KeyStats(rule.Name, key)
	status := ruleStatus{
		Rule:             rule.Name,
		Stored:           used > 0 || isBlockedOrLockedOut(decision.Reason),
		Shadow:           rule.Shadow,
		LimitFrom:        limitFromRule,
		RecentRejections: countSeries(rejections),
		Degraded:         decision.Degraded,
		window:           decision.Window,
	}
	switch {
	case slices.Contains(listPlanNames([]core.Rule{rule}), plan):
		status.LimitFrom = limitFromPlan
	case !last.At.IsZero() && last.Limit != decision.Limit && !isBlockedOrLockedOut(decision.Reason) && !isBlockedOrLockedOut(last.Reason):
		// The store does not record a key's plan or custom limit, so use the limit of
		// the key's last request in this process.
		status.LimitFrom = limitFromLastRequest
		decision = evaluateUsage(used, last.Limit)
	}
	status.Allowed = decision.Allowed
	status.Reason = formatReason(decision.Reason)
	status.Used = max(used, decision.Used)
	status.Limit = toOptionalLimit(decision.Limit)
	status.RetryAfter = toSeconds(decision.RetryAfter)
	status.ResetAfter = toSeconds(decision.ResetAfter)
	return status, nil
}

func isBlockedOrLockedOut(reason core.Reason) bool {
	return reason == core.Blocked || reason == core.LockedOut
}

// evaluateUsage returns the decision for a limit whose count is known but whose period
// is not. The decision therefore has no RetryAfter or ResetAfter.
func evaluateUsage(used, limit int64) core.Decision {
	switch {
	case limit == 0:
		return core.Decision{Reason: core.Closed}
	case used < limit:
		return core.Decision{Allowed: true, Limit: limit}
	}
	return core.Decision{Reason: core.Exceeded, Limit: limit}
}

// formatReason returns "" for an allowed decision, so that JSON omits the reason.
func formatReason(reason core.Reason) string {
	if reason == 0 {
		return ""
	}
	return reason.String()
}

// toOptionalLimit returns nil for core.NoLimit, so that JSON encodes it as null.
func toOptionalLimit(limit int64) *int64 {
	if limit == core.NoLimit {
		return nil
	}
	return &limit
}
