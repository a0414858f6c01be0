package transport

import (
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/keytable"
	"github.com/ratelimit/ratelimit/core/internal/operation"
)

// A scriptBatch packs one batch into script calls. Usually there is one script call for the
// adjustments, followed by one for the requests.
type scriptBatch struct {
	// The first scriptCount elements of scripts are in use. The others are kept for reuse.
	scripts     []*scriptCall
	scriptCount int

	// These are the script calls to which more tasks can be added.
	openServerScript *scriptCall               // of the scope oneServer
	openScripts      map[scriptKey]*scriptCall // of the narrower scopes
}

// A scriptKey identifies the tasks that may share a script call of the scope oneTag or oneKey.
type scriptKey struct {
	hashTag string
	id      keytable.ID // zero for the scope oneTag
}

var scriptBatchPool = sync.Pool{New: func() any { return &scriptBatch{openScripts: map[scriptKey]*scriptCall{}} }}

// packCalls returns script calls that have the tasks of calls, and are no wider than maxScope. A
// request whose own tasks do not fit maxScope is left pending, so that the next round splits it.
func (b *scriptBatch) packCalls(calls []*batchCall, maxScope scope) []*scriptCall {
	for _, packsAdjustments := range [...]bool{true, false} {
		for i, call := range calls {
			request := &call.Value
			if request.scope.isWiderThan(maxScope) && findRequiredScope(calls[i:i+1]).isWiderThan(maxScope) {
				continue
			}
			adjustmentCount := countLeadingAdjustments(request.tasks)
			tasks := request.tasks[adjustmentCount:]
			if packsAdjustments {
				tasks = request.tasks[:adjustmentCount]
			}
			if len(tasks) > 0 {
				b.addTasks(request, tasks, narrowerScope(request.scope, maxScope))
			}
		}
		b.openServerScript = nil
		clear(b.openScripts)
	}
	return b.scripts[:b.scriptCount]
}

func countLeadingAdjustments(tasks []operation.Task) int {
	if index := slices.IndexFunc(tasks, func(t operation.Task) bool { return !t.Kind.IsAdjustment() }); index >= 0 {
		return index
	}
	return len(tasks)
}

// addTasks adds tasks, which belong to request, to the open script call for their scope. It opens a
// new script call if there is none or they do not fit.
func (b *scriptBatch) addTasks(request *serverRequest, tasks []operation.Task, scriptScope scope) {
	key := scriptKey{hashTag: tasks[0].Key}
	if scriptScope == oneKey {
		key.id = tasks[0].ID
	}
	script := b.openServerScript
	if scriptScope != oneServer {
		script = b.openScripts[key]
	}
	if script == nil || !script.Add(tasks) {
		script = b.appendScript(scriptScope)
		script.Add(tasks) // an empty call accepts any tasks
		if scriptScope == oneServer {
			b.openServerScript = script
		} else {
			b.openScripts[key] = script
		}
	}
	script.requests = append(script.requests, request)
}

func (b *scriptBatch) appendScript(scriptScope scope) *scriptCall {
	if b.scriptCount == len(b.scripts) {
		b.scripts = append(b.scripts, new(scriptCall))
	}
	script := b.scripts[b.scriptCount]
	script.scope = scriptScope
	b.scriptCount++
	return script
}

// recycle empties b and returns it to scriptBatchPool.
func (b *scriptBatch) recycle() {
	for _, script := range b.scripts[:b.scriptCount] {
		script.Reset()
		clear(script.requests)
		script.requests = script.requests[:0]
		script.command = noRetryCommand{}
	}
	b.scriptCount = 0
	scriptBatchPool.Put(b)
}
