package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
)

// These let tests spread the cluster over network namespaces of their own.
const (
	apiVariable   = "ORLOP_TEST_API_SERVERS"
	nodesVariable = "ORLOP_TEST_NODES"
)

// network says where processes listen. What it leaves out is on loopback.
type network struct {
	APIServers []string `json:"apiServers,omitempty"`
	Nodes      []place  `json:"nodes,omitempty"`
}

// place is a node's address, and the file of the network namespace that has it.
type place struct {
	Address   string `json:"address"`
	Namespace string `json:"namespace"`
}

func readNetwork() (n network, err error) {
	list := func(variable string) []string {
		return strings.FieldsFunc(os.Getenv(variable), func(r rune) bool { return r == ',' })
	}
	n.APIServers = list(apiVariable)
	for _, address := range n.APIServers {
		if net.ParseIP(address) == nil {
			return n, fmt.Errorf("%s must list IP addresses, not %q", apiVariable, address)
		}
	}
	for _, entry := range list(nodesVariable) {
		address, file, _ := strings.Cut(entry, "@")
		if net.ParseIP(address) == nil || file == "" {
			return n, fmt.Errorf("%s must list an IP address and a namespace for each node, like 10.0.0.1@/run/netns/a, not %q", nodesVariable, entry)
		}
		n.Nodes = append(n.Nodes, place{address, file})
	}
	return n, nil
}

// apiAddresses has the kubeconfig's first.
func (n network) apiAddresses() []string {
	if len(n.APIServers) == 0 {
		return []string{loopback}
	}
	return n.APIServers
}

func (n network) place(index int) place {
	if index < len(n.Nodes) {
		return n.Nodes[index]
	}
	return place{Address: loopback}
}

// command keeps its pid, since nsenter does not fork.
func (p place) command(program string, args ...string) *exec.Cmd {
	if p.Namespace == "" {
		return exec.Command(program, args...)
	}
	return exec.Command("nsenter", append([]string{"--net=" + p.Namespace, program}, args...)...)
}
