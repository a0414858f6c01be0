// Checkrules validates rules files before a deployment. For each file, it prints the
// parsed rules, or every validation error.
//
//	checkrules [-require login,user] FILE...
//
// The exit status is 1 if a file is invalid, and 2 if the arguments are invalid.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	_ "time/tzdata" // container images for CI often have no time zone database

	"github.com/ratelimit/ratelimit/rulefile"
)

const (
	exitInvalidFile = 1
	exitUsage       = 2
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) (status int) {
	paths, required, err := parseArgs(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if err != nil {
		return exitUsage
	}
	for _, path := range paths {
		description, err := rulefile.Check(path, required...)
		if err != nil {
			fmt.Fprintln(stderr, err)
			status = exitInvalidFile
			continue
		}
		if len(paths) > 1 {
			fmt.Fprintf(stdout, "# %s\n", path)
		}
		fmt.Fprint(stdout, description)
	}
	return status
}

// parseArgs accepts flags before, between and after the paths. It prints its errors to
// stderr itself.
func parseArgs(args []string, stderr io.Writer) (paths, required []string, err error) {
	flags := flag.NewFlagSet("checkrules", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, "usage: checkrules [-require names] FILE...")
		flags.PrintDefaults()
	}
	flags.Func("require", "comma-separated `names` of rules that each file must have; may be repeated", func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			name = strings.TrimSpace(name)
			if name == "" {
				return errors.New("a name is empty")
			}
			required = append(required, name)
		}
		return nil
	})
	// Parse stops at the first argument that is not a flag, so resume after each path.
	for {
		if err := flags.Parse(args); err != nil {
			return nil, nil, err
		}
		if flags.NArg() == 0 {
			break
		}
		paths = append(paths, flags.Arg(0))
		args = flags.Args()[1:]
	}
	if len(paths) == 0 {
		flags.Usage()
		return nil, nil, errors.New("no files")
	}
	return paths, required, nil
}
