package nvmehost

import (
	"errors"
	"strings"

	"github.com/google/uuid"
)

const (
	identifyNamespace   = 0
	identifyController  = 1
	identifyActiveList  = 2
	identifyDescriptors = 3
	identifyLimits      = 6
)

// Identity is what the controller says of itself and its namespace.
type Identity struct {
	ControllerID uint16
	Serial       string
	Model        string
	// The optional commands that it offers.
	CanDeallocate, CanWriteZeroes, CanReserve bool
	// ZeroesDeallocate says that Write Zeroes may be asked to free its range.
	ZeroesDeallocate bool

	NamespaceID uint32
	UUID        uuid.UUID
	NGUID       [16]byte
	Size        int64
	SectorSize  int64
	// PhysicalBlockSize is the preferred write granularity.
	PhysicalBlockSize int64

	anaGroup, offeredEvents uint32
	// Zero when the controller does not report ANA.
	anaLogLen int

	// The most bytes that one command takes.
	inCapsule                             int
	maxTransfer, maxZeroes, maxDeallocate int64
}

func (c *Controller) identifyPage(kind, namespace uint32) ([]byte, error) {
	page := make([]byte, 4096)
	_, err := c.admin.run(newEntry(opIdentify, namespace, kind), nil, page)
	return page, err
}

func (c *Controller) identify(capabilities uint64) error {
	page, err := c.identifyPage(identifyController, 0)
	if err != nil {
		return err
	}
	if err := c.identifyNamespace(); err != nil {
		return err
	}
	if reportsANA := page[76]&(1<<3) != 0; reportsANA {
		groups, namespaces := int(le.Uint32(page[348:])), int(le.Uint32(page[540:]))
		c.anaLogLen = anaHeaderLen + anaGroupLen*groups + 4*namespaces
	}
	c.offeredEvents = le.Uint32(page[92:])
	c.Serial = strings.TrimSpace(string(page[4:24]))
	c.Model = strings.TrimSpace(string(page[24:64]))
	optional := le.Uint16(page[520:])
	c.CanDeallocate, c.CanWriteZeroes, c.CanReserve = optional&(1<<2) != 0, optional&(1<<3) != 0, optional&(1<<5) != 0
	c.inCapsule = 16*int(le.Uint32(page[1792:])) - len(entry{})

	limits, err := c.identifyPage(identifyLimits, 0)
	if err != nil {
		return err
	}
	// Sizes are powers of two in pages, and zero leaves only the command's own 16-bit count.
	inBytes := func(exponent byte) int64 {
		if exponent == 0 {
			return c.SectorSize << 16
		}
		return min(c.SectorSize<<16, 4096<<(capabilities>>48&0xf)<<exponent)
	}
	c.maxTransfer, c.maxZeroes = inBytes(page[77]), inBytes(limits[1])
	c.maxDeallocate = c.SectorSize << 31
	for _, sectors := range []int64{int64(le.Uint32(limits[4:])), int64(le.Uint64(limits[8:]))} {
		if sectors > 0 && sectors < 1<<31 {
			c.maxDeallocate = min(c.maxDeallocate, sectors*c.SectorSize)
		}
	}
	return nil
}

func (c *Controller) identifyNamespace() error {
	page, err := c.identifyPage(identifyActiveList, 0)
	if err != nil {
		return err
	}
	if c.NamespaceID = le.Uint32(page); c.NamespaceID == 0 {
		return errors.New("nvme: the subsystem has no namespace")
	}

	if page, err = c.identifyPage(identifyNamespace, c.NamespaceID); err != nil {
		return err
	}
	format := int(page[26] & 0xf)
	c.SectorSize = 1 << page[128+4*format+2]
	c.Size = int64(le.Uint64(page)) * c.SectorSize
	c.PhysicalBlockSize = (int64(le.Uint16(page[64:])) + 1) * c.SectorSize
	c.ZeroesDeallocate = page[33]&(1<<3) != 0
	c.anaGroup = le.Uint32(page[92:])
	copy(c.NGUID[:], page[104:])

	if page, err = c.identifyPage(identifyDescriptors, c.NamespaceID); err != nil {
		return err
	}
	const uuidDescriptor = 3
	for ; len(page) > 4+255 && page[1] != 0; page = page[4+int(page[1]):] {
		if page[0] == uuidDescriptor {
			copy(c.UUID[:], page[4:])
		}
	}
	return nil
}
