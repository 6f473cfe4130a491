package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=get

const addressInterval = 2 * time.Second

// whereabouts is what the addresser has found.
type whereabouts struct {
	v1alpha1.Endpoint
	// The storage addresses that the node has now. The endpoint also keeps one that has gone, until another takes its place.
	present []string
	// Sentences for the NetworkUsable condition.
	problems []string
	// The keeper's plan when the engine was seen to listen at them all. An engine that starts again gets a new plan.
	heardUnder *claim.Plan
}

// localAddress is one of an interface's.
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

// inSubnets picks an address in each. It stays with an earlier one, and passes over a floating one, whose prefix is longer.
func (w *whereabouts) inSubnets(node string, subnets []string, local []localAddress, before []v1alpha1.StorageAddress) {
	for _, subnet := range subnets {
		var last v1alpha1.StorageAddress
		if i := slices.IndexFunc(before, func(at v1alpha1.StorageAddress) bool { return at.Subnet == subnet }); i >= 0 {
			last = before[i]
		}
		candidates := slices.DeleteFunc(slices.Clone(local), func(one localAddress) bool {
			return !netip.MustParsePrefix(subnet).Contains(one.Addr()) || slices.Contains(w.present, one.Addr().String())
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
			w.present = append(w.present, last.Address)
		} else {
			w.problems = append(w.problems, fmt.Sprintf("Node %q has no address in subnet %s. Give it one, or correct spec.network.subnets.", node, subnet))
		}
		if last.Address != "" {
			w.Storage = append(w.Storage, last)
		}
	}
}

// findAddresses follows the node's addresses, and has a serving engine listen at new ones.
func (a *agent) findAddresses(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	before := a.whereabouts.Load()
	next := &whereabouts{Endpoint: before.Endpoint}
	var errNode error
	if next.Storage = nil; !isLocal(next.Address) {
		next.Address, errNode = a.movedAddress(ctx, next.Address)
	}
	if len(a.Subnets) == 0 {
		next.Storage, next.present = []v1alpha1.StorageAddress{{Address: next.Address}}, []string{next.Address}
	} else if local, err := localAddresses(); err != nil {
		return addressInterval, err
	} else {
		next.inSubnets(a.Node, a.Subnets, local, before.Storage)
	}

	for i := range next.Storage {
		at := &next.Storage[i]
		at.RDMA = slices.ContainsFunc(before.Storage, func(old v1alpha1.StorageAddress) bool { return old.Address == at.Address && old.RDMA })
	}
	// Asking the engine at every step would show in an idle node's CPU.
	plan := a.plan.Load()
	listens := plan != nil && plan == before.heardUnder && slices.Equal(next.present, before.present)
	if !listens {
		listens = a.listenAt(ctx, next)
	}
	if listens {
		next.heardUnder = plan
	}
	if a.whereabouts.Store(next); !equality.Semantic.DeepEqual(next.Endpoint, before.Endpoint) {
		a.wakeReporter.wake()
	}
	if next.Address != before.Address {
		a.wakeQueries.wake()
	}
	return addressInterval, errNode
}

// listenAt notes which addresses have RDMA, and says whether the engine now listens at all that are present.
func (a *agent) listenAt(ctx context.Context, w *whereabouts) bool {
	status, _ := a.engine.Status(ctx) // The keeper deals with an engine that is away.
	serving, problems := status.GetState() == enginepb.State_STATE_SERVING, len(w.problems)
	for i := range w.Storage {
		at := &w.Storage[i]
		isHere := func(listener *enginepb.Listener) bool { return listener.GetIp() == at.Address }
		if serving && slices.Contains(w.present, at.Address) && !slices.ContainsFunc(status.GetListeners(), isHere) {
			if answer, err := a.engine.Listen(ctx, at.Address); err != nil {
				w.problems = append(w.problems, fmt.Sprintf("Node %q: %v", a.Node, err))
			} else {
				status = answer
			}
		}
		if j := slices.IndexFunc(status.GetListeners(), isHere); j >= 0 {
			at.RDMA = status.GetListeners()[j].GetRdma()
		}
	}
	return serving && len(w.problems) == problems
}

// movedAddress is the one that kubelet reports now, or else the old one. A pod keeps the address that it started with.
func (a *agent) movedAddress(ctx context.Context, old string) (string, error) {
	node := &corev1.Node{}
	err := a.api.Get(ctx, client.ObjectKey{Name: a.Node}, node)
	for _, address := range node.Status.Addresses {
		// A node with both families stays with the one that the others use.
		ip, err := netip.ParseAddr(address.Address)
		if err == nil && address.Type == corev1.NodeInternalIP && ip.Is6() == strings.Contains(old, ":") && isLocal(ip.String()) {
			return ip.String(), nil
		}
	}
	return old, errors.Join(fmt.Errorf("the node no longer has the address %s", old), err)
}
