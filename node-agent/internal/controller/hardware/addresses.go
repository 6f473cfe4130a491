// Package hardware looks after a node's network addresses, its compression cards, and the PCI
// devices that it lends to the engine.
package hardware

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/job"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=get

const addressInterval = 2 * time.Second

// Surveyor is the controller that opens the store. It surveys the drives whenever the engine's
// state changes, so a new survey is the sign that the engine may have restarted.
type Surveyor interface {
	// Plan is nil before the first survey, and another value after each.
	Plan() *claim.Plan
	OnSurvey() source.Source
}

// AddressReconciler follows the node's addresses, and has a serving engine listen at new ones.
type AddressReconciler struct {
	cfg      config.Config
	api      client.Reader
	engine   *engineclient.Client
	surveyor Surveyor
	// The plan at the time when the engine was last seen to listen at every address.
	checkedAt *claim.Plan

	network  atomic.Pointer[Network]
	onChange job.Signal
}

// NewAddressReconciler looks for the addresses at once, because opening the store needs them.
func NewAddressReconciler(ctx context.Context, cfg config.Config, api client.Reader, engine *engineclient.Client) *AddressReconciler {
	r := &AddressReconciler{cfg: cfg, api: api, engine: engine}
	r.network.Store(&Network{Endpoint: cfg.Endpoint})
	_ = r.update(ctx, nil) // The first Reconcile logs a failure that lasts.
	return r
}

// SetupWithManager adds the controller.
func (r *AddressReconciler) SetupWithManager(mgr manager.Manager, surveyor Surveyor) error {
	r.surveyor = surveyor
	return job.Add(mgr, job.Job{Name: "addresses", Reconciler: r, Sources: []source.Source{surveyor.OnSurvey()}, Retry: addressInterval})
}

// Network is what was last found. The caller must not change its slices.
func (r *AddressReconciler) Network() Network { return *r.network.Load() }

// OnChange fires when the network's Endpoint has changed.
func (r *AddressReconciler) OnChange() source.Source { return r.onChange.Source() }

// Reconcile looks at the node's addresses.
func (r *AddressReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	if err := r.update(ctx, r.surveyor.Plan()); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: addressInterval}, nil
}

func (r *AddressReconciler) update(ctx context.Context, plan *claim.Plan) error {
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	before := r.network.Load()
	next := &Network{Endpoint: before.Endpoint}
	var errNode error
	if next.Storage = nil; !isLocal(next.Address) {
		next.Address, errNode = r.movedAddress(ctx, next.Address)
	}
	if len(r.cfg.Subnets) == 0 {
		next.Storage, next.Present = []v1alpha1.StorageAddress{{Address: next.Address}}, []string{next.Address}
	} else if local, err := localAddresses(); err != nil {
		return err
	} else {
		next.inSubnets(r.cfg.Node, r.cfg.Subnets, local, before.Storage)
	}

	for i := range next.Storage {
		at := &next.Storage[i]
		at.RDMA = slices.ContainsFunc(before.Storage, func(old v1alpha1.StorageAddress) bool { return old.Address == at.Address && old.RDMA })
	}
	// The engine is asked only after a change. Asking at every run would show in an idle node's CPU.
	if plan == nil || plan != r.checkedAt || !slices.Equal(next.Present, before.Present) {
		if r.checkedAt = nil; r.listenAt(ctx, next) {
			r.checkedAt = plan
		}
	}
	if r.network.Store(next); !equality.Semantic.DeepEqual(next.Endpoint, before.Endpoint) {
		r.onChange.Notify()
	}
	return errNode
}

// listenAt has the engine listen at each address that is present, and says whether it now does.
// It also notes which addresses have RDMA.
func (r *AddressReconciler) listenAt(ctx context.Context, n *Network) bool {
	status, _ := r.engine.Status(ctx) // The store's controller deals with an engine that is down.
	serving, problems := status.GetState() == enginepb.State_STATE_SERVING, len(n.Problems)
	for i := range n.Storage {
		at := &n.Storage[i]
		isHere := func(listener *enginepb.Listener) bool { return listener.GetIp() == at.Address }
		if serving && slices.Contains(n.Present, at.Address) && !slices.ContainsFunc(status.GetListeners(), isHere) {
			if answer, err := r.engine.Listen(ctx, at.Address); err != nil {
				n.Problems = append(n.Problems, fmt.Sprintf("Node %q: %v", r.cfg.Node, err))
			} else {
				status = answer
			}
		}
		if j := slices.IndexFunc(status.GetListeners(), isHere); j >= 0 {
			at.RDMA = status.GetListeners()[j].GetRdma()
		}
	}
	return serving && len(n.Problems) == problems
}

// movedAddress is the one that kubelet reports now, or else the old one. The flag does not help,
// because a pod keeps the address that it started with.
func (r *AddressReconciler) movedAddress(ctx context.Context, old string) (string, error) {
	node := &corev1.Node{}
	err := r.api.Get(ctx, client.ObjectKey{Name: r.cfg.Node}, node)
	for _, address := range node.Status.Addresses {
		// A dual-stack node keeps its IP family, which is the one that the other nodes use.
		ip, err := netip.ParseAddr(address.Address)
		if err == nil && address.Type == corev1.NodeInternalIP && ip.Is6() == strings.Contains(old, ":") && isLocal(ip.String()) {
			return ip.String(), nil
		}
	}
	return old, errors.Join(fmt.Errorf("the node no longer has the address %s", old), err)
}
