package response

import (
	"net/http"
	"reflect"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

func assertHeaders(t *testing.T, actual, expected http.Header) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("headers = %q, expected %q", actual, expected)
	}
}

func TestSetRejectionHeaders_ForbidsCaching(t *testing.T) {
	header := http.Header{"Cache-Control": {"public"}, "Expires": {"0"}, "Cdn-Cache-Control": {"max-age=60"}, "Vary": {"Origin"}}
	SetRejectionHeaders(header, 0)
	assertHeaders(t, header, http.Header{"Cache-Control": {"no-store"}, "Vary": {"Origin"}})
}

func TestSetRejectionHeaders_RoundsRetryAfterUp(t *testing.T) {
	for retryAfter, expected := range map[time.Duration]string{time.Nanosecond: "1", time.Second: "1", time.Second + 1: "2"} {
		header := http.Header{}
		SetRejectionHeaders(header, retryAfter)
		assertHeaders(t, header, http.Header{"Cache-Control": {"no-store"}, "Retry-After": {expected}})
	}
}

func TestSetLegacyHeaders_KeepsResponsesIndependent(t *testing.T) {
	var formatter Formatter
	format := func(decision core.Decision) http.Header {
		header := http.Header{}
		formatter.SetLegacyHeaders(header, &decision, time.Unix(100, 0).UnixNano(), new(LegacyValues))
		return header
	}
	first := format(core.Decision{})
	second := format(core.Decision{Limit: 10, Remaining: 9, ResetAfter: 1500 * time.Millisecond})
	second.Add("X-RateLimit-Limit", "5000") // must not overwrite the next value in the shared array
	assertHeaders(t, first, http.Header{limitHeader: {"0"}, remainingHeader: {"0"}, resetHeader: {"100"}})
	assertHeaders(t, second, http.Header{limitHeader: {"10", "5000"}, remainingHeader: {"9"}, resetHeader: {"102"}})
}

func TestSetIETFHeaders_FormatsItems(t *testing.T) {
	for name, test := range map[string]struct {
		decisions                     []core.Decision
		expectedPolicy, expectedState string
	}{
		"allowed": {
			[]core.Decision{{Allowed: true, Rule: "r", Limit: 10, Remaining: 9, Window: time.Minute, ResetAfter: 30 * time.Second}},
			`"r";q=10;w=60`, `"r";a=9;r=9;w=30;t=30`,
		},
		"rejected": {
			[]core.Decision{{Rule: "r", Limit: 10, Window: time.Minute, RetryAfter: time.Second, ResetAfter: time.Minute}},
			`"r";q=10;w=60`, `"r";a=0;r=0;w=1;t=1`,
		},
		"in-flight": {
			[]core.Decision{{Allowed: true, Rule: "r", Limit: 2, Remaining: 1}},
			`"r";q=2;qu="concurrent-requests"`, `"r";a=1;r=1`,
		},
		"closed without a window": {
			[]core.Decision{{Rule: "r", Reason: core.Closed}},
			`"r";q=0`, `"r";a=0;r=0`,
		},
		"escaped name and fractional window": {
			[]core.Decision{{Rule: `é%"`, Limit: 1, Window: 1500 * time.Millisecond}},
			`"%C3%A9%25\"";q=1`, `"%C3%A9%25\"";a=0;r=0`,
		},
		"duplicate name": {
			[]core.Decision{{Rule: "r", Limit: 9, Remaining: 5, Window: time.Second}, {Rule: "b", Window: time.Second}, {Rule: "R", Limit: 3, Window: time.Second}},
			`"R";q=3;w=1, "b";q=0;w=1`, `"R";a=0;r=0, "b";a=0;r=0`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			header := http.Header{}
			new(Formatter).SetIETFHeaders(header, test.decisions)
			assertHeaders(t, header, http.Header{ietfPolicyHeader: {test.expectedPolicy}, ietfStateHeader: {test.expectedState}})
		})
	}
}

func TestSetIETFHeaders_OmitsDecisionsWithoutValues(t *testing.T) {
	header := http.Header{}
	new(Formatter).SetIETFHeaders(header, []core.Decision{
		{Rule: "unlimited", Limit: core.NoLimit},
		{Rule: "shadow", Limit: 1, Shadow: true},
		{Rule: "unavailable", Limit: 1, Reason: core.Unavailable},
	})
	assertHeaders(t, header, http.Header{})
}
