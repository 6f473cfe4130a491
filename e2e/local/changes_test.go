package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

type rangeMessage interface {
	GetBlockMetadata() []*csi.BlockMetadata
	GetVolumeCapacityBytes() int64
}

// ranges reads a stream, and checks the order that CSI asks for.
func ranges[T rangeMessage](receive func() (T, error), size int64, most int) (all []*csi.BlockMetadata, err error) {
	for end := int64(0); ; {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		} else if message.GetVolumeCapacityBytes() != size || len(message.GetBlockMetadata()) > most {
			return nil, fmt.Errorf("a message has the size %d and %d ranges", message.GetVolumeCapacityBytes(), len(message.GetBlockMetadata()))
		}
		for _, one := range message.GetBlockMetadata() {
			if one.GetByteOffset() < end || one.GetSizeBytes() <= 0 {
				return nil, fmt.Errorf("%v comes after %d", one, end)
			}
			all, end = append(all, one), one.GetByteOffset()+one.GetSizeBytes()
		}
	}
}

// testChangedBlocks keeps a backup up to date from the lists alone. No node has every shard.
func (c *cluster) testChangedBlocks(t *testing.T) {
	const size = 64 * mib
	metadata, host := csi.NewSnapshotMetadataClient(c.csi(t)), c.volume(t, "source", "64Mi", "replicationFactor=2").connect(t, 1)
	m, backup := newModel(size), make([]byte, size)
	delta := func(base, target string, from int64) ([]*csi.BlockMetadata, error) {
		stream, err := metadata.GetMetadataDelta(t.Context(), &csi.GetMetadataDeltaRequest{BaseSnapshotId: base, TargetSnapshotId: target, StartingOffset: from, MaxResults: 7})
		must(t, err)
		return ranges(stream.Recv, size, 7)
	}
	for round := range 3 {
		name, now := fmt.Sprint("backup-", round), make([]byte, size)
		m.churn(t, host)
		must(t, inPieces(now, host.Read))
		c.do(t, "snapshot", "source", name)
		m.churn(t, host)

		stream, err := metadata.GetMetadataAllocated(t.Context(), &csi.GetMetadataAllocatedRequest{SnapshotId: name})
		must(t, err)
		listed, err := ranges(stream.Recv, size, size)
		if must(t, err); round == 2 {
			c.each(t, "kill", 2)
		}
		if round > 0 {
			listed, err = delta(fmt.Sprint("backup-", round-1), name, 0)
			must(t, err)
		}
		var changed, reported int64
		for at := 0; at < size; at += blockSize {
			if !bytes.Equal(backup[at:at+blockSize], now[at:at+blockSize]) {
				changed += blockSize
			}
		}
		for _, one := range listed {
			reported += int64(copy(backup[one.GetByteOffset():][:one.GetSizeBytes()], now[one.GetByteOffset():]))
		}
		t.Logf("%s: %d KiB changed, and %d KiB were listed", name, changed/kib, reported/kib)
		if !bytes.Equal(backup, now) || reported >= 2*changed {
			t.Fatal("the backup differs, or the list is twice too long")
		}
	}
	c.each(t, "start", 2)
	c.awaitHealthy(t)
	restored := c.volume(t, "restored", "64Mi", "from=backup-2", "replicationFactor=2").connect(t, 2)
	must(t, expect(0, backup, restored))

	rest, err := delta("backup-0", "backup-1", size/2+1)
	if must(t, err); rest[0].GetByteOffset()+rest[0].GetSizeBytes() <= size/2+1 {
		t.Errorf("a list from the middle starts with %v", rest[0])
	}
	_, err = delta("backup-0", "backup-1", size+1)
	must(t, mentions(fmt.Sprint(err), "OutOfRange"))
	_, err = delta("missing", "backup-1", 0)
	must(t, mentions(fmt.Sprint(err), "NotFound"))
	closeAll([]disk{host, restored})
	for _, name := range []string{"restored", "source", "backup-0", "backup-1", "backup-2"} {
		c.do(t, "delete", name)
	}
}
