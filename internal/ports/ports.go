// Package ports has the flags for a storage node's ports, which the operator takes and passes on to agents.
package ports

import (
	"errors"
	"flag"
	"fmt"
	"strconv"

	"orlop.io/orlop/api/v1alpha1"
)

// Default has the ports that the chart sets.
var Default = v1alpha1.Endpoint{
	NVMePort: v1alpha1.DefaultNVMePort, PeerPort: v1alpha1.DefaultPeerPort,
	QueryPort: v1alpha1.DefaultQueryPort, NVMeTLSPort: v1alpha1.DefaultNVMeTLSPort,
}

type port struct {
	flag, use string
	number    *int32
}

func portsOf(endpoint *v1alpha1.Endpoint) []port {
	return []port{
		{"nvme-port", "hosts", &endpoint.NVMePort},
		{"peer-port", "other engines", &endpoint.PeerPort},
		{"query-port", "metrics, the operator and the CSI controller", &endpoint.QueryPort},
		{"nvme-tls-port", "hosts that use TLS", &endpoint.NVMeTLSPort},
	}
}

// Register gives the endpoint the default ports, and flags to change them.
func Register(endpoint *v1alpha1.Endpoint) {
	*endpoint = Default
	for _, p := range portsOf(endpoint) {
		flag.Func(p.flag, fmt.Sprintf("a storage node's port for %s (default %d)", p.use, *p.number), func(text string) error {
			number, err := strconv.ParseUint(text, 10, 16)
			if *p.number = int32(number); err != nil || number == 0 {
				return errors.New("give a port from 1 to 65535")
			}
			return nil
		})
	}
}

// Check refuses a port that is used twice.
func Check(endpoint v1alpha1.Endpoint) error {
	taken := map[int32]string{}
	for _, p := range portsOf(&endpoint) {
		if other, found := taken[*p.number]; found {
			return fmt.Errorf("--%s and --%s are both %d; give different ports", other, p.flag, *p.number)
		}
		taken[*p.number] = p.flag
	}
	return nil
}

// Flags set the endpoint's ports.
func Flags(endpoint v1alpha1.Endpoint) (flags []string) {
	for _, p := range portsOf(&endpoint) {
		flags = append(flags, fmt.Sprintf("--%s=%d", p.flag, *p.number))
	}
	return flags
}

// Numbers leaves out the ports that are not set, as before an agent's first report.
func Numbers(endpoint v1alpha1.Endpoint) (numbers []int) {
	for _, p := range portsOf(&endpoint) {
		if *p.number != 0 {
			numbers = append(numbers, int(*p.number))
		}
	}
	return numbers
}
