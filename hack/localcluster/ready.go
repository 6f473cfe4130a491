package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// misconfiguredFor is how long Configured must be false before `up` gives up: long enough for
// every node's report, and for a status from before a restart to be replaced.
const misconfiguredFor = 5 * time.Second

// awaitReady asks the engines too, since the API's statuses may be from an earlier run.
func (c *cluster) awaitReady(ctx context.Context, api client.Client) error {
	lastConfigured := time.Now()
	return await(ctx, 5*time.Minute, func(ctx context.Context) error {
		if err := checkAlive(c.processes()...); err != nil {
			return err
		}
		var storage v1alpha1.StorageCluster
		if err := api.Get(ctx, client.ObjectKey{Name: clusterName}, &storage); err != nil {
			return pending("StorageCluster %q: %v", clusterName, err)
		}
		conditions := storage.Status.Conditions
		engines := c.checkEngines(ctx)
		if engines == nil || !meta.IsStatusConditionFalse(conditions, v1alpha1.ConditionConfigured) {
			lastConfigured = time.Now()
		} else if time.Since(lastConfigured) > misconfiguredFor {
			return errors.New(explain(conditions))
		}
		if engines != nil {
			return fmt.Errorf("%w\n%s", engines, explain(conditions))
		}
		if !meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionReady) {
			return pending("the cluster: %s", explain(conditions))
		}
		return probeCSI(ctx)
	})
}

func (c *cluster) checkEngines(ctx context.Context) error {
	for _, n := range c.nodes() {
		status, err := n.serving(ctx)
		if err != nil {
			return err
		}
		if len(status.GetMaps()) == 0 {
			return pending("%s's shard map", n.name)
		}
		for _, shards := range status.GetMaps() {
			if shards.GetWritable() < shards.GetLed() {
				return pending("%s's shards to take writes", n.name)
			}
		}
	}
	return nil
}

func explain(conditions []metav1.Condition) string {
	var messages []string
	for _, kind := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionConfigured} {
		if meta.IsStatusConditionFalse(conditions, kind) {
			message := meta.FindStatusCondition(conditions, kind).Message
			messages = append(messages, fmt.Sprintf("StorageCluster %q is not %s: %s", clusterName, kind, message))
		}
	}
	return strings.Join(messages, "\n")
}
