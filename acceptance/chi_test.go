package acceptance

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/middleware"
)

// rejectWithKey returns middleware that rejects every request, with the request's key as the body.
func rejectWithKey(key middleware.Key) func(http.Handler) http.Handler {
	return middleware.Limit(core.FixedWindow(0, time.Hour), key,
		middleware.OnReject(func(w http.ResponseWriter, _ *http.Request, d core.Decision) { fmt.Fprint(w, d.Key) }))
}

// newChiRouteKey contains a copy of the recipe in docs/keys.md.
func newChiRouteKey(r chi.Router) middleware.Key {
	route := func(req *http.Request) string {
		path := chi.RouteContext(req.Context()).RoutePath // set by StripSlashes or CleanPath
		if path == "" {
			path = req.URL.RawPath
		}
		if path == "" {
			path = req.URL.Path
		}
		for _, path := range []string{path, strings.TrimSuffix(req.URL.Path, "/")} {
			pattern := r.Find(chi.NewRouteContext(), req.Method, path)
			if pattern == "" && req.Method == http.MethodHead { // for GetHead
				pattern = r.Find(chi.NewRouteContext(), http.MethodGet, path)
			}
			if pattern != "" {
				return "/" + strings.Trim(pattern, "/")
			}
		}
		return ""
	}
	return middleware.ByAPIFunc(route)
}

func TestChiRecipe_MatchesDocs(t *testing.T) {
	recipe := regexp.MustCompile(`(?s)\nroute := .*?\n}\n`).FindString(readFile(t, "../docs/keys.md"))
	normalizeSpace := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	if recipe == "" || !strings.Contains(normalizeSpace(readFile(t, "chi_test.go")), normalizeSpace(recipe)) {
		t.Errorf("newChiRouteKey differs from the recipe in docs/keys.md: %s", recipe)
	}
}

func TestChiRecipe_FindsMatchedRoute(t *testing.T) {
	for _, limitFirst := range []bool{false, true} {
		r := chi.NewRouter()
		stack := chi.Middlewares{chimiddleware.StripSlashes, chimiddleware.GetHead, rejectWithKey(newChiRouteKey(r))}
		if limitFirst {
			slices.Reverse(stack)
		}
		r.Use(stack...)
		r.Get("/", helloHandler)
		r.Get("/export/{id}", helloHandler)
		r.Route("/orders", func(r chi.Router) {
			r.Get("/", helloHandler)
			r.Get("/{id}", helloHandler)
		})
		for request, expected := range map[string]string{
			"GET /export/a%2Fb": "/export/{id}", "GET /export/7/": "/export/{id}", "HEAD /export/7": "/export/{id}",
			"HEAD /orders/a%2Fb": "/orders/{id}", "HEAD /orders/7/": "/orders/{id}", "GET /orders": "/orders", "GET /orders/": "/orders",
			"GET /": "/", "GET /export/a/b": "unmatched", "POST /export/7": "unmatched",
		} {
			method, target, _ := strings.Cut(request, " ")
			w := httptest.NewRecorder()
			r.ServeHTTP(w, httptest.NewRequest(method, target, nil))
			if actual := w.Body.String(); actual != "api:"+expected {
				t.Errorf("%s, limit first %v: the key is %q, expected api:%s", request, limitFirst, actual, expected)
			}
		}
	}
}

func TestChi_KeysByRoutePattern(t *testing.T) {
	for name, register := range map[string]func(chi.Router){
		"With": func(r chi.Router) { r.With(rejectWithKey(middleware.ByAPI())).Get("/v1/orders/{id}", helloHandler) },
		"Group in a subrouter": func(r chi.Router) {
			r.Route("/v1", func(r chi.Router) {
				r.Group(func(r chi.Router) {
					r.Use(rejectWithKey(middleware.ByAPI()))
					r.Get("/orders/{id}", helloHandler)
				})
			})
		},
		"Use": func(r chi.Router) {
			r.Use(rejectWithKey(newChiRouteKey(r)))
			r.Route("/v1", func(r chi.Router) { r.Get("/orders/{id}", helloHandler) })
		},
	} {
		router := chi.NewRouter()
		w := httptest.NewRecorder()
		register(router)
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/v1/orders/7", nil))
		if actual := w.Body.String(); actual != "api:/v1/orders/{id}" {
			t.Errorf("%s: the key is %q, expected api:/v1/orders/{id}", name, actual)
		}
	}
}
