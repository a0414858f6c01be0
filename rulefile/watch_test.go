package rulefile_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/internal/testutil/assert"
	"github.com/ratelimit/ratelimit/rulefile"
)

func formatHourlyRule(count int) string {
	return fmt.Sprintf("rules:\n  api:\n    algorithm: fixed-window\n    limit: %d/h\n", count)
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	assert.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// A watchFixture is a limiter that watches a file with a limit of 10/h, of which key "k"
// has used 3. It is also the writer of its own error log.
type watchFixture struct {
	*core.Limiter
	path              string
	stop              context.CancelFunc
	logged            chan string
	applied, rejected atomic.Int64
}

func (w *watchFixture) Write(line []byte) (int, error) {
	w.logged <- string(line)
	return len(line), nil
}

func startWatch(t *testing.T) *watchFixture {
	w := &watchFixture{path: filepath.Join(t.TempDir(), "rules.yaml"), logged: make(chan string, 1000)}
	w.Limiter = must(core.New(core.Config{
		Rules:  []core.Rule{{Name: "api", Limit: core.Unlimited()}},
		Logger: slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelError})),
	}))
	assert.NoError(t, w.Require("api"))
	writeFile(t, w.path, formatHourlyRule(10))
	ctx, stop := context.WithCancel(t.Context())
	w.stop = stop
	assert.NoError(t, rulefile.Watch(ctx, w.Limiter, w.path))
	w.Observe(core.Observer{Reload: func(err error) {
		if err != nil {
			w.rejected.Add(1)
		} else {
			w.applied.Add(1)
		}
	}})
	must(w.AllowN(t.Context(), "api", "k", 3))
	return w
}

// assertState checks the active limit, that the usage of 3 is preserved, and the numbers
// of applied and rejected reloads.
func (w *watchFixture) assertState(t *testing.T, limit, applied, rejected int64) {
	t.Helper()
	d := must(w.Peek(t.Context(), "api", "k"))
	if d.Limit != limit || d.Remaining != limit-3 || w.applied.Load() != applied || w.rejected.Load() != rejected {
		t.Fatalf("actual %d of %d remaining, %d applied, %d rejected; expected %d of %d, %d, %d",
			d.Remaining, d.Limit, w.applied.Load(), w.rejected.Load(), limit-3, limit, applied, rejected)
	}
}

func TestWatch_DetectsEachKindOfReplacement(t *testing.T) {
	for name, replace := range map[string]func(t *testing.T, path, text string){
		"overwrite with the same size and time": func(t *testing.T, path, text string) {
			before := must(os.Stat(path)).ModTime()
			writeFile(t, path, text)
			assert.NoError(t, os.Chtimes(path, before, before))
		},
		"rename over": func(t *testing.T, path, text string) {
			writeFile(t, path+".new", text)
			assert.NoError(t, os.Rename(path+".new", path))
		},
		"symlink swap": func(t *testing.T, path, text string) {
			target := filepath.Join(t.TempDir(), "target")
			writeFile(t, target, text)
			assert.NoError(t, os.Symlink(target, path+".new"))
			assert.NoError(t, os.Rename(path+".new", path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startWatch(t)
				synctest.Sleep(time.Minute)
				w.assertState(t, 10, 0, 0)
				for i, limit := range []int{20, 10} {
					replace(t, w.path, formatHourlyRule(limit))
					synctest.Sleep(1250 * time.Millisecond)
					w.assertState(t, int64(limit), int64(i+1), 0)
				}
			})
		})
	}
}

func TestWatch_KeepsRulesAndReportsErrorOnce(t *testing.T) {
	for _, testCase := range []struct{ name, text, expected string }{
		{"empty", "", "rules.yaml:1: the file is empty"},
		{"unknown field", formatHourlyRule(20) + "    brust: 1\n", `rules.yaml:5: rule \"api\": unknown field`},
		{"dropped rule", "\nrules: {other: {limit: unlimited}}", `rules.yaml:2: rule \"api\": the rule is missing, but middleware or a call of Require uses it`},
		{"removed", "", "reading rules: open "},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startWatch(t)
				writeFile(t, w.path, testCase.text)
				if testCase.name == "removed" {
					assert.NoError(t, os.Remove(w.path))
				}
				synctest.Sleep(time.Minute)
				w.assertState(t, 10, 0, 1)
				if len(w.logged) != 1 {
					t.Fatalf("%d errors were logged, expected 1", len(w.logged))
				}
				if line := <-w.logged; !strings.Contains(line, testCase.expected) {
					t.Errorf("logged %s, expected %s", line, testCase.expected)
				}
				writeFile(t, w.path, formatHourlyRule(10))
				synctest.Sleep(time.Minute)
				w.assertState(t, 10, 1, 1)
			})
		})
	}
}

func TestWatch_WaitsForStableContent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatch(t)
		text := formatHourlyRule(20) + "    plans:\n      pro: 99/h\n"
		for end := range len(text) { // some of these prefixes are valid files
			writeFile(t, w.path, text[:end])
			synctest.Sleep(900 * time.Millisecond)
			w.assertState(t, 10, 0, 0)
		}
		writeFile(t, w.path, text)
		synctest.Sleep(time.Minute)
		w.assertState(t, 20, 1, 0)
	})
}

func TestWatch_StopsOnCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatch(t)
		w.stop()
		writeFile(t, w.path, formatHourlyRule(20))
		synctest.Sleep(time.Minute)
		w.assertState(t, 10, 0, 0)
	})
}

func TestWatch_DoesNotPollAfterInitialError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatch(t)
		otherPath := w.path + ".other"
		if err := rulefile.Watch(t.Context(), w.Limiter, otherPath); !errors.Is(err, fs.ErrNotExist) {
			t.Fatal(err)
		}
		writeFile(t, otherPath, formatHourlyRule(20))
		synctest.Sleep(time.Minute)
		w.assertState(t, 10, 0, 1)
	})
}
