package rulefile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/rulefile"
)

type plans = map[string]core.Limit

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func assertRules(t *testing.T, text string, expected []core.Rule) {
	t.Helper()
	actual, err := rulefile.Parse("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual   %v\nexpected %v", actual, expected)
	}
}

func newEveryFieldRules() []core.Rule {
	shanghai := must(time.LoadLocation("Asia/Shanghai"))
	return []core.Rule{
		{Name: "route", Limit: core.FixedWindow(10, 30*time.Second), Shadow: true, OnFailure: core.FailAllow},
		{Name: "user", Limit: core.SlidingWindow(100, time.Minute), Plans: plans{"pro": core.SlidingWindow(1000, time.Hour), "café": core.Unlimited()}},
		{Name: "login", Limit: core.SlidingLog(5, time.Minute), Lockout: 15 * time.Minute, OnFailure: core.FailDeny},
		{Name: "search", Limit: core.TokenBucket(5, time.Second, 5)},
		{
			Name: "site", Limit: core.TokenBucket(2000, time.Second, 4000),
			Plans: plans{"partner": core.TokenBucket(100, time.Second, 300)},
			Schedule: []core.Range{
				{
					When:  core.Between(time.Date(2027, 11, 11, 0, 0, 0, 0, shanghai).UTC(), time.Date(2027, 11, 11, 2, 0, 0, 0, shanghai).UTC()),
					Limit: core.TokenBucket(50_000, time.Second, 10_000),
				},
				{
					When:  core.Between(time.Date(2027, 11, 26, 5, 0, 0, 0, time.UTC), time.Date(2027, 11, 27, 5, 0, 0, 0, time.UTC)),
					Limit: core.Unlimited(),
				},
				{
					When:  core.EveryDay("22:00", "06:00", must(time.LoadLocation("Europe/Berlin"))),
					Plans: plans{"partner": core.TokenBucket(500, time.Second, 500)},
				},
			},
		},
		{
			Name: "export", Limit: core.LeakyBucket(2, time.Second, 10),
			Plans:    plans{"pro": core.LeakyBucket(20, time.Second, 0)},
			Schedule: []core.Range{{When: core.EveryDay("09:00", "17:30:15", time.UTC), Limit: core.LeakyBucket(1, time.Second, 5)}},
		},
		{Name: "daily", Limit: core.DailyQuota(10_000, must(time.LoadLocation("America/New_York")))},
		{Name: "monthly", Limit: core.MonthlyQuota(1_000_000, time.UTC)},
		{Name: "uploads", Limit: core.InFlight(3)},
		{Name: "internal", Limit: core.Unlimited()},
	}
}

func TestParse_ReadsEveryFieldInEachEncoding(t *testing.T) {
	toCRLF := strings.NewReplacer("\n", "\r\n").Replace
	newUTF16Encoder := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(toCRLF(s)))
		}
	}
	for name, encode := range map[string]func(string) string{
		"unchanged":   strings.Clone,
		"CRLF":        toCRLF,
		"BOM":         func(s string) string { return "\ufeff" + s },
		"UTF-16 LE":   newUTF16Encoder(unicode.LittleEndian),
		"UTF-16 BE":   newUTF16Encoder(unicode.BigEndian),
		"document":    func(s string) string { return "%YAML 1.2\n---\n# caf\xe9\n" + s + "\n...\n" },
		"spacing":     strings.NewReplacer(": ", " :   ", "/s", " / s", "\n", " \n\n").Replace,
		"tab lines":   strings.NewReplacer("\n", "\n\t\n \t \n\t# a note\n").Replace,
		"tab padding": strings.NewReplacer(": ", "\t:\t", ", ", ",\t", "{", "{\t", "\n", "\t\n").Replace,
		"floats":      strings.NewReplacer("10000", "1e+04", "4000", "4.0E3", "1,000,000", "1e+06").Replace,
		"case": strings.NewReplacer("rules", "Rules", "limit", "LIMIT", "on-failure", "OnFailure", "token-bucket", "Token Bucket",
			"sliding-log", "SLIDING_LOG", "min", "Min", "true", "Yes", "America/New_York", "america/new_york", "UTC", "utc").Replace,
	} {
		for _, format := range []string{"yaml", "json"} {
			t.Run(format+"/"+name, func(t *testing.T) {
				assertRules(t, encode(string(must(os.ReadFile("testdata/every-field."+format)))), newEveryFieldRules())
			})
		}
	}
}

