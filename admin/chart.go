package admin

import (
	"fmt"
	"strings"
)

// The dimensions of a chart, in SVG user units.
const (
	chartWidth  = 100.0
	chartHeight = 20.0
	barGap      = 1.0
	// minBarHeight keeps a single rejection visible next to a large count.
	minBarHeight  = 1.0
	idleBarHeight = minBarHeight / 2
)

// A chart is the SVG path data of a stacked bar chart, with one bar for each bucket of
// a countSeries. Idle marks the buckets that have no decisions.
type chart struct{ Allowed, Rejected, Idle string }

func newChart(allowed, rejected countSeries) chart {
	maxTotal := 1.0
	for i := range allowed {
		maxTotal = max(maxTotal, float64(allowed[i])+float64(rejected[i]))
	}
	scaleCount := func(count uint32) float64 {
		if count == 0 {
			return 0
		}
		return max(float64(count)/maxTotal*(chartHeight-minBarHeight), minBarHeight)
	}
	bucketWidth := chartWidth / float64(len(allowed))
	barWidth := bucketWidth - barGap
	drawBar := func(path *strings.Builder, bucket int, bottom, height float64) {
		fmt.Fprintf(path, "M%g %.1fh%gv%.1fh%gz", float64(bucket)*bucketWidth, chartHeight-bottom, barWidth, -height, -barWidth)
	}
	var allowedPath, rejectedPath, idlePath strings.Builder
	for i := range allowed {
		allowedHeight := scaleCount(allowed[i])
		rejectedHeight := scaleCount(rejected[i])
		drawBar(&allowedPath, i, 0, allowedHeight)
		drawBar(&rejectedPath, i, allowedHeight, rejectedHeight)
		if allowedHeight+rejectedHeight == 0 {
			drawBar(&idlePath, i, 0, idleBarHeight)
		}
	}
	return chart{Allowed: allowedPath.String(), Rejected: rejectedPath.String(), Idle: idlePath.String()}
}

// A usageMeter is a progress bar that shows how much of a limit is used.
type usageMeter struct {
	Used  int64
	Limit *int64 // nil if unlimited
}

// Percent returns Used as a percentage of Limit, at most 100. Limit must not be nil.
func (m usageMeter) Percent() int {
	if m.Used >= *m.Limit {
		return 100
	}
	return int(100 * float64(m.Used) / float64(*m.Limit))
}
