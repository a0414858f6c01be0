package gate

import "testing"

func TestChargeRecord_ReturnsToPoolUnlessStillNeeded(t *testing.T) {
	for name, test := range map[string]struct {
		duringHandler    func(*requestState)
		expectedReturned bool
	}{
		"unused":                 {func(*requestState) {}, true},
		"retained":               {func(state *requestState) { state.retainRecord() }, false},
		"inner instance pending": {func(state *requestState) { state.innerTransitionCount.Store(1) }, false},
		"inner instance done":    {func(state *requestState) { state.innerTransitionCount.Store(2) }, true},
	} {
		info := &middlewareInfo{rules: []string{"r"}, isByIP: []bool{false}}
		buffers := new(requestBuffers)
		state := newRequestState(info, buffers, false)
		state.info = info
		state.Context = t.Context()
		test.duringHandler(state)
		state.closeRecord(buffers)

		if actual := buffers.freeRecord == state.record; actual != test.expectedReturned {
			t.Errorf("%s: returned to the pool = %v, expected %v", name, actual, test.expectedReturned)
		}
		if actual := state.retainRecord(); actual == test.expectedReturned {
			t.Errorf("%s: retainRecord() = %v after the handler, expected %v", name, actual, !test.expectedReturned)
		}
	}
}
