package gate

import (
	"cmp"
	"net/http"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/logthrottle"
	"github.com/ratelimit/ratelimit/internal/requestkey"
	"github.com/ratelimit/ratelimit/internal/response"
)

// DefaultRuleName is the name of the rule in a limiter from [NewSingleRuleLimiter].
const DefaultRuleName = "default"

const (
	defaultIPv6PrefixBits = 64
	defaultClientIPHeader = "X-Forwarded-For"
)

// An Adapter implements the operations that differ between HTTP frameworks. Where a
// method receives both r and c, r replaces the request in c.
type Adapter[C any] interface {
	// Request returns the request in c, which a user's callback may have replaced.
	Request(c C) *http.Request
	requestkey.Router[C]
	// CallNext runs the next handler. If needsStatus is true, it returns the
	// response's status, or 0 if outer middleware has yet to choose one.
	// statusExplicit is false if the status is only the implicit 200 of a handler
	// that wrote nothing.
	CallNext(w http.ResponseWriter, r *http.Request, c C, needsStatus bool) (status int, statusExplicit bool)
	// Abort calls respond instead of the next handler. The response has the given
	// status unless respond writes another.
	Abort(w http.ResponseWriter, r *http.Request, c C, status int, respond func(http.ResponseWriter, C))
}

// A Gate is one rate-limiting middleware instance. It is safe for concurrent use.
type Gate[C any] struct {
	Config[C]
	limiter *core.Limiter
	info    middlewareInfo
	// hasRequestCallbacks is true if a user's function reads the request before the
	// limiter is called.
	hasRequestCallbacks bool

	keyBuilder       requestkey.Builder[C]
	rejectionWriter  response.RejectionWriter
	errorLogThrottle logthrottle.Throttle
}

// A middlewareInfo is the part of a Gate's configuration that a requestState needs. It
// has no type parameter, so that instances of different adapters can be nested.
type middlewareInfo struct {
	rules         []string // the rule name of each binding
	isByIP        []bool   // whether each binding's key strategy is ByIP
	rulesWithCost []string // the rules to which a Cost option applies
	headerStyle   response.HeaderStyle
}

// New returns a gate. It panics with all the validation errors if limiter or any of
// the options is invalid.
func New[C any, O ~func(*Config[C])](limiter *core.Limiter, options []O) *Gate[C] {
	g := &Gate[C]{limiter: limiter, ipv6PrefixBits: defaultIPv6PrefixBits, headerStyle: response.LegacyHeaders}
	for _, option := range options {
		g.errs.AddIf(option == nil, "ratelimit: an option is nil")
		if option != nil {
			option(&g.Config)
		}
	}
	g.resolveOptions()
	g.errs.AddIf(limiter == nil, "ratelimit: the limiter is nil")
	if limiter != nil {
		for _, binding := range g.bindings {
			g.errs.Add(limiter.Require(binding.rule))
		}
	}
	if err := g.errs.Err(); err != nil {
		panic(err)
	}

	g.info = g.buildInfo()
	g.hasRequestCallbacks = g.readsRequestInCallbacks()
	g.resolver.Header = cmp.Or(g.resolver.Header, defaultClientIPHeader)
	g.keyBuilder = requestkey.Builder[C]{IPv6PrefixBits: g.ipv6PrefixBits, TrustsProxies: g.resolver.TrustsAny(), Logger: limiter.Logger}
	return g
}

func (c *Config[C]) buildInfo() middlewareInfo {
	info := middlewareInfo{headerStyle: c.headerStyle}
	for _, binding := range c.bindings {
		info.rules = append(info.rules, binding.rule)
		info.isByIP = append(info.isByIP, binding.strategy.IsByIP())
	}
	for _, option := range c.costOptions {
		for _, index := range option.bindingIndexes {
			info.rulesWithCost = append(info.rulesWithCost, c.bindings[index].rule)
		}
	}
	return info
}

func (c *Config[C]) readsRequestInCallbacks() bool {
	for _, binding := range c.bindings {
		if binding.strategy.HasCallback() {
			return true
		}
	}
	return len(c.skipFuncs)+len(c.costOptions)+len(c.planOptions)+len(c.limitOptions) > 0
}

// NewSingleRuleLimiter returns an in-memory limiter whose only rule is named
// [DefaultRuleName]. It panics if limit is invalid.
func NewSingleRuleLimiter(limit core.Limit) *core.Limiter {
	limiter, err := core.New(core.Config{Rules: []core.Rule{{Name: DefaultRuleName, Limit: limit}}})
	if err != nil {
		panic(err)
	}
	return limiter
}
