package controller

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes/status;drives/status,verbs=update

const (
	probeInterval = 5 * time.Second
	probeTimeout  = 3 * time.Second
	// An agent that answers only through the API is asked less often, since that takes two writes.
	askInterval = 30 * time.Second
)

// prober finds the agents that have gone silent. An idle agent writes nothing, so its last report would stand for ever.
type prober struct {
	client.Client
	// When each node whose port does not answer was last asked through the API.
	asked map[string]time.Time
}

func (p *prober) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := p.step(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Looking for silent agents failed")
		}
	}, probeInterval)
	return nil
}

func (p *prober) step(ctx context.Context) error {
	var nodes v1alpha1.StorageNodeList
	err := p.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	var probing errgroup.Group
	probing.SetLimit(64)
	missed := make([]bool, len(nodes.Items))
	for i := range nodes.Items {
		if at := nodes.Items[i].Status.Endpoint; at.QueryPort != 0 {
			probing.Go(func() error {
				missed[i] = nodes.IsContested(nodes.Items[i].Name, at.Address, at.QueryPort) || !answers(ctx, at)
				return nil
			})
		}
	}
	if err = errors.Join(err, probing.Wait(), ctx.Err()); err != nil {
		return err
	}
	asked := map[string]time.Time{}
	for i := range nodes.Items {
		if node := &nodes.Items[i]; missed[i] {
			if asked[node.Name] = p.asked[node.Name]; !node.Status.AskedAt.IsZero() || time.Since(asked[node.Name]) >= askInterval {
				done, errAsk := p.ask(ctx, node.DeepCopy())
				if err = errors.Join(err, ignoreStale(errAsk)); done {
					asked[node.Name] = time.Now()
				}
			}
		}
	}
	p.asked = asked
	return err
}

// answers takes any reply to a TLS hello, a refusal too. A connection alone is none: the kernel makes that for a process that hangs.
func answers(ctx context.Context, at v1alpha1.Endpoint) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Nothing is sent or read, so it does not matter who answers.
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}
	connection, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(at.Address, strconv.Itoa(int(at.QueryPort))))
	if err == nil {
		_ = connection.Close()
		return true
	}
	var failed *net.OpError
	return errors.As(err, new(tls.RecordHeaderError)) || errors.As(err, &failed) && failed.Op == "remote error"
}

// ask returns whether the question is on the node's object.
func (p *prober) ask(ctx context.Context, node *v1alpha1.StorageNode) (bool, error) {
	status, silent := assess.Ask(node, time.Now())
	if !equality.Semantic.DeepEqual(status, node.Status) {
		node.Status = status
		if err := p.Status().Update(ctx, node); err != nil {
			return false, err
		}
	}
	if !silent {
		return true, nil
	}
	var drives v1alpha1.DriveList
	err := p.List(ctx, &drives, client.UnsafeDisableDeepCopy)
	for i := range drives.Items {
		if drives.Items[i].Status.Node != node.Name {
			continue
		}
		drive := drives.Items[i].DeepCopy()
		if assess.Withdraw(&drive.Status.Conditions, node.Name, status.AskedAt, v1alpha1.ConditionUsable, v1alpha1.ConditionHealthy) {
			err = errors.Join(err, ignoreStale(p.Status().Update(ctx, drive)))
		}
	}
	return true, err
}
