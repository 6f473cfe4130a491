package nvmehost

import (
	"fmt"
	"math"
)

// ANAState says whether a path serves its namespace.
type ANAState byte

// The states that tests tell apart.
const (
	Optimized    ANAState = 1
	NonOptimized ANAState = 2
	Inaccessible ANAState = 3
)

const (
	logANA       = 0x0c
	anaHeaderLen = 16
	anaGroupLen  = 32
)

// ANAState reads the ANA log, which also lets the controller announce its next change.
func (c *Controller) ANAState() (ANAState, error) {
	if c.anaLogLen == 0 {
		return Optimized, nil
	}
	log := make([]byte, c.anaLogLen)
	dwords := uint32(len(log)/4 - 1)
	if _, err := c.admin.run(newEntry(opGetLogPage, math.MaxUint32, logANA|dwords<<16, dwords>>16), nil, log); err != nil {
		return 0, err
	}
	at := anaHeaderLen
	for groups := le.Uint16(log[8:]); groups > 0 && at+anaGroupLen <= len(log); groups-- {
		if le.Uint32(log[at:]) == c.anaGroup {
			return ANAState(log[at+16] & 0xf), nil
		}
		at += anaGroupLen + 4*int(le.Uint32(log[at+4:]))
	}
	return 0, fmt.Errorf("nvme: the ANA log lacks group %d", c.anaGroup)
}

// enableANAEvents asks only for what is offered, as Linux does.
func (c *Controller) enableANAEvents() error {
	const eventConfiguration, anaChanges = 0x0b, 1 << 11
	_, err := c.admin.run(newEntry(opSetFeatures, 0, eventConfiguration, c.offeredEvents&anaChanges), nil, nil)
	return err
}

// awaitANAChange returns when the controller announces one.
func (c *Controller) awaitANAChange() error {
	const notice, anaChange = 2, 3
	for {
		event, err := c.admin.runWithin(math.MaxInt64, newEntry(opAsyncEvent, 0), nil, nil)
		if err != nil || event&7 == notice && byte(event>>8) == anaChange {
			return err
		}
	}
}
