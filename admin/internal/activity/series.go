package activity

import "time"

const (
	bucketDuration = 15 * time.Second
	bucketCount    = 20
	// Window is the time that a [Series] covers.
	Window = bucketCount * bucketDuration
)

// A Series has one count for each time bucket of the [Window], oldest first.
type Series [bucketCount]uint32

// Total returns the sum of all buckets.
func (s Series) Total() (total int64) {
	for _, count := range s {
		total += int64(count)
	}
	return total
}

// Plus returns the sum of s and other, bucket by bucket.
func (s Series) Plus(other Series) Series {
	for i, count := range other {
		s[i] += count
	}
	return s
}

// add adds count to the current bucket.
func (s *Series) add(count uint32) { s[bucketCount-1] += count }

func (s *Series) advance(elapsedBuckets int) { shiftBuckets(s[:], elapsedBuckets) }

// shiftBuckets drops the first count buckets, and fills the end with zero values.
func shiftBuckets[T any](buckets []T, count int) {
	keptCount := copy(buckets, buckets[count:])
	clear(buckets[keptCount:])
}

// A bucketClock tracks which time bucket is current. Clocks with the same start have
// the same bucket boundaries, so their series can be added.
type bucketClock struct {
	start       time.Time
	bucketIndex int64 // the current bucket, counted from start
}

// advance moves the clock to now, and returns the number of buckets that have elapsed
// since the previous call, at most bucketCount.
func (c *bucketClock) advance(now time.Time) int {
	elapsedBuckets := max(int64(now.Sub(c.start)/bucketDuration)-c.bucketIndex, 0)
	c.bucketIndex += elapsedBuckets
	return int(min(elapsedBuckets, bucketCount))
}
