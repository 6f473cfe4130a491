package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/query"
	"orlop.io/orlop/operator/internal/assess"
)

const usageInterval = 20 * time.Second

// meter asks the agents what each volume and snapshot uses, and writes that into its status.
type meter struct {
	client.Client
	namespace string
	assess.Meter
}

func (m *meter) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := m.step(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Reporting the volumes' usage failed")
		}
	}, usageInterval)
	return nil
}

func (m *meter) step(ctx context.Context) error {
	var volumes v1alpha1.VolumeList
	var snapshots v1alpha1.SnapshotList
	var shardMaps v1alpha1.ShardMapList
	if err := m.List(ctx, &shardMaps); err != nil || len(shardMaps.Items) == 0 {
		return err
	}
	if err := errors.Join(m.List(ctx, &volumes, client.UnsafeDisableDeepCopy), m.List(ctx, &snapshots, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	// With no answer, the figures are marked as stale.
	statuses, err := m.ask(ctx, &shardMaps.Items[0])
	m.Take(assess.Usages(statuses, shardMaps.Items, time.Now()), time.Now())
	write := func(object v1alpha1.Stored) {
		volume := object.AsVolume()
		if now, isNews := m.Next(volume); isNews && !volume.Spec.DeleteData {
			object = object.DeepCopyObject().(v1alpha1.Stored)
			status := object.AsVolume().Status
			status.Usage = now
			object.SetStatus(status)
			err = errors.Join(err, ignoreStale(m.Status().Update(ctx, object)))
		}
	}
	for i := range volumes.Items {
		write(&volumes.Items[i])
	}
	for i := range snapshots.Items {
		write(&snapshots.Items[i])
	}
	return err
}

// ask leaves out the nodes that do not answer. The cluster's status tells of those that are down.
func (m *meter) ask(ctx context.Context, shardMap *v1alpha1.ShardMap) ([]*enginepb.Status, error) {
	agents, err := query.NewClient(ctx, m, m.namespace)
	if err != nil {
		return nil, err
	}
	var asking errgroup.Group
	asking.SetLimit(16)
	statuses := make([]*enginepb.Status, len(shardMap.Status.Endpoints))
	for i, at := range shardMap.Status.Endpoints {
		if at.QueryPort != 0 {
			asking.Go(func() (err error) {
				statuses[i], err = agents.Status(ctx, at.Endpoint)
				return err
			})
		}
	}
	err = asking.Wait()
	if statuses = slices.DeleteFunc(statuses, func(s *enginepb.Status) bool { return s.GetState() != enginepb.State_STATE_SERVING }); len(statuses) > 0 {
		return statuses, nil
	}
	return nil, err
}
