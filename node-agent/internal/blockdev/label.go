package blockdev

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

// These must match the engine's, in its label.rs.
const (
	labelMagic  = "ORLOPDRV"
	pageBytes   = 4096
	secondLabel = 3 * pageBytes
	// Labels are alike in every format up to this one.
	newestFormat = 2

	fieldFirstSegment = 11
	fieldSegments     = 12
	fieldSegmentBytes = 13
	fieldUnusedFrom   = 16
)

var clusterID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// label is what can be told of an Orlop drive where no engine runs.
type label struct {
	cluster string
	// Volumes' bytes may lie anywhere from the end of the first MiB up to here.
	dataEnd int64
	// Zero where the drive has no segments, or its layout is not known.
	firstSegment, segmentBytes int64
	// A wipe was cut short, and had got down to dataEnd.
	isWiping bool
}

// Cluster is the id in the drive's Orlop label, or empty, also if the drive cannot be read.
func (d *Drive) Cluster() string {
	id, _ := d.ReadCluster()
	return id
}

// ReadCluster is the id in the drive's Orlop label, or empty if it has none.
func (d *Drive) ReadCluster() (string, error) {
	label, err := d.readLabel()
	return label.cluster, cause(err)
}

// IsReadOnly is true of a local drive that is barred for taking no writes. It may have a label from before, and is safe to read.
func (d *Drive) IsReadOnly() bool {
	return d.Barred != nil && d.SizeBytes >= MinBytes && strings.Contains(d.Barred.Message, " is read-only.")
}

// readLabel assumes the least where the label is damaged, or of a format that it does not know.
func (d *Drive) readLabel() (label, error) {
	found := label{dataEnd: d.SizeBytes}
	area, err := d.read(0, secondLabel+pageBytes)
	if err != nil || !bytes.HasPrefix(area, []byte(labelMagic)) {
		return found, err
	}
	// In every format, the id is the first text after the magic.
	page := area[:pageBytes]
	found.cluster = string(clusterID.Find(page))
	if end, ok := parseWipeMark(page); ok {
		found.isWiping, found.dataEnd = true, min(end, d.SizeBytes)
	} else if bytes.Equal(page, area[secondLabel:]) { // Two equal copies stand in for the checksum.
		found.setLayout(labelFields(page))
	}
	return found, nil
}

func (l *label) setLayout(fields map[protowire.Number]int64) {
	if segments := fields[fieldSegments]; segments > 0 {
		l.firstSegment, l.segmentBytes = fields[fieldFirstSegment], fields[fieldSegmentBytes]
		l.dataEnd = l.firstSegment + segments*l.segmentBytes
	}
	// A label without this field is of a drive whose end a store may have written, if only an earlier one.
	if unused := fields[fieldUnusedFrom]; unused > 0 {
		l.dataEnd = unused
	}
}

// labelFields are the numbers in a label of a known format: after the magic come the version, a checksum, a length and a message.
func labelFields(page []byte) map[protowire.Number]int64 {
	version, length, message := binary.LittleEndian.Uint32(page[8:]), binary.LittleEndian.Uint32(page[20:]), page[24:]
	if version < 1 || version > newestFormat || int(length) > len(message) {
		return nil
	}
	fields := map[protowire.Number]int64{}
	for message = message[:length]; len(message) > 0; {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if kind == protowire.VarintType {
			value, _ := protowire.ConsumeVarint(message[protowire.SizeTag(number):])
			fields[number] = int64(min(value, math.MaxInt64))
		}
		message = message[size:]
	}
	return fields
}

// read bypasses what the page cache holds, which whoever wrote with direct I/O, or through a partition, left stale.
func (d *Drive) read(offset int64, length int) ([]byte, error) {
	file, err := os.Open(d.LocalPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content := make([]byte, length)
	if err = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err == nil {
		_, err = file.ReadAt(content, offset)
	}
	return content, err
}

func isZeros(content []byte) bool { return bytes.Count(content, []byte{0}) == len(content) }
