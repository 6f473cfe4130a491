package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// keptUp is the share of an offered rate under which a system's latency does not count.
const keptUp = 0.95

// row is a workload with each system's runs.
type row struct {
	workload
	Runs map[string][]result `json:"runs"`
}

// spread returns the median, the lowest and the highest.
func spread(m metric, runs []result) (middle, lowest, highest float64) {
	var values []float64
	for _, run := range runs {
		values = append(values, m.of(run))
	}
	return median(values), slices.Min(values), slices.Max(values)
}

// ratio is Orlop's median divided by another system's, or 0 if either did not run.
func (r row) ratio(other string) float64 {
	if len(r.Runs[orlopID]) == 0 || len(r.Runs[other]) == 0 {
		return 0
	}
	ours, _, _ := spread(r.Metric, r.Runs[orlopID])
	theirs, _, _ := spread(r.Metric, r.Runs[other])
	return ours / theirs
}

// fellBehind says whether a system did not take the rate that it was offered.
func fellBehind(rows []row, r row, id string) bool {
	if r.Metric != tailLatency || len(r.Runs[id]) == 0 {
		return false
	}
	most, _, _ := spread(iops, rows[0].Runs[mirrorID])
	taken, _, _ := spread(iops, r.Runs[id])
	return taken < keptUp*load*most
}

// markdown is a table with these cells.
func markdown(head []string, body [][]string) string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	text := line(head) + strings.Repeat("|---", len(head)) + "|\n"
	for _, cells := range body {
		text += line(cells)
	}
	return text
}

// table is Markdown.
func table(picked []system, rows []row) string {
	head := []string{"Workload", "Figure"}
	for _, s := range picked {
		head = append(head, s.title)
	}
	var body [][]string
	for _, r := range rows {
		cells, ratio := []string{r.Title, string(r.Metric)}, ""
		for _, s := range picked {
			if len(r.Runs[s.id]) == 0 {
				cells = append(cells, "")
				continue
			}
			median, lowest, highest := spread(r.Metric, r.Runs[s.id])
			cell := fmt.Sprintf("%.0f (%.0f–%.0f)", median, lowest, highest)
			if fellBehind(rows, r, s.id) {
				cell = "fell behind"
			}
			cells = append(cells, cell)
		}
		if r.ratio(mirrorID) > 0 && !fellBehind(rows, r, orlopID) {
			ratio = fmt.Sprintf("%.2f", r.ratio(mirrorID))
		}
		body = append(body, append(cells, ratio))
	}
	return markdown(append(head, "Orlop ÷ mirror"), body)
}

// effortTable is empty if Orlop did not run.
func effortTable(rows []row) string {
	var body [][]string
	for _, r := range rows {
		var cpu, wakeUps []float64
		for _, run := range r.Runs[orlopID] {
			cpu, wakeUps = append(cpu, run.CPU), append(wakeUps, run.WakeUps)
		}
		if len(cpu) == 0 {
			return ""
		}
		body = append(body, []string{r.Title, fmt.Sprintf("%.1f µs", median(cpu)), fmt.Sprintf("%.2f", median(wakeUps))})
	}
	return markdown([]string{"For each I/O, in Orlop's three engines", "CPU", "Wake-ups"}, body)
}

func (b *bench) report(picked []system, rows []row) error {
	fmt.Printf("\nMedians of %d runs of %s, with the lowest and highest:\n\n%s\n", b.runs, b.runtime, table(picked, rows))
	fmt.Print(effortTable(rows))
	return errors.Join(b.writeJSON(b.suite, rows), b.writeChart(picked, rows))
}

func (b *bench) writeJSON(name string, figures any) error {
	text, err := json.MarshalIndent(params{"runSeconds": b.runtime.Seconds(), "figures": figures}, "", "  ")
	if err != nil {
		return err
	}
	progress("Writing %s.json to %s", name, b.out)
	return os.WriteFile(filepath.Join(b.out, name+".json"), append(text, '\n'), 0o644)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
