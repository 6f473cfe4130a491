package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// The mark takes the label's place during a wipe. It has the format version 0, which no engine opens.
	wipeMark = labelMagic + "\x00\x00\x00\x00wiping cluster %s done from byte %d\n"
	// A wipe can be stopped after each step, and notes how far it is about this often.
	wipeStep     = 64 << 20
	markInterval = time.Second
)

func parseWipeMark(page []byte) (doneFrom int64, ok bool) {
	var cluster string
	_, err := fmt.Sscanf(string(page), wipeMark, &cluster, &doneFrom)
	return doneFrom, err == nil && doneFrom >= pageBytes
}

// HalfWiped is nil unless a wipe of the drive was cut short.
func (d *Drive) HalfWiped() *Verdict {
	if label, _ := d.readLabel(); label.isWiping {
		return new(d.Verdictf(v1alpha1.ReasonHoldsData, "is partly wiped, and may still hold data of Orlop cluster %s. Finish that with: kubectl orlop wipe %[1]s --destroy-all-data", label.cluster))
	}
	return nil
}

// Wipe makes every byte of a drive with an Orlop label read as zero. It works from the end to the start, and the
// cluster's id goes last, so after an interruption the drive is neither blank nor a store, and the next call goes on.
func (d *Drive) Wipe(ctx context.Context) (err error) {
	// An engine is kept out of a device by O_EXCL, and out of a file by the lock.
	file, err := os.OpenFile(d.LocalPath, os.O_WRONLY|os.O_EXCL, 0)
	if err != nil {
		return cause(err)
	}
	defer func() { err = errors.Join(cause(err), file.Close()) }()
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("another program has it: %w", err)
	}
	if d.Type != v1alpha1.DriveFile {
		if err = d.zeroAllButMark(ctx, file, zeroDevice); err != nil {
			return err
		}
		return writeFirstPage(file, "")
	}
	// A filesystem that needs space for an overwrite puts it elsewhere, so there freeing the blocks is all that can be done.
	if err = d.zeroAllButMark(ctx, file, zeroFile); err != nil && !errors.Is(err, unix.ENOSPC) {
		return err
	}
	// This gives the filesystem its space back. An agent gives an empty file its size again.
	return errors.Join(file.Truncate(0), file.Truncate(d.SizeBytes), file.Sync())
}

func (d *Drive) zeroAllButMark(ctx context.Context, file *os.File, zero func(file *os.File, start, end int64) error) error {
	label, err := d.readLabel()
	if err != nil {
		return err
	} else if label.cluster == "" {
		return errors.New("it has no Orlop label")
	}
	end := d.SizeBytes
	if label.isWiping {
		end = label.dataEnd
	}
	var marked time.Time
	for end > pageBytes {
		if time.Since(marked) >= markInterval || ctx.Err() != nil {
			if err = errors.Join(writeFirstPage(file, fmt.Sprintf(wipeMark, label.cluster, end)), ctx.Err()); err != nil {
				return err
			}
			marked = time.Now()
		}
		start := max((end-1)/wipeStep*wipeStep, pageBytes)
		if err = zero(file, start, end); err != nil {
			return fmt.Errorf("zeroing bytes %d to %d: %w", start, end, cause(err))
		}
		end = start
	}
	return file.Sync()
}

// writeFirstPage first makes durable what the page will claim.
func writeFirstPage(file *os.File, text string) error {
	if err := file.Sync(); err != nil {
		return err
	}
	page := make([]byte, pageBytes)
	copy(page, text)
	if _, err := file.WriteAt(page, 0); err != nil {
		return err
	}
	return file.Sync()
}

// zeroDevice uses only calls after which Linux promises zeros. A discard is a hint, which a drive may ignore.
func zeroDevice(file *os.File, start, end int64) error {
	// The drive unmaps the blocks and answers for the zeros. That is quick, and fails where it cannot.
	if unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start) == nil {
		return nil
	}
	// The discard lets flash erase the old blocks, which an overwrite only leaves behind.
	span := [2]uint64{uint64(start), uint64(end - start)}
	// This is sound because the kernel only reads the two numbers, during the call.
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, file.Fd(), unix.BLKDISCARD, uintptr(unsafe.Pointer(&span)))
	// If need be, Linux writes each block.
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_ZERO_RANGE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
}

// zeroFile overwrites what is not a hole. Blocks that are only freed stay readable on the filesystem's device.
func zeroFile(file *os.File, start, end int64) error {
	var zeros []byte
	for start < end {
		data, err := file.Seek(start, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && data >= end {
			return nil
		} else if err != nil {
			return err
		}
		hole, err := file.Seek(data, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if zeros == nil {
			zeros = make([]byte, 1<<20)
		}
		start = min(hole, end, data+int64(len(zeros)))
		if _, err = file.WriteAt(zeros[:start-data], data); err != nil {
			return err
		}
	}
	return nil
}
