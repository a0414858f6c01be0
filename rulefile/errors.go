package rulefile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/validation"
)

// A fieldPath identifies a field of a rule by the Index and Field of a [core.RuleError].
type fieldPath struct {
	ruleIndex int
	field     string
}

// missingRulePath is the path at which core reports a required rule that is missing.
var missingRulePath = fieldPath{ruleIndex: -1, field: "Name"}

// A parseError is a validation error with its source location.
type parseError struct {
	fileName string
	line     int // 0 if the error applies to the whole file
	err      error
}

func (e parseError) Error() string {
	if e.line == 0 {
		return fmt.Sprintf("%s: %v", e.fileName, e.err)
	}
	return fmt.Sprintf("%s:%d: %v", e.fileName, e.line, e.err)
}

func (e parseError) Unwrap() error { return e.err }

func (p *fileParser) addErrorf(line int, format string, args ...any) {
	p.errs = append(p.errs, parseError{fileName: p.fileName, line: line, err: fmt.Errorf(format, args...)})
}

// addCoreErrors records each error that is joined in err, which comes from core and may
// be nil. A core.RuleError gets the line of its field, or else the line of its rule.
func (p *fileParser) addCoreErrors(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, wrapped := range joined.Unwrap() {
			p.addCoreErrors(wrapped)
		}
	} else if ruleErr, ok := errors.AsType[*core.RuleError](err); ok {
		fieldLine := p.lineByField[fieldPath{ruleErr.Index, ruleErr.Field}]
		ruleLine := p.lineByField[fieldPath{ruleErr.Index, "Name"}]
		p.addErrorf(cmp.Or(fieldLine, ruleLine), "%w", fileRuleError{ruleErr})
	} else if err != nil {
		p.addErrorf(0, "%w", err)
	}
}

// A fileRuleError formats a core.RuleError like the file's other errors, without Go
// field names. It names the lockout and name fields, whose messages need that context.
type fileRuleError struct{ cause *core.RuleError }

func (e fileRuleError) Error() string {
	field := e.cause.Field
	if field == "Lockout" || (field == "Name" && e.cause.Index >= 0) {
		return fmt.Sprintf("rule %q: %s: %v", e.cause.Rule, strings.ToLower(field), e.cause.Err)
	}
	return fmt.Sprintf("rule %q: %v", e.cause.Rule, e.cause.Err)
}

func (e fileRuleError) Unwrap() error { return e.cause }

// joinErrors returns the recorded errors in line order, or nil if there are none.
func (p *fileParser) joinErrors() error {
	slices.SortStableFunc(p.errs, func(a, b parseError) int { return a.line - b.line })
	var errs validation.Errors
	for _, err := range p.errs {
		errs.Add(err)
	}
	return errs.Err()
}
