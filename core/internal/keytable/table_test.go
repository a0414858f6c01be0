package keytable_test

import (
	"strconv"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/internal/testutil/proptest"
)

const never micros.Time = 1 << 60

var namespace = keytable.NewNamespace("test", "test")

// table has integer keys, and locks the key's shard in each method.
type table struct{ *keytable.Table[int, int] }

func newTable(capacity int) table { return table{keytable.New[int, int](capacity)} }

func (t table) lockShard(key int) (*keytable.Shard[int, int], keytable.ID) {
	id := namespace.ID(strconv.Itoa(key))
	shard := t.ShardAt(t.ShardIndex(id))
	shard.Lock()
	return shard, id
}

type entry struct {
	value, attached int
	expires         micros.Time
}

func (t table) put(key int, e entry, now micros.Time, priority keytable.EvictionPriority) {
	shard, id := t.lockShard(key)
	defer shard.Unlock()
	slot := shard.Get(id)
	if slot == nil {
		slot = shard.Add(id, now)
	}
	slot.Value = e.value
	if e.attached != shard.Attachment(slot) {
		shard.Attach(slot, e.attached)
	}
	shard.Update(slot, e.expires, priority)
}

func (t table) get(key int) (entry, bool) {
	shard, id := t.lockShard(key)
	defer shard.Unlock()
	if slot := shard.Get(id); slot != nil {
		return entry{slot.Value, shard.Attachment(slot), slot.Expires()}, true
	}
	return entry{}, false
}

func (t table) remove(key int) {
	shard, id := t.lockShard(key)
	defer shard.Unlock()
	shard.Remove(id)
}

// countPresent returns how many keys in the range are present.
func (t table) countPresent(from, to int) (n int64) {
	for key := from; key < to; key++ {
		if _, ok := t.get(key); ok {
			n++
		}
	}
	return n
}

func (t table) fill(from, to int, expires, now micros.Time, priority keytable.EvictionPriority) {
	for key := from; key < to; key++ {
		t.put(key, entry{expires: expires}, now, priority)
	}
}

func TestTable_MatchesMapModel(t *testing.T) {
	proptest.Check(t, 100, func(t *rapid.T) {
		keys := rapid.SampledFrom([]int{5, 60, 2500}).Draw(t, "keys")
		capacity := rapid.SampledFrom([]int{1, 7, 50, 1200, 9000, 1_000_000}).Draw(t, "capacity")
		table := newTable(capacity)
		model := map[int]entry{}
		var now micros.Time
		var evicted int64
		drawKeyRange := func(t *rapid.T) (from, to int) {
			from = rapid.IntRange(0, keys-1).Draw(t, "from")
			return from, keys - rapid.IntRange(0, keys-from-1).Draw(t, "omitted keys")
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				lifetime := micros.Duration(rapid.Int64Range(1, 9e6).Draw(t, "lifetime"))
				attach := rapid.IntRange(0, 1).Draw(t, "attach")
				priority := rapid.SampledFrom([]keytable.EvictionPriority{0, keytable.PriorityExhausted, keytable.PriorityRejected}).Draw(t, "priority")
				for key, to := drawKeyRange(t); key < to; key++ {
					model[key] = entry{key + int(lifetime), attach * key, now.Add(lifetime * micros.Duration(1+key%3))}
					table.put(key, model[key], now, priority)
				}
			},
			"remove": func(t *rapid.T) {
				for key, to := drawKeyRange(t); key < to; key++ {
					delete(model, key)
					table.remove(key)
				}
			},
			"wait":  func(t *rapid.T) { now = now.Add(micros.Duration(rapid.Int64Range(0, 5e6).Draw(t, "time"))) },
			"sweep": func(*rapid.T) { table.SweepNextShard(now) },
			"": func(t *rapid.T) {
				var present int64
				for key := range keys {
					actual, ok := table.get(key)
					switch expected, known := model[key]; {
					case ok && (!known || actual != expected):
						t.Fatalf("key %d: actual %+v, expected %+v (known: %v)", key, actual, expected, known)
					case ok:
						present++
					case expected.expires > now:
						delete(model, key)
						evicted++
					}
				}
				if present != table.Len() || present > int64(capacity) {
					t.Fatalf("%d present, Len %d, capacity %d", present, table.Len(), capacity)
				}
				if evicted > table.Evictions() || capacity >= keys && table.Evictions() > 0 {
					t.Fatalf("%d live keys lost, %d evictions", evicted, table.Evictions())
				}
			},
		})
	})
}

