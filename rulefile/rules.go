package rulefile

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

var failurePolicies = map[string]core.FailurePolicy{"local": core.FailLocal, "allow": core.FailAllow, "deny": core.FailDeny}

// readRules appends the rules of the document root to p.rules.
func (p *fileParser) readRules(root *node) {
	rootReader := nodeReader{fileParser: p}
	rulesNode := rootReader.readFields(root, "rules")["rules"]
	for _, n := range rootReader.readNamedEntries(rulesNode) {
		reader := ruleReader{
			fileParser:  p,
			errorPrefix: fmt.Sprintf("rule %q: ", n.key),
			ruleIndex:   len(p.rules),
		}
		p.rules = append(p.rules, reader.readRule(n))
	}
	if len(p.rules) > 0 {
		p.lineByField[missingRulePath] = rulesNode.line
	} else if len(p.errs) == 0 {
		p.addErrorf(root.line, "there are no rules")
	}
}

// A ruleReader reads one rule, and holds the state that the rule's limit, plans and
// schedule ranges share.
type ruleReader struct {
	nodeReader
	ruleIndex      int
	algorithm      string         // empty if the field is missing or invalid
	needsAlgorithm bool           // set by readLimit for any limit other than unlimited
	hasBurst       bool           // whether the rule itself has a burst field
	zone           *time.Location // nil if the rule has no zone field
}

// recordLine records that coreField of the core.Rule comes from the line of n, so that
// addCoreErrors can locate an error in that field.
func (r *ruleReader) recordLine(coreField string, n *node) {
	r.lineByField[fieldPath{r.ruleIndex, coreField}] = n.line
}

func (r *ruleReader) readRule(n *node) core.Rule {
	rule := core.Rule{Name: n.key, Limit: core.Unlimited()}
	r.recordLine("Name", n)
	if n.kind != kindMapping {
		r.addErrorf(n.line, "%sexpected fields such as algorithm and limit, found %v", r.errorPrefix, n.kind)
		return rule
	}
	fields := r.readFields(n, "algorithm", "limit", "burst", "queue", "zone", "plans", "schedule", "lockout", "shadow", "on-failure")
	r.algorithm, _ = r.readValue(fields["algorithm"], newKeywordParser(algorithms...))
	r.hasBurst = fields["burst"] != nil
	r.zone = r.readZone(fields["zone"], nil)

	rule.Limit = r.readLimit("Limit", n, fields)
	rule.Plans = r.readPlans("", fields["plans"])
	rule.Schedule = r.readSchedule(fields["schedule"])
	if lockout, ok := r.readValue(fields["lockout"], parseDuration); ok {
		rule.Lockout = lockout
		r.recordLine("Lockout", fields["lockout"])
	}
	shadow, _ := r.readValue(fields["shadow"], newKeywordParser("true", "false", "yes", "no", "on", "off"))
	rule.Shadow = shadow == "true" || shadow == "yes" || shadow == "on"
	policy, _ := r.readValue(fields["on-failure"], newKeywordParser("local", "allow", "deny"))
	rule.OnFailure = failurePolicies[policy]

	if r.needsAlgorithm && fields["algorithm"] == nil {
		r.addErrorf(n.line, "%sthe rule needs an algorithm: %s", r.errorPrefix, formatAlternatives(algorithms))
	}
	if r.algorithm == algorithmQuota && r.zone == nil {
		r.addErrorf(n.line, "%sa quota needs a zone, such as UTC or America/New_York, to define when a day starts", r.errorPrefix)
	}
	return rule
}

// readPlans reads the optional plans field n of a rule or schedule range. Each plan is
// a limit, or a mapping with a limit field. coreFieldPrefix is "" for a rule, and has
// the form "Schedule[0]." for a range.
func (r *ruleReader) readPlans(coreFieldPrefix string, n *node) map[string]core.Limit {
	var plans map[string]core.Limit
	for _, plan := range r.readNamedEntries(n) {
		fields := map[string]*node{"limit": plan}
		if plan.kind == kindMapping {
			fields = r.readFields(plan, "limit", "burst", "queue")
		}
		if plans == nil {
			plans = map[string]core.Limit{}
		}
		plans[plan.key] = r.readLimit(fmt.Sprintf("%sPlans[%q]", coreFieldPrefix, plan.key), plan, fields)
	}
	return plans
}

// readZone returns the zone in n, or defaultZone if n is nil. The placeholder for an
// invalid zone is UTC.
func (r *ruleReader) readZone(n *node, defaultZone *time.Location) *time.Location {
	if n == nil {
		return defaultZone
	}
	if zone, ok := r.readValue(n, parseZone); ok {
		return zone
	}
	return time.UTC
}
