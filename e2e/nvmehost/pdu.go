package nvmehost

import (
	"encoding/binary"
	"fmt"
	"io"
)

var le = binary.LittleEndian

// PDU types, flags and header lengths, from the NVMe/TCP transport specification.
const (
	pduICReq       = 0
	pduICResp      = 1
	pduC2HTermReq  = 3
	pduCapsuleCmd  = 4
	pduCapsuleResp = 5
	pduH2CData     = 6
	pduC2HData     = 7
	pduR2T         = 9

	flagLast    = 1 << 2
	flagSuccess = 1 << 3

	commonLen  = 8
	icLen      = 128
	capsuleLen = commonLen + len(entry{})
	shortLen   = 24 // Every other PDU.
)

// entry is a submission queue entry.
type entry [64]byte

// newEntry fills command dwords 10 and up from dwords.
func newEntry(opcode byte, namespace uint32, dwords ...uint32) entry {
	const useSGL = 0x40
	e := entry{opcode, useSGL}
	le.PutUint32(e[4:], namespace)
	for i, dword := range dwords {
		le.PutUint32(e[40+4*i:], dword)
	}
	return e
}

// describe sets the entry's id and its one SGL descriptor.
func (e *entry) describe(id uint16, length int, inCapsule bool) {
	const dataBlockAtOffset, transportDataBlock = 0x01, 0x5a
	le.PutUint16(e[2:], id)
	le.PutUint32(e[32:], uint32(length))
	e[39] = transportDataBlock
	if inCapsule {
		e[39] = dataBlockAtOffset
	}
}

// appendPDU appends a PDU whose data starts at a multiple of align.
func appendPDU(out []byte, kind, flags byte, header, data []byte, align int) []byte {
	headerLen := commonLen + len(header)
	dataAt, padding := 0, 0
	if len(data) > 0 {
		dataAt = (headerLen + align - 1) / align * align
		padding = dataAt - headerLen
	}
	out = append(out, kind, flags, byte(headerLen), byte(dataAt))
	out = le.AppendUint32(out, uint32(headerLen+padding+len(data)))
	out = append(out, header...)
	out = append(out, make([]byte, padding)...)
	return append(out, data...)
}

// link is what the controller asks of the PDUs sent to it.
type link struct {
	align   int
	maxData int
}

// initialize opens a connection with no digests and one R2T at a time.
func initialize(conn io.ReadWriter) (link, error) {
	if _, err := conn.Write(appendPDU(nil, pduICReq, 0, make([]byte, icLen-commonLen), nil, 1)); err != nil {
		return link{}, err
	}
	var answer [icLen]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return link{}, err
	}
	l := link{align: 4 * (int(answer[10]) + 1), maxData: int(le.Uint32(answer[12:]))}
	if answer[0] != pduICResp || answer[11] != 0 || l.maxData < 4096 {
		return link{}, fmt.Errorf("bad ICResp % x", answer[:16])
	}
	return l, nil
}
