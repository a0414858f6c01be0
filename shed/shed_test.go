package shed

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// generateOverload sends 300 requests over three seconds, and does not end the admitted ones.
func generateOverload(s *Shedder) (tickets []Ticket) {
	for range 300 {
		ticket, ok := s.Admit(Normal)
		if ok {
			tickets = append(tickets, ticket)
		}
		time.Sleep(10 * ms)
	}
	return tickets
}

func TestTicket_IgnoresCallsAfterEnd(t *testing.T) {
	s := New(Config{})
	ended, _ := s.Admit(Normal)
	ended.Done()
	s.Admit(Normal) // This request may reuse the pooled permit.
	ended.Done()
	ended.Discard()
	ended.Restart()
	Ticket{}.Done()
	if stats := s.Stats(); stats != (Stats{InFlight: 1, Admitted: 2}) {
		t.Errorf("Stats() = %+v, expected only InFlight = 1 and Admitted = 2", stats)
	}
}

func TestShedder_ShadowCountsWouldShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		enforced := New(Config{})
		shadow := New(Config{Shadow: true})
		generateOverload(enforced)
		admitted := len(generateOverload(shadow))
		expected := enforced.Stats()
		actual := shadow.Stats()
		if admitted != 300 || actual.Admitted != 300 || actual.Shed != 0 || actual.WouldShed != expected.Shed || expected.Shed == 0 {
			t.Errorf("shadow mode admitted %d requests with stats %+v, expected 300 with WouldShed = %d (not 0)", admitted, actual, expected.Shed)
		}
	})
}

func TestShedder_RecoversAfterHang(t *testing.T) {
	for name, release := range map[string]func(Ticket){"hung requests end": Ticket.Discard, "hung requests never end": func(Ticket) {}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := New(Config{})
				for _, ticket := range generateOverload(s) {
					release(ticket)
				}
				for range 4000 {
					ticket, _ := s.Admit(Normal)
					time.Sleep(10 * ms)
					ticket.Done()
				}
				if stats := s.Stats(); stats.Limit != 0 || stats.InFlight != 0 {
					t.Errorf("Stats() = %+v, expected Limit = 0 and InFlight = 0", stats)
				}
			})
		})
	}
}

func TestShedder_RemovesLimitWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{})
		for _, ticket := range generateOverload(s) {
			ticket.Done()
		}
		time.Sleep(time.Minute)
		for i := range 20 {
			if _, ok := s.Admit(Low); !ok {
				t.Fatalf("request %d was shed: %+v", i, s.Stats())
			}
		}
	})
}

func TestShedder_BoundsRouteTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{})
		for i := range 50_000 {
			for _, route := range []string{strconv.Itoa(i), "real"} {
				ticket, _ := s.Admit(Normal)
				time.Sleep(ms)
				ticket.Done(route)
			}
		}
		routes := s.controller.routes.byID
		if len(routes) > maxRoutes+1 || routes[hashRoute([]string{"real"})].baseline.weight < stableSampleCount {
			t.Errorf("the table has %d routes, expected at most %d, including a stable baseline for \"real\"", len(routes), maxRoutes+1)
		}
	})
}

func TestShedder_AdmitsZeroLatencyRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{})
		for range 100 {
			var callers sync.WaitGroup
			for i := range 200 {
				callers.Go(func() {
					ticket, _ := s.Admit(Priority(i%7 - 3))
					ticket.Done()
				})
			}
			callers.Wait()
			time.Sleep(20 * ms)
		}
		if stats := s.Stats(); stats != (Stats{Admitted: 20_000}) {
			t.Errorf("Stats() = %+v, expected only Admitted = 20000", stats)
		}
	})
}
