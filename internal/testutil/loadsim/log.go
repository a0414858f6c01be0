package loadsim

import (
	"cmp"
	"slices"
	"time"
)

// A Request records the outcome of one arrival.
type Request struct {
	SentAt, Latency    time.Duration
	Rejected           bool
	Instance, Priority int8
}

// A Log lists requests in order of SentAt.
type Log []Request

// SentBetween returns the requests with from <= SentAt < to.
func (l Log) SentBetween(from, to time.Duration) Log {
	findIndex := func(t time.Duration) int {
		i, _ := slices.BinarySearchFunc(l, t, func(r Request, t time.Duration) int { return cmp.Compare(r.SentAt, t) })
		return i
	}
	return l[findIndex(from):findIndex(to)]
}

// Filter returns the requests for which match returns true.
func (l Log) Filter(match func(Request) bool) Log {
	return slices.DeleteFunc(slices.Clone(l), func(r Request) bool { return !match(r) })
}

// RejectedFraction returns the fraction of the requests that were rejected, or NaN if l is empty.
func (l Log) RejectedFraction() float64 {
	rejectedCount := 0
	for _, r := range l {
		if r.Rejected {
			rejectedCount++
		}
	}
	return float64(rejectedCount) / float64(len(l))
}

// Throughput returns the number of admitted requests per second that ended between from and to.
func (l Log) Throughput(from, to time.Duration) float64 {
	endedCount := 0
	for _, r := range l.SentBetween(0, to) {
		if end := r.SentAt + r.Latency; !r.Rejected && end >= from && end < to {
			endedCount++
		}
	}
	return float64(endedCount) / (to - from).Seconds()
}

// P99 returns the 99th percentile of the admitted requests' latency, or 0 if there are none.
func (l Log) P99() time.Duration {
	var latencies []time.Duration
	for _, r := range l {
		if !r.Rejected {
			latencies = append(latencies, r.Latency)
		}
	}
	if len(latencies) == 0 {
		return 0
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100]
}
