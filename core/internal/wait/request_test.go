package wait

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

var (
	onePerSecondWindow = algorithm.FixedWindow.NewLimit(1, micros.Second, 1)
	onePerSecondBucket = algorithm.LeakyBucket.NewLimit(1, micros.Second, 10)
)

// runRequest runs a request of cost 1 to its end. It returns the state after each Step.
func runRequest(ctx context.Context, reg *Registry, limit algorithm.Limit, maxWait time.Duration) (states []state, task operation.Task, err error) {
	counter := operation.NewCounter("rule", limit.KeyTag, operation.FailLocal)
	options := Options{MaxWait: maxWait, FindScheduledDelay: func(operation.Task) micros.Duration { return 0 }}
	request := reg.NewRequest()
	var tasks []operation.Task
	for needsRebuild := true; needsRebuild && err == nil; {
		tasks = []operation.Task{counter.NewTask(operation.OpConsume, "key", limit, 1)}
		needsRebuild, err = request.Step(ctx, tasks, options)
		states = append(states, request.state)
	}
	request.Close(ctx, tasks)
	return states, tasks[0], err
}

func TestStep_FollowsStateDiagram(t *testing.T) {
	for name, test := range map[string]struct {
		limit           algorithm.Limit
		maxWait         time.Duration
		expectedStates  []state
		expectedOutcome operation.Outcome
		expectedDelay   time.Duration
	}{
		"queue":          {onePerSecondWindow, time.Minute, []state{attempting, finished}, operation.Allowed, time.Second},
		"queue too slow": {onePerSecondWindow, time.Millisecond, []state{finished}, operation.Rejected, 0},
		"slot":           {onePerSecondBucket, time.Minute, []state{claimingSlot, finished}, operation.Allowed, time.Second},
		"slot too late":  {onePerSecondBucket, time.Millisecond, []state{finished}, operation.Rejected, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reg := newTestRegistry(10)
				start := time.Now()
				_, _, _ = runRequest(t.Context(), reg, test.limit, test.maxWait) // exhausts the limit
				states, task, err := runRequest(t.Context(), reg, test.limit, test.maxWait)
				if err != nil || !slices.Equal(states, test.expectedStates) || task.Outcome != test.expectedOutcome || time.Since(start) != test.expectedDelay {
					t.Errorf("states %v, outcome %d and error %v after %v, expected states %v and outcome %d after %v",
						states, task.Outcome, err, time.Since(start), test.expectedStates, test.expectedOutcome, test.expectedDelay)
				}
				if count := reg.queueCount.Load(); count != 0 {
					t.Errorf("%d queues remain, expected 0", count)
				}
			})
		})
	}
}

func TestCanceledSlot_IsReassignedToNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := newTestRegistry(10)
		start := time.Now()
		canceledCtx, cancel := context.WithCancel(t.Context())
		results := make(chan error, 3)
		for _, ctx := range []context.Context{t.Context(), canceledCtx, t.Context()} { // slots at 0 s, 1 s and 2 s
			go func() {
				_, _, err := runRequest(ctx, reg, onePerSecondBucket, time.Minute)
				results <- err
			}()
			synctest.Wait()
		}
		cancel()
		synctest.Wait()

		_, task, err := runRequest(t.Context(), reg, onePerSecondBucket, time.Minute)
		if err != nil || task.Outcome != operation.Allowed || time.Since(start) != time.Second {
			t.Errorf("outcome %d and error %v after %v, expected Allowed after 1s", task.Outcome, err, time.Since(start))
		}
		for i, expected := range []error{nil, context.Canceled, nil} {
			if actual := <-results; !errors.Is(actual, expected) {
				t.Errorf("request %d returned %v, expected %v", i, actual, expected)
			}
		}
	})
}
