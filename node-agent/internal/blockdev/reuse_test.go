package blockdev

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	someCluster = "6f1c1c1e-58a4-4d0b-9d5e-0d6f3a1b2c3d"
	mib         = 1 << 20
	// Of blankFile.
	fileBytes = 512 * mib
)

type layout map[protowire.Number]uint64

var (
	// Drives that were formatted before labels told of a tail.
	oldCapacity = layout{fieldFirstSegment: mib, fieldSegments: 511, fieldSegmentBytes: mib}
	oldCache    = layout{fieldFirstSegment: 129 * mib, fieldSegmentBytes: mib}
	newCache    = layout{fieldFirstSegment: 129 * mib, fieldSegmentBytes: mib, fieldUnusedFrom: 511 * mib}
)

func writeLabel(t *testing.T, path string, fields layout) {
	message := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), someCluster)
	for number, value := range fields {
		message = protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), value)
	}
	page := append(binary.LittleEndian.AppendUint32([]byte(labelMagic+"\x01\x00\x00\x00checksum"), uint32(len(message))), message...)
	writeAt(t, path, 0, page)
	writeAt(t, path, secondLabel, page)
}

// writeRAID puts what libblkid needs of mdadm's superblock at the offset. Version 1.0 has it 8 KiB before the end.
func writeRAID(t *testing.T, path string, offset int64) {
	block := make([]byte, 256)
	copy(block, "\xfc\x4e\x2b\xa9\x01")
	binary.LittleEndian.PutUint64(block[144:], uint64(offset/512))
	writeAt(t, path, offset, block)
}

func TestASignatureIsCertainOnlyWhereNoVolumesDataCanBe(t *testing.T) {
	const raid, atEnd = "a signature of linux_raid_member", fileBytes - 8192
	raidAt := func(offset int64, written ...int64) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			writeRAID(t, path, offset)
			for _, at := range written {
				writeAt(t, path, at, []byte{1})
			}
		}
	}
	raidAtEndOf := func(version byte) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			writeRAID(t, path, atEnd)
			for _, label := range []int64{0, secondLabel} {
				writeAt(t, path, label+int64(len(labelMagic)), []byte{version})
			}
		}
	}
	for name, c := range map[string]struct {
		layout layout
		change func(*testing.T, string)
		want   Reuse
	}{
		"none":                          {newCache, func(*testing.T, string) {}, Reuse{}},
		"in the tail":                   {newCache, raidAt(atEnd), Reuse{raid, true}},
		"in the tail of format 2":       {newCache, raidAtEndOf(2), Reuse{raid, true}},
		"under an unknown format":       {newCache, raidAtEndOf(3), Reuse{raid, false}},
		"over a root":                   {oldCache, raidAt(4096), Reuse{raid, true}},
		"in a read cache":               {oldCache, raidAt(atEnd), Reuse{raid, false}},
		"in a segment never written":    {oldCapacity, raidAt(atEnd, mib), Reuse{raid, true}},
		"in a segment that was":         {oldCapacity, raidAt(atEnd, 511*mib), Reuse{raid, false}},
		"in one whose start was lost":   {oldCapacity, raidAt(atEnd, 256*mib), Reuse{raid, false}},
		"under a label that is damaged": {newCache, raidAt(atEnd, 300), Reuse{raid, false}},
		"past the last segment": {
			layout{fieldFirstSegment: mib, fieldSegments: 63, fieldSegmentBytes: 8 * mib}, raidAt(atEnd, 497*mib, 249*mib), Reuse{raid, true},
		},
		"in the write log": {
			newCache, func(t *testing.T, path string) { writeAt(t, path, 2*mib, []byte("SKUL\xba\xbe\x00\x02")) }, Reuse{"a signature of crypto_LUKS", false},
		},
		"a partition table": {
			oldCache, func(t *testing.T, path string) { run(t, "label: dos\n,", "sfdisk", "--no-tell-kernel", path) }, Reuse{"a partition table (dos)", true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			drive := blankFile(t)
			writeLabel(t, drive.LocalPath, c.layout)
			c.change(t, drive.LocalPath)
			require.Equal(t, someCluster, drive.Cluster())
			reuse, err := drive.Reuse(t.Context())
			require.NoError(t, err)
			require.Equal(t, c.want, reuse)
		})
	}
}
