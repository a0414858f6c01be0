package protocol

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
	"github.com/ratelimit/ratelimit/lua"
)

const second = 1_000_000

var (
	windowCounter = operation.NewCounter("api", "fw", operation.FailLocal)
	bucketCounter = operation.NewCounter("site", "tb", operation.FailLocal)
	logCounter    = operation.NewCounter("login", "sl", operation.FailLocal)

	tenPerSecond = algorithm.FixedWindow.NewLimit(10, second, 10)
	burstOf5     = algorithm.TokenBucket.NewLimit(2, second, 5)
)

// encodeListing encodes the space-separated fields of listing. A field that starts with "#" has
// bytes in hexadecimal. Any other field is a 7-byte number, where "max" is micros.MaxTimestamp.
func encodeListing(listing string) string {
	var digits strings.Builder
	for field := range strings.FieldsSeq(strings.ReplaceAll(listing, "max", "9007199254740991")) {
		if raw, ok := strings.CutPrefix(field, "#"); ok {
			digits.WriteString(raw)
			continue
		}
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			panic(err)
		}
		digits.WriteString(fmt.Sprintf("%016x", uint64(n))[2:])
	}
	text, err := hex.DecodeString(digits.String())
	if err != nil {
		panic(err)
	}
	return string(text)
}

func newCall(t *testing.T, requests ...[]operation.Task) *Call {
	t.Helper()
	call := new(Call)
	for i, request := range requests {
		if !call.Add(request) {
			t.Fatalf("request %d does not fit", i)
		}
	}
	return call
}

func newRequest(counter *operation.Counter, key string, limit algorithm.Limit, cost int64) []operation.Task {
	return []operation.Task{counter.NewTask(operation.OpConsume, key, limit, cost)}
}

func assertCommand(t *testing.T, call *Call, options Options, expectedVariant lua.Variant, args ...any) {
	t.Helper()
	actualVariant, actual := call.Encode(options)
	if actualVariant != expectedVariant || !reflect.DeepEqual(actual[2:], args) {
		t.Errorf("command is %+v %x\nexpected %+v %x", actualVariant, actual[2:], expectedVariant, args)
	}
}

type taskResult struct {
	outcome operation.Outcome
	used    int64
	wait    micros.Duration
}

func assertResults(t *testing.T, call *Call, reply string, expected ...taskResult) {
	t.Helper()
	if _, err := call.Decode(encodeListing(reply)); err != nil {
		t.Fatal(err)
	}
	var actual []taskResult
	for task := range call.allTasks {
		actual = append(actual, taskResult{task.Outcome, task.State.Used, task.RequiredWait})
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("results are %+v, expected %+v", actual, expected)
	}
}

func TestCall_ExampleFromPackageComment(t *testing.T) {
	call := newCall(t, newRequest(windowCounter, "k", tenPerSecond, 1), newRequest(windowCounter, "k", tenPerSecond, 1), newRequest(windowCounter, "k", tenPerSecond, 1))
	assertCommand(t, call, Options{Prefix: "p"}, lua.Variant{Algorithms: 1}, 1, "p:{k}:api:fw",
		encodeListing("#000001  3 7 10 1000000 0 max 10 0  1 3 9 9 max 0"))
	assertResults(t, call, "5000000  8 5400000", taskResult{operation.Allowed, 9, 0}, taskResult{operation.Allowed, 10, 0}, taskResult{operation.Rejected, 10, 400_000})
}

func TestCall_GroupsKeysWithEqualParameters(t *testing.T) {
	call := newCall(t, newRequest(windowCounter, "a", tenPerSecond, 1), newRequest(bucketCounter, "b", burstOf5, 2), newRequest(windowCounter, "c", tenPerSecond, 1))
	assertCommand(t, call, Options{Prefix: "p", IsCrossSlot: true, Now: 77}, lua.Variant{Algorithms: 0b1001, IsCrossSlot: true, UsesAppClock: true},
		0, "p:{a}:api:fw", "p:{c}:api:fw", "p:{b}:site:tb",
		encodeListing("#000002  1 9 10 1000000 0 max 10 0  1 1 9 9 max 0   #030003  2 3 2 1000000 0 max 5 0  2 1 3 3 max 0   77"))
	assertResults(t, call, "77  4 1000  0 0  1 0   2 -1 0", taskResult{operation.Allowed, 5, 0}, taskResult{operation.Allowed, 3, 0}, taskResult{operation.Undecided, 0, 0})
	if !call.HasWrongNodeKey() {
		t.Error("HasWrongNodeKey() = false, expected true")
	}
}

func TestCall_MultiRule(t *testing.T) {
	newMultiRuleRequest := func(user string) []operation.Task {
		return append(newRequest(windowCounter, user, tenPerSecond, 1), newRequest(bucketCounter, "all", burstOf5, 2)...)
	}
	call := newCall(t, newMultiRuleRequest("a"), newMultiRuleRequest("b"))
	assertCommand(t, call, Options{Prefix: "p"}, lua.Variant{Algorithms: 0b1001, IsMultiRule: true}, 3, "p:{a}:api:fw", "p:{b}:api:fw", "p:{all}:site:tb",
		encodeListing("#02  #00 1 9 9 max  #00 2 3 3 max   #02 #0100 #0301   #02 #0200 #0301"),
		encodeListing("#000002  1 9 10 1000000 0 max 10 0  0 0 0 0 0 0   #030003  4 1 2 1000000 0 max 5 0  0 0 0 0 0 0"))
	// The first user is rejected, which leaves the site's last two tokens to the second.
	assertResults(t, call, "5000000  10 5300000  0 6000000  3 0",
		taskResult{operation.Rejected, 10, 300_000}, taskResult{operation.Allowed, 3, 0}, taskResult{operation.Allowed, 1, 0}, taskResult{operation.Allowed, 5, 0})
}

