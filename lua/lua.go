// Package lua assembles the scripts that core runs in Redis.
//
// Redis runs a script from the top on every call, and creating closures and tables
// there costs more than a decision does. The .lua files therefore consist of
// text/template sections, with actions written as --{action}, which are inlined
// into one flat script that contains only what a call uses.
//
// Start with driver.lua, or read a complete script in testdata. Redis receives it
// without comments, but with the same line numbers. After changing a template, run
// "go test ./lua -update" to regenerate testdata.
//
// The scripts' arguments and replies are private to core and may change. The manual
// describes the format of the stored values.
package lua

import (
	"embed"
	"slices"
	"strings"
	"sync"
	"text/template"
)

//go:embed *.lua
var templateFiles embed.FS

// A Variant selects the features that a call needs in its script.
type Variant struct {
	// Algorithms has bit n set if the call uses the algorithm whose [AlgorithmNumber] is n.
	Algorithms uint8
	// IsAdjustment means that the call applies adjustments, such as refunds, instead of
	// evaluating requests.
	IsAdjustment bool
	// IsMultiRule selects the multi-rule variant: a request has several keys, or the
	// requests for one key have different thresholds.
	IsMultiRule bool
	// IsCrossSlot selects the cross-slot variant: the keys are passed in ARGV instead
	// of KEYS, and may belong to any hash slot of one master.
	IsCrossSlot bool
	// UsesAppClock means that the caller passes the current time, instead of the script
	// reading the server's clock.
	UsesAppClock bool
}

// An algorithm describes the templates of one algorithm. The templates test its
// exported fields.
type algorithm struct {
	// files ends with the algorithm's own file, after any whose sections it reuses.
	files []string

	UsesSortedSet   bool // The record is a sorted set instead of a string.
	UsesLeases      bool // The usage is a set of leases on concurrency slots.
	HasMovingExpiry bool // The record is a string whose expiry moves with each charge.
	IsBucket        bool // The usage drains at a constant rate.
	IsSliding       bool // Each unit expires one period after it was used.
	IsCalendar      bool // The usage expires on a date.
}

// algorithms is indexed by [AlgorithmNumber].
var algorithms = [...]algorithm{
	{files: []string{"fixed_window"}},
	{files: []string{"fixed_window", "calendar_quota"}, IsCalendar: true},
	{files: []string{"fixed_window", "lockout"}},
	{files: []string{"token_bucket"}, HasMovingExpiry: true, IsBucket: true},
	{files: []string{"sliding_window"}, HasMovingExpiry: true, IsSliding: true},
	{files: []string{"sorted_set", "sliding_log"}, UsesSortedSet: true, IsSliding: true},
	{files: []string{"sorted_set", "in_flight"}, UsesSortedSet: true, UsesLeases: true},
}

// commonFiles hold the sections that all algorithms share.
var commonFiles = []string{"driver", "struct_fallback", "evaluate", "contention", "adjust", "record", "record_extension"}

// name returns the name of the algorithm's own file, without the extension.
func (a *algorithm) name() string { return a.files[len(a.files)-1] }

// AlgorithmNumber returns the number that identifies an algorithm in a script call, or -1 if
// there is no such algorithm. file is the algorithm's file name without ".lua".
func AlgorithmNumber(file string) int {
	return slices.IndexFunc(algorithms[:], func(a algorithm) bool { return a.name() == file })
}

// Script returns the script that Redis runs for calls with the given variant.
func Script(variant Variant) string { return inlineConstants(renderSource(variant)) }

// scriptData is the template data of the section "script".
type scriptData struct {
	Variant
	Branches []algorithmBranch
	// Prefetch means that one MGET reads the keys that hold strings.
	Prefetch bool
	// ReadsSingleKeys means that some keys cannot be prefetched.
	ReadsSingleKeys bool
}

// An algorithmBranch is the rendered code of one algorithm.
type algorithmBranch struct {
	Number        int
	Helpers, Body string
}

