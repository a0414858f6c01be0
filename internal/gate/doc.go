// Package gate is the rate-limiting request flow that the net/http and gin adapters
// share. A [Gate] is one middleware instance. The type parameter C is the argument of
// the user's callbacks: *http.Request or *gin.Context.
//
// At startup, [New] (gate.go) applies and validates the options (config.go and
// scoped_option.go). Each request then enters [Gate.Serve] (serve.go), which runs these
// steps in order:
//
//  1. nesting.go finds the state of the outer middleware instance, if the same request
//     has already passed through one.
//  2. client_address.go resolves the client's address through trusted proxies, or
//     inherits it from the outer instance.
//  3. checks.go runs the user's callbacks and builds one core.Check for each rule,
//     with a key from package requestkey. Meanwhile form_recorder.go records any form
//     data that the callbacks consume, so that the handler can read it again.
//  4. request_state.go creates the request's state, which is also the context of the
//     handler's request. charge_record.go attaches the record of what is charged.
//  5. serve.go calls the limiter. If the limiter delays the request, wait.go keeps the delay from counting against the server's timeouts, and read_ahead_body.go reads the body so that the server
//     can detect a disconnect.
//  6. If the request is rejected, rollback.go refunds the charges of the outer
//     instances, and rejection.go writes the response. The handler does not run.
//  7. Otherwise headers.go chooses the decisions that the response headers describe,
//     package response formats them, and the adapter calls the handler. The handler can
//     read its decisions and settle its cost through decisions.go.
//  8. After the handler, serve.go applies the RefundIf options, and request_state.go
//     releases concurrency slots and the pooled buffers (buffers.go).
package gate
