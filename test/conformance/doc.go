// Package conformance tests that every store makes the same decisions through the public API
// of package core: algorithms, schedules, rule changes, reservations, lockouts, blocks and
// waiting. Each file covers the subject in its name. The package contains only tests.
//
// Most tests run three times, on the memory store, on miniredis and on a real Redis server,
// through limitertest.RunOnEachStore, limitertest.RunAlgorithms or limitertest.RunCases.
// Each run has an empty backend and its own testing/synctest bubble, so time.Sleep takes no
// real time and the expected durations are exact. A test reads as a timeline:
//
//	f.UseLimit(core.FixedWindow(10, time.Minute)) // the rule "r"
//	f.TakeCost(8).AssertAllowed()                 // a request of cost 8 for the key "k"
//	f.AdvanceTo(20 * time.Second)                 // measured from the start of the test
//	f.AssertAllowedCount(5, 2)                    // send 5 requests, and expect 2 to be allowed
//
// To run one algorithm on one store:
//
//	go test ./test/conformance -run 'TestLockout/memory/TokenBucket'
package conformance
