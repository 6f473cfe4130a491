package blockdev

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"orlop.io/orlop/api/v1alpha1"
)

// A drive is blank only if this much of its start is zeros, which covers formats with no signature.
const zeroBytes = 1 << 20

// InUse says whether something else has the drive: a mount, LVM or RAID for a device, and any
// process for a file.
func (d *Drive) InUse() bool {
	if d.Type != v1alpha1.DriveFile {
		file, err := os.OpenFile(d.LocalPath, os.O_RDONLY|os.O_EXCL, 0)
		if err == nil {
			_ = file.Close()
		}
		return errors.Is(err, syscall.EBUSY)
	}
	// A child that is between fork and exec would hold the lease on.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.Open(d.LocalPath)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	// The kernel grants a write lease only to a file's sole opener.
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	return errors.Is(err, syscall.EAGAIN)
}

// WipeAdvice is the remedy for a drive that holds data.
func (d *Drive) WipeAdvice() string {
	return fmt.Sprintf("Wipe it, which destroys that data (%s), or select another drive.", d.MakeBlank())
}

// MakeBlank is a shell command, after which the drive counts as blank.
func (d *Drive) MakeBlank() string {
	return fmt.Sprintf("%s && dd if=/dev/zero of=%s bs=1M count=1 conv=notrunc,fsync", d.EraseSignatures(), shellWord(d.Path))
}

// EraseSignatures is a shell command, which leaves an Orlop label as it is.
func (d *Drive) EraseSignatures() string {
	flags := "-a"
	if d.Type != v1alpha1.DriveDisk {
		flags = "-af" // Otherwise wipefs leaves a partition table that is not on a whole disk.
	}
	return fmt.Sprintf("wipefs %s %s", flags, shellWord(d.Path))
}

func shellWord(path string) string {
	if strings.Trim(strings.ToLower(path), "abcdefghijklmnopqrstuvwxyz0123456789/._-") == "" {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

// Examine reads a drive that has no Orlop label. It is Blank only on positive evidence: both ends
// could be read, libblkid knows no signature on it, and it starts with zeros.
func (d *Drive) Examine(ctx context.Context) Verdict {
	start, err := d.readEnds()
	if err != nil {
		return d.Verdictf(v1alpha1.ReasonUnreadable, "cannot be read: %v. Check the drive, or select another.", cause(err))
	}
	signatures, err := d.signatures(ctx)
	switch {
	case err != nil:
		return d.Verdictf(v1alpha1.ReasonUnreadable, "cannot be checked for signatures: %v. Check the drive, or select another.", err)
	case len(signatures) > 0:
		return d.Verdictf(v1alpha1.ReasonHoldsData, "holds %s. %s", describeAll(signatures), d.WipeAdvice())
	case d.Partitioned:
		return d.Verdictf(v1alpha1.ReasonHoldsData, "holds a partition table. %s", d.WipeAdvice())
	case !isZeros(start):
		return d.Verdictf(v1alpha1.ReasonHoldsData, "holds data of an unknown kind in its first MiB. %s", d.WipeAdvice())
	}
	return d.Verdictf(v1alpha1.ReasonBlank, "is blank.")
}

// readEnds is needed because libblkid finds nothing on an unreadable drive, as on a blank one.
func (d *Drive) readEnds() (start []byte, err error) {
	if _, err = d.read(d.SizeBytes-zeroBytes, zeroBytes); err != nil {
		return nil, err
	}
	return d.read(0, zeroBytes)
}

type signature struct {
	name string
	// Of its magic number.
	offset int64
}

// signatures lists all that libblkid finds. Without --all, wipefs erases nothing.
func (d *Drive) signatures(ctx context.Context) ([]signature, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "wipefs", "--no-act", "--json", "--output", "TYPE,USAGE,OFFSET", "--", d.LocalPath)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%w %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	var listing struct {
		Signatures []struct{ Type, Usage, Offset string }
	}
	if err = json.Unmarshal(output, &listing); err != nil {
		return nil, fmt.Errorf("the output of wipefs: %w", err)
	}
	var found []signature
	for _, listed := range listing.Signatures {
		offset, err := strconv.ParseInt(listed.Offset, 0, 64)
		if err != nil {
			return nil, fmt.Errorf("the output of wipefs: %w", err)
		}
		found = append(found, signature{describe(listed.Type, listed.Usage), offset})
	}
	return found, nil
}

func describeAll(signatures []signature) string {
	var names []string
	for _, signature := range signatures {
		if !slices.Contains(names, signature.name) {
			names = append(names, signature.name)
		}
	}
	return strings.Join(names, " and ")
}

func describe(kind, usage string) string {
	switch {
	case kind == "LVM2_member":
		return "an LVM physical volume"
	case kind == "PMBR":
		return describe("gpt", usage)
	case usage == "partition-table":
		return fmt.Sprintf("a partition table (%s)", kind)
	case usage == "filesystem" && strings.ContainsAny(kind[:1], "aeioux"):
		return fmt.Sprintf("an %s filesystem", kind)
	case usage == "filesystem":
		return fmt.Sprintf("a %s filesystem", kind)
	}
	return fmt.Sprintf("a signature of %s", kind)
}
