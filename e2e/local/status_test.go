package local_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/node-agent/enginepb"
)

// awaitRows waits until the plugin's output matches each of some patterns, in which a space stands for several.
func (c *cluster) awaitRows(t *testing.T, args string, patterns ...string) (output string) {
	t.Helper()
	eventually(t, func() (err error) {
		time.Sleep(500 * time.Millisecond)
		output, err = c.orlop(strings.Fields(args)...)
		for _, pattern := range patterns {
			err = errors.Join(err, unless(regexp.MustCompile(strings.ReplaceAll(pattern, " ", " +")).MatchString(output), "%q is not in\n%s", pattern, output))
		}
		return err
	})
	t.Logf("kubectl orlop %s\n%s", args, output)
	return output
}

func lacks(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		must(t, unless(!strings.Contains(text, phrase), "%q is in\n%s", phrase, text))
	}
}

// awaitContent waits for an engine's count, to within so many bytes.
func (c *cluster) awaitContent(t *testing.T, object v1alpha1.Stored, name string, data, exclusive, within float64) (content *enginepb.Content) {
	t.Helper()
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: name}, object))
	eventually(t, func() error {
		time.Sleep(100 * time.Millisecond)
		for _, volume := range c.mustStatus(t, 1).GetVolumes() {
			if volume.GetId() == object.AsVolume().Spec.ID.Uint64() {
				content = volume.GetContent()
			}
		}
		near := math.Abs(float64(content.GetDataBytes())-data) <= within && math.Abs(float64(content.GetExclusiveBytes())-exclusive) <= within
		return unless(content != nil && near && content.GetLagSeconds() == 0, "%s has %v, not %.0f and %.0f", name, content, data, exclusive)
	})
	return content
}

func TestContentCountsWhatIsInherited(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	volume, snapshot := func() v1alpha1.Stored { return &v1alpha1.Volume{} }, &v1alpha1.Snapshot{}
	source := c.volume(t, "source", "64Mi").connect(t, 1)
	must(t, write(source, 0, randomBytes(1, 12*mib)))
	c.awaitContent(t, volume(), "source", 12*mib, 12*mib, 0)

	c.do(t, "snapshot", "source", "monday")
	must(t, write(source, 10*mib, randomBytes(2, 5*mib)))
	c.awaitContent(t, volume(), "source", 15*mib, 5*mib, 0)
	c.awaitContent(t, snapshot, "monday", 12*mib, 2*mib, 0)
	// It frees no row, so only the count can show it.
	must(t, source.Deallocate(0, mib))
	c.awaitContent(t, volume(), "source", 14*mib, 5*mib, 0)
	c.awaitContent(t, snapshot, "monday", 12*mib, 3*mib, 0)

	c.volume(t, "restored", "64Mi", "from=monday")
	c.awaitContent(t, volume(), "restored", 12*mib, 0, 0)
	source.Close()
	c.do(t, "delete", "monday")
	c.do(t, "delete", "source")
	c.awaitContent(t, volume(), "restored", 12*mib, 12*mib, 0)
	c.each(t, "kill", 1)
	c.each(t, "start", 1)
	c.awaitContent(t, volume(), "restored", 12*mib, 12*mib, 0)
}

func TestFaultALargeVolumeIsSampled(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, "--nodes", "1", "--cache", "256Mi", "--capacity", "512Mi")
	host, piece := c.volume(t, "large", "4Gi").connect(t, 1), []byte(strings.Repeat("x", pieceSize))
	fill := func(from, to int) {
		must(t, inParallel((to-from)/pieceSize, 16, func(i int) error { return host.Write(int64(from+i*pieceSize), piece) }))
	}
	fill(0, 1024*mib)
	c.do(t, "snapshot", "large", "before")
	fill(768*mib, 1280*mib)
	wantEqual(t, "sampled", c.awaitContent(t, &v1alpha1.Volume{}, "large", 1280*mib, 512*mib, 16*mib).GetSampled(), true)
	c.awaitContent(t, &v1alpha1.Snapshot{}, "before", 1024*mib, 256*mib, 16*mib)
}

