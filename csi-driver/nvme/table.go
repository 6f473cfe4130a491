package nvme

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// multipathTable has a priority group for each path, so that one carries all I/O until it fails.
// The kernel then tries the others in turn, and queues I/O when none is left.
func multipathTable(numbers []string, first string) string {
	text := fmt.Sprintf("1 queue_if_no_path 0 %d %d", len(numbers), min(max(slices.Index(numbers, first), 0)+1, len(numbers)))
	for _, number := range numbers {
		text += " round-robin 0 1 1 " + number + " 1"
	}
	return text
}

// multipathStatus is the state of such a table.
type multipathStatus struct {
	// numbers are the paths' devices, in the order of their groups.
	numbers, failed []string
	// group gets the next I/O. The first is 1.
	group int
}

// In Linux's dm-mpath.c, multipath_status prints the features, the hardware handler, the count of groups and
// the next group, and then each path with A for active or F for failed.
var (
	groupPattern = regexp.MustCompile(`^2 \d+ \d+ 0 \d+ (\d+)`)
	pathPattern  = regexp.MustCompile(`(\d+:\d+) ([AF]) `)
)

func parseMultipathStatus(text string) (status multipathStatus) {
	if match := groupPattern.FindStringSubmatch(strings.TrimSpace(text)); match != nil {
		status.group, _ = strconv.Atoi(match[1])
	}
	for _, match := range pathPattern.FindAllStringSubmatch(text, -1) {
		if status.numbers = append(status.numbers, match[1]); match[2] == "F" {
			status.failed = append(status.failed, match[1])
		}
	}
	return status
}

func (s multipathStatus) queues() bool { return len(s.failed) == len(s.numbers) }
