package fallback

import (
	"cmp"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
)

const (
	// ruleBucketCount is the number of per-rule means. Rules whose hashes collide have one mean.
	ruleBucketCount = 1024
	// meanShareWindow is roughly how many observations a mean share is taken over.
	meanShareWindow = 8
)

// meanShares has exponentially weighted moving averages of this instance's shares. They are the
// estimate for a key that has no usable counts of its own. A mean of 0 has no observations.
type meanShares struct {
	byRule  [ruleBucketCount]float32
	overall float32
}

func (m *meanShares) observe(id keytable.ID, share float32) {
	for _, mean := range [...]*float32{&m.byRule[id.Owner()%ruleBucketCount], &m.overall} {
		if *mean == 0 {
			*mean = share
		}
		*mean += (share - *mean) / meanShareWindow
	}
}

// lookUp returns the mean share of the key's rule, or else that of all rules, or else 1.
func (m *meanShares) lookUp(id keytable.ID) float64 {
	return float64(cmp.Or(m.byRule[id.Owner()%ruleBucketCount], m.overall, 1))
}
