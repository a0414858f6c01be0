package rulefile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core"
)

// Check validates the file at path, in a test or before a deployment. It returns a
// human-readable description of the parsed rules, or every validation error as [Parse]
// does. It is also an error if the file omits a rule that is named in required.
func Check(path string, required ...string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	p := parseFile(path, data)
	if len(p.rules) > 0 {
		p.checkRequiredRules(required)
	}
	if err := p.joinErrors(); err != nil {
		return "", err
	}
	var description strings.Builder
	for ruleIndex := range p.rules {
		p.describeRule(&description, ruleIndex)
	}
	return description.String(), nil
}

func (p *fileParser) checkRequiredRules(names []string) {
	for _, name := range names {
		if !slices.ContainsFunc(p.rules, func(rule core.Rule) bool { return rule.Name == name }) {
			p.addErrorf(p.lineByField[missingRulePath], "rule %q: the rule is required but missing", name)
		}
	}
}

func (p *fileParser) describeRule(out *strings.Builder, ruleIndex int) {
	rule := p.rules[ruleIndex]
	fmt.Fprintf(out, "%s: %v\n", rule.Name, rule.Limit)
	describePlans(out, "  ", rule.Plans)
	for i, timeRange := range rule.Schedule {
		fmt.Fprintf(out, "  %s:", p.rangeDescriptions[fieldPath{ruleIndex, formatRangeField(i)}])
		if timeRange.Limit != (core.Limit{}) {
			fmt.Fprintf(out, " %v", timeRange.Limit)
		}
		fmt.Fprintln(out)
		describePlans(out, "    ", timeRange.Plans)
	}
	if rule.Lockout > 0 {
		fmt.Fprintf(out, "  lockout: %v\n", rule.Lockout)
	}
	if rule.Shadow {
		fmt.Fprintln(out, "  shadow: not enforced")
	}
	for keyword, policy := range failurePolicies {
		if policy == rule.OnFailure && policy != core.FailLocal {
			fmt.Fprintf(out, "  on-failure: %s\n", keyword)
		}
	}
}

func describePlans(out *strings.Builder, indent string, plans map[string]core.Limit) {
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		fmt.Fprintf(out, "%splan %q: %v\n", indent, name, plans[name])
	}
}
