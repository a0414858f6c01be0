package logthrottle

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestThrottle_AllowsOncePerMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		for i, step := range []struct {
			sleep    time.Duration
			expected bool
		}{{0, true}, {0, false}, {59 * time.Second, false}, {time.Second, true}, {0, false}} {
			time.Sleep(step.sleep)
			if actual := throttle.Allow(); actual != step.expected {
				t.Errorf("step %d: Allow() = %v, expected %v", i, actual, step.expected)
			}
		}
	})
}
