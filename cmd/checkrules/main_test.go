package main

import (
	"os"
	"strings"
	"testing"
)

const validFile = `rules:
  login: {algorithm: sliding-log, limit: 5/min, lockout: 15 min, on-failure: deny}
  site:
    algorithm: token-bucket
    limit: 2k/s
    shadow: yes
    zone: Asia/Shanghai
    plans: {staff: unlimited}
    schedule:
      - {from: 2027-11-11 00:00, until: 2027-11-11 02:00, limit: 9/s}
      - {from: "22:00", until: "06:00", plans: {partner: 7/s}}
`

const validFileOutput = `login: SlidingLog(5, 1m0s)
  lockout: 15m0s
  on-failure: deny
site: TokenBucket(2000, 1s, 2000)
  plan "staff": Unlimited()
  from 2027-11-10 16:00:00 until 2027-11-10 18:00:00 UTC: TokenBucket(9, 1s, 9)
  every day from 22:00 until 06:00 in Asia/Shanghai:
    plan "partner": TokenBucket(7, 1s, 7)
  shadow: not enforced
`

const invalidFile = `rules:
  login: {algorithm: sliding-log, limit: 5}
  site: {limit: unlimited, shadow: maybe}
`

const invalidFileErrors = `invalid:2: rule "login": limit: "5": the limit needs a period, such as 5/s or 5/min
invalid:3: rule "site": shadow: "maybe" is not true, false, yes, no, on or off
`

func TestRun_SetsOutputAndExitStatus(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"valid": validFile, "invalid": invalidFile} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, testCase := range []struct {
		args                 string
		status               int
		stdout, stderrPrefix string
	}{
		{"valid", 0, validFileOutput, ""},
		{"-require login,site valid", 0, validFileOutput, ""},
		{"invalid", 1, "", invalidFileErrors},
		{"invalid valid", 1, "# valid\n" + validFileOutput, invalidFileErrors},
		{"valid -require login -require Site", 1, "", `valid:1: rule "Site": the rule is required but missing`},
		{"-require user invalid", 1, "", `invalid:1: rule "user": the rule is required but missing` + "\n" + invalidFileErrors},
		{"missing", 1, "", "reading rules: open missing"},
		{"", 2, "", "usage:"},
		{"-require= valid", 2, "", `invalid value "" for flag -require: a name is empty`},
		{"-h", 0, "", "usage:"},
	} {
		var stdout, stderr strings.Builder
		status := run(strings.Fields(testCase.args), &stdout, &stderr)
		if status != testCase.status || stdout.String() != testCase.stdout || !strings.HasPrefix(stderr.String(), testCase.stderrPrefix) || testCase.stderrPrefix == "" && stderr.Len() > 0 {
			t.Errorf("%q: actual status %d, expected %d\nstdout:\n%s\nstderr:\n%s", testCase.args, status, testCase.status, &stdout, &stderr)
		}
	}
}
