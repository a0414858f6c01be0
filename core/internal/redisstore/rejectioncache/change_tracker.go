package rejectioncache

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
)

// stripeCount makes it unlikely that two concurrently adjusted keys share a stripe.
const stripeCount = 256

// A changeTracker records when this instance adjusts a key, so that a rejection whose reply was in
// transit at that time is not cached. It has a fixed size, so it can report a change that did not
// happen, but it never misses a change.
type changeTracker struct {
	epoch   atomic.Uint64 // is incremented by each change
	stripes [stripeCount]changeStripe
}

// A changeStripe tracks its most recently changed key separately from its other keys. Otherwise a
// key that is rolled back after every rejection, such as that of a site-wide rule, would prevent
// caching for all other keys of its stripe.
type changeStripe struct {
	mu             sync.Mutex
	latestID       keytable.ID
	latestEpoch    uint64 // of the last change to latestID
	otherKeysEpoch uint64 // of the last change to any other key
}

func (c *changeTracker) findStripe(id keytable.ID) *changeStripe {
	return &c.stripes[id.Hash()%stripeCount]
}

func (c *changeTracker) recordChange(id keytable.ID) {
	stripe := c.findStripe(id)
	stripe.mu.Lock()
	defer stripe.mu.Unlock()
	if stripe.latestID != id {
		stripe.latestID = id
		stripe.otherKeysEpoch = stripe.latestEpoch
	}
	stripe.latestEpoch = c.epoch.Add(1)
}

// hasChangedSince reports whether the key id may have changed after epoch.
func (c *changeTracker) hasChangedSince(epoch uint64, id keytable.ID) bool {
	stripe := c.findStripe(id)
	stripe.mu.Lock()
	defer stripe.mu.Unlock()
	return stripe.otherKeysEpoch > epoch || stripe.latestID == id && stripe.latestEpoch > epoch
}