func TestParse_ResolvesAnchors(t *testing.T) {
	onePerSecond := core.FixedWindow(1, time.Second)
	sharedPlans := plans{"pro": core.FixedWindow(9, time.Second)}
	assertRules(t, `
rules:
  a: &base
    algorithm: fixed-window
    limit: &one 1/s
    plans: {pro: 9/s}
  b: *base
  c:
    limit: 2/s
    <<: *base
    plans: {free: *one}
`, []core.Rule{
		{Name: "a", Limit: onePerSecond, Plans: sharedPlans},
		{Name: "b", Limit: onePerSecond, Plans: sharedPlans},
		{Name: "c", Limit: core.FixedWindow(2, time.Second), Plans: plans{"free": onePerSecond}},
	})
}

func TestParse_JoinsWrappedFlowScalars(t *testing.T) {
	assertRules(t, "rules:\n  a: {algorithm: sliding-log, lockout: 15\n      min, limit: &l 1000\n      per\n      hour, plans: {pro: *l\n    }}\n", []core.Rule{
		{Name: "a", Limit: core.SlidingLog(1000, time.Hour), Lockout: 15 * time.Minute, Plans: plans{"pro": core.SlidingLog(1000, time.Hour)}},
	})
}

func TestParse_AppliesMergeKeys(t *testing.T) {
	const bases = `
rules:
  a: &a {algorithm: fixed-window, limit: 1/s}
  b: &b {algorithm: sliding-log, limit: 2/s, shadow: true}
  c:
    `
	a := core.Rule{Name: "a", Limit: core.FixedWindow(1, time.Second)}
	b := core.Rule{Name: "b", Limit: core.SlidingLog(2, time.Second), Shadow: true}
	for text, expected := range map[string]core.Rule{
		"<<: [*a]":                        a,
		"<<:\t*a":                         a,
		"!!merge <<: *a":                  a,
		"{<<: [*b]}":                      b,
		"<<: [*b, *a]":                    b,
		"<<: [*a, *b]":                    {Limit: a.Limit, Shadow: true},
		"<<:\n      - *a\n      - *b":     {Limit: a.Limit, Shadow: true},
		"<<: [{limit: 2/s}, *a]":          {Limit: core.FixedWindow(2, time.Second)},
		"<<: [*b, *a]\n    shadow: false": {Limit: b.Limit},
	} {
		expected.Name = "c"
		t.Run(text, func(t *testing.T) { assertRules(t, bases+text+"\n", []core.Rule{a, b, expected}) })
	}
}

func TestParse_ReadsExampleServerRules(t *testing.T) {
	assertRules(t, string(must(os.ReadFile("../example/rules.yaml"))), []core.Rule{
		{Name: "test", Limit: core.FixedWindow(10, time.Second)},
		{Name: "site", Limit: core.TokenBucket(50_000, time.Second, 50_000)},
		{Name: "user", Limit: core.SlidingWindow(100, time.Minute), Plans: plans{"pro": core.SlidingWindow(1000, time.Minute)}},
		{Name: "route", Limit: core.FixedWindow(1000, time.Second)},
		{Name: "login", Limit: core.SlidingLog(5, time.Minute), Lockout: 30 * time.Second},
		{Name: "search", Limit: core.TokenBucket(5, time.Second, 10)},
		{Name: "export", Limit: core.LeakyBucket(2, time.Second, 10)},
	})
}

func TestParse_AcceptsDocumentedExamples(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```(?:yaml\r?\n(rules:.*?)|json(.*?))```").FindAllSubmatch(must(os.ReadFile("../docs/rules-file.md")), -1)
	if len(blocks) == 0 {
		t.Fatal("docs/rules-file.md has no example files")
	}
	for _, block := range blocks {
		if _, err := rulefile.Parse("manual", append(block[1], block[2]...)); err != nil {
			t.Error(err)
		}
	}
}

