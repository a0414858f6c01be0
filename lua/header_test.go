package lua

import (
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// headerPattern matches a section's header comment and its name.
	headerPattern = regexp.MustCompile(`(?m)((?:^-- .*\n)*)^--\{define "(\w+)"\}`)
	actionPattern = regexp.MustCompile(`--\{[^}]*\}`)
	// sharedLocalPattern matches the line that documents a shared local.
	sharedLocalPattern = regexp.MustCompile(`(?m)^--   (\w+)  +\S`)

	// predefinedNames are Lua's keywords, the globals, and the libraries.
	predefinedNames = strings.Fields(`and break do else elseif end false for function if in local nil not or repeat
		return then true until while _G ARGV KEYS math redis string struct table`)
)

// readTemplates returns the text of each template file, by file name.
func readTemplates(t *testing.T) map[string]string {
	t.Helper()
	files, err := fs.Glob(templateFiles, "*.lua")
	if err != nil {
		t.Fatal(err)
	}
	textByFile := map[string]string{}
	for _, file := range files {
		text, err := templateFiles.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		textByFile[file] = string(text)
	}
	return textByFile
}

// findAssignmentTargets returns the indexes of the variables that are assigned, or
// that have a field assigned.
func findAssignmentTargets(tokens []string) map[int]bool {
	isTarget := map[int]bool{}
	braceDepth := 0
	for index, token := range tokens {
		switch token {
		case "{":
			braceDepth++
		case "}":
			braceDepth--
		}
		if token != "=" || braceDepth > 0 { // Inside braces, "=" initializes a table field.
			continue
		}
		// Walk backwards over the list of targets.
		bracketDepth := 0
		for i := index - 1; i >= 0; i-- {
			switch {
			case tokens[i] == "]":
				bracketDepth++
			case tokens[i] == "[":
				bracketDepth--
			case bracketDepth == 0 && isName(tokens[i]) && (i == 0 || tokens[i-1] != "."):
				isTarget[i] = true
			}
			if isTarget[i] && (i == 0 || tokens[i-1] != ",") {
				break
			}
		}
	}
	return isTarget
}

// findSharedAccesses returns the sorted names that a section reads and writes. They
// are the variables that it uses without declaring them, and the shared locals that
// it declares. Functions and constants are omitted.
func findSharedAccesses(section string, isShared map[string]bool) (reads, writes []string) {
	tokens := splitTokens(actionPattern.ReplaceAllString(section, " ") + "\n")
	isDeclared := map[string]bool{}
	isWritten := map[string]bool{}
	for index := range findDeclarations(tokens) {
		name := tokens[index]
		isDeclared[name] = true
		listStart := index
		for tokens[listStart-1] == "," {
			listStart -= 2
		}
		if isParameter := tokens[listStart-1] == "("; isShared[name] && !isParameter {
			isWritten[name] = true
		}
	}
	isRead := map[string]bool{}
	isTarget := findAssignmentTargets(tokens)
	for index := range findVariables(tokens) {
		name := tokens[index]
		switch {
		case isDeclared[name], tokens[index+1] == "(", literalByName[name] != "", slices.Contains(predefinedNames, name):
		case isTarget[index]:
			isWritten[name] = true
		default:
			isRead[name] = true
		}
	}
	return slices.Sorted(maps.Keys(isRead)), slices.Sorted(maps.Keys(isWritten))
}

// formatNames returns names as a header lists them.
func formatNames(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

func TestSectionHeaders_ListSharedLocals(t *testing.T) {
	textByFile := readTemplates(t)
	isShared := map[string]bool{}
	for file, text := range textByFile {
		for _, match := range sharedLocalPattern.FindAllStringSubmatch(text, -1) {
			if isShared[match[1]] {
				t.Errorf("%s: the shared local %s is documented twice", file, match[1])
			}
			isShared[match[1]] = true
		}
	}
	isUnused := maps.Clone(isShared)
	for file, text := range textByFile {
		bodies := headerPattern.Split(text, -1)[1:]
		for index, match := range headerPattern.FindAllStringSubmatch(text, -1) {
			header := strings.ReplaceAll(match[1], "\n--         ", " ") // Join continuation lines.
			name := match[2]
			reads, writes := findSharedAccesses(bodies[index], isShared)
			expected := "-- Reads:  " + formatNames(reads) + "\n-- Writes: " + formatNames(writes) + "\n"
			if !strings.HasPrefix(header, "-- "+name+" ") || !strings.HasSuffix(header, expected) {
				t.Errorf("%s: the header of %s must start with its name and end with:\n%s", file, name, expected)
			}
			for _, local := range slices.Concat(reads, writes) {
				if !isShared[local] {
					t.Errorf("%s: %s uses %s, which is not documented as a shared local", file, name, local)
				}
				delete(isUnused, local)
			}
		}
	}
	for local := range isUnused {
		t.Errorf("the shared local %s is documented, but no section uses it", local)
	}
}
