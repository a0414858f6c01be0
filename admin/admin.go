// Package admin serves a page for operators. The page shows the active rules, the
// store's health and the most rejected keys, and has forms to look up, reset and
// block a key. The same data is available as JSON. docs/admin.md describes both.
package admin

import (
	"maps"
	"net/http"

	"github.com/ratelimit/ratelimit/admin/internal/activity"
	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/validation"
	"github.com/ratelimit/ratelimit/shed"
)

// Config configures the page. Only Authorize is required.
type Config struct {
	// Authorize is called for every request. If it returns false, the response is 403.
	// An authorized client can see keys, and can reset or block any key.
	Authorize func(*http.Request) bool
	// Shedders are the load shedders whose statistics the page shows, by display name.
	Shedders map[string]*shed.Shedder
}

type handler struct {
	limiter     *core.Limiter
	config      Config
	tracker     *activity.Tracker
	crossOrigin http.CrossOriginProtection
}

// New returns the page's handler, or an error that joins all validation errors. The
// handler ignores the request's path, so register it at any path, for GET and POST.
//
// New adds an observer to lim that is never removed, so call New once per limiter.
func New(lim *core.Limiter, config Config) (http.Handler, error) {
	var errs validation.Errors
	errs.AddIf(lim == nil, "ratelimit: the limiter is nil")
	errs.AddIf(config.Authorize == nil, "ratelimit: the admin page needs Authorize, which controls who may view and change keys")
	for name, shedder := range config.Shedders {
		errs.AddIf(shedder == nil, "ratelimit: Shedders[%q] is nil", name)
	}
	if err := errs.Err(); err != nil {
		return nil, err
	}
	config.Shedders = maps.Clone(config.Shedders)
	return &handler{limiter: lim, config: config, tracker: activity.Track(lim)}, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := newResponder(w, r)
	if err := h.validateRequest(r); err != nil {
		out.writeError(err)
		return
	}
	rules := h.limiter.Rules()
	q, err := readQuery(w, r, rules)
	out.isJSON = out.isJSON || q.isJSON // the format field may be in the body
	if err == nil && r.Method == http.MethodPost {
		err = h.applyAction(r, q)
		if err == nil && !out.isJSON {
			// Redirect to a GET, so that reloading the page does not repeat the action.
			out.writeRedirect(q.buildResultLink())
			return
		}
	}
	var status *keyStatus
	if err == nil && q.hasKey {
		status, err = h.lookUpKey(r.Context(), q)
	}
	switch {
	case !out.isJSON:
		// The HTML page always includes the overview, and shows err in a banner.
		summary := h.buildOverview(r.Context(), rules, q.getRuleFilter())
		out.writePage(getStatusCode(err), newPageData(summary, listPlanNames(rules), q, status, err))
	case err != nil:
		out.writeError(err)
	case status != nil:
		out.writeJSON(http.StatusOK, status)
	default:
		out.writeJSON(http.StatusOK, h.buildOverview(r.Context(), rules, q.getRuleFilter()))
	}
}

// validateRequest checks the request's authorization, method and origin. It runs
// before the request's fields are read.
func (h *handler) validateRequest(r *http.Request) error {
	if !h.config.Authorize(r) {
		return newStatusError(http.StatusForbidden, "not authorized")
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost {
		return newStatusError(http.StatusMethodNotAllowed, "method not allowed: use GET to read and POST to change")
	}
	if err := h.crossOrigin.Check(r); err != nil {
		return newStatusError(http.StatusForbidden, "%v", err)
	}
	return nil
}