func TestParse_ReportsAllErrors(t *testing.T) {
	const text = `# a comment
rules:
  a:
    algorithm: fixed-window # another
    limit: 10/400 days
    colour: red
    Limit: 1/s
    plans:
      pro: lots
      big: 2,000,000,000,000/s
    lockout: 0.5ms
    schedule:
      - {from: "09:00", until: "09:00", zone: UTC, limit: 1/s}
      - from: 2027-01-01 00:00Z
        until: 2027-01-02 00:00Z
        plans:
          pro: 1/0.5ms
  A: {limit: unlimited}
  a: {limit: unlimited}
`
	const expected = `f:5: rule "a": FixedWindow(10, 9600h0m0s): the period must be from 1ms to 366 days
f:6: rule "a": unknown field "colour": use algorithm, limit, burst, queue, zone, plans, schedule, lockout, shadow or on-failure
f:7: rule "a": Limit: duplicate key: it is also on line 5
f:9: rule "a": pro: "lots" is not a limit such as 100/s, 1000 per hour, 10/30s or unlimited
f:10: rule "a": FixedWindow(2000000000000, 1s): the count must be from 0 to 10^12
f:11: rule "a": lockout: 500µs is not from 1ms to 366 days
f:13: rule "a": the range starts and ends at 09:00
f:17: rule "a": FixedWindow(1, 500µs): the period must be from 1ms to 366 days
f:18: rule "A": name: duplicate: an earlier rule has this name, ignoring case
f:19: a: duplicate key: it is also on line 3`
	for _, newline := range []string{"\n", "\r\n"} {
		rules, err := rulefile.Parse("f", []byte(strings.ReplaceAll(text, "\n", newline)))
		if rules != nil || err == nil || err.Error() != expected {
			t.Errorf("actual rules %v and error\n%v\nexpected no rules and\n%s", rules, err, expected)
		}
		if ruleErr, ok := errors.AsType[*core.RuleError](err); !ok || ruleErr.Field != "Limit" {
			t.Errorf("actual RuleError %v, expected one for the field Limit", ruleErr)
		}
	}
}

