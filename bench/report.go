package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// An implementation is one row of a table. The name starts with "ours" for this library, and with
// "floor" for a lower bound on cost. Any other name is a peer.
type implementation struct {
	name string
	// run returns one value for each of the table's columns.
	run func() []float64
}

// A column describes how one measured value is printed and compared.
type column struct {
	title          string
	decimals       int
	higherIsBetter bool
}

// runComparison runs the implementations alternately and prints their medians. It compares each of
// this library's rows with the best peer, by the first column.
func runComparison(columns []column, implementations ...implementation) {
	runComparisonAtMost(*repeatCount, columns, implementations...)
}

// runComparisonAtMost is runComparison with at most maxRepeats runs of each implementation, for
// benchmarks that are slow or vary little.
func runComparisonAtMost(maxRepeats int, columns []column, implementations ...implementation) {
	pattern := must(regexp.Compile(*implementationPattern))
	implementations = slices.DeleteFunc(implementations, func(impl implementation) bool { return !pattern.MatchString(impl.name) })
	runs := make([][][]float64, len(implementations))
	for range min(maxRepeats, *repeatCount) {
		for i, impl := range implementations {
			runtime.GC()
			runs[i] = append(runs[i], impl.run())
		}
	}
	var peerMedians []float64
	for i, impl := range implementations {
		if !strings.HasPrefix(impl.name, "ours") && !strings.HasPrefix(impl.name, "floor") {
			peerMedians = append(peerMedians, computeMedian(runs[i], 0))
		}
	}

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, col := range columns {
		fmt.Fprintf(out, "%s\t", col.title)
	}
	fmt.Fprintln(out)
	for i, impl := range implementations {
		for j, col := range columns {
			fmt.Fprintf(out, "%.*f\t", col.decimals, computeMedian(runs[i], j))
		}
		fmt.Fprint(out, "  ", impl.name)
		if strings.HasPrefix(impl.name, "ours") && peerMedians != nil {
			if value := computeMedian(runs[i], 0); columns[0].higherIsBetter {
				fmt.Fprintf(out, "  (%.2fx the best peer)", value/slices.Max(peerMedians))
			} else {
				fmt.Fprintf(out, "  (%.2fx the best peer, at %.2f of its cost)", slices.Min(peerMedians)/value, value/slices.Min(peerMedians))
			}
		}
		fmt.Fprintln(out)
	}
	panicOnError(out.Flush())
}

func computeMedian(runs [][]float64, columnIndex int) float64 {
	var values []float64
	for _, run := range runs {
		values = append(values, run[columnIndex])
	}
	slices.Sort(values)
	return values[len(values)/2]
}
