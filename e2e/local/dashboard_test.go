package local_test

import (
	"bufio"
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// dashboard is the running command's address. `go test -artifacts` keeps its screenshots.
type dashboard string

func (c *cluster) startDashboard(t *testing.T) dashboard {
	command := c.plugin("dashboard", "--port", "0")
	stdout, err := command.StdoutPipe()
	must(t, errors.Join(err, command.Start()))
	t.Cleanup(func() { must(t, errors.Join(command.Process.Signal(os.Interrupt), command.Wait())) })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	return dashboard(regexp.MustCompile(`http://\S+`).FindString(line))
}

func get(url string, change func(*http.Request)) (int, string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	if change != nil {
		change(request)
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = answer.Body.Close() }()
	body, err := io.ReadAll(answer.Body)
	return answer.StatusCode, string(body), err
}

func (d dashboard) await(t *testing.T, words ...string) (page string) {
	t.Helper()
	eventually(t, func() (err error) {
		time.Sleep(100 * time.Millisecond)
		_, page, err = get(string(d), nil)
		return errors.Join(err, mentions(page, words...))
	})
	return page
}

// see returns what Chromium holds after the page's script has fetched it again.
func (d dashboard) see(t *testing.T, name string, words ...string) string {
	t.Helper()
	d.await(t, words...)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--user-data-dir=" + t.TempDir(), "--enable-logging=stderr",
		"--hide-scrollbars", "--window-size=1280,1150", "--virtual-time-budget=3000", "--dump-dom", "--screenshot=" + filepath.Join(t.ArtifactDir(), name+".png"),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	var log strings.Builder
	chromium := exec.Command("chromium", append(args, string(d))...)
	chromium.Stderr = &log
	dom, err := chromium.Output()
	// Only the script gives the body a class, and an empty one only after a fetch that worked.
	if err = errors.Join(err, mentions(string(dom), append(words, `<body class="">`)...)); err != nil || strings.Contains(log.String(), "CONSOLE") {
		t.Fatalf("%v\n%s", err, &log)
	}
	return string(dom)
}

// claim makes it look as if Kubernetes had bound the volume.
func claim(t *testing.T, api client.Client, volume, namespace, name string) error {
	return api.Create(t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: volume}, Spec: corev1.PersistentVolumeSpec{
		Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		ClaimRef:               &corev1.ObjectReference{Namespace: namespace, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: v1alpha1.CSIDriverName, VolumeHandle: volume}},
	}})
}

func (c *cluster) claimedVolume(t *testing.T, namespace, name, size string) target {
	must(t, claim(t, c.api(t), name, namespace, name))
	return c.anyPathVolume(t, name, size, "csi.storage.k8s.io/pvc/namespace="+namespace, "csi.storage.k8s.io/pvc/name="+name)
}

