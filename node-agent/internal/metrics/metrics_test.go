package metrics

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/claim"
)

func TestASMARTLogGivesTheSeriesThatTheAlertsRead(t *testing.T) {
	var drive claim.Finding
	drive.Path, drive.Role = "/dev/nvme0n1", v1alpha1.RoleCapacity
	drive.Health = &v1alpha1.DriveHealth{WearPercent: 91, TemperatureCelsius: 70, MediaErrors: 3}
	handler := Handler(func() Reading { return Reading{Node: "a", Drives: []claim.Finding{drive}} })
	page := assert.HTTPBody(handler.ServeHTTP, http.MethodGet, "/metrics", nil)
	alerts, err := os.ReadFile("../../../charts/orlop/monitoring/alerts.yaml")
	require.NoError(t, err)
	for name, value := range map[string]string{
		"orlop_drive_wear_ratio": "0.91", "orlop_drive_temperature_celsius": "70", "orlop_drive_media_errors_total": "3",
	} {
		require.Contains(t, page, name+`{drive="/dev/nvme0n1",node="a"} `+value+"\n")
		require.Contains(t, string(alerts), name)
	}
}
