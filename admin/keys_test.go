package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/storetest"
	"github.com/ratelimit/ratelimit/middleware"
)

func TestLookup_ReportsUsageAndLimitSource(t *testing.T) {
	runOnEachStore(t, func(f fixture, backend storetest.Backend) {
		f.assertPageContains(newGetRequest("key=uid:1"), "Nothing is stored")
		f.assertRuleStatus(newGetRequest("rule=api&key=uid:1"), ruleStatus{Rule: "api", Allowed: true, Limit: 2, LimitFrom: "rule"})

		otherInstance := f
		otherInstance.lim = backend.NewLimiter(f, testRules...)
		otherInstance.takeRepeatedly(3, core.Check{Rule: "api", Key: "uid:1", Plan: "pro"})
		f.assertRuleStatus(newGetRequest("rule=api&key=uid:1"), ruleStatus{Rule: "api", Stored: true, Reason: "limit exceeded", Used: 3, Limit: 2, LimitFrom: "rule", RetryAfter: 3600})
		f.assertRuleStatus(newGetRequest("rule=api&key=uid:1&plan=pro"), ruleStatus{Rule: "api", Stored: true, Allowed: true, Used: 3, Limit: 10, LimitFrom: "plan"})

		f.takeRepeatedly(1, core.Check{Rule: "api", Key: "uid:1", Limit: core.FixedWindow(50, time.Hour)})
		f.assertRuleStatus(newGetRequest("rule=api&key=uid:1"), ruleStatus{Rule: "api", Stored: true, Allowed: true, Used: 4, Limit: 50, LimitFrom: "last request"})

		f.takeRepeatedly(2, core.Check{Rule: "login", Key: "uid:1"})
		time.Sleep(2 * time.Minute) // the usage expires, and the lockout remains
		f.assertRuleStatus(newGetRequest("rule=login&key=uid:1"), ruleStatus{Rule: "login", Stored: true, Reason: "locked out", Limit: 1, LimitFrom: "rule", RetryAfter: 3480})
		f.assertPageContains(newGetRequest("key=uid:1"), "the limit of its last request in this process", "58 min", `value="login" selected`)

		if summary := fetchJSON[overview](f, newGetRequest("")); summary.Rules[0].Allowed != 1 || summary.Rules[0].Rejected != 0 {
			f.Errorf("actual %+v, expected lookups not to be counted as decisions", summary.Rules[0])
		}
	})
}

func TestLookup_ExplainsKeyWithoutStoredState(t *testing.T) {
	f := newMemoryFixture(t)
	f.takeRepeatedly(1, core.Check{Rule: "api", Key: "uid:1001", Limit: core.FixedWindow(0, time.Hour)})
	f.assertRuleStatus(newGetRequest("rule=api&key=uid:1001"), ruleStatus{Rule: "api", Reason: "closed", LimitFrom: "last request"})
	f.assertPageContains(newGetRequest("key=uid:1001"), "Nothing is stored", "the limit of its last request in this process")

	f.takeRepeatedly(3, core.Check{Rule: "api", Key: "[uid:1001|api:GET /]"})
	if actual := fetchJSON[struct{ Similar []string }](f, newGetRequest("key=1001")).Similar; !slices.Equal(actual, []string{"uid:1001", "[uid:1001|api:GET /]"}) {
		t.Errorf("actual similar keys %q, expected both keys that contain 1001", actual)
	}
	f.assertPageContains(newGetRequest("key=1001"), "Recent keys that contain this key")
}

func TestBlockAndReset_ApplyToAllInstances(t *testing.T) {
	runOnEachStore(t, func(f fixture, backend storetest.Backend) {
		otherLimiter := backend.NewLimiter(f, testRules...)
		for _, rule := range []string{"api", "login", "open", "uploads"} {
			peekReason := func() core.Reason {
				time.Sleep(time.Second)
				d, err := otherLimiter.Peek(f.Context(), rule, "uid:9")
				if err != nil {
					f.Fatal(err)
				}
				return d.Reason
			}
			result := fetchJSON[keyStatus](f, newPostRequest(encodeForm("action", "block", "rule", rule, "key", "uid:9", "duration", "90s")))
			if status := result.Rules[0]; !result.Stored || status.Reason != "blocked" || status.RetryAfter != 90 || peekReason() != core.Blocked {
				f.Errorf("actual %+v, expected a block of 90 s on both instances", result)
			}
			jsonRequest := withHeader(newPostRequest(fmt.Sprintf(`{"action": "reset", "rule": %q, "key": "uid:9"}`, rule)), "Content-Type", "application/json")
			if fetchJSON[keyStatus](f, jsonRequest).Stored || peekReason() != 0 {
				f.Errorf("the block under %s was not removed", rule)
			}
		}
		for _, expected := range []string{"action=block rule=api key=uid:9 peer=192.0.2.1:1234 duration=1m30s", "action=reset rule=api key=uid:9"} {
			if !strings.Contains(f.log.String(), expected) {
				f.Errorf("expected %q in the log:\n%s", expected, f.log)
			}
		}
	})
}

