package redistest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

func TestLink_FaultsFollowFakeClock(t *testing.T) {
	server := redistest.Start(t)
	for fault, expected := range map[redistest.Fault]struct {
		elapsed            time.Duration
		runsNow, runsAfter int
	}{
		redistest.Healthy:             {time.Second, 2, 2},
		redistest.Frozen:              {time.Minute, 1, 2},
		redistest.RefusingConnections: {0, 1, 1},
		redistest.DroppingReplies:     {time.Second, 2, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			link := new(redistest.Link)
			key := fault.String()
			client := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: link.Dial, MaxRetries: -1, ReadTimeout: time.Minute})
			defer client.Close()
			call := func() error {
				return client.Eval(t.Context(), "return redis.call('incr', KEYS[1])", []string{key}).Err()
			}
			link.SetFaultAtCall(2, fault)
			if err := call(); err != nil {
				t.Fatal(err)
			}
			link.SetDelay(time.Second)
			start := time.Now()
			if err := call(); (err == nil) != (fault == redistest.Healthy) || time.Since(start) != expected.elapsed {
				t.Errorf("%v: actual error %v after %v, expected an error only under a fault, after %v", fault, err, time.Since(start), expected.elapsed)
			}
			now, _ := server.Do("get", key).Int()
			link.SetFault(redistest.Healthy)
			if after, _ := server.Do("get", key).Int(); now != expected.runsNow || after != expected.runsAfter {
				t.Errorf("%v: %d calls ran during the fault and %d after it, expected %+v", fault, now, after, expected)
			}
		})
	}
}
