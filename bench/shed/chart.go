package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/testutil/loadsim"
)

const (
	stageDuration  = 30 * time.Second
	sampleInterval = 2 * time.Second

	// The layout, in pixels.
	leftMargin = 125.0
	topMargin  = 62.0
	panelWidth = 340.0
	panelGap   = 60.0
	rowHeight  = 84.0
	plotHeight = 68.0

	maxThroughput = 2.2 * defaultCapacity // requests per second at the top of a panel
)

// stages is the scenario that the chart shows. load is a multiple of defaultCapacity.
var stages = []struct {
	label   string
	load    float64
	workers int
}{
	{"healthy", 0.7, defaultWorkers},
	{"3× load", 3, defaultWorkers},
	{"½ workers", 3, defaultWorkers / 2},
	{"2× workers", 3, 2 * defaultWorkers},
	{"healthy", 0.7, 2 * defaultWorkers},
}

// A panel plots one statistic over time, with its top left corner at x, y. Its methods take heights
// from 0 (bottom) to 1 (top).
type panel struct {
	svg  *strings.Builder
	x, y float64
}

func (p panel) toCoordinates(t time.Duration, height float64) (x, y float64) {
	return p.x + panelWidth*float64(t)/float64(stageDuration)/float64(len(stages)), p.y + plotHeight*(1-min(max(height, 0), 1))
}

func (p panel) drawText(x, y float64, attributes, text string) {
	fmt.Fprintf(p.svg, "<text x=\"%.0f\" y=\"%.0f\" %s>%s</text>\n", x, y, attributes, text)
}

func (p panel) drawHeading(title string) {
	p.drawText(p.x, p.y-36, `font-size="13" font-weight="bold"`, title)
	for i, stage := range stages {
		x, _ := p.toCoordinates(time.Duration(i)*stageDuration+stageDuration/2, 0)
		p.drawText(x, p.y-10, `text-anchor="middle"`, stage.label)
	}
}

func (p panel) drawBackground() {
	for i := range stages {
		x, _ := p.toCoordinates(time.Duration(i)*stageDuration, 0)
		fmt.Fprintf(p.svg, "<rect x=\"%.0f\" y=\"%.0f\" width=\"%.0f\" height=\"%.0f\" fill=\"%s\"/>\n",
			x, p.y, panelWidth/float64(len(stages)), plotHeight, []string{"#f6f8fa", "#eaeef2"}[i%2])
	}
}

func (p panel) drawTick(height float64, label string) {
	_, y := p.toCoordinates(0, height)
	p.drawText(p.x-4, y+3, `text-anchor="end" font-size="9" fill="#59636e"`, label)
}

// drawLine plots height for each sample interval, and skips intervals whose height is infinite.
func (p panel) drawLine(attributes string, height func(from time.Duration) float64) {
	var points []string
	for t := time.Duration(0); t < time.Duration(len(stages))*stageDuration; t += sampleInterval {
		if h := height(t); !math.IsInf(h, 0) {
			x, y := p.toCoordinates(t+sampleInterval/2, h)
			points = append(points, fmt.Sprintf("%.1f,%.1f", x, y))
		}
	}
	fmt.Fprintf(p.svg, "<polyline fill=\"none\" %s points=\"%s\"/>\n", attributes, strings.Join(points, " "))
}

// toLogScale converts d to a height, with 30 ms at the bottom and 30 s at the top.
func toLogScale(d time.Duration) float64 { return math.Log10(d.Seconds()/0.03) / 3 }

func drawChart(implementations []implementation) string {
	var phases []loadsim.Phase
	for _, stage := range stages {
		phases = append(phases, newPhase(stageDuration, stage.load, stage.workers))
	}
	svg := new(strings.Builder)
	fmt.Fprintf(svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" font-family="sans-serif" font-size="11" fill="#1f2328">
<title>Requests served and their 99th percentile latency, behind each limiter</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, leftMargin+2*panelWidth+panelGap+15, topMargin+rowHeight*float64(len(implementations)))

	for i, impl := range implementations {
		log := runImplementation(impl, phases)
		y := topMargin + rowHeight*float64(i)
		throughput := panel{svg, leftMargin, y}
		p99 := panel{svg, leftMargin + panelWidth + panelGap, y}
		if i == 0 {
			throughput.drawHeading("Served per second (dashed: demand, up to capacity)")
			p99.drawHeading("99th percentile latency")
		}
		stroke := `stroke="#57606a" stroke-width="1.6"`
		if impl.name == shedName {
			stroke = `stroke="#0969da" stroke-width="2"`
		}
		throughput.drawText(8, y+plotHeight/2+4, `font-weight="bold"`, strings.TrimSuffix(impl.name, " limit"))

		throughput.drawBackground()
		throughput.drawTick(0, "0")
		throughput.drawTick(2*defaultCapacity/maxThroughput, fmt.Sprintf("%.0f", 2*defaultCapacity))
		throughput.drawLine(`stroke="#cf222e" stroke-dasharray="3 3"`, func(t time.Duration) float64 {
			stage := stages[t/stageDuration]
			return min(stage.load, float64(stage.workers)/defaultWorkers) * defaultCapacity / maxThroughput
		})
		throughput.drawLine(stroke, func(t time.Duration) float64 { return log.Throughput(t, t+sampleInterval) / maxThroughput })

		p99.drawBackground()
		for _, mark := range []time.Duration{100 * time.Millisecond, time.Second, 10 * time.Second} {
			p99.drawTick(toLogScale(mark), mark.String())
		}
		p99.drawLine(stroke, func(t time.Duration) float64 { return toLogScale(log.SentBetween(t, t+sampleInterval).P99()) })
	}
	return svg.String() + "</svg>\n"
}
