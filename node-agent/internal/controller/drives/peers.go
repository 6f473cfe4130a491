package drives

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/v1alpha1"
)

// How long another node's engine gets to take a connection.
const dialTimeout = 2 * time.Second

// servingStores are those whose agents report that they serve, and whose engines take a connection now.
// Neither is enough alone: a dead node's last report stands while the operator is down, and a port does not name its store.
func servingStores(ctx context.Context, nodes *v1alpha1.StorageNodeList, clusterID string) sets.Set[v1alpha1.ID] {
	up, dialer := sets.New[v1alpha1.ID](), net.Dialer{Timeout: dialTimeout}
	var mutex sync.Mutex
	var dialing sync.WaitGroup
	for i := range nodes.Items {
		report := &nodes.Items[i].Status
		if report.ClusterID != clusterID || !meta.IsStatusConditionTrue(report.Conditions, v1alpha1.ConditionReady) {
			continue
		}
		for _, at := range report.Endpoint.StorageAddresses() {
			if nodes.IsContested(nodes.Items[i].Name, at.Address, report.Endpoint.PeerPort) {
				continue
			}
			dialing.Go(func() {
				connection, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(at.Address, strconv.Itoa(int(report.Endpoint.PeerPort))))
				if err != nil {
					return
				}
				_ = connection.Close()
				mutex.Lock()
				defer mutex.Unlock()
				up.Insert(report.Store)
			})
		}
	}
	dialing.Wait()
	return up
}
