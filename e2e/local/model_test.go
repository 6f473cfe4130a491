package local_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"orlop.io/orlop/e2e/nvmehost"
)

const (
	sectorSize      = 512
	blockSize       = 4096
	sectorsPerBlock = blockSize / sectorSize
	blocksPerPiece  = pieceSize / blockSize
)

var errWrongData = errors.New("wrong data")

// stamp stands for a sector's bytes. Zero is zeros, an even one does not compress, and an odd one
// compresses to half.
type stamp uint64

// version is a block's content.
type version [sectorsPerBlock]stamp

func wholeBlock(s stamp) version { return version{s, s, s, s, s, s, s, s} }

func (v version) render(block []byte) {
	clear(block[:blockSize])
	for i, s := range v {
		if s == 0 {
			continue
		}
		sector := block[i*sectorSize:][:sectorSize>>(s&1)]
		state := uint64(s) * uint64(2*i+1)
		for at := 0; at < len(sector); at += 8 {
			state += 0x9e3779b97f4a7c15
			mixed := (state ^ state>>30) * 0xbf58476d1ce4e5b9
			binary.LittleEndian.PutUint64(sector[at:], mixed^mixed>>27)
		}
	}
}

// model knows what each block of a volume may hold: first the newest version that was acknowledged
// or read, and then those of later writes that got no answer. Anything else is lost, stale or torn.
//
// Whoever has claimed a block owns its entry.
type model struct {
	blocks [][]version

	mu      sync.Mutex
	claimed []bool
}

func newModel(size int64) *model {
	m := &model{blocks: make([][]version, size/blockSize), claimed: make([]bool, size/blockSize)}
	for i := range m.blocks {
		m.blocks[i] = []version{{}}
	}
	return m
}

func (m *model) claim(first, count int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Contains(m.claimed[first:first+count], true) {
		return false
	}
	for i := range count {
		m.claimed[first+i] = true
	}
	return true
}

func (m *model) release(first, count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.claimed[first : first+count])
}

// record notes a write that ended with err.
func (m *model) record(block int, v version, err error) {
	if err == nil {
		m.blocks[block] = m.blocks[block][:0]
	}
	m.blocks[block] = append(m.blocks[block], v)
}

// check compares what was read with what may be there.
func (m *model) check(first int, data []byte) error {
	var want [blockSize]byte
	for i := range len(data) / blockSize {
		got, allowed := data[i*blockSize:][:blockSize], m.blocks[first+i]
		match := slices.IndexFunc(allowed, func(v version) bool {
			v.render(want[:])
			return bytes.Equal(got, want[:])
		})
		if match < 0 {
			return fmt.Errorf("%w in block %d: %s", errWrongData, first+i, describe(got, allowed))
		}
		m.blocks[first+i] = allowed[match:]
	}
	return nil
}

func describe(got []byte, allowed []version) string {
	var want [blockSize]byte
	text := fmt.Sprintf("it starts with %x", got[:8])
	for i, v := range allowed {
		v.render(want[:])
		var same []int
		for s := range sectorsPerBlock {
			if bytes.Equal(got[s*sectorSize:][:sectorSize], want[s*sectorSize:][:sectorSize]) {
				same = append(same, s)
			}
		}
		text += fmt.Sprintf("; sectors %v match version %d of %d (%x)", same, i+1, len(allowed), want[:8])
	}
	return text
}

var pieces = sync.Pool{New: func() any { return new([pieceSize]byte) }}

func (m *model) eachPiece(job func(first int, buffer []byte) error) error {
	return inParallel((len(m.blocks)+blocksPerPiece-1)/blocksPerPiece, 16, func(i int) error {
		buffer := pieces.Get().(*[pieceSize]byte)
		defer pieces.Put(buffer)
		first := i * blocksPerPiece
		return job(first, buffer[:min(blocksPerPiece, len(m.blocks)-first)*blockSize])
	})
}

// store writes whole blocks.
func (m *model) store(host disk, first int, buffer []byte, next func() stamp) error {
	versions := make([]version, len(buffer)/blockSize)
	for i := range versions {
		versions[i] = wholeBlock(next())
		versions[i].render(buffer[i*blockSize:])
	}
	err := host.Write(int64(first)*blockSize, buffer)
	for i, v := range versions {
		m.record(first+i, v, err)
	}
	return err
}

// fill writes unique data that does not compress to every block. No load may run.
func (m *model) fill(host disk) error {
	return m.eachPiece(func(first int, buffer []byte) error {
		random := newRandom()
		return m.store(host, first, buffer, func() stamp { return stamp(random.Uint64() &^ 1) })
	})
}

// verify reads every block through each of the hosts. No load may run.
func (m *model) verify(hosts ...disk) error {
	for i, host := range hosts {
		if err := m.eachPiece(func(first int, buffer []byte) error {
			if err := host.Read(int64(first)*blockSize, buffer); err != nil {
				return fmt.Errorf("reading from block %d: %w", first, err)
			}
			return m.check(first, buffer)
		}); err != nil {
			return fmt.Errorf("host %d of %d: %w", i+1, len(hosts), err)
		}
	}
	return nil
}

func TestModelCatchesBadBlocks(t *testing.T) {
	m := newModel(blockSize)
	read := func(v version) error {
		block := make([]byte, blockSize)
		v.render(block)
		return m.check(0, block)
	}
	m.record(0, wholeBlock(2), nil)
	m.record(0, wholeBlock(3), nvmehost.ErrDisconnected)
	wantError(t, read(version{}), errWrongData)
	wantError(t, read(version{3, 3, 3, 3, 3, 3, 3, 2}), errWrongData)
	must(t, read(wholeBlock(2)))
	must(t, read(wholeBlock(3)))
	wantError(t, read(wholeBlock(2)), errWrongData)
}
