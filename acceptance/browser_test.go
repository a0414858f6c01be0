package acceptance

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// A browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	requireProgram(t, "chromium")
	path, err := exec.LookPath("chromium")
	assertNoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // Chromium's sandbox does not run as root.
	)
	ctx, stop := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(stop)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(quit)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	return browser{t, ctx}
}

// loadPage runs actions that cause a navigation, and checks the status of the new page.
func (b browser) loadPage(expectedStatus int64, actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, actions...)
	assertNoError(b.t, err)
	if response.Status != expectedStatus {
		b.t.Fatalf("%s: status is %d, expected %d", response.URL, response.Status, expectedStatus)
	}
}

func click(selector chromedp.CSS) chromedp.Action[chromedp.Void] { return chromedp.Click(selector) }

func runAction[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	assertNoError(b.t, err)
	return value
}

func (b browser) assertText(selector chromedp.CSS, texts ...string) {
	b.t.Helper()
	actual := runAction(b, chromedp.Text(selector))
	for _, expected := range texts {
		if !strings.Contains(actual, expected) {
			b.t.Errorf("%s does not contain %q:\n%s", selector, expected, actual)
		}
	}
}
