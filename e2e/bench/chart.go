package main

import (
	"bytes"
	"html/template"
	"os"
	"path/filepath"
)

// Each workload has its own scale, since their figures differ a hundredfold.
var chart = template.Must(template.New("").Parse(
	`<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{{.Height}}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{{- range .Titles}}
<text x="8" y="{{.Y}}" font-weight="bold">{{.Text}}</text>
{{- end}}
{{- range .Bars}}
<g transform="translate(110 {{.Y}})"><text x="-102">{{.Text}}</text><rect y="-11" width="{{.Width}}" height="13" fill="{{.Color}}"/><text x="{{.Width}}" dx="6">{{.Value}}</text></g>
{{- end}}
</svg>
`))

type mark struct {
	Y, Width, Value int
	Text, Color     string
}

func (b *bench) writeChart(picked []system, rows []row) error {
	const longestBar, lineHeight = 460, 17
	var titles, bars []mark
	y := 0
	for _, r := range rows {
		y += lineHeight * 3 / 2
		better := "lower is better"
		if r.Metric == iops {
			better = "higher is better"
		}
		titles = append(titles, mark{Y: y, Text: r.Title + " (" + string(r.Metric) + ", " + better + ")"})
		medians, most := map[string]float64{}, 0.0
		for _, s := range picked {
			if len(r.Runs[s.id]) > 0 && !fellBehind(rows, r, s.id) {
				medians[s.id], _, _ = spread(r.Metric, r.Runs[s.id])
				most = max(most, medians[s.id])
			}
		}
		for _, s := range picked {
			if median, shown := medians[s.id]; shown {
				y += lineHeight
				color := "#a8b0b8"
				if s.id == orlopID {
					color = "#1565c0"
				}
				bars = append(bars, mark{y, int(median / most * longestBar), int(median + 0.5), s.title, color})
			}
		}
	}
	var svg bytes.Buffer
	if err := chart.Execute(&svg, params{"Height": y + lineHeight, "Titles": titles, "Bars": bars}); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.out, b.suite+".svg"), svg.Bytes(), 0o644)
}
