package admin

import (
	"cmp"
	_ "embed"
	"html/template"
	"slices"
	"strings"
	"sync"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	pageStyle string
)

var getPageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"getStyle":       func() template.CSS { return template.CSS(pageStyle) },
		"encodeLink":     encodeLink,
		"formatAge":      formatAge,
		"formatCount":    formatCount,
		"formatPercent":  formatPercent,
		"newChart":       newChart,
		"newEmptySeries": func() countSeries { return countSeries{} },
		"newUsageMeter":  func(used int64, limit *int64) usageMeter { return usageMeter{Used: used, Limit: limit} },
	}).Parse(pageSource))
})

// pageData is the data of the template in page.html.
type pageData struct {
	overview
	// Allowed and Rejected are the sums over all rules except shadow rules.
	Allowed, Rejected countSeries
	Lookup            *keyStatus // nil unless a key was looked up successfully
	Error             string

	// Rule, Plan, Key and Header are the initial values of the forms' fields.
	Rule, Plan, Key, Header string
	PlanNames               []string
	RuleFilter              string
	CompletedAction         string
	AutoRefresh             bool
	// Link and AutoRefreshLink repeat the query without and with auto-refresh.
	Link, AutoRefreshLink string
	Nonce                 string
}

func newPageData(summary overview, planNames []string, q query, lookup *keyStatus, err error) pageData {
	data := pageData{
		overview:        summary,
		Lookup:          lookup,
		Rule:            q.ruleName,
		Plan:            q.plan,
		Key:             q.formatKeyField(),
		Header:          cmp.Or(findHeaderName(summary.MostRejected), findHeaderName(summary.MostAllowed), "X-API-Key"),
		PlanNames:       planNames,
		RuleFilter:      q.getRuleFilter(),
		CompletedAction: q.completedAction,
		AutoRefresh:     q.autoRefresh && err == nil,
		Link:            q.buildLink(),
		AutoRefreshLink: q.buildLink("live", "1"),
	}
	if err != nil {
		data.Error = err.Error()
	}
	for _, rule := range summary.Rules {
		if !rule.Shadow {
			data.Allowed = data.Allowed.plus(rule.Allowed)
			data.Rejected = data.Rejected.plus(rule.Rejected)
		}
	}
	return data
}

// RelevantStatuses returns the lookup's statuses for the rules under which the key has
// stored state or recent rejections.
func (p pageData) RelevantStatuses() []ruleStatus {
	return slices.DeleteFunc(slices.Clone(p.Lookup.Rules), func(status ruleStatus) bool {
		return !status.Stored && status.RecentRejections.Total() == 0
	})
}

// DefaultBlockRule returns the rule that the block form preselects: the relevant,
// enforced rule with the shortest window. Removing a block requires a Reset, which also
// deletes the key's usage, and that loss matters least in the shortest window.
func (p pageData) DefaultBlockRule() string {
	enforced := slices.DeleteFunc(p.RelevantStatuses(), func(status ruleStatus) bool { return status.Shadow })
	if len(enforced) == 0 {
		return p.Lookup.Rules[0].Rule
	}
	return slices.MinFunc(enforced, func(a, b ruleStatus) int { return cmp.Compare(a.window, b.window) }).Rule
}

// findHeaderName returns the header name in the first of keys that ByHeader made, or
// "" if there is no such key.
func findHeaderName(keys []keySummary) string {
	for _, summary := range keys {
		if nameAndHash, ok := strings.CutPrefix(summary.Key, "header:"); ok {
			name, _, _ := strings.Cut(nameAndHash, ":")
			return name
		}
	}
	return ""
}
