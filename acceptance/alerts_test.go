package acceptance

import (
	"path/filepath"
	"regexp"
	"testing"
)

// alertTests holds promtool unit tests, at the default scrape interval. Every job makes about 6,000
// decisions per minute, and each simulated problem begins after 10 minutes.
const alertTests = `
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m1ms # a real scrape does not coincide with an evaluation
    input_series:
      - {series: 'ratelimit_decisions_total{job="healthy",rule="api",outcome="allowed"}', values: 0+5900x40}
      - {series: 'ratelimit_decisions_total{job="healthy",rule="api",outcome="refused"}', values: 0+100x40}
      - {series: 'ratelimit_decisions_total{job="healthy",rule="api",outcome="degraded"}', values: 0x40}
      - {series: 'ratelimit_rules_stale{job="healthy"}', values: 0x10 1 1 0x28}

      - {series: 'ratelimit_decisions_total{job="outage",rule="api",outcome="allowed"}', values: 0+6000x10 60000x9 66000+6000x19}
      - {series: 'ratelimit_decisions_total{job="outage",rule="api",outcome="degraded"}', values: 0x10 6000+6000x9 60000x19}

      - {series: 'ratelimit_decisions_total{job="one shard of 20",rule="api",outcome="allowed"}', values: 0+5700x40}
      - {series: 'ratelimit_decisions_total{job="one shard of 20",rule="api",outcome="degraded"}', values: 0x10 300+300x29}

      - {series: 'ratelimit_decisions_total{job="failover",rule="api",outcome="allowed"}', values: 0+6000x40}
      - {series: 'ratelimit_decisions_total{job="failover",rule="api",outcome="degraded"}', values: 0x10 1500x29}

      - {series: 'ratelimit_decisions_total{job="stalls",rule="api",outcome="allowed"}', values: 0+5970x40}
      - {series: 'ratelimit_decisions_total{job="stalls",rule="api",outcome="degraded"}', values: 0+30x40}

      - {series: 'ratelimit_decisions_total{job="flood",rule="api",outcome="allowed"}', values: 0+6000x10 63000+3000x29}
      - {series: 'ratelimit_decisions_total{job="flood",rule="api",outcome="refused"}', values: 0x10 3000+3000x29}

      - {series: 'ratelimit_rules_stale{job="bad rules"}', values: 0x10 1x29}
    promql_expr_test:
      - {eval_time: 10m, expr: ALERTS, exp_samples: []}
      - eval_time: 15m
        expr: &firing count by (alertname, job) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="RateLimitWithoutRedis",job="outage"}', value: 1}
          - {labels: '{alertname="RateLimitWithoutRedis",job="one shard of 20"}', value: 1}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="RateLimitWithoutRedis",job="one shard of 20"}', value: 1}
          - {labels: '{alertname="RateLimitRefusingMany",job="flood"}', value: 1}
          - {labels: '{alertname="RateLimitRulesStale",job="bad rules"}', value: 1}
      - eval_time: 40m
        expr: max_over_time(ALERTS{alertstate="firing",job=~"healthy|failover|stalls"}[40m])
        exp_samples: []
`

func TestAlerts_FireOnlyOnSustainedProblems(t *testing.T) {
	requireProgram(t, "promtool")
	alerts := regexp.MustCompile("(?s)```yaml\n(groups:.*?)```").FindStringSubmatch(readFile(t, "../docs/metrics.md"))
	if alerts == nil {
		t.Fatal("docs/metrics.md has no YAML block that starts with groups:")
	}
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "alerts.yaml"), alerts[1])
	writeFile(t, filepath.Join(dir, "tests.yaml"), alertTests)
	runCommand(t, dir, "promtool", "test", "rules", "tests.yaml")
}
