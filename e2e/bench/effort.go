package main

import (
	"errors"

	"github.com/prometheus/procfs"
)

// effort is what the engines have spent since they started.
type effort struct {
	cpuSeconds float64
	wakeUps    uint64
}

func (b *bench) effort() (sum effort, err error) {
	for node := 1; node <= copies; node++ {
		engine, err := b.engine(node)
		if err != nil {
			return effort{}, err
		}
		stat, badStat := engine.Stat()
		threads, badThreads := procfs.AllThreads(engine.PID)
		if err := errors.Join(badStat, badThreads); err != nil {
			return effort{}, err
		}
		sum.cpuSeconds += stat.CPUTime()
		for _, thread := range threads {
			status, err := thread.NewStatus()
			if err != nil {
				return effort{}, err
			}
			sum.wakeUps += status.VoluntaryCtxtSwitches
		}
	}
	return sum, nil
}

// withEffort adds the engines' effort to the result of a timed job. Its warm-up is taken to have had the same rate.
func (b *bench) withEffort(job func() (result, error)) (result, error) {
	before, err := b.effort()
	if err != nil {
		return result{}, err
	}
	one, err := job()
	after, badEffort := b.effort()
	ios := one.IOPS * (b.runtime + warmUpOf(b.runtime)).Seconds()
	one.CPU, one.WakeUps = 1e6*(after.cpuSeconds-before.cpuSeconds)/ios, float64(after.wakeUps-before.wakeUps)/ios
	return one, errors.Join(err, badEffort)
}
