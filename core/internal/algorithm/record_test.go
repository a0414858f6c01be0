package algorithm

import (
	"reflect"
	"testing"

	"github.com/ratelimit/ratelimit/core/internal/micros"
)

const second = micros.Second

func atSecond(n int64) micros.Time { return micros.Time(n * int64(second)) }

func (r *Record) openAndCharge(l Limit, now micros.Time, units int64) {
	r.Open(&l, now)
	r.Charge(&l, now, units)
}

func TestOpen_DoesNotModifyStoredRecord(t *testing.T) {
	for _, a := range []*Algorithm{FixedWindow, SlidingWindow, SlidingLog, TokenBucket} {
		limits := []Limit{a.NewLimit(50, 60*second, 50), a.NewLimit(50, 5*second, 50), a.NewLimit(50, 20*second, 50)}
		buildRecord := func() (r Record) {
			if a.IsSliding {
				r.History = new(History)
			}
			for i := range int64(12) {
				r.openAndCharge(limits[i/4%2], atSecond(100+i), 3)
			}
			return r
		}
		stored := buildRecord()
		for _, l := range limits {
			opened := stored
			opened.Open(&l, atSecond(113))
			if !reflect.DeepEqual(stored, buildRecord()) {
				t.Errorf("%s: opening a copy under %+v changed the stored record", a.Name, l.Rate)
			}
		}
	}
}

func TestSnapshots_BoundedAndKeepLatestExpiry(t *testing.T) {
	var r Record
	daily := FixedWindow.NewLimit(1000, 86_400*second, 1000)
	r.openAndCharge(daily, atSecond(1), 900)
	for n := range micros.Duration(50) {
		r.openAndCharge(FixedWindow.NewLimit(1000, (10+n)*second, 1000), atSecond(1), 1)
	}
	if len(r.Extension.snapshots) != maxSnapshots {
		t.Errorf("the record has %d snapshots, expected %d", len(r.Extension.snapshots), maxSnapshots)
	}
	r.Open(&daily, atSecond(3600))
	if r.Used != 950 || r.Extension != nil {
		t.Errorf("the record is %+v, expected 950 used and no extension", r)
	}
}
