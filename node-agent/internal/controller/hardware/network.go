package hardware

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// Network is the state of a node's addresses.
type Network struct {
	// Endpoint keeps a storage address that has gone, until another takes its place.
	v1alpha1.Endpoint
	// Present are the storage addresses that the node has now.
	Present []string
	// Problems are sentences for the NetworkUsable condition.
	Problems []string
}

// inSubnets picks an address in each subnet. It prefers the one that was picked before, and then
// the shortest prefix, because a floating address usually has a longer one.
func (n *Network) inSubnets(node string, subnets []string, local []localAddress, before []v1alpha1.StorageAddress) {
	for _, subnet := range subnets {
		var last v1alpha1.StorageAddress
		if i := slices.IndexFunc(before, func(at v1alpha1.StorageAddress) bool { return at.Subnet == subnet }); i >= 0 {
			last = before[i]
		}
		candidates := slices.DeleteFunc(slices.Clone(local), func(one localAddress) bool {
			return !netip.MustParsePrefix(subnet).Contains(one.Addr()) || slices.Contains(n.Present, one.Addr().String())
		})
		rank := func(one localAddress) int {
			if one.Addr().String() == last.Address {
				return -1
			}
			return one.Bits()
		}
		if len(candidates) > 0 {
			best := slices.MinFunc(candidates, func(a, b localAddress) int { return cmp.Compare(rank(a), rank(b)) })
			last = v1alpha1.StorageAddress{Address: best.Addr().String(), Subnet: subnet, MTU: best.mtu}
			n.Present = append(n.Present, last.Address)
		} else {
			n.Problems = append(n.Problems, fmt.Sprintf("Node %q has no address in subnet %s. Give it one, or correct spec.network.subnets.", node, subnet))
		}
		if last.Address != "" {
			n.Storage = append(n.Storage, last)
		}
	}
}

// localAddress is an address of one of the node's interfaces.
type localAddress struct {
	netip.Prefix
	mtu int32
}

func localAddresses() (all []localAddress, err error) {
	interfaces, err := net.Interfaces()
	for _, one := range interfaces {
		// An interface that has just gone has none.
		addresses, _ := one.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				all = append(all, localAddress{prefix, int32(one.MTU)})
			}
		}
	}
	return all, err
}

func isLocal(address string) bool {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(address, "0"))
	return err == nil && conn.Close() == nil
}