func TestEviction_RemovesExpiredEntriesFirst(t *testing.T) {
	table := newTable(1000)
	table.fill(0, 900, never, 0, 0)
	table.fill(900, 1000, 5000, 0, keytable.PriorityRejected)
	table.fill(1000, 1100, never, 5000, 0)
	if live := table.countPresent(0, 900); live != 900 || table.Evictions() != 0 {
		t.Errorf("%d of 900 live entries remain, after %d evictions", live, table.Evictions())
	}
}

func TestEviction_KeepsRejectedEntries(t *testing.T) {
	table := newTable(1000)
	table.fill(0, 500, never, 0, keytable.PriorityRejected)
	table.fill(0, 500, never, 0, keytable.PriorityExhausted) // an exhausted entry keeps PriorityRejected
	table.fill(500, 20_000, never, 0, keytable.PriorityExhausted)
	if rejected := table.countPresent(0, 500); rejected != 500 || table.Len() != 1000 {
		t.Errorf("%d of 500 rejected entries remain, among %d", rejected, table.Len())
	}
}

func TestEviction_RemovesLowestPriority(t *testing.T) {
	for name, priorities := range map[string][]keytable.EvictionPriority{
		"least used":      {keytable.PriorityExhausted, 3, 9, keytable.PriorityRejected},
		"oldest rejected": {keytable.PriorityRejected, keytable.PriorityRejected, keytable.PriorityRejected, keytable.PriorityRejected},
	} {
		table := newTable(len(priorities))
		for key, priority := range priorities {
			table.put(key, entry{expires: never}, 0, priority)
		}
		table.put(0, entry{expires: never}, 0, priorities[0])
		table.put(99, entry{expires: never}, 0, 0)
		if _, ok := table.get(1); ok || table.Evictions() != 1 {
			t.Errorf("%s: key 1 present = %v after %d evictions, expected false after 1", name, ok, table.Evictions())
		}
	}
}

func TestSweep_CatchesUpAfterIdleOrClockStep(t *testing.T) {
	table := newTable(1_000_000)
	for _, now := range []micros.Time{1e12, 1e9} {
		table.SweepNextShard(now)
		table.fill(0, 5000, now+1, now, 0)
		for range 256 {
			table.SweepNextShard(now + 60e6)
		}
		if table.Len() != 0 {
			t.Errorf("at %d: %d expired entries remain", now, table.Len())
		}
	}
}

func TestCapacity_HoldsUnderConcurrentWriters(t *testing.T) {
	const capacity = 10_000
	const keysPerWriter = 5000
	table := newTable(capacity)
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			table.fill(w*keysPerWriter, (w+1)*keysPerWriter, never, 0, 0)
			table.SweepNextShard(micros.Time(w) * 1e6)
		})
	}
	writers.Wait()
	if present := table.countPresent(0, 8*keysPerWriter); present != capacity || table.Len() != capacity || table.Evictions() != 8*keysPerWriter-capacity {
		t.Errorf("%d present, Len %d, %d evictions", present, table.Len(), table.Evictions())
	}
}

func TestNamespace_SeparatesKeysWithinOneShard(t *testing.T) {
	table := newTable(1_000_000)
	a := keytable.NewNamespace("r", "a")
	b := keytable.NewNamespace("r", "b")
	ids := map[keytable.ID]bool{a.ID("a"): true, a.ID("b"): true, b.ID("a"): true, b.ID("b"): true}
	if len(ids) != 4 || !ids[keytable.NewNamespace("r", "a").ID("a")] {
		t.Errorf("the IDs are not distinct and repeatable: %v", ids)
	}
	if table.ShardIndex(a.ID("key")) != table.ShardIndex(b.ID("key")) {
		t.Error("one key is in two shards")
	}
}
