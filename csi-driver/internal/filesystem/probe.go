package filesystem

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// Found is what a device shows.
type Found struct {
	// Zeros says that the first and the last MiB are all zero.
	Zeros bool
	// Signature is a filesystem's type, or names whatever else blkid knows. It may be empty.
	Signature string
	// Unfinished says that mkfs did not reach its end.
	Unfinished bool
}

// Probe looks at a device. It reads the ends itself, because blkid gives the same answer for an
// unreadable device as for a blank one.
func Probe(ctx context.Context, device string) (Found, error) {
	ends, err := readEnds(device)
	if err != nil {
		return Found{}, fmt.Errorf("cannot read the device: %w", err)
	}
	if !slices.ContainsFunc(ends, func(b byte) bool { return b != 0 }) {
		return Found{Zeros: true}, nil
	}
	// mkfs.xfs clears sb_inprogress last. mkfs.ext4 needs no such mark: it writes its superblock last.
	const inProgress = 126
	if bytes.HasPrefix(ends, []byte("XFSB")) && ends[inProgress] != 0 {
		return Found{Signature: string(XFS), Unfinished: true}, nil
	}
	signature, err := signature(ctx, device)
	return Found{Signature: signature}, err
}

func readEnds(device string) ([]byte, error) {
	file, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	end := max(min(size, 1<<20), 4096)
	ends := make([]byte, 2*end)
	if _, err := file.ReadAt(ends[:end], 0); err != nil {
		return nil, err
	}
	_, err = file.ReadAt(ends[end:], size-end)
	return ends, err
}

func signature(ctx context.Context, device string) (string, error) {
	const nothingFound = 2
	output, err := run(ctx, "blkid", "--probe", "--match-tag", "TYPE", "--match-tag", "PTTYPE", "--output", "value", device)
	if exitCode(err) == nothingFound {
		return "", nil
	}
	return strings.Join(strings.Fields(output), " and "), err
}
