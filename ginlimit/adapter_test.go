package ginlimit_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/ginlimit"
)

func init() { gin.SetMode(gin.ReleaseMode) }

func sendGet(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func TestOnReject_CannotResumeAbortedChain(t *testing.T) {
	var outerDecision core.Decision
	r := gin.New()
	r.GET("/orders/:id",
		func(c *gin.Context) { c.Next(); outerDecision, _ = ginlimit.Decision(c) },
		ginlimit.Limit(core.FixedWindow(0, time.Hour), ginlimit.ByAPI(),
			ginlimit.OnReject(func(c *gin.Context, _ core.Decision) { c.Next() })),
		func(*gin.Context) { t.Error("the handler ran") })
	if w := sendGet(r, "/orders/7"); w.Code != http.StatusTooManyRequests || outerDecision.Key != "api:GET /orders/:id" {
		t.Errorf("status = %d with decision %+v in outer middleware, expected 429 with the route's key", w.Code, outerDecision)
	}
}

func TestRefundIf_KeepsChargeAfterContextError(t *testing.T) {
	r := gin.New()
	r.GET("/login",
		func(c *gin.Context) {
			c.Next()
			if len(c.Errors) > 0 {
				c.Status(http.StatusUnauthorized)
			}
		},
		ginlimit.Limit(core.SlidingLog(1, time.Hour), ginlimit.ByIP(),
			ginlimit.RefundIf(func(status int) bool { return status == http.StatusOK })),
		func(c *gin.Context) { _ = c.Error(errors.New("wrong password")) })
	for _, expected := range []int{http.StatusUnauthorized, http.StatusTooManyRequests} {
		if actual := sendGet(r, "/login").Code; actual != expected {
			t.Errorf("status = %d, expected %d", actual, expected)
		}
	}
}

func TestCallbacks_LeaveBodyReadableForBinding(t *testing.T) {
	type tenantKey struct{}
	getUser := func(c *gin.Context) string {
		c.Request = c.Request.WithContext(context.WithValue(c.Request.Context(), tenantKey{}, "acme"))
		if c.ContentType() == gin.MIMEJSON {
			body, _ := c.GetRawData()
			c.Request.Body = io.NopCloser(bytes.NewReader(body))
		}
		return c.PostForm("user")
	}
	r := gin.New()
	group := r.Group("/v1", ginlimit.Limit(core.FixedWindow(9, time.Hour), ginlimit.ByUID(getUser)))
	group.POST("/login", ginlimit.Limit(core.FixedWindow(9, time.Hour), ginlimit.ByUID(getUser)), func(c *gin.Context) {
		var login struct {
			Password string `form:"password" json:"password"`
		}
		err := c.ShouldBind(&login)
		c.String(http.StatusOK, "%s %v %v", login.Password, c.Request.Context().Value(tenantKey{}), err)
	})
	for contentType, body := range map[string]string{gin.MIMEPOSTForm: "user=ann&password=secret", gin.MIMEJSON: `{"password":"secret"}`} {
		request := httptest.NewRequest(http.MethodPost, "/v1/login", strings.NewReader(body))
		w := httptest.NewRecorder()
		request.Header.Set("Content-Type", contentType)
		r.ServeHTTP(w, request)
		if actual := w.Body.String(); actual != "secret acme <nil>" {
			t.Errorf("%s: body = %q, expected the password, the tenant and no error", contentType, actual)
		}
	}
}
