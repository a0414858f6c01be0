package gate

import "slices"

// A scopedOption is a Cost, Plan or CustomLimit option. It reads one value from each
// request, and applies that value to some of the rule bindings.
type scopedOption[C, T any] struct {
	getValue       func(C) T
	rules          []string // empty for all rules that no other option of this kind names
	bindingIndexes []int    // set by assignBindings
}

func newScopedOption[C, T any](getValue func(C) T, rules []string) scopedOption[C, T] {
	return scopedOption[C, T]{getValue: getValue, rules: slices.Clone(rules)}
}

// assignBindings assigns each binding in config to the option that names its rule, or
// else to the option that names no rule. It records a validation error if more than
// one option qualifies.
func assignBindings[C, T any](config *Config[C], optionName string, options []scopedOption[C, T]) {
	for _, option := range options {
		config.validateRuleNames(optionName, option.rules)
	}
	for bindingIndex, binding := range config.bindings {
		var matches, defaults []*scopedOption[C, T]
		for i := range options {
			option := &options[i]
			if slices.Contains(option.rules, binding.rule) {
				matches = append(matches, option)
			} else if len(option.rules) == 0 {
				defaults = append(defaults, option)
			}
		}
		if len(matches) == 0 {
			matches = defaults
		}
		config.errs.AddIf(len(matches) > 1,
			"ratelimit: %d %s options apply to Rule(%q): name the rules that each is for", len(matches), optionName, binding.rule)
		for _, option := range matches {
			option.bindingIndexes = append(option.bindingIndexes, bindingIndex)
		}
	}
}
