package blockdev

import (
	"regexp"

	"orlop.io/orlop/api/v1alpha1"
)

// NVMe has no dependable field for either quality, so they are known by the model.
var merits = []struct {
	model *regexp.Regexp
	text  string
}{
	// The H10 and H20 are sold as Optane too, but are mostly QLC.
	{regexp.MustCompile(`(?i)SSDP(E[D2L]1[KD]|E21[KD]|F21Q|FR1Q|EK1A)|Optane.*(P[145]\d{3}X|90[05]P)`), "Optane"},
	{regexp.MustCompile(`(?i)KFL6`), "XL-FLASH"},
	{regexp.MustCompile(`(?i)MZPZA|983 ZET`), "Z-NAND"},
	{regexp.MustCompile(`(?i)SSDPF2SQ`), "SLC flash"},
}

// Merit says why the drive suits the write log, and is empty for most.
func (d *Drive) Merit() string {
	for _, merit := range merits {
		if d.Transport == v1alpha1.TransportNVMe && merit.model.MatchString(d.Model) {
			return "Its model has " + merit.text + ", with low latency and high endurance."
		}
	}
	return ""
}
