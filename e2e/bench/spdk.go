package main

import (
	"encoding/json"
	"os"
	"path/filepath"
)

type params = map[string]any

// call is one of SPDK's RPCs, as its configuration files hold them.
type call struct {
	Method string `json:"method"`
	Params params `json:"params"`
}

// path is where an NVMe/TCP subsystem on loopback is served.
type path struct {
	nqn, hostNQN string
	address      string
	port         string
}

func (p path) attach(name string) call {
	return call{"bdev_nvme_attach_controller", params{
		"name": name, "trtype": "tcp", "adrfam": "ipv4", "traddr": p.address, "trsvcid": p.port,
		"subnqn": p.nqn, "hostnqn": p.hostNQN,
	}}
}

// writeConfig returns the path of a file that makes SPDK run these calls. It runs those for its start first.
func (b *bench) writeConfig(name string, calls ...call) (string, error) {
	text, err := json.Marshal(params{"subsystems": []params{{"subsystem": "bdev", "config": calls}}})
	if err != nil {
		return "", err
	}
	file := filepath.Join(b.dir, name+".json")
	return file, os.WriteFile(file, text, 0o600)
}
