package rulefile

import (
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// readSchedule reads the optional schedule field n of a rule.
func (r *ruleReader) readSchedule(n *node) []core.Range {
	if n == nil || n.kind == kindEmpty || !r.checkKind(n, kindList) {
		return nil
	}
	var schedule []core.Range
	for _, rangeNode := range n.children {
		if !r.checkKind(rangeNode, kindMapping) {
			continue
		}
		coreField := formatRangeField(len(schedule))
		r.recordLine(coreField, rangeNode)
		r.recordLine(coreField+".When", rangeNode)
		fields := r.readFields(rangeNode, "from", "until", "zone", "limit", "burst", "queue", "plans")
		timeRange := core.Range{
			When:  r.readWhen(coreField, rangeNode, fields),
			Plans: r.readPlans(coreField+".", fields["plans"]),
		}
		if fields["limit"] != nil || fields["burst"] != nil || fields["queue"] != nil {
			timeRange.Limit = r.readLimit(coreField+".Limit", rangeNode, fields)
		}
		schedule = append(schedule, timeRange)
	}
	return schedule
}

// formatRangeField returns the name of a schedule range in a core.RuleError.
func formatRangeField(rangeIndex int) string { return fmt.Sprintf("Schedule[%d]", rangeIndex) }

// readWhen reads the from, until and zone fields of a schedule range, and records their
// description for Check. The placeholder for invalid times is all day, every day.
func (r *ruleReader) readWhen(coreField string, rangeNode *node, fields map[string]*node) core.When {
	zone := r.readZone(fields["zone"], r.zone)
	parseInZone := func(text string) (timestamp, error) { return parseTimestamp(text, zone) }
	from, isFromValid := r.readValue(fields["from"], parseInZone)
	until, isUntilValid := r.readValue(fields["until"], parseInZone)
	path := fieldPath{r.ruleIndex, coreField}
	switch {
	case fields["from"] == nil || fields["until"] == nil:
		r.addNodeError(rangeNode, errors.New("a range needs both from and until"))
	case !isFromValid || !isUntilValid: // readValue has recorded the error
	case from.isDaily() && until.isDaily():
		r.rangeDescriptions[path] = fmt.Sprintf("every day from %s until %s in %v", from.timeOfDay, until.timeOfDay, zone)
		return core.EveryDay(from.timeOfDay, until.timeOfDay, zone)
	case !from.isDaily() && !until.isDaily():
		r.rangeDescriptions[path] = fmt.Sprintf("from %s until %s UTC", from.instant.Format(time.DateTime), until.instant.Format(time.DateTime))
		return core.Between(from.instant, until.instant)
	default:
		r.addNodeError(rangeNode, errors.New("from and until must both have a date, or both be a time of day"))
	}
	return core.EveryDay("00:00", "24:00", time.UTC)
}
