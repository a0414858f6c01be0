package rulefile

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A timestamp is the from or until value of a schedule range. Exactly one field is set.
type timestamp struct {
	timeOfDay string    // such as "17:30", for a range that repeats daily
	instant   time.Time // in UTC
}

func (t timestamp) isDaily() bool { return t.timeOfDay != "" }

var (
	timeOfDayPattern = regexp.MustCompile(`^(?:(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)?|24:00(?::00)?)$`)
	// The groups of dateTimePattern are the date, the hours and minutes, the optional
	// seconds and the optional UTC offset.
	dateTimePattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[t ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)? ?(z|[+-]\d\d:?\d\d)?$`)
	zoneWordPattern = regexp.MustCompile(`[a-z]+`)
)

// parseTimestamp parses a time of day, or a date and time. zone may be nil only if text
// has a UTC offset.
func parseTimestamp(text string, zone *time.Location) (timestamp, error) {
	isDaily := timeOfDayPattern.MatchString(text)
	groups := dateTimePattern.FindStringSubmatch(normalizeText(text))
	hasOffset := groups != nil && groups[4] != ""
	switch {
	case !isDaily && groups == nil:
		return timestamp{}, fmt.Errorf("%q is neither a 24-hour time such as 17:30 nor a date and time such as 2027-11-25 00:00", text)
	case zone == nil && !hasOffset:
		return timestamp{}, fmt.Errorf("%q needs a zone on its range or rule, such as UTC or Asia/Shanghai", text)
	case isDaily:
		return timestamp{timeOfDay: text}, nil
	}
	date, hoursAndMinutes, seconds, offset := groups[1], groups[2], groups[3], groups[4]
	layout := time.DateTime
	if hasOffset {
		layout += "Z0700"
		offset = strings.ToUpper(strings.ReplaceAll(offset, ":", ""))
	}
	parsed, err := time.Parse(layout, date+" "+hoursAndMinutes+cmp.Or(seconds, ":00")+offset)
	if err != nil {
		return timestamp{}, fmt.Errorf("%q: there is no such date or time", text)
	}
	if hasOffset {
		return timestamp{instant: parsed.UTC()}, nil
	}
	instants := resolveLocalTime(parsed, zone)
	if len(instants) != 1 {
		return timestamp{}, fmt.Errorf("%q is skipped or repeated when the UTC offset changes in %v: add an offset such as %s",
			text, zone, parsed.In(zone).Format("-07:00"))
	}
	return timestamp{instant: instants[0].UTC()}, nil
}

// resolveLocalTime returns the instants at which the local time in zone equals the date
// and time of wallClock, which is in UTC. There are none if a change of the zone's
// offset skips that local time, and two if a change repeats it.
func resolveLocalTime(wallClock time.Time, zone *time.Location) []time.Time {
	var instants []time.Time
	// Try the offsets that apply a day earlier and a day later.
	for _, shift := range []time.Duration{-day, day} {
		_, offsetSeconds := wallClock.Add(shift).In(zone).Zone()
		candidate := wallClock.Add(-time.Duration(offsetSeconds) * time.Second).In(zone)
		_, actualOffsetSeconds := candidate.Zone()
		if actualOffsetSeconds == offsetSeconds && (instants == nil || !candidate.Equal(instants[0])) {
			instants = append(instants, candidate)
		}
	}
	return instants
}

// parseZone parses "UTC" or an IANA zone name. It rejects "Local", which differs between
// machines, and abbreviations such as "EST", for which it is unclear whether daylight
// saving time applies.
func parseZone(text string) (*time.Location, error) {
	if strings.EqualFold(text, "UTC") {
		return time.UTC, nil
	}
	if !strings.Contains(text, "/") {
		return nil, fmt.Errorf("%q is not UTC or an IANA time zone such as America/New_York", text)
	}
	if zone, err := time.LoadLocation(text); err == nil {
		return zone, nil
	}
	// Zone names are case-sensitive, so retry "america/new york" as "America/New_York".
	capitalized := zoneWordPattern.ReplaceAllStringFunc(normalizeText(text), func(word string) string {
		return strings.ToUpper(word[:1]) + word[1:]
	})
	zone, err := time.LoadLocation(strings.ReplaceAll(capitalized, " ", "_"))
	if err != nil {
		return nil, fmt.Errorf("unknown time zone %q: check the name, and that this system has tzdata", text)
	}
	return zone, nil
}
