package bench

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"

	"orlop.io/orlop/cli/internal/plot"
	"orlop.io/orlop/cli/internal/words"
)

//go:embed report.html
var reportText string

var report = template.Must(template.New("").Funcs(template.FuncMap{
	"size": words.Size, "number": words.Number, "throughput": words.Throughput, "latency": words.Latency,
}).Parse(reportText))

type section struct {
	Profile string
	Charts  []plot.Chart
	Rows    []row
}

type row struct {
	Result
	Run, Change string
}

// Report writes one page that needs no other file.
func Report(out io.Writer, runs []Run) error {
	var sections []section
	for _, profile := range Profiles {
		if one := compare(profile, runs); len(one.Rows) > 0 {
			sections = append(sections, one)
		}
	}
	return report.Execute(out, map[string]any{"Style": template.CSS(plot.Style), "Runs": runs, "Sections": sections})
}

func compare(profile string, runs []Run) section {
	steps, one := Steps(profile), section{Profile: profile}
	if profile == "curve" {
		slices.Reverse(steps)
	}
	iops, latency := plot.Chart{Title: "IOPS", Format: words.Number, Dots: true}, plot.Chart{Title: "Mean latency", Format: words.Latency, Dots: true}
	for _, run := range runs {
		iops.Lines, latency.Lines = append(iops.Lines, plot.Line{Name: run.Name}), append(latency.Lines, plot.Line{Name: run.Name})
	}
	for _, step := range steps {
		iops.Labels, latency.Labels = append(iops.Labels, step.Name), append(latency.Labels, step.Name)
		for number, run := range runs {
			result := Result{IOPS: math.NaN(), MeanLatency: math.NaN()}
			if i := slices.IndexFunc(run.Results, func(r Result) bool { return r.Profile == profile && r.Step == step.Name }); i >= 0 {
				result = run.Results[i]
				one.Rows = append(one.Rows, row{Result: result, Run: run.Name})
			}
			iops.Lines[number].Values = append(iops.Lines[number].Values, result.IOPS)
			latency.Lines[number].Values = append(latency.Lines[number].Values, result.MeanLatency)
			if first := iops.Lines[0].Values[len(iops.Labels)-1]; number > 0 && first > 0 && result.IOPS > 0 {
				one.Rows[len(one.Rows)-1].Change = fmt.Sprintf("%+.0f%%", 100*(result.IOPS/first-1))
			}
		}
	}
	one.Charts = []plot.Chart{iops, latency}
	return one
}
