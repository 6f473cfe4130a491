package nvmehost

import "fmt"

const (
	opFlush       = 0x00
	opWrite       = 0x01
	opRead        = 0x02
	opWriteZeroes = 0x08
	opDataset     = 0x09
)

// Read fills data from a byte offset. Like the other calls, it takes any whole number of sectors,
// and sends several commands in turn when one cannot hold them.
func (c *Controller) Read(offset int64, data []byte) error {
	return c.split(offset, int64(len(data)), c.maxTransfer, func(at, length int64) error {
		_, err := c.io.run(c.ranged(opRead, at, length), nil, data[at-offset:][:length])
		return err
	})
}

// Write stores data at a byte offset.
func (c *Controller) Write(offset int64, data []byte) error {
	return c.split(offset, int64(len(data)), c.maxTransfer, func(at, length int64) error {
		_, err := c.io.run(c.ranged(opWrite, at, length), data[at-offset:][:length], nil)
		return err
	})
}

// WriteZeroes zeroes a range of bytes. As Linux does, it asks for them to be freed where the namespace offers that.
func (c *Controller) WriteZeroes(offset, length int64) error {
	const deallocate = 1 << 25
	return c.split(offset, length, c.maxZeroes, func(at, length int64) error {
		command := c.ranged(opWriteZeroes, at, length)
		if c.ZeroesDeallocate {
			le.PutUint32(command[48:], le.Uint32(command[48:])|deallocate)
		}
		_, err := c.io.run(command, nil, nil)
		return err
	})
}

// Deallocate trims a range of bytes.
func (c *Controller) Deallocate(offset, length int64) error {
	return c.split(offset, length, c.maxDeallocate, func(at, length int64) error { return c.DeallocateEach(length, at) })
}

// DeallocateEach trims up to 256 ranges of one length with one command, as Linux before 5.13 does whatever the target's limit.
func (c *Controller) DeallocateEach(length int64, offsets ...int64) error {
	const deallocate = 1 << 2
	var ranges []byte
	for _, at := range offsets {
		ranges = le.AppendUint32(append(ranges, 0, 0, 0, 0), uint32(length/c.SectorSize))
		ranges = le.AppendUint64(ranges, uint64(at/c.SectorSize))
	}
	_, err := c.io.run(newEntry(opDataset, c.NamespaceID, uint32(len(offsets)-1), deallocate), ranges, nil)
	return err
}

// Flush asks for all completed writes to be made durable.
func (c *Controller) Flush() error {
	_, err := c.io.run(newEntry(opFlush, c.NamespaceID), nil, nil)
	return err
}

func (c *Controller) ranged(opcode byte, offset, length int64) entry {
	sector := offset / c.SectorSize
	return newEntry(opcode, c.NamespaceID, uint32(sector), uint32(sector>>32), uint32(length/c.SectorSize-1))
}

// split leaves ranges past the end to the target, so that tests can see it refuse them.
func (c *Controller) split(offset, length, most int64, send func(offset, length int64) error) error {
	if offset < 0 || length < 0 || offset%c.SectorSize != 0 || length%c.SectorSize != 0 {
		return fmt.Errorf("nvme: %d bytes at %d are not whole sectors of %d", length, offset, c.SectorSize)
	}
	for end := offset + length; offset < end; offset += most {
		if err := send(offset, min(most, end-offset)); err != nil {
			return err
		}
	}
	return nil
}
