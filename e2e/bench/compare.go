package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// system serves a primed volume while it calls use, and leaves nothing behind.
type system struct {
	id, title string
	serve     func(b *bench, ctx context.Context, use func(client) error) error
}

const (
	mirrorID = "mirror"
	orlopID  = "orlop"
	cephID   = "ceph"
)

// The mirror is first, since its headline sets the rate that all are offered.
var systems = []system{
	{mirrorID, "SPDK mirror", (*bench).mirror},
	{orlopID, "Orlop", (*bench).orlop},
	{cephID, "Ceph RBD", (*bench).ceph},
	{"bare", "One bare copy", (*bench).bare},
}

// compare gives the systems turns. Each starts afresh for each run, because some poll while they are idle.
func (b *bench) compare(ctx context.Context) error {
	picked := slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return !b.systems.MatchString(s.id) })
	var rows []row
	for _, w := range workloads {
		if b.workloads.MatchString(w.ID) {
			rows = append(rows, row{w, map[string][]result{}})
		}
	}
	if len(picked) == 0 || len(rows) == 0 {
		return errors.New("-systems or -workloads picks nothing. docs/contributing/benchmarks.md lists the ids")
	}
	hasTail := slices.ContainsFunc(rows, func(r row) bool { return r.Metric == tailLatency })
	if hasTail && (rows[0].ID != headline || picked[0].id != mirrorID) {
		return errors.New("the workload tail takes its rate from the mirror's headline. Pick those too")
	}
	for run := range b.runs {
		for _, s := range picked {
			progress("Run %d of %d: %s", run+1, b.runs, s.title)
			if err := s.serve(b, ctx, func(to client) error { return b.measure(ctx, s.id, to, rows) }); err != nil {
				return fmt.Errorf("%s: %w", s.title, err)
			}
		}
	}
	return b.report(picked, rows)
}

func (b *bench) measure(ctx context.Context, id string, to client, rows []row) error {
	for _, r := range rows {
		if id != mirrorID && id != orlopID && !b.others.MatchString(r.ID) {
			continue
		}
		job := timed(b.runtime, r.job...)
		if r.Metric == tailLatency {
			mirror := rows[0].Runs[mirrorID]
			job = append(job, offered(load*mirror[len(mirror)-1].IOPS))
		}
		if slices.Equal(r.data, uniqueData) {
			if err := b.prime(ctx, to, r.data); err != nil {
				return err
			}
		}
		run := func() (result, error) { return b.fio(ctx, to, r.data, job...) }
		var one result
		var err error
		if id == orlopID {
			one, err = b.withEffort(run)
		} else {
			one, err = run()
		}
		if err != nil {
			return err
		}
		progress("%s: %.0f IOPS, mean %.0f µs, p99.9 %.0f µs", r.Title, one.IOPS, one.Mean, one.Tail)
		r.Runs[id] = append(r.Runs[id], one)
	}
	return nil
}
