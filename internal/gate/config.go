package gate

import (
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/requestkey"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/validation"
)

// A Config collects the options of one middleware instance, and their validation
// errors. Each exported method implements the adapters' option of the same name, where
// it is documented in full.
type Config[C any] struct {
	bindings       []ruleBinding[C]
	resolver       clientip.Resolver
	ipv6PrefixBits int
	skipFuncs      []func(C) bool
	skipNetworks   clientip.Networks
	costOptions    []scopedOption[C, int64]
	planOptions    []scopedOption[C, string]
	limitOptions   []scopedOption[C, core.Limit]
	refundOptions  []refundOption
	maxWait        time.Duration
	headerStyle    response.HeaderStyle
	onReject       func(http.ResponseWriter, C, core.Decision)
	onError        func(http.ResponseWriter, C, error)

	errs validation.Errors
}

// A ruleBinding is one Rule option: a rule of the limiter, and the strategy that
// derives its key. A binding's index is also the index of its check and its result.
type ruleBinding[C any] struct {
	rule     string
	strategy requestkey.Strategy[C]
}

// A refundOption is one RefundIf option.
type refundOption struct {
	shouldRefund func(status int) bool
	rules        []string // empty for all rules
}

// Rule adds a rule binding.
func (c *Config[C]) Rule(name string, strategy requestkey.Strategy[C]) {
	err := strategy.Validate()
	c.errs.AddIf(err != nil, "ratelimit: Rule(%q): %w", name, err)
	c.bindings = append(c.bindings, ruleBinding[C]{rule: name, strategy: strategy})
}

// TrustProxies adds proxies whose forwarding header is trusted.
func (c *Config[C]) TrustProxies(proxies []string) {
	for _, proxy := range proxies {
		err := c.resolver.Trust(proxy)
		c.errs.AddIf(err != nil, "ratelimit: TrustProxies: %w", err)
	}
}

// ClientIPHeader sets the name of the forwarding header.
func (c *Config[C]) ClientIPHeader(name string) {
	c.errs.AddIf(!requestkey.IsToken(name), "ratelimit: ClientIPHeader: %q is not a header name", name)
	c.resolver.Header = http.CanonicalHeaderKey(name)
}

// IPv6Prefix sets how many leading bits of an IPv6 address identify a client.
func (c *Config[C]) IPv6Prefix(bits int) {
	c.errs.AddIf(bits < 1 || bits > 128, "ratelimit: IPv6Prefix(%d) must be from 1 to 128", bits)
	c.ipv6PrefixBits = bits
}

// Skip adds a predicate for requests that are not limited.
func (c *Config[C]) Skip(shouldSkip func(C) bool) {
	c.errs.AddIf(shouldSkip == nil, "ratelimit: Skip: the function is nil")
	c.skipFuncs = append(c.skipFuncs, shouldSkip)
}

// SkipIPs adds client networks that are not limited.
func (c *Config[C]) SkipIPs(networks []string) {
	for _, network := range networks {
		err := c.skipNetworks.Add(network)
		c.errs.AddIf(err != nil, "ratelimit: SkipIPs: %w", err)
	}
}

// Cost adds a function that returns a request's cost under rules.
func (c *Config[C]) Cost(getCost func(C) int64, rules []string) {
	c.errs.AddIf(getCost == nil, "ratelimit: Cost: the function is nil")
	c.costOptions = append(c.costOptions, newScopedOption(getCost, rules))
}

// RefundIf adds a predicate on the response's status that refunds the charges under
// rules.
func (c *Config[C]) RefundIf(shouldRefund func(status int) bool, rules []string) {
	c.errs.AddIf(shouldRefund == nil, "ratelimit: RefundIf: the function is nil")
	c.refundOptions = append(c.refundOptions, refundOption{shouldRefund, slices.Clone(rules)})
}

// Plan adds a function that returns a request's plan under rules.
func (c *Config[C]) Plan(getPlan func(C) string, rules []string) {
	c.errs.AddIf(getPlan == nil, "ratelimit: Plan: the function is nil")
	c.planOptions = append(c.planOptions, newScopedOption(getPlan, rules))
}

// CustomLimit adds a function that overrides a request's limit under rules.
func (c *Config[C]) CustomLimit(getLimit func(C) core.Limit, rules []string) {
	c.errs.AddIf(getLimit == nil, "ratelimit: CustomLimit: the function is nil")
	c.limitOptions = append(c.limitOptions, newScopedOption(getLimit, rules))
}

// MaxWait sets how long a request may be delayed.
func (c *Config[C]) MaxWait(maxWait time.Duration) {
	c.errs.AddIf(maxWait < 0, "ratelimit: MaxWait(%v) is negative", maxWait)
	c.maxWait = maxWait
}

// Headers selects the rate-limit headers.
func (c *Config[C]) Headers(style response.HeaderStyle) {
	c.errs.AddIf(style > response.AllHeaders, "ratelimit: Headers(%d) is not one of the HeaderStyle constants", style)
	c.headerStyle = style
}

// OnReject replaces the default response to a rejection.
func (c *Config[C]) OnReject(respond func(http.ResponseWriter, C, core.Decision)) {
	c.errs.AddIf(respond == nil, "ratelimit: OnReject: the function is nil")
	c.onReject = respond
}

// OnError replaces the default response to an error.
func (c *Config[C]) OnError(respond func(http.ResponseWriter, C, error)) {
	c.errs.AddIf(respond == nil, "ratelimit: OnError: the function is nil")
	c.onError = respond
}

// resolveOptions runs after all options are applied. It assigns the scoped options to
// their bindings, and validates the constraints that involve several options.
func (c *Config[C]) resolveOptions() {
	bindingCount := len(c.bindings)
	c.errs.AddIf(bindingCount == 0 || bindingCount > core.MaxChecks,
		"ratelimit: the middleware needs 1 to %d Rule options, and has %d", core.MaxChecks, bindingCount)
	c.errs.AddIf(c.resolver.Header != "" && !c.resolver.TrustsAny(),
		"ratelimit: ClientIPHeader needs TrustProxies, or any client could choose its own address")
	assignBindings(c, "Cost", c.costOptions)
	assignBindings(c, "Plan", c.planOptions)
	assignBindings(c, "CustomLimit", c.limitOptions)
	for _, option := range c.refundOptions {
		c.validateRuleNames("RefundIf", option.rules)
	}
}

// validateRuleNames records an error for each name in rules that has no binding.
func (c *Config[C]) validateRuleNames(optionName string, rules []string) {
	for _, name := range rules {
		isBound := slices.ContainsFunc(c.bindings, func(binding ruleBinding[C]) bool { return binding.rule == name })
		c.errs.AddIf(!isBound, "ratelimit: %s: the middleware has no Rule(%q)", optionName, name)
	}
}
