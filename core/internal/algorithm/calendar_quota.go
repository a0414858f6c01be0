package algorithm

import (
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/scriptconst"
)

// The quotas count until their rate's QuotaEnd.
var (
	DailyQuota   = &Algorithm{arithmetic: calendarQuota{}, Name: "DailyQuota", ScriptName: "calendar_quota", KeyTag: "dq", IsQuota: true}
	MonthlyQuota = &Algorithm{arithmetic: calendarQuota{}, Name: "MonthlyQuota", ScriptName: "calendar_quota", KeyTag: "mq", IsQuota: true}
)

// calendarQuota is a fixed window that ends on a date.
type calendarQuota struct{ fixedWindow }

// wasMigrated reports whether a quota's key has also been evaluated under another quota.
func (s State) wasMigrated() bool { return s.extra == scriptconst.QuotaMigrated }

func (s State) withMigrated(wasMigrated bool) State {
	s.extra = 0
	if wasMigrated {
		s.extra = scriptconst.QuotaMigrated
	}
	return s
}

// StripUnreportedFields returns s without the details that a script's reply omits, so that a
// calculation on it has the same result on both stores.
func (l *Limit) StripUnreportedFields(s State) State {
	if l.IsQuota {
		return s.withMigrated(false)
	}
	return s
}

func (calendarQuota) advance(s State, _ *History, r Rate, now micros.Time) (State, bool) {
	if s.Used == 0 {
		return State{At: now, Expires: r.QuotaEnd()}, true
	}
	// If the clock has stepped back into the previous period, the usage stays as it is.
	hasClockSteppedBack := s.At > now
	return s, s.Expires == r.QuotaEnd() || hasClockSteppedBack
}

// migrateState keeps usage that may predate l's period only at the key's first change of
// quota. Otherwise two quotas with different renewal dates would pass that usage back and
// forth, and it would never expire.
func (calendarQuota) migrateState(s State, _ *History, l Limit, now micros.Time) State {
	if s.wasMigrated() && s.At < l.ActiveSince {
		s = State{At: now}
	}
	s.Expires = l.QuotaEnd()
	return s
}

func (calendarQuota) charge(s State, _ *History, _ Rate, at micros.Time, units int64) State {
	if s.Used == 0 {
		s.At = at
	}
	s.Used += units
	return s
}
