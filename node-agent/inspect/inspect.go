// Package inspect looks at a node for kubectl orlop check. It changes nothing, but that it loads the modules that volumes need.
package inspect

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/client-go/rest"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/nvme"
	"orlop.io/orlop/node-agent/internal/blockdev"
)

const patience = 5 * time.Second

// Report is what a node is like. Each of its faults is empty if there is none.
type Report struct {
	NVMeFault string `json:"nvmeFault,omitempty"`
	// Native multipath is off, so failover goes through device-mapper.
	DeviceMapper    bool    `json:"deviceMapper,omitempty"`
	CanAuthenticate bool    `json:"canAuthenticate"`
	CanEncrypt      bool    `json:"canEncrypt"`
	FreeMemory      int64   `json:"freeMemoryBytes"`
	TakenPorts      []int   `json:"takenPorts,omitempty"`
	Drives          []Drive `json:"drives,omitempty"`
	// How far the node's clock is ahead of the API server's, to about a second.
	ClockAhead time.Duration `json:"clockAheadNanoseconds"`
	APIFault   string        `json:"apiFault,omitempty"`
	DNSFault   string        `json:"dnsFault,omitempty"`
	Links      []Link        `json:"links,omitempty"`
}

// Drive is a disk or a partition.
type Drive struct {
	Path        string   `json:"path"`
	StablePaths []string `json:"stablePaths,omitempty"`
	Model       string   `json:"model,omitempty"`
	Serial      string   `json:"serial,omitempty"`
	SizeBytes   int64    `json:"sizeBytes"`
	IsPartition bool     `json:"isPartition,omitempty"`
	Rotational  bool     `json:"rotational,omitempty"`
	// A reason of a Drive's Usable condition. It is Claimed for any drive with an Orlop label.
	State string `json:"state"`
}

// Run inspects this node, and its ways to the peers' addresses.
func Run(ctx context.Context, ports []int, peers []string) (Report, error) {
	report, initiator := Report{Links: probeAll(peers, ports)}, &nvme.Initiator{Sys: "/sys", Dev: "/dev", Proc: "/proc"}
	report.NVMeFault, report.CanAuthenticate, report.CanEncrypt = fault(initiator.Prepare(ctx)), initiator.CanAuthenticate(), initiator.CanEncrypt()
	report.DeviceMapper = report.NVMeFault == "" && !initiator.HasNativeMultipath()
	for _, port := range ports {
		if listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port)); err != nil || listener.Close() != nil {
			report.TakenPorts = append(report.TakenPorts, port)
		}
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := net.DefaultResolver.LookupHost(brief, "kubernetes.default.svc")
	report.DNSFault = fault(err)
	report.ClockAhead, err = clockAhead()
	report.APIFault = fault(err)
	if report.FreeMemory, err = freeMemory(); err != nil {
		return report, err
	}
	report.Drives, err = examine(ctx)
	return report, err
}

func fault(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func freeMemory() (int64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return 0, err
	}
	return int64(*memory.MemAvailableBytes), nil
}

func clockAhead() (time.Duration, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return 0, err
	}
	config.Timeout = 4 * patience
	api, err := rest.HTTPClientFor(config)
	if err != nil {
		return 0, err
	}
	answer, err := api.Get(config.Host + "/version")
	if err != nil {
		return 0, err
	}
	defer func() { _ = answer.Body.Close() }()
	theirs, err := http.ParseTime(answer.Header.Get("Date"))
	// The header leaves out the part of a second.
	return time.Since(theirs) - time.Second/2, err
}

func examine(ctx context.Context) (listed []Drive, err error) {
	found, err := blockdev.Scan("/")
	if err != nil {
		return nil, fmt.Errorf("listing the drives: %w", err)
	}
	for i, reason := range blockdev.Reasons(ctx, found) {
		d := found[i]
		listed = append(listed, Drive{d.Path, d.StablePaths, d.Model, d.Serial, d.SizeBytes, d.Type == v1alpha1.DrivePartition, d.Rotational, reason})
	}
	return listed, nil
}
