package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// figure is one cell of a table.
type figure struct {
	Row    string  `json:"row"`
	Column string  `json:"column"`
	Value  float64 `json:"value"`
}

// sheet is a table that keeps its rows and columns in the order in which they first came.
type sheet struct {
	Title   string   `json:"title"`
	Figures []figure `json:"figures"`
	format  string
}

func (t *sheet) add(row, column string, value float64) {
	progress("%s, %s: "+t.format, row, column, value)
	t.Figures = append(t.Figures, figure{row, column, value})
}

func (t *sheet) String() string {
	var rows, columns []string
	cells := map[[2]string]string{}
	for _, f := range t.Figures {
		if !slices.Contains(rows, f.Row) {
			rows = append(rows, f.Row)
		}
		if !slices.Contains(columns, f.Column) {
			columns = append(columns, f.Column)
		}
		cells[[2]string{f.Row, f.Column}] = fmt.Sprintf(t.format, f.Value)
	}
	var body [][]string
	for _, row := range rows {
		line := []string{row}
		for _, column := range columns {
			line = append(line, cells[[2]string{row, column}])
		}
		body = append(body, line)
	}
	return markdown(append([]string{t.Title}, columns...), body)
}

// features times what users wait for, other than I/O with the default options.
func (b *bench) features(ctx context.Context) error {
	var tables []*sheet
	for _, part := range []struct {
		id      string
		table   sheet
		measure func(context.Context, *sheet) error
	}{
		{"volumes", sheet{Title: "Wait", format: "%.3f s"}, b.waits},
		{"jobs", sheet{Title: "Job", format: "%.0f MB/s"}, b.jobRates},
		{"options", sheet{Title: "IOPS", format: "%.0f"}, b.optionCosts},
	} {
		if !b.workloads.MatchString(part.id) {
			continue
		}
		if err := part.measure(ctx, &part.table); err != nil {
			return fmt.Errorf("%s: %w", part.id, err)
		}
		fmt.Print("\n", &part.table)
		tables = append(tables, &part.table)
	}
	if len(tables) == 0 {
		return errors.New("-workloads picks nothing. Give a pattern for volumes, jobs or options")
	}
	return b.writeJSON("features", tables)
}