func TestFaultListsFollowDataAndClaims(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	api, source := c.api(t), c.claimedVolume(t, "shop", "orders", "64Mi").connect(t, 1)
	must(t, write(source, 0, randomBytes(1, 60*mib)))
	c.do(t, "snapshot", "orders", "monday")
	must(t, write(source, 0, randomBytes(2, 4*mib)))
	c.awaitRows(t, "snapshots -n shop", "shop <none> orders healthy 64 MiB 60 MiB 4.0 MiB .* monday")
	lacks(t, c.awaitRows(t, "snapshots -n other"), "monday")

	must(t, claim(t, api, "restored", "shop", "old"))
	c.anyPathVolume(t, "restored", "64Mi", "from=monday", "csi.storage.k8s.io/pvc/namespace=shop", "csi.storage.k8s.io/pvc/name=old")
	source.Close()
	c.do(t, "delete", "orders")
	c.awaitRows(t, "snapshots", "<deleted>")
	c.do(t, "delete", "monday")
	c.awaitRows(t, "volumes", "shop old healthy 3/3 3/3 64 MiB 60 MiB 60 MiB")

	// As a retained volume is bound to another claim.
	persistent := &corev1.PersistentVolume{}
	must(t, api.Get(t.Context(), client.ObjectKey{Name: "restored"}, persistent))
	persistent.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "default", Name: "new"}
	must(t, errors.Join(api.Update(t.Context(), persistent), api.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "postgres-0"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}, Volumes: []corev1.Volume{{
			Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "new"}},
		}}},
	})))
	c.awaitRows(t, "top --interval 200ms", "default new restored 0 0 .* postgres-0")
	c.startPrometheus(t).await(t, `orlop_volume_io_bytes_total{pvc="new"} and on (volume) orlop_volume_data_bytes{pvc="new"} == 60 * 2^20`)
	engine := c.engineClient(2)
	defer engine.Close()
	// Adoption goes by this.
	eventually(t, func() error {
		catalog, err := engine.Catalog(t.Context())
		return errors.Join(err, mentions(catalog.String(), `claim_name:"new"`))
	})
}

