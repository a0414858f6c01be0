package acceptance

import (
	"bytes"
	"path/filepath"
	"testing"

	gomodule "golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const version = "v0.0.1"

// TestInstall_WorksOutsideCheckout installs the last commit into a module outside the checkout.
func TestInstall_WorksOutsideCheckout(t *testing.T) {
	requireProgram(t, "git")
	source := filepath.Join(t.TempDir(), "source")
	runCommand(t, "..", "git", "clone", "--quiet", ".", source)
	runCommand(t, source, "git", "tag", "--force", version)
	// The developer's module cache serves the dependencies as a read-only proxy, so that the test's
	// version is never stored in it.
	proxies := "file://" + runCommand(t, ".", "go", "env", "GOMODCACHE") + "/cache/download," + runCommand(t, ".", "go", "env", "GOPROXY")

	t.Run("from a git URL", func(t *testing.T) {
		t.Setenv("GOPROXY", proxies)
		t.Setenv("GONOPROXY", modulePath)
		t.Setenv("GIT_ALLOW_PROTOCOL", "file")
		t.Setenv("GIT_CONFIG_COUNT", "1")
		t.Setenv("GIT_CONFIG_KEY_0", "url.file://"+source+".insteadOf")
		t.Setenv("GIT_CONFIG_VALUE_0", "https://"+modulePath)
		installAndServe(t)
	})
	t.Run("from a module zip", func(t *testing.T) {
		var archive bytes.Buffer
		assertNoError(t, zip.CreateFromDir(&archive, gomodule.Version{Path: modulePath, Version: version}, source))
		proxy := t.TempDir()
		release := filepath.Join(proxy, modulePath, "@v", version)
		writeFile(t, release+".zip", archive.String())
		writeFile(t, release+".mod", readFile(t, filepath.Join(source, "go.mod")))
		writeFile(t, release+".info", `{"Version":"`+version+`"}`)
		t.Setenv("GOPROXY", "file://"+proxy+","+proxies)
		installAndServe(t)
	})
}

func installAndServe(t *testing.T) {
	t.Setenv("GOMODCACHE", t.TempDir())
	t.Setenv("GOFLAGS", "-modcacherw -trimpath -mod=mod")
	t.Setenv("GONOSUMDB", modulePath)
	app := t.TempDir()
	writeFile(t, filepath.Join(app, "main.go"), readFile(t, "testdata/newuser/main.go"))
	writeFile(t, filepath.Join(app, "go.sum"), readFile(t, "../go.sum"))
	runCommand(t, app, "go", "mod", "init", "example.com/app")
	runCommand(t, app, "go", "mod", "edit", "-require", modulePath+"@"+version)
	if actual, expected := runCommand(t, app, "go", "run", "."), "200 200 429 200 200 429"; actual != expected {
		t.Errorf("the program printed %q, expected %q", actual, expected)
	}
}
