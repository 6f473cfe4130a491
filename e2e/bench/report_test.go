package main

import (
	"slices"
	"strings"
	"testing"
)

func measured(id string, runs map[string][]result) row {
	return row{workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.ID == id })], runs}
}

func TestTheTableComparesMedians(t *testing.T) {
	rows := []row{
		measured(headline, map[string][]result{
			mirrorID: {{IOPS: 100}, {IOPS: 10}, {IOPS: 120}}, orlopID: {{IOPS: 130}, {IOPS: 125}, {IOPS: 1}}, cephID: {{IOPS: 10}},
		}),
		measured("one-read", map[string][]result{mirrorID: {{Mean: 20}}, orlopID: {{Mean: 32}}}),
		measured("one-write", map[string][]result{mirrorID: {{Mean: 20}}, orlopID: {{Mean: 30}}}),
		measured("tail", map[string][]result{mirrorID: {{IOPS: 80, Tail: 9}}, orlopID: {{IOPS: 70, Tail: 1}}}),
	}
	text := table(systems[:2], rows)
	for _, part := range []string{"| 100 (10–120) | 125 (1–130) | 1.25 |\n", "| 9 (9–9) | fell behind |  |\n"} {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in\n%s", part, text)
		}
	}
}

func TestASecondThatTheLogLacksHadNoIO(t *testing.T) {
	log := []byte("1000, 70, 0, 0, 0\n1001, 30, 1, 0, 0\n2499, 7, 0, 0, 0\n2501, 3, 1, 0, 0\n4501, 5, 0, 0, 0\n4502, 2, 1, 0, 0\n")
	if _, err := eachSecond(log, 5); err == nil {
		t.Error("a log that ends early counted")
	}
	got, err := eachSecond(log, 4)
	if err != nil || !slices.Equal(got, []float64{100, 10, 0}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAnEnginesOwnLoadCountsAfterItsWarmUp(t *testing.T) {
	log := "Serving\n" + strings.Repeat("Load: 1 IOPS, 7 errors\n", warmUp) + "Load: 100 IOPS, 0 errors\nLoad: 200 IOPS, 0 errors\n"
	if got, err := meanLoad(log); got != 150 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := meanLoad(log + "Load: 100 IOPS, 1 errors\n"); err == nil {
		t.Error("a run with an error counted")
	}
}