func TestFaultStatusWithoutEvidence(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_CONTROL=1").up(t, smallDrives...)
	host, d := c.claimedVolume(t, "shop", "orders", "1Gi").connect(t, 1), c.startDashboard(t)
	must(t, write(host, 0, randomBytes(1, 8*mib)))
	c.awaitRows(t, "volumes", "orders healthy 3/3 3/3 .*1.0 GiB 8.0 MiB")
	inTurn(t, []subtest{
		{"AnAgentAnswersThroughTheAPI", func(t *testing.T) {
			node := &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}
			must(t, c.api(t).Status().Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(`{"status": {"askedAt": "2027-01-01T00:00:00Z"}}`))))
			wantEqual(t, "asked", node.Status.AskedAt.IsZero(), false)
			eventually(t, func() error {
				answered := &v1alpha1.StorageNode{}
				must(t, c.api(t).Get(t.Context(), client.ObjectKeyFromObject(node), answered))
				return unless(answered.Status.AskedAt.IsZero(), "the question stands")
			})
		}},
		{"OneAgentHangs", func(t *testing.T) {
			thaw := c.freeze(t, "node-2/agent")
			c.awaitOutput(t, "status", "is healthy", `Node "node-2": its agent has not answered`, "still reach its engine")
			c.awaitRows(t, "top nodes --interval 200ms", "node-1 0 0", "node-2 unknown")
			thaw()
			c.awaitOutput(t, "status -o yaml", "state: healthy", "problems: []")
		}},
		{"OperatorDown", func(t *testing.T) {
			c.do(t, "kill", "operator")
			lacks(t, c.awaitRows(t, "status", "is unknown", "the operator last reported", `Space: .*\(\d+s ago\)`), "Writes go on")
			c.awaitRows(t, "volumes", `orders unknown .* 8.0 MiB \(\d+s ago\)`)
			must(t, write(host, 0, randomBytes(2, 8*mib)))
			c.do(t, "start", "operator")
			c.awaitOutput(t, "status", "is healthy")
		}},
		{"AllKilled", func(t *testing.T) {
			for _, process := range []string{"/agent", "/engine"} {
				for _, node := range c.nodes() {
					c.signal(t, nodeName(node)+process, syscall.SIGKILL)
				}
			}
			lacks(t, c.awaitOutput(t, "status", "is unknown", "3 of 3 unknown", "no agent that was serving answers"), "healthy", "Writes go on")
			awaitCondition(t, c.api(t), v1alpha1.ConditionReady, metav1.ConditionUnknown)
			node := &v1alpha1.StorageNode{}
			must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: "node-1"}, node))
			wantEqual(t, "the node's state", meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady).Reason, "Silent")
			c.awaitDrives(t, "Unknown")
			c.awaitRows(t, "volumes", `orders unknown \?/3 \?/3 .* ago\)`)
			d.see(t, "unknown", "<b>unknown</b>", `node-1 <span class="state">unknown`, "read unknown", `class="faint">unknown</td>`)
			c.each(t, "start", c.nodes()...)
			c.awaitOutput(t, "status -o yaml", "state: healthy", "problems: []")
			c.awaitDrives(t, "Claimed")
		}},
		{"FullPool", func(t *testing.T) {
			c.claimedVolume(t, "shop", "quiet", "16Mi")
			host := c.anyPathVolume(t, "orders", "1Gi").connect(t, 1)
			var err error
			for i := 0; err == nil; i++ {
				piece := randomBytes(3, 4*mib)
				for at := 0; at < len(piece); at += blockSize {
					piece[at] = byte(i)
				}
				err = write(host, int64(i)*4*mib, piece)
			}
			wantError(t, err, nvmehost.CapacityExceeded)
			lacks(t, c.awaitOutput(t, "status", "is full", "Some writes fail now", "Volumes: shop/orders\n"), "Writes go on", "Full:")
			c.awaitRows(t, "volumes", "orders full", "quiet healthy")
			d.see(t, "full", `banner bad`, "<b>full</b>", `node-1 <span class="state">full`)
		}},
	})
}

func (c *cluster) awaitDrives(t *testing.T, state string) {
	t.Helper()
	eventually(t, func() error {
		time.Sleep(500 * time.Millisecond)
		var drives []struct{ State string }
		output, err := c.orlop("drives", "-o", "json")
		must(t, errors.Join(err, json.Unmarshal([]byte(output), &drives)))
		return unless(strings.Count(fmt.Sprint(drives), state) == 9, "the drives are %v", drives)
	})
}

func TestFaultTheLivingNodeIsNotBlamed(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "2"}, smallDrives...)...)
	host := c.anyPathVolume(t, "orders", "16Mi").connect(t, 1)
	c.each(t, "kill", 2)
	must(t, write(host, 0, randomBytes(1, mib)))
	c.awaitOutput(t, "status", `Node "node-2" cannot be reached`)
	c.each(t, "kill", 1)
	c.each(t, "start", 2)
	text := c.awaitOutput(t, "status", "is unavailable", `Node "node-1" cannot be reached from node "node-2"`, `Node "node-2" runs`)
	lacks(t, text, `Node "node-2" cannot be reached`, `Node "node-2" is down`)
	awaitCondition(t, c.api(t), v1alpha1.ConditionReady, metav1.ConditionFalse, "node-1")
	c.startDashboard(t).await(t, `node-1 <span class="state">down`, `node-2 <span class="state">waiting`)
}