func TestCall_KeepsOrderOfAdjustments(t *testing.T) {
	cancellation := bucketCounter.NewTask(operation.OpCancelSlot, "k", burstOf5, 2)
	cancellation.Receipt = algorithm.NewReceipt(4*second, burstOf5.DecodeState(7, 123, 4*second))
	expiredLimit := tenPerSecond
	expiredLimit.ActiveFrom = second
	expiredLimit.ActiveUntil = 2 * second
	block := bucketCounter.NewTask(operation.OpBlock, "k", burstOf5, 0)
	block.BlockDuration = second
	call := newCall(t, []operation.Task{cancellation, windowCounter.NewTask(operation.OpForceCharge, "k", expiredLimit, 30), block})
	assertCommand(t, call, Options{Prefix: "p"}, lua.Variant{Algorithms: 0b1001, IsAdjustment: true}, 3, "p:{k}:site:tb", "p:{k}:api:fw", "p:{k}:site:tb",
		encodeListing(`#030401  2 0 2 1000000 0 max 5 0  4000000 7 123 5 0 0
			#000502  30 0 10 1000000 1000000 2000000 10 0  0 0 0 10 0 0
			#030703  1000000 0 2 1000000 0 max 5 0  0 0 0 5 0 0`))
	assertResults(t, call, "5000000  9 0  0 0  9 0   1 -5 0  3 -2 6000000", taskResult{operation.Declined, 9, 0}, taskResult{operation.Stale, 0, 0}, taskResult{operation.Applied, 9, 0})
}

func TestDecode_AnnotationsDetermineWait(t *testing.T) {
	for name, test := range map[string]struct {
		request  []operation.Task
		reply    string
		expected taskResult
	}{
		"block":            {newRequest(windowCounter, "k", tenPerSecond, 1), "5000000  2 5400000  1 -2 9000000", taskResult{operation.Blocked, 2, 4 * second}},
		"overflow expiry":  {newRequest(bucketCounter, "k", burstOf5, 1), "5000000  900 0  1 -3 7000000", taskResult{operation.Rejected, 900, 2 * second}},
		"future timestamp": {newRequest(bucketCounter, "k", burstOf5, 1), "5000000  5 0  1 -4 6000000", taskResult{operation.Rejected, 5, 1_500_000}},
		"checkpoint":       {newRequest(logCounter, "k", algorithm.SlidingLog.NewLimit(5, second, 5), 2), "5000000  5 5900000  1 2 4250000", taskResult{operation.Rejected, 5, 250_000}},
	} {
		t.Run(name, func(t *testing.T) {
			call := newCall(t, test.request)
			call.Encode(Options{})
			assertResults(t, call, test.reply, test.expected)
		})
	}
}

func TestDecode_MalformedReplySetsNoResult(t *testing.T) {
	for _, reply := range []string{"", "#4f4b", "5", "5 8", "5 8 9 #00", "5 8 9  1", "5 8 9  1 -2", "5 8 9  0 -2 7", "5 8 9  2 -2 7", "5 8 9  -1 -2 7"} {
		request := newRequest(windowCounter, "k", tenPerSecond, 1)
		call := newCall(t, request)
		call.Encode(Options{})
		if _, err := call.Decode(encodeListing(reply)); err == nil || request[0].Result != (operation.Result{}) {
			t.Errorf("Decode(%q): result %+v and error %v, expected no result and an error", reply, request[0].Result, err)
		}
	}
}

func TestAdd_RejectsTasksThatDoNotFit(t *testing.T) {
	call := newCall(t, newRequest(windowCounter, "0", tenPerSecond, 1))
	if call.Add(newRequest(windowCounter, "0", algorithm.FixedWindow.NewLimit(20, second, 20), 1)) {
		t.Error("Add accepted one key under two limits")
	}
	if call.Add([]operation.Task{windowCounter.NewTask(operation.OpReset, "1", tenPerSecond, 0)}) {
		t.Error("Add accepted an adjustment in a call with requests")
	}
	keyCount := 1
	for keyCount <= MaxKeys && call.Add(newRequest(windowCounter, strconv.Itoa(keyCount), tenPerSecond, 1)) {
		keyCount++
	}
	if keyCount != MaxKeys {
		t.Errorf("Add accepted %d keys, expected %d", keyCount, MaxKeys)
	}
}

func TestAppendKeyName_UsesEscapedKey(t *testing.T) {
	longKey := strings.Repeat("a", 128)
	for key, tag := range map[string]string{
		"uid:1001": "uid:1001", "": "%", "%": "%25", "}{": "%7D%7B", "\x00\n\x7f é\xff": "%00%0A%7F é\xff",
		longKey: longKey, longKey + "a": longKey[:32] + "%#c12cb024a2e5551cca0e08fce8f1c5e3",
	} {
		o := WithEscapedKey(windowCounter.NewTask(operation.OpConsume, key, tenPerSecond, 1).Operation)
		o = WithEscapedKey(o) // an operation that is sent again keeps its name
		expected := "shop:{" + tag + "}:api:fw"
		if actual := string(AppendKeyName(nil, "shop", &o)); actual != expected {
			t.Errorf("the name for key %q is %q, expected %q", key, actual, expected)
		}
	}
}