func TestParse_ReportsEachErrorOnce(t *testing.T) {
	fileWithRule := func(fields string) string { return "rules:\n  a: {" + fields + "}" }
	fileWithRange := func(fields string) string {
		return fileWithRule("algorithm: fixed-window, limit: 1/s, schedule: [{limit: 2/s, " + fields + "}]")
	}
	exponentialAliases := "a0: &a0 [x, x]\n"
	deeplyNested := ""
	for i := range 80 {
		exponentialAliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		deeplyNested += strings.Repeat(" ", i) + "a:\n"
	}
	validFile := fileWithRule("limit: unlimited")
	for _, testCase := range []struct{ text, expected string }{
		{"", "f:1: the file is empty"},
		{"# nothing\n", "f:1: the file is empty"},
		{"rules:", "f:1: there are no rules"},
		{"{}", "f:1: there are no rules"},
		{"rule: {}", `unknown field "rule": use rules`},
		{"rules: [{name: a}]", `expected "name: value" pairs, found a list`},
		{"rules:\n  a: 5/s", `f:2: rule "a": expected fields`},
		{`{"rules": {"a": {"limit": "unlimited"}`, "f:1: not valid YAML or JSON"},
		{validFile + "\n---\n" + validFile, "f:3: a second document"},
		{validFile + "\n---\n---\n" + validFile, "f:3: a second document"},
		{"rules:\n  caf\xe9: {limit: unlimited}", "f:2: the text is not UTF-8"},
		{"rules: !!map {}", "tags"},
		{"rules: &a {a: *a}", "no anchor"},
		{"rules: {<<: 1}", "can merge only"},
		{"rules: {<<: [{}, 1]}", "can merge only"},
		{"rules:\n  <<: {}\n  <<: {}", "f:3: a second <<"},
		{"rules:\n\t\n\t# a note\n  a: 5/s", `f:4: rule "a": expected fields`},
		{"rules:\n\ta: {limit: unlimited}", "f:2: not valid YAML"},
		{"rules:\n  a:\n    limit:\u00a0unlimited\n    shadow: true", "no-break space"},
		{fileWithRule("limit: unlimited\n    shadow: true"), "f:3: not valid YAML"},
		{exponentialAliases, "aliases are expanded"},
		{deeplyNested, "f:17: values are nested"},
		{strings.Repeat("[", 10_000), "nested"},
		{strings.Repeat("- ", 10_000), "nested"},
		{strings.Repeat("a:\n", 20_000), "too long"},
		{strings.Repeat("a", 300) + ": 1", "longer than 256 bytes"},
		{validFile + strings.Repeat("\n", 256<<10), "f: the file is larger than 256 KiB"},
		{fileWithRule("limit: 1/s"), "needs an algorithm"},
		{fileWithRule("algorithm: gcra, limit: 1/s, burst: 2"), `"gcra" is not fixed-window, `},
		{fileWithRule("algorithm: fixed-window"), "a limit is missing"},
		{fileWithRule("algorithm: fixed-window, limit: 10"), "needs a period"},
		{fileWithRule("algorithm: fixed-window, limit: 1/month"), "months differ"},
		{fileWithRule("algorithm: fixed-window, limit: 1/s, burst: 2"), "applies only to token-bucket"},
		{fileWithRule("algorithm: token-bucket, limit: 1/s, queue: 2"), "applies only to leaky-bucket"},
		{fileWithRule("algorithm: token-bucket, limit: 1/s, burst: -1"), "not a count"},
		{fileWithRule("algorithm: token-bucket, limit: 1/s, burst: 2, plans: {pro: 9/s}"), "needs a burst"},
		{fileWithRule("algorithm: leaky-bucket, limit: 1/s"), "needs a queue"},
		{fileWithRule("algorithm: in-flight, limit: 1/s"), "no period"},
		{fileWithRule("algorithm: quota, limit: 1/day"), "needs a zone"},
		{fileWithRule("algorithm: quota, limit: 1/h, zone: UTC"), "per day or per month"},
		{fileWithRule("algorithm: quota, limit: 1/day, zone: EST"), "not UTC or an IANA time zone"},
		{fileWithRule("algorithm: quota, limit: 1/day, zone: Mars/Olympus"), "unknown time zone"},
		{fileWithRule("limit: unlimited, burst: 1"), "not allowed when the limit is unlimited"},
		{fileWithRule("limit: unlimited, lockout: 30"), "with a unit"},
		{fileWithRule("limit: unlimited, lockout: null"), "found nothing"},
		{fileWithRule("limit: unlimited, shadow: maybe"), "not true, false"},
		{fileWithRule("limit: unlimited, on-failure: open"), "not local, allow or deny"},
		{fileWithRule("limit: unlimited, schedule: nightly"), "expected a list"},
		{fileWithRange(`from: "09:00", zone: UTC`), "both from and until"},
		{fileWithRange(`from: "09:00", until: 2027-01-01 00:00, zone: UTC`), "both have a date"},
		{fileWithRange(`from: "09:00", until: 5pm, zone: UTC`), "24-hour time"},
		{fileWithRange(`from: 2027-01-01 00:00Z, until: 2027-01-02`), "date and time"},
		{fileWithRange(`from: 2027-01-01 00:00Z, until: 2027-01-02 00:00`), "needs a zone"},
		{fileWithRange(`from: 2027-01-01 00:00Z, until: 2027-02-30 00:00Z`), "no such date"},
		{fileWithRange(`from: 2027-01-02 00:00Z, until: 2027-01-01 00:00Z`), "not after its start"},
		{fileWithRange(`from: 2027-03-14 02:30, until: 2028-01-01 00:00, zone: America/New_York`), "skipped or repeated"},
		{fileWithRange(`from: 2027-11-07 01:30, until: 2028-01-01 00:00, zone: America/New_York`), "skipped or repeated"},
	} {
		_, err := rulefile.Parse("f", []byte(testCase.text))
		if err == nil || !strings.Contains(err.Error(), testCase.expected) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.100q: actual error %v, expected a single error with %q", testCase.text, err, testCase.expected)
		}
	}
}

func TestLoad(t *testing.T) {
	if rules, err := rulefile.Load("testdata/every-field.json"); err != nil || !reflect.DeepEqual(rules, newEveryFieldRules()) {
		t.Error(rules, err)
	}
	if _, err := rulefile.Load("testdata/absent.yaml"); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/every-field.yaml")))
	f.Add([]byte("rules:\n  a: &a {limit: unlimited}\n  b:\n    <<: *a\n    shadow: |\n      on\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if rules, err := rulefile.Parse("f", data); err == nil {
			if _, err := core.New(core.Config{Rules: rules}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
