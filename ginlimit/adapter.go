package ginlimit

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// adapter implements gate.Adapter for gin.
type adapter struct{}

func (adapter) Request(c *gin.Context) *http.Request { return c.Request }

func (adapter) Route(c *gin.Context) (method, pattern string) { return c.Request.Method, c.FullPath() }

func (adapter) CallNext(_ http.ResponseWriter, r *http.Request, c *gin.Context, needsStatus bool) (status int, statusExplicit bool) {
	c.Request = r
	c.Next()
	if !needsStatus {
		return 0, false
	}
	status = c.Writer.Status()
	statusExplicit = c.Writer.Written() || status != http.StatusOK
	if len(c.Errors) > 0 && !statusExplicit {
		// Outer middleware will choose the status. Reporting 200 could refund a failed login.
		return 0, false
	}
	return status, statusExplicit
}

func (adapter) Abort(_ http.ResponseWriter, r *http.Request, c *gin.Context, status int, respond func(http.ResponseWriter, *gin.Context)) {
	c.Request = r
	c.Abort()
	c.Status(status)
	respond(c.Writer, c)
}