// algorithmData is the template data of an algorithm's sections.
type algorithmData struct {
	Variant
	algorithm
}

// generatedNotice is the first line of a rendered script.
const generatedNotice = "-- Code generated from the templates of package lua. DO NOT EDIT.\n"

// renderSource returns the script for variant with its comments and full names, and
// without indentation.
func renderSource(variant Variant) string {
	script := scriptData{Variant: variant}
	for number, algorithm := range algorithms {
		if variant.Algorithms&(1<<number) == 0 {
			continue
		}
		sections := algorithmSections[number]()
		data := algorithmData{variant, algorithm}
		script.Branches = append(script.Branches, algorithmBranch{
			Number:  number,
			Helpers: renderSection(sections, "defineHelpers", data),
			Body:    renderSection(sections, "processGroup", data),
		})
		if algorithm.UsesSortedSet || variant.IsCrossSlot {
			script.ReadsSingleKeys = true
		} else {
			script.Prefetch = true
		}
	}
	body := renderSection(commonSections(), "script", script)
	return normalizeBlankLines(generatedNotice + declareConstants(body) + body)
}

// commonSections returns the parsed sections of commonFiles.
var commonSections = sync.OnceValue(func() *template.Template {
	return parseFiles(template.New("").Delims("--{", "}"), commonFiles)
})

// algorithmSections has a function for each algorithm that returns the common
// sections, overridden by the sections of that algorithm.
var algorithmSections = func() (getters [len(algorithms)]func() *template.Template) {
	for number, algorithm := range algorithms {
		getters[number] = sync.OnceValue(func() *template.Template {
			return parseFiles(template.Must(commonSections().Clone()), algorithm.files)
		})
	}
	return getters
}()

// parseFiles adds the sections of files to sections. A later definition of a
// section replaces an earlier definition.
func parseFiles(sections *template.Template, files []string) *template.Template {
	for _, file := range files {
		text, err := templateFiles.ReadFile(file + ".lua")
		if err != nil {
			panic(err) // The files are embedded, and a test renders every variant.
		}
		template.Must(sections.New(file + ".lua").Parse(copyDescriptions(string(text))))
	}
	return sections
}

// copyDescriptions copies the description above each section into that section, so
// that it appears in the rendered script. It skips the sections that start on the
// line of their define action, which are expressions or empty.
func copyDescriptions(text string) string {
	var result strings.Builder
	description := ""
	for line := range strings.Lines(text) {
		result.WriteString(line)
		switch {
		case strings.HasPrefix(line, "-- Reads:"), strings.HasPrefix(line, "-- Writes:"), strings.HasPrefix(line, "--  "):
			// The lists of shared locals are only useful in the templates.
		case strings.HasPrefix(line, "-- "):
			description += line
		case strings.HasPrefix(line, "--{define") && strings.Count(line, "--{") == 1 && strings.HasSuffix(line, "}\n"):
			result.WriteString(description)
			description = ""
		default:
			description = ""
		}
	}
	return result.String()
}

func renderSection[Data any](sections *template.Template, name string, data Data) string {
	var text strings.Builder
	if err := sections.ExecuteTemplate(&text, name, data); err != nil {
		panic(err) // The files are embedded, and a test renders every variant.
	}
	return text.String()
}

// normalizeBlankLines removes indentation and the blank lines that template actions
// leave, and puts one blank line before each comment that follows a statement.
func normalizeBlankLines(source string) string {
	var result strings.Builder
	followsStatement := false
	for line := range strings.Lines(source) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		isComment := strings.HasPrefix(line, "--")
		if isComment && followsStatement && !strings.HasPrefix(line, "-- luacheck:") {
			result.WriteByte('\n')
		}
		result.WriteString(line)
		result.WriteByte('\n')
		followsStatement = !isComment && !strings.HasSuffix(line, " then") && !strings.HasSuffix(line, " do") &&
			line != "do" && line != "else" && line != "repeat"
	}
	return result.String()
}
