package local_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// prometheus is a real one's address.
type prometheus string

const alertsFile = "charts/orlop/monitoring/alerts.yaml"

func writeYAML(t *testing.T, value any) string {
	path := filepath.Join(t.TempDir(), "file.yaml")
	text, err := yaml.Marshal(value)
	must(t, errors.Join(err, os.WriteFile(path, text, 0o644)))
	return path
}

type object = map[string]any

// metricsTargets lists the operator, and then the agents.
func (c *cluster) metricsTargets(t *testing.T) []string {
	var state struct{ Kubernetes struct{ Metrics int } }
	text, err := os.ReadFile(c.path("cluster.json"))
	must(t, errors.Join(err, json.Unmarshal(text, &state)))
	targets := []string{fmt.Sprint("127.0.0.1:", state.Kubernetes.Metrics)}
	for _, node := range c.nodes() {
		targets = append(targets, fmt.Sprint("127.0.0.1:", c.endpoint(t, node).QueryPort))
	}
	return targets
}

// scrapeJobs turns the chart's PodMonitors into jobs, as the Prometheus Operator does.
func (c *cluster) scrapeJobs(t *testing.T) (jobs []object) {
	rendered, err := exec.Command(setUpTool("kube", "helm"), "template", inCheckout("charts/orlop"), "--set", "monitoring.prometheusOperator=true", "--show-only", "templates/prometheus.yaml").Output()
	must(t, err)
	c.metricsAccess(t) // The operator may still be making the Secret.
	all := c.metricsTargets(t)
	targets := map[string][]string{"metrics": all[:1], "query": all[1:]}
	file := func(of corev1.SecretKeySelector) string {
		path := filepath.Join(t.TempDir(), of.Key)
		must(t, os.WriteFile(path, c.secret(t, of.Name).Data[of.Key], 0o600))
		return path
	}
	for document := range strings.SplitSeq(string(rendered), "\n---\n") {
		var monitor struct {
			Spec struct {
				PodMetricsEndpoints []struct {
					Port, Scheme  string
					Authorization struct{ Credentials corev1.SecretKeySelector }
					TLSConfig     struct {
						ServerName string
						CA         struct{ Secret corev1.SecretKeySelector }
					}
				}
			}
		}
		must(t, yaml.Unmarshal([]byte(document), &monitor))
		for _, at := range monitor.Spec.PodMetricsEndpoints {
			jobs = append(jobs, object{
				"job_name": at.Port, "static_configs": []object{{"targets": targets[at.Port]}}, "scheme": at.Scheme,
				"authorization": object{"credentials_file": file(at.Authorization.Credentials)},
				"tls_config":    object{"server_name": at.TLSConfig.ServerName, "ca_file": file(at.TLSConfig.CA.Secret)},
			})
		}
	}
	wantEqual(t, "monitors", len(jobs), len(targets))
	return jobs
}

func (c *cluster) startPrometheus(t *testing.T) prometheus {
	config := writeYAML(t, object{
		"global": object{"scrape_interval": "2s", "evaluation_interval": "2s"}, "rule_files": []string{inCheckout(alertsFile)},
		"scrape_configs": c.scrapeJobs(t),
	})
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	server := exec.Command(setUpTool("prometheus", "prometheus"), "--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", free.Addr().String())
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, server.Start())
	t.Cleanup(func() {
		must(t, server.Process.Kill())
		_ = server.Wait()
	})
	return prometheus("http://" + free.Addr().String())
}

// await returns once a query gives a number.
func (p prometheus) await(t *testing.T, query string) {
	t.Helper()
	eventually(t, func() error {
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		_, body, err := get(string(p)+"/api/v1/query?query="+url.QueryEscape(query), nil)
		if err == nil && json.Unmarshal([]byte(body), &answer) == nil {
			for _, result := range answer.Data.Result {
				if result.Value[1] != "NaN" {
					return nil
				}
			}
		}
		time.Sleep(200 * time.Millisecond)
		return fmt.Errorf("%s gives %s %w", query, body, err)
	})
}

// testPanels needs a load on the claim shop/orders, and a pool that has grown.
func (p prometheus) testPanels(t *testing.T) {
	var dashboards corev1.ConfigMap
	rendered, err := exec.Command(setUpTool("kube", "helm"), "template", inCheckout("charts/orlop"), "--set", "monitoring.grafana=true", "--show-only", "templates/grafana.yaml").Output()
	must(t, errors.Join(err, yaml.Unmarshal(rendered, &dashboards)))
	variables, count := strings.NewReplacer("$__rate_interval", "10s", "$namespace", "shop", "$pvc", "orders"), 0
	for _, text := range dashboards.Data {
		var dashboard struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		must(t, json.Unmarshal([]byte(text), &dashboard))
		for _, panel := range dashboard.Panels {
			must(t, unless(len(panel.Targets) > 0, "a panel has no query"))
			for _, target := range panel.Targets {
				p.await(t, variables.Replace(target.Expr))
				count++
			}
		}
	}
	wantEqual(t, "queries", count, 24)

	// The alerts' own tests make their series up, so this checks their names.
	absent := []string{
		// This cluster has no certificate.
		"orlop_certificate_expiry_timestamp_seconds",
		// Files have no SMART log, so the agent's metrics package checks these.
		"orlop_drive_wear_ratio", "orlop_drive_temperature_celsius", "orlop_drive_media_errors_total",
	}
	for _, alert := range alerts {
		if name, _, _ := strings.Cut(alert.series, "{"); !slices.Contains(absent, name) {
			p.await(t, name)
		}
	}
}