func TestKeyFormat_EscapesAndRoundTrips(t *testing.T) {
	runOnEachStore(t, func(f fixture, _ storetest.Backend) {
		for key, text := range map[string]string{
			`uid:"><script>alert(1)</script>`: `uid:"><script>alert(1)</script>`,
			`uid:a+b&c=%20#\n é`:              `uid:a+b&c=%20#\n é`,
			"uid:\xff\x00\r\n":                `"uid:\xff\x00\r\n"`,
			"uid:\u202egnp":                   `"uid:\u202egnp"`,
			"uid:1 ":                          `"uid:1 "`,
			`"uid:1"`:                         `"\"uid:1\""`,
			"":                                `""`,
		} {
			f.takeRepeatedly(3, core.Check{Rule: "api", Key: key})
			if actual := fetchJSON[overview](f, newGetRequest("")).MostRejected; len(actual) != 1 || actual[0].Key != text {
				f.Errorf("%q is listed as %+v, expected %s", key, actual, text)
			}
			if source := f.assertPageContains(newGetRequest(encodeForm("key", text)), "<code>"+text+"</code>", `value="reset"`); strings.Contains(source, "<script") {
				f.Errorf("%q was not HTML-escaped", key)
			}
			location := f.sendRequest(newPostRequest(encodeForm("action", "reset", "rule", "api", "key", text))).Header().Get("Location")
			f.assertPageContains(newGetRequest(strings.TrimPrefix(location, "?")), "<code>"+text+"</code>", "Reset under api", "Nothing is stored")
			if !f.takeRepeatedly(1, core.Check{Rule: "api", Key: key}).Allowed {
				f.Errorf("%q was not reset", key)
			}
			time.Sleep(5 * time.Minute)
		}
	})
}

func TestKeyList_TruncatesLongKeyWithoutLink(t *testing.T) {
	f := newMemoryFixture(t)
	f.takeRepeatedly(3, core.Check{Rule: "api", Key: strings.Repeat("k", 1<<20)})
	if actual := fetchJSON[overview](f, newGetRequest("")).MostRejected[0]; !actual.Truncated || len(actual.Key) != 512 {
		t.Errorf("actual %.600v, expected a key truncated to 512 bytes", actual)
	}
	if strings.Contains(f.assertPageContains(newGetRequest("")), "key=kkk") {
		t.Error("the page links to a truncated key")
	}
}

func TestLookup_NeverExposesSecret(t *testing.T) {
	const secret = "sk-live-4711"
	for _, testCase := range []struct{ header, sentValue, enteredValue string }{
		{"X-API-Key", secret, " " + secret + "\n"},
		{"Authorization", "Bearer " + secret, "bearer  " + secret},
	} {
		f := newMemoryFixture(t)
		app := middleware.New(f.lim, middleware.Rule("api", middleware.ByHeader(testCase.header)))(http.NotFoundHandler())
		app.ServeHTTP(httptest.NewRecorder(), withHeader(newGetRequest(""), testCase.header, testCase.sentValue))

		secretForm := encodeForm("header", strings.ToUpper(testCase.header), "secret", testCase.enteredValue)
		f.assertRuleStatus(newPostRequest(secretForm+"&rule=api"), ruleStatus{Rule: "api", Stored: true, Allowed: true, Used: 1, Limit: 2, LimitFrom: "rule"})
		for _, r := range []*http.Request{
			newPostRequest(secretForm),
			newPostRequest(secretForm + "&format=json"),
			newPostRequest(secretForm + "&action=block&rule=api&duration=1h"),
			newPostRequest(secretForm + "&rule=typo"),
			newPostRequest(secretForm + "&key=uid:1"),
			newPostRequest(secretForm + "%zz"),
			newPostRequest("header=&secret=" + secret),
			withHeader(newPostRequest(`{"secret": `+secret+`}`), "Content-Type", "application/json"),
			newGetRequest(secretForm),
		} {
			w := f.sendRequest(r)
			if output := fmt.Sprint(w.Header(), w.Body, f.log); strings.Contains(output, secret) {
				t.Errorf("the response or the log contains the secret:\n%s", output)
			}
		}
	}
}
