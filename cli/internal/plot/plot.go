// Package plot draws line charts as SVG, for the dashboard and for benchmarks' reports.
package plot

import (
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"
)

// Style has the colours and the layout that those pages share.
//
//go:embed style.css
var Style string

// The drawing's area, within a box of 560 by 200.
const left, right, top, bottom = 70, 520, 10, 172

// Line has a value for each of a chart's labels, or NaN.
type Line struct {
	Name   string
	Values []float64
}

// Chart starts at zero.
type Chart struct {
	Title string
	// Evenly spaced. An empty one is not shown.
	Labels []string
	Lines  []Line
	Format func(float64) string
	// Each point gets a dot.
	Dots bool
}

type mark struct {
	X, Y int
	Text string
}

type stroke struct {
	Name, Path string
	Colour     int
	Dots       []mark
}

var figure = template.Must(template.New("").Parse(`<figure><figcaption><b>{{.Title}}</b>
{{- range .Strokes}} <span class="key c{{.Colour}}">{{.Name}}</span>{{end}}</figcaption>
<svg viewBox="0 0 560 200" role="img" aria-label="{{.Title}}">
{{- range .Levels}}<path class="grid" d="M70 {{.Y}}H520"/><text x="62" y="{{.Y}}" dy="4" text-anchor="end">{{.Text}}</text>{{end}}
{{- range .Labels}}<text x="{{.X}}" y="192" text-anchor="middle">{{.Text}}</text>{{end}}
{{- range .Strokes}}<g class="c{{.Colour}}"><path class="line" d="{{.Path}}"/>
{{- range .Dots}}<circle cx="{{.X}}" cy="{{.Y}}" r="3.5"><title>{{.Text}}</title></circle>{{end}}</g>{{end -}}
</svg></figure>`))

// ceiling is the least of 1, 2, 4, 6 and 10 times a power of ten that is at least the value. Its halves are round too.
func ceiling(value float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(value)))
	steps := []float64{1, 2, 4, 6, 10}
	return power * steps[max(0, slices.IndexFunc(steps, func(step float64) bool { return step*power >= value }))]
}

// HTML draws the chart.
func (c Chart) HTML() (template.HTML, error) {
	highest := 0.0
	for _, line := range c.Lines {
		for _, value := range line.Values {
			if value > highest {
				highest = value
			}
		}
	}
	x := func(i int) int {
		if len(c.Labels) < 2 {
			return (left + right) / 2
		}
		return left + (right-left)*i/(len(c.Labels)-1)
	}
	levels, labels, strokes := []mark{{Y: bottom, Text: "0"}}, []mark(nil), []stroke(nil)
	if highest > 0 {
		highest = ceiling(highest)
		levels = append(levels, mark{Y: (top + bottom) / 2, Text: c.Format(highest / 2)}, mark{Y: top, Text: c.Format(highest)})
	}
	for i, label := range c.Labels {
		if label != "" {
			labels = append(labels, mark{X: x(i), Text: label})
		}
	}
	for number, line := range c.Lines {
		drawn, move := stroke{Name: line.Name, Colour: number % 5}, 'M'
		for i, value := range line.Values {
			if math.IsNaN(value) {
				move = 'M'
				continue
			}
			point := mark{x(i), bottom - int((bottom-top)*value/max(highest, 1e-12)), c.Format(value)}
			drawn.Path, move = drawn.Path+fmt.Sprintf("%c%d %d", move, point.X, point.Y), 'L'
			if c.Dots {
				drawn.Dots = append(drawn.Dots, point)
			}
		}
		strokes = append(strokes, drawn)
	}
	var out strings.Builder
	err := figure.Execute(&out, map[string]any{"Title": c.Title, "Levels": levels, "Labels": labels, "Strokes": strokes})
	return template.HTML(out.String()), err
}