// Each series has a sample a minute: an hour of what is well, seven of what is not, and two of what is again.
var alerts = map[string]struct{ series, values string }{
	"OrlopUnavailable":         {`orlop_cluster_state{state="unavailable"}`, "0x59 1x419 0x120"},
	"OrlopStateUnknown":        {`orlop_cluster_state{state="unknown"}`, "0x59 1x419 0x120"},
	"OrlopAgentSilent":         {`orlop_cluster_condition{condition="Reporting"}`, "1x59 0x419 1x120"},
	"OrlopVolumeFailing":       {`orlop_volume_state{volume="v", state="full"}`, "_x60 1x419 stale"},
	"OrlopDegraded":            {`orlop_cluster_state{state="degraded"}`, "0x59 1x419 0x120"},
	"OrlopNodeDown":            {`orlop_node_up{node="a"}`, "1x59 0x419 1x120"},
	"OrlopPoolFilling":         {`orlop_cluster_fullest_ratio`, "0.84x59 0.86x419 0.84x120"},
	"OrlopPoolFullSoon":        {`orlop_cluster_full_in_seconds`, "700000x59 600000x419 stale"},
	"OrlopPoolFull":            {`orlop_cluster_condition{condition="PoolFull"}`, "0x59 1x419 0x120"},
	"OrlopBlocksLost":          {`orlop_node_lost_blocks{node="a"}`, "0x59 1x419 0x120"},
	"OrlopBlocksDamaged":       {`orlop_node_damaged_blocks_total{node="a"}`, "3x59 4+1x419 423x120"},
	"OrlopDriveErrors":         {`orlop_drive_io_errors_total{node="a", drive="/dev/sda"}`, "3x59 4+1x419 423x120"},
	"OrlopDriveFailing":        {`orlop_drive_failing{node="a", drive="/dev/sda"}`, "0x59 1x419 0x120"},
	"OrlopDriveWorn":           {`orlop_drive_wear_ratio{node="a", drive="/dev/sda"}`, "0.89x59 0.9x419 0x120"},
	"OrlopDriveHot":            {`orlop_drive_temperature_celsius{node="a", drive="/dev/sda"}`, "69x59 70x419 50x120"},
	"OrlopDriveMediaErrors":    {`orlop_drive_media_errors_total{node="a", drive="/dev/sda"}`, "3x59 4+1x419 423x120"},
	"OrlopVolumeSlow":          {`orlop_volume_io_duration_seconds_bucket{op="write", le="0.1024"}`, "0+100x59 5980+80x419 39600+100x120"},
	"OrlopUpgradeHalted":       {`orlop_cluster_condition{condition="UpToDate", reason="Halted"}`, "_x60 0x419 stale"},
	"OrlopUpgradeAwaitsOrder":  {`orlop_cluster_condition{condition="UpToDate", reason="AwaitsOrder"}`, "_x60 0x419 stale"},
	"OrlopMemoryMisfit":        {`orlop_cluster_condition{condition="MemoryFits", reason="MemoryLow"}`, "_x60 0x419 stale"},
	"OrlopMisconfigured":       {`orlop_cluster_condition{condition="Configured", reason="HoldsData"}`, "_x60 0x419 stale"},
	"OrlopCertificateExpiring": {`orlop_certificate_expiry_timestamp_seconds`, "700000x59 600000x419 700000x120"},
	"OrlopOperatorSilent":      {`orlop_cluster_state{state="healthy"}`, "1x59 stale _x419 1x120"},
}

func TestAlertsFireAndClear(t *testing.T) {
	var rules struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	text, err := os.ReadFile(inCheckout(alertsFile))
	must(t, errors.Join(err, yaml.Unmarshal(text, &rules)))
	manual, err := os.ReadFile(inCheckout("docs/troubleshooting.md"))
	must(t, err)
	var tests []object
	for _, rule := range rules.Groups[0].Rules {
		alert, has := alerts[rule.Alert]
		must(t, unless(has && strings.Contains(string(manual), "\n### "+rule.Alert+"\n"), "%s lacks a test or a remedy", rule.Alert))
		check := func(at string, firing int) object {
			query := fmt.Sprintf(`count(ALERTS{alertname=%q, alertstate="firing"}) or vector(0)`, rule.Alert)
			return object{"expr": query, "eval_time": at, "exp_samples": []object{{"labels": "{}", "value": firing}}}
		}
		tests = append(tests, object{
			"name": rule.Alert, "interval": "1m", "promql_expr_test": []object{check("59m", 0), check("7h59m", 1), check("9h59m", 0)},
			"input_series": []object{
				{"series": alert.series, "values": alert.values}, {"series": `orlop_engine_serving{node="a"}`, "values": "1x600"},
				{"series": `orlop_volume_io_duration_seconds_bucket{op="write", le="0.4096"}`, "values": "0+100x600"},
				{"series": `orlop_volume_io_duration_seconds_bucket{op="write", le="+Inf"}`, "values": "0+100x600"},
			},
		})
	}
	file := writeYAML(t, object{"rule_files": []string{inCheckout(alertsFile)}, "evaluation_interval": "1m", "tests": tests})
	if output, err := exec.Command(setUpTool("prometheus", "promtool"), "test", "rules", file).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
