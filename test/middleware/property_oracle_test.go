package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// An admission is the model of a request that one rule binding allowed.
type admission struct {
	timeInterval
	initialCharge, finalCharge int64 // before and after any refund or settlement
}

// countedUnits returns the units that had to fit the limit at admission and were not
// refunded afterwards.
func (a admission) countedUnits() int64 { return min(a.initialCharge, a.finalCharge) }

func (run *scenarioRun) verify(bindings []bindingSpec) error {
	var errs []error
	for i, t := range run.traces {
		if err := errors.Join(append(t.errs, t.verifyResponse())...); err != nil {
			errs = append(errs, fmt.Errorf("request %d: %w", i, err))
		}
	}
	for _, binding := range bindings {
		for key, admissions := range run.listAdmissions(binding) {
			if err := errors.Join(binding.verifyLimit(admissions), run.verifyUsage(binding, key, admissions)); err != nil {
				errs = append(errs, fmt.Errorf("%+v, %s: %w; admissions %v", binding, key, err, admissions))
			}
		}
	}
	return errors.Join(errs...)
}

func (t *requestTrace) verifyResponse() error {
	switch {
	case t.receivedStatus == 0 && t.DisconnectAfter > 0:
	case t.handlerRan && t.receivedStatus == t.Status:
	case !t.handlerRan && (t.receivedStatus == 429 || t.receivedStatus == 500 && t.Cost < 0):
	default:
		return fmt.Errorf("status = %d, handlerRan = %v", t.receivedStatus, t.handlerRan)
	}
	return nil
}

// listAdmissions returns the binding's admissions by key. It has an entry for every key
// whose route has the binding, even if none of that key's requests was allowed.
func (run *scenarioRun) listAdmissions(binding bindingSpec) map[string][]admission {
	byKey := map[string][]admission{}
	for _, t := range run.traces {
		depth := slices.IndexFunc(t.specs, func(spec middlewareSpec) bool { return slices.Contains(spec.Bindings, binding) })
		if depth < 0 {
			continue
		}
		key := map[string]string{"global": "global", "ip": fmt.Sprint("ip:203.0.113.", t.IP), "user": fmt.Sprint("uid:", t.User)}[binding.Key]
		admissions := byKey[key]
		if depth < len(t.intervals) {
			admissions = append(admissions, t.modelAdmission(binding, depth))
		}
		byKey[key] = admissions
	}
	return byKey
}

func hasCostOption(spec middlewareSpec) bool {
	return slices.ContainsFunc(spec.Bindings, func(binding bindingSpec) bool { return binding.HasCost })
}

// modelAdmission computes the request's expected charges under a binding that allowed it.
// depth is the index of the binding's middleware instance.
func (t *requestTrace) modelAdmission(binding bindingSpec, depth int) admission {
	admitted := admission{timeInterval: t.intervals[depth], initialCharge: 1}
	if binding.HasCost {
		admitted.initialCharge = t.Cost
	}
	switch {
	case !t.handlerRan && binding.Key != "ip":
	case t.handlerResponded && t.SettledCost >= 0 && binding.HasCost && !slices.ContainsFunc(t.specs[depth+1:], hasCostOption):
		admitted.finalCharge = t.SettledCost
	case t.handlerResponded && t.Status == t.specs[depth].RefundIf:
	default:
		admitted.finalCharge = admitted.initialCharge
	}
	return admitted
}

// verifyUsage compares the stored usage with the sum of the expected final charges. It runs
// after all requests have finished.
func (run *scenarioRun) verifyUsage(binding bindingSpec, key string, admissions []admission) error {
	var expected int64
	switch {
	case longTermKinds[binding.Kind] != nil:
		for _, admitted := range admissions {
			expected += admitted.finalCharge
		}
	case binding.Kind != "in-flight":
		return nil
	}
	d, err := run.limiter.Peek(context.Background(), binding.Rule, key)
	if err == nil && (d.Used != expected || d.Degraded) {
		err = fmt.Errorf("usage = %d, expected %d (degraded: %v)", d.Used, expected, d.Degraded)
	}
	return err
}

// verifyLimit checks that no interval between two admissions exceeds the limit.
func (binding bindingSpec) verifyLimit(admissions []admission) error {
	for _, first := range admissions {
		for _, last := range admissions {
			if last.from < first.from || binding.Kind == "leaky" && last.countedUnits() == 0 {
				continue
			}
			load := binding.computeLoad(admissions, first.from, last.from)
			capacity := binding.computeCapacity(last.from - first.from)
			if load > capacity {
				return fmt.Errorf("%d units were allowed from %v to %v, expected at most %d", load, first.from, last.from, capacity)
			}
		}
	}
	return nil
}

func (binding bindingSpec) computeLoad(admissions []admission, from, to time.Duration) (load int64) {
	for _, admitted := range admissions {
		countedUnits := admitted.countedUnits()
		switch {
		case binding.Kind == "in-flight":
			if admitted.initialCharge > 0 && admitted.from <= to && to < admitted.until {
				load++
			}
		case admitted.from < from || admitted.from > to:
		case binding.Kind == "leaky" && admitted.from == to:
			load += min(countedUnits, 1) // the rest of its cost delays later requests
		default:
			load += countedUnits
		}
	}
	return load
}

// computeCapacity returns the most units that may be allowed in a closed interval of length
// span.
func (binding bindingSpec) computeCapacity(span time.Duration) int64 {
	periods := int64(span / period)
	switch binding.Kind {
	case "log", "sliding window":
		return binding.Count * (periods + 1)
	case "token":
		return binding.Count + periods
	case "leaky":
		return 1 + periods
	}
	return binding.Count
}
