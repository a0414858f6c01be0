package rejectioncache

import (
	"strconv"
	"testing"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
)

func TestChangeTracker_HotKeyDoesNotAffectItsStripe(t *testing.T) {
	namespace := keytable.NewNamespace("r", "r")
	site := namespace.ID("site")
	user := namespace.ID("0")
	var tracker changeTracker
	for i := 1; tracker.findStripe(user) != tracker.findStripe(site); i++ {
		user = namespace.ID(strconv.Itoa(i))
	}
	tracker.recordChange(site)
	tracker.recordChange(site)
	if !tracker.hasChangedSince(0, site) || tracker.hasChangedSince(0, user) {
		t.Error("expected a change to the site key only")
	}
	epoch := tracker.epoch.Load()
	tracker.recordChange(user)
	tracker.recordChange(site)
	if !tracker.hasChangedSince(epoch, user) || tracker.hasChangedSince(tracker.epoch.Load(), user) {
		t.Error("expected a change to the user key after the earlier epoch, and none after the current epoch")
	}
}