func TestWatching(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	d, prometheus := c.startDashboard(t), c.startPrometheus(t)
	inTurn(t, []subtest{
		{"Empty", func(t *testing.T) { d.see(t, "empty", "healthy", "3 of 3", "There are none yet", "No date") }},
		{"OnlyLocalReads", func(t *testing.T) {
			status, _, _ := get(string(d), func(r *http.Request) { r.Host = "shop.example:80" })
			wantEqual(t, "under another name", status, http.StatusForbidden)
			status, _, _ = get(string(d), func(r *http.Request) { r.Method = http.MethodPost })
			wantEqual(t, "a POST", status, http.StatusMethodNotAllowed)
		}},
		{"Forecast", func(t *testing.T) { c.testForecast(t, d) }},
		{"UnderLoad", func(t *testing.T) {
			l := newModel(64*mib).startLoad(t, everyday, c.claimedVolume(t, "shop", "orders", "64Mi").connect(t, 1))
			c.testTop(t, l)
			prometheus.testPanels(t)
			dom := d.see(t, "healthy", "<b>healthy</b>", "shop/orders", "by compression and dedupe", "IOPS")
			must(t, unless(mentions(dom, "degraded") != nil, "a healthy cluster's page says degraded"))
			must(t, l.stop())
		}},
		{"Markup", func(t *testing.T) { c.testMarkup(t, d) }},
		{"KilledNode", func(t *testing.T) {
			began, words := time.Now(), []string{"<b>degraded</b>", `node-3 <span class="state">down`, "cannot be reached"}
			c.each(t, "kill", 3)
			d.await(t, words...)
			t.Logf("the dashboard named the node after %.1f s", time.Since(began).Seconds())
			must(t, unless(time.Since(began) < 15*time.Second, "that is over 15 s"))
			d.see(t, "degraded", append(words, "0 of 256 shards in sync")...)
			prometheus.await(t, `ALERTS{alertname="OrlopNodeDown", node="node-3"}`)
			c.testBundle(t)
			c.each(t, "start", 3)
			c.awaitHealthy(t)
		}},
		{"ThousandVolumes", func(t *testing.T) {
			api := c.api(t)
			must(t, inParallel(998, 8, func(i int) error {
				name := fmt.Sprint("data-", i)
				return errors.Join(api.Create(t.Context(), apitest.Volume(name, uint64(1000+i), 3)), claim(t, api, name, fmt.Sprint("team-", i%40), name))
			}))
			dom := d.see(t, "thousand", "These are 50 of 1,000 volumes")
			wantEqual(t, "rows", strings.Count(dom, "<tr>"), 51)
			_, page, err := get(string(d)+"?filter=Team-7/", nil)
			must(t, err)
			wantEqual(t, "rows of one namespace", strings.Count(page, "<tr>"), 26)
		}},
	})
}

func (c *cluster) testForecast(t *testing.T, d dashboard) {
	const step, period, steps = 2 * mib, 2 * time.Second, 24
	host, ticks := c.claimedVolume(t, "logs", "archive", "1Gi").connect(t, 1), time.NewTicker(period)
	defer ticks.Stop()
	for i := range steps {
		must(t, write(host, int64(i)*step, randomBytes(byte(i), step)))
		// A log this large would take minutes to fill, which only the scale of this test makes matter.
		for _, node := range c.nodes() {
			engine := c.engineClient(node)
			_, err := engine.Destage(t.Context())
			engine.Close()
			must(t, err)
		}
		<-ticks.C
	}
	_, stamp, _ := strings.Cut(d.await(t, `id="full"`), `datetime="`)
	stamp, _, _ = strings.Cut(stamp, `"`)
	full, err := time.Parse(time.RFC3339, html.UnescapeString(stamp))
	must(t, err)
	got, want := time.Until(full).Seconds(), float64(c.mustStatus(t, 1).GetPool().GetAvailableBytes())/step*period.Seconds()
	t.Logf("the forecast is %.0f s, and the room lasts %.0f s at that rate", got, want)
	must(t, unless(math.Abs(got-want) < want/10, "that is not within 10%%"))
	c.awaitOutput(t, "status", "Full:", "at the rate of the last")
}

func (c *cluster) testMarkup(t *testing.T, d dashboard) {
	const model = `<img src=x onerror="document.title='taken'"><b>bold`
	drive := &v1alpha1.Drive{ObjectMeta: metav1.ObjectMeta{Name: "odd"}}
	must(t, c.api(t).Create(t.Context(), drive))
	// Its agent would remove it.
	defer c.freeze(t, "node-1/agent")()
	drive.Status = v1alpha1.DriveStatus{Node: "node-1", Type: v1alpha1.DriveDisk, Path: "/dev/sdz", Model: model}
	must(t, c.api(t).Status().Update(t.Context(), drive))
	dom := d.see(t, "markup", "&lt;img src=x onerror=", "&lt;b&gt;bold")
	must(t, unless(!strings.Contains(dom, "<img"), "the model became an element"))
	must(t, c.api(t).Delete(t.Context(), drive))
}
