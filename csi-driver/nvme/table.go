package nvme

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A table has about this many groups: eight for each of three paths.
const tableGroups = 24

// multipathTable has one path in each priority group, so that one carries all I/O until it fails.
// The kernel then tries the others in turn, and queues I/O when none is left.
//
// Only a program can reinstate a failed entry, and a standby path fails the I/O that it is tried with. So each path has
// several entries, with which the kernel tries it again while no plugin runs. An order about a path holds for them all.
func multipathTable(numbers []string, first string) string {
	entries := slices.Repeat(numbers, max(1, tableGroups/max(1, len(numbers))))
	text := fmt.Sprintf("1 queue_if_no_path 0 %d %d", len(entries), min(max(slices.Index(entries, first), 0)+1, len(entries)))
	for _, number := range entries {
		text += " round-robin 0 1 1 " + number + " 1"
	}
	return text
}

// multipathStatus is the state of such a table.
type multipathStatus struct {
	// numbers are the paths' devices, in the order of their first groups. A failed one has at least one failed entry.
	numbers, failed []string
	// group gets the next I/O. The first is 1.
	group int
	// hasActive is true while any entry has not failed.
	hasActive bool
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
		number, isActive := match[1], match[2] == "A"
		if !slices.Contains(status.numbers, number) {
			status.numbers = append(status.numbers, number)
		}
		if !isActive && !slices.Contains(status.failed, number) {
			status.failed = append(status.failed, number)
		}
		status.hasActive = status.hasActive || isActive
	}
	return status
}

func (s multipathStatus) queues() bool { return !s.hasActive }
