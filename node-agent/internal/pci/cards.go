package pci

import (
	"fmt"
	"os"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// Card is a device that can deflate.
type Card struct {
	Type    v1alpha1.AcceleratorType
	Address string
	// What the engine drives. For QAT that is a virtual function, and it is empty where the card has none.
	Function string
}

// NeedsVFIO is false for the cards that stay with their kernel driver.
func (c Card) NeedsVFIO() bool {
	return c.Type == v1alpha1.AcceleratorQAT || c.Type == v1alpha1.AcceleratorIAA
}

// Intel's device ids, of those that DPDK's driver takes.
var (
	qatCards     = []string{"0x0435", "0x37c8", "0x19e2", "0x6f54", "0x18ee", "0x18a0", "0x578a", "0x4940", "0x4942", "0x4944", "0x4946"}
	qatFunctions = []string{"0x0443", "0x37c9", "0x19e3", "0x6f55", "0x18ef", "0x18a1", "0x578b", "0x4941", "0x4943", "0x4945", "0x4947"}
)

// Cards are in the order of their addresses.
func (b Bus) Cards() (cards []Card) {
	entries, _ := os.ReadDir(b.path("devices"))
	for _, entry := range entries {
		address := entry.Name()
		card := Card{Address: address, Function: address}
		switch vendor, device := b.read(address, "vendor"), b.read(address, "device"); {
		case vendor == "0x15b3" && device == "0xa2d6": // BlueField-2. Its successor only decompresses.
			card.Type = v1alpha1.AcceleratorMLX5
		case vendor != "0x8086":
			continue
		case device == "0x0cfe":
			card.Type = v1alpha1.AcceleratorIAA
		case slices.Contains(qatFunctions, device) && b.link(address, "physfn") == "": // In a virtual machine.
			card.Type = v1alpha1.AcceleratorQAT
		case slices.Contains(qatCards, device):
			// The last one, since other users start from the first.
			card.Type, card.Function = v1alpha1.AcceleratorQAT, ""
			for n := 0; b.link(address, fmt.Sprint("virtfn", n)) != ""; n++ {
				card.Function = b.link(address, fmt.Sprint("virtfn", n))
			}
		default:
			continue
		}
		cards = append(cards, card)
	}
	return cards
}
