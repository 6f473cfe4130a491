package node

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEachVolumeIsTrimmedOnceADayAndNotAllAtOnce(t *testing.T) {
	start, busiest := time.Unix(1e9, 0), 0
	counts := map[int]int{}
	for hour := range 48 {
		due := 0
		for volume := range 240 {
			if from := start.Add(time.Duration(hour) * time.Hour); isDue(fmt.Sprint("pvc-", volume), 24*time.Hour, from, from.Add(time.Hour)) {
				due, counts[volume] = due+1, counts[volume]+1
			}
		}
		busiest = max(busiest, due)
	}
	for volume := range 240 {
		assert.Equal(t, 2, counts[volume])
	}
	assert.Less(t, busiest, 30)
}
