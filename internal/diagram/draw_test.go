package diagram

import (
	"fmt"
	"strings"
	"time"
)

const (
	// The layout, in pixels.
	width       = 860
	topMargin   = 48
	leftMargin  = 236 // of the plot
	rowHeight   = 106
	columnWidth = 12

	columnDuration = 100 * ms
	totalSeconds   = 5

	// The diagram has an opaque background, so that it is legible on light and dark pages.
	style = `text{font:13px sans-serif;fill:#424a53}.title{font-weight:bold;font-size:15px;fill:#1f2328}` +
		`.arrival{fill:#6e7781}.allowed{fill:#0969da}.rejected{fill:#fff;stroke:#d4620a}` +
		`.grid{stroke:#e4e8ec}.axis{stroke:#8c959f}.edge{stroke:#1f2328;stroke-dasharray:3 3}`
)

type row struct {
	title    string
	captions []string
	arrivals []time.Duration
	outcome
	windowEnd time.Duration // the end of the first window, or 0 to omit the marker
}

type canvas struct{ strings.Builder }

func (c *canvas) writeLine(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) drawBlock(class string, x, y int) {
	c.writeLine(`<rect class="%s" x="%d.5" y="%d.5" width="9" height="5"/>`, class, x, y)
}

func timeToX(offset time.Duration) int { return leftMargin + int(offset/columnDuration)*columnWidth }

func drawDiagram(rows []row) string {
	var c canvas
	bottom := topMargin + len(rows)*rowHeight
	height := bottom + 34
	c.writeLine(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`, width, height)
	c.writeLine(`<title>How four algorithms handle the same bursty traffic under a limit of 10 requests per second</title>`)
	c.writeLine(`<style>%s</style>`, style)
	c.writeLine(`<rect x=".5" y=".5" width="%d" height="%d" rx="8" fill="#fff" stroke="#d0d7de"/>`, width-1, height-1)
	c.writeLine(`<text class="title" x="20" y="30">Limit: 10 per second</text>`)
	c.writeLine(`<text x="%d" y="30">Each block is a request, and each column is 100 ms.</text>`, leftMargin)
	for i, class := range []string{"allowed", "rejected"} {
		c.drawBlock(class, 690+80*i, 23)
		c.writeLine(`<text x="%d" y="30">%s</text>`, 705+80*i, class)
	}
	for s := range totalSeconds + 1 {
		x := timeToX(time.Duration(s) * time.Second)
		c.writeLine(`<path class="grid" d="M%d %dV%d"/>`, x, topMargin, bottom)
		c.writeLine(`<text x="%d" y="%d" text-anchor="middle">%d s</text>`, x, bottom+20, s)
	}
	for i, r := range rows {
		c.drawRow(r, topMargin+(i+1)*rowHeight)
	}
	c.writeLine(`</svg>`)
	return c.String()
}

func (c *canvas) drawRow(r row, baselineY int) {
	c.writeLine(`<path class="axis" d="M20 %d.5H%d"/>`, baselineY, timeToX(totalSeconds*time.Second))
	c.writeLine(`<text class="title" x="20" y="%d">%s</text>`, baselineY-74, r.title)
	for i, line := range r.captions {
		c.writeLine(`<text x="20" y="%d">%s</text>`, baselineY-54+18*i, line)
	}
	if r.windowEnd > 0 {
		c.writeLine(`<path class="edge" d="M%d %dV%d"/>`, timeToX(r.windowEnd), baselineY-80, baselineY)
		c.writeLine(`<text x="%d" y="%d">a new window starts</text>`, timeToX(r.windowEnd)+6, baselineY-68)
	}
	blockCountByX := map[int]int{}
	stackBlocks := func(class string, times []time.Duration) {
		for _, offset := range times {
			x := timeToX(offset)
			blockCountByX[x]++
			c.drawBlock(class, x+1, baselineY-7*blockCountByX[x]-1)
		}
	}
	stackBlocks("arrival", r.arrivals)
	stackBlocks("allowed", r.allowed)
	stackBlocks("rejected", r.rejected)
}
