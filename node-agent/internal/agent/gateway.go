package agent

import (
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// gatewayReport is empty for an engine that does not answer.
func gatewayReport(status *enginepb.Status) *v1alpha1.GatewayReport {
	report := &v1alpha1.GatewayReport{Connected: map[string][]int64{}}
	for _, connection := range status.GetConnections() {
		id := string(v1alpha1.NewID(connection.GetVolume()))
		report.Connected[id] = append(report.Connected[id], int64(connection.GetAttachEpoch()))
	}
	return report
}
