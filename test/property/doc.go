// Package property checks the stores against a reference model, on random scenarios that
// pgregory.net/rapid generates. The package contains only tests.
//
// A test has two phases. First it draws a scenario: random rules, followed by steps such as a
// request, a sleep, a refund or a rule change. Each step is applied to the reference model,
// which predicts which calls return, when, and with which decision. Then the test replays the
// steps on a real limiter under a fake clock, and fails at the first difference. A failure
// prints the steps of the smallest failing scenario that rapid can find.
//
// The model is a second implementation of the limiter. It has no concurrency, encoding,
// batching or caching. A deliberate change to a decision must be made in the model too.
//
// Read the files in this order:
//
//   - properties_test.go and servers_test.go: the tests.
//   - scenario_test.go and rule_generator_test.go: how steps and rules are drawn.
//   - replay_test.go, method_test.go and batch_test.go: how steps run on a real limiter.
//   - model_rules_test.go: the model's types for limits, rules and requests.
//   - model_usage_test.go: the algorithms, as operations on a key's usage under one limit.
//   - model_record_test.go: how usage carries over when a key switches between limits.
//   - model_test.go and model_evaluation_test.go: how a request is decided.
//   - model_wait_test.go: the life of a call, including waiting and time slots.
//   - model_adjust_test.go: Settle, Release, Block, Reset and Usage.
//   - model_schedule_test.go: RetryAfter under a schedule.
//   - oracle_test.go and waiters_test.go: invariants that do not depend on the model.
//
// The seed is fixed by default. To search for new failures, use a random seed:
//
//	go test ./test/property -rapid.seed=0 -rapid.checks=2000
package property
