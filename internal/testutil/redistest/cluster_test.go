package redistest_test

import (
	"errors"
	"testing"

	"github.com/ratelimit/ratelimit/internal/testutil/redistest"
)

func TestCluster_KeepsKeyThroughMigrationAndPromotion(t *testing.T) {
	c := redistest.StartCluster(t)
	assertHasKey := func(s *redistest.Server, errs ...error) {
		t.Helper()
		if actual := s.Do("get", "foo"); errors.Join(errs...) != nil || actual.Val() != "kept" {
			t.Fatal(actual, errs)
		}
	}
	assertHasKey(c.Masters[2], c.Masters[2].Do("set", "foo", "kept").Err())
	slot := redistest.KeySlot("foo")
	migration := redistest.SlotMigration{Cluster: c, From: c.Masters[2], To: c.Masters[0], First: slot, Last: slot + 1}
	assertHasKey(migration.To, migration.Begin(), migration.Finish())

	master := migration.To
	replica, err := c.AddReplica(master)
	if err != nil {
		t.Fatal(err)
	}
	assertHasKey(replica, c.Promote(replica, master))

	migration.From = replica
	migration.To = c.Masters[1]
	if err := migration.MigrateAtomically(); !errors.Is(err, errors.ErrUnsupported) {
		assertHasKey(migration.To, err)
	}
}
