package memstore

import (
	"github.com/ratelimit/ratelimit/core/internal/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/micros"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A key's slot has its state and expiry. Most keys need nothing else.
type (
	shard     = keytable.Shard[algorithm.CompactState, *attachment]
	tableSlot = keytable.Slot[algorithm.CompactState]
)

// An attachment is the rest of a record that has a history or an extension.
type attachment struct {
	history   algorithm.History
	extension *storedExtension
}

type storedExtension struct {
	*algorithm.RecordExtension
	// stateExpires is the expiry of the record's state. The slot has that of the whole
	// record, which the extension can make later.
	stateExpires micros.Time
}

// A record is a working copy of a key's stored record.
type record struct {
	algorithm.Record
	attachment *attachment
}

func isReadOnly(kind operation.Kind) bool {
	return kind == operation.OpPeek || kind == operation.OpRead
}

// open loads the task's record from its locked shard, and opens it at now.
func (r *record) open(shard *shard, t *operation.Task, now micros.Time) {
	slot := shard.Get(t.ID)
	if slot != nil {
		r.State = slot.Value.Expand(slot.Expires())
	}
	if slot != nil && slot.HasAttachment() {
		r.attachment = shard.Attachment(slot)
	} else if t.Limit.IsSliding && !isReadOnly(t.Kind) {
		r.attachment = new(attachment)
	}
	if r.attachment != nil {
		r.History = &r.attachment.history
		if stored := r.attachment.extension; stored != nil {
			r.Extension = stored.RecordExtension
			r.Expires = stored.stateExpires
		}
	}
	r.Open(&t.Limit, now)
}

// save stores the record of an executed task in its locked shard. The record of a rejected
// OpConsume is saved too: if the limit now has a lower rate or a longer period, that extends the
// usage's expiry.
func (r *record) save(shard *shard, t *operation.Task) {
	if isReadOnly(t.Kind) || t.Outcome == operation.Blocked {
		return
	}
	expiresAt := r.ExpiresAt()
	if expiresAt == 0 {
		shard.Remove(t.ID)
		return
	}
	slot := shard.Get(t.ID) // saving another task may have moved or evicted the slot since open
	if slot == nil {
		slot = shard.Add(t.ID, t.Now)
	}
	slot.Value = r.Compact()
	if r.Extension != nil || t.Limit.IsSliding {
		r.saveAttachment(shard, slot)
	} else {
		shard.Detach(slot)
	}
	shard.Update(slot, expiresAt, t.EvictionPriority(&r.Record))
}

func (r *record) saveAttachment(shard *shard, slot *tableSlot) {
	if r.attachment == nil {
		r.attachment = new(attachment)
	}
	if r.History != nil && r.History != &r.attachment.history { // Open restored a snapshot
		r.attachment.history = *r.History
	}
	r.attachment.extension = nil
	if r.Extension != nil {
		r.attachment.extension = &storedExtension{RecordExtension: r.Extension, stateExpires: r.Expires}
	}
	if !slot.HasAttachment() {
		shard.Attach(slot, r.attachment)
	}
}
