package transport

import "github.com/ratelimit/ratelimit/core/internal/operation"

// A scope says which keys may share one script call. The constants are ordered from the widest
// scope to the narrowest.
type scope uint8

const (
	// oneServer allows any keys of one server.
	oneServer scope = iota
	// oneTag allows the keys with one hash tag. It is for a server that rejects cross-slot scripts,
	// for a sharding proxy, and for keys that have moved to another cluster node.
	oneTag
	// oneKey allows a single Redis key. It is for a hash slot that is migrating, and for a sharding
	// proxy that ignores hash tags.
	oneKey
)

func (s scope) isWiderThan(other scope) bool { return s < other }

func narrowerScope(a, b scope) scope { return max(a, b) }

// allows reports whether two tasks for one server may share a script call. Their keys must be escaped.
func (s scope) allows(a, b *operation.Task) bool {
	return s == oneServer || s == oneTag && a.Key == b.Key || a.ID == b.ID
}

// findRequiredScope returns the narrowest scope that allows all tasks of calls in one script call.
func findRequiredScope(calls []*batchCall) scope {
	first := &calls[0].Value.tasks[0]
	required := oneKey
	for _, call := range calls {
		for i := range call.Value.tasks {
			switch t := &call.Value.tasks[i]; {
			case t.Key != first.Key:
				return oneServer
			case t.ID != first.ID:
				required = oneTag
			}
		}
	}
	return required
}
