package admin

import (
	"strconv"

	"github.com/ratelimit/ratelimit/admin/internal/activity"
)

// A countSeries is an activity.Series that JSON encodes as its total. The page also
// draws its buckets as a chart.
type countSeries activity.Series

func (s countSeries) Total() int64 { return activity.Series(s).Total() }

func (s countSeries) MarshalJSON() ([]byte, error) { return strconv.AppendInt(nil, s.Total(), 10), nil }

func (s countSeries) plus(other countSeries) countSeries {
	return countSeries(activity.Series(s).Plus(activity.Series(other)))
}
