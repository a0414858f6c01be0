package admin

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/requestkey"
)

const (
	actionLookUp = "lookup"
	actionReset  = "reset"
	actionBlock  = "block"
)

// A query is the parsed fields of a request. It never contains a raw API key.
type query struct {
	action        string
	ruleName      string      // empty to select all rules
	rules         []core.Rule // the selected rules
	plan          string
	key           string
	hasKey        bool // needed because "" is a valid key
	blockDuration time.Duration

	isJSON          bool
	autoRefresh     bool
	completedAction string // the action of the POST that redirected to this request
}

// readQuery parses and validates the request's fields. If a field is invalid, the
// query still has the valid fields, so that the page can show them in its forms.
func readQuery(w http.ResponseWriter, r *http.Request, rules []core.Rule) (query, error) {
	fields, err := readFields(w, r)
	if err != nil {
		return query{}, err
	}
	q := query{
		action:          cmp.Or(fields.Get("action"), actionLookUp),
		isJSON:          fields.Get("format") == "json",
		autoRefresh:     fields.Has("live"),
		completedAction: fields.Get("done"),
	}
	// Every step runs, even after an error. cmp.Or returns the first error.
	err = cmp.Or(
		validateFormat(fields.Get("format")),
		q.validateAction(r.Method, fields),
		q.readKey(fields),
		q.readRule(fields, rules),
		q.readPlan(fields),
		q.readBlockDuration(fields),
	)
	return q, err
}

func validateFormat(format string) error {
	if format != "" && format != "json" && format != "html" {
		return newBadRequestError("format: %.40q is not html or json", format)
	}
	return nil
}

func (q *query) validateAction(method string, fields url.Values) error {
	isPost := method == http.MethodPost
	hasSecret := fields.Get("secret") != ""
	switch {
	case q.action != actionLookUp && q.action != actionReset && q.action != actionBlock:
		return newBadRequestError("action: %.40q is not lookup, reset or block", q.action)
	case q.action != actionLookUp && !isPost:
		return newStatusError(http.StatusMethodNotAllowed, "action: %s needs POST", q.action)
	case isPost && !hasSecret && fields.Get("key") == "":
		return newBadRequestError("key: the field is missing; set key, or set header and secret")
	case isPost && !hasSecret && fields.Get("action") == "":
		return newBadRequestError("action: the field is missing; use lookup, reset or block")
	}
	return nil
}

// readKey sets q.key from the key field, or by hashing the secret field as ByHeader does.
func (q *query) readKey(fields url.Values) (err error) {
	keyText := fields.Get("key")
	secret := fields.Get("secret")
	switch {
	case keyText != "" && secret != "":
		return newBadRequestError("key: set either key or secret, not both")
	case keyText != "":
		q.key, err = parseKey(keyText)
		q.hasKey = err == nil
		return err
	case secret == "":
		return nil
	}
	secret = strings.TrimSpace(secret) // an HTTP server trims header values too
	if secret == "" {
		return newBadRequestError("secret: the value is blank")
	}
	q.key, q.hasKey = requestkey.BuildHeaderKey(strings.TrimSpace(fields.Get("header")), secret)
	if !q.hasKey {
		return newBadRequestError("header: the value must be the header name that was passed to ByHeader, such as X-API-Key")
	}
	return nil
}

func (q *query) readRule(fields url.Values, rules []core.Rule) error {
	name := fields.Get("rule")
	index := slices.IndexFunc(rules, func(rule core.Rule) bool { return rule.Name == name })
	switch {
	case index >= 0:
		q.ruleName = name
		q.rules = rules[index : index+1]
	case name != "":
		return newBadRequestError("rule: there is no rule named %.70q", name)
	case q.action != actionLookUp:
		return newBadRequestError("rule: the field is missing, and action %s requires a rule", q.action)
	default:
		q.rules = rules
	}
	return nil
}

// readPlan must run after readRule, because the plan must belong to a selected rule.
func (q *query) readPlan(fields url.Values) error {
	plan := fields.Get("plan")
	if plan != "" && !slices.Contains(listPlanNames(q.rules), plan) {
		return newBadRequestError("plan: %.70q is not one of %q", plan, listPlanNames(q.rules))
	}
	q.plan = plan
	return nil
}

func (q *query) readBlockDuration(fields url.Values) (err error) {
	if q.action != actionBlock {
		return nil
	}
	text := fields.Get("duration")
	q.blockDuration, err = time.ParseDuration(text)
	if err != nil {
		return newBadRequestError("duration: %.40q is not a duration such as 90s, 15m or 48h", text)
	}
	return nil
}

// getRuleFilter returns the name of the rule to which the lists of keys are restricted,
// or "". In a query with a key, the rule restricts the lookup instead.
func (q query) getRuleFilter() string {
	if q.hasKey {
		return ""
	}
	return q.ruleName
}

// listPlanNames returns the sorted, distinct plan names of rules and their schedules.
func listPlanNames(rules []core.Rule) []string {
	var names []string
	for _, rule := range rules {
		names = slices.AppendSeq(names, maps.Keys(rule.Plans))
		for _, timeRange := range rule.Schedule {
			names = slices.AppendSeq(names, maps.Keys(timeRange.Plans))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
