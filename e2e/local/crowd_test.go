package local_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

var apiWrite = regexp.MustCompile(`(?m)^apiserver_request_total\{.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)

// apiWrites counts everyone's, the API server's own included.
func (c *cluster) apiWrites(t *testing.T) (count float64) {
	t.Helper()
	metrics, err := kubernetes.NewForConfigOrDie(c.restConfig(t)).RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	must(t, err)
	for _, match := range apiWrite.FindAllSubmatch(metrics, -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		must(t, err)
		count += value
	}
	return count
}

func TestScaleThousandVolumes(t *testing.T) {
	const count, connected = 1000, 200
	c := newCluster(t, memoryDir(t)).up(t, smallDrives...)
	controller, api := csi.NewControllerClient(c.csi(t)), c.api(t)
	var hundreds []time.Duration
	for first := 0; first < count; first += 100 {
		began := time.Now()
		for i := range 100 {
			_, err := controller.CreateVolume(t.Context(), createRequest(fmt.Sprint("volume-", first+i), gib))
			must(t, err)
		}
		hundreds = append(hundreds, time.Since(began).Round(time.Millisecond))
	}
	t.Logf("each hundred volumes, one by one, took %v", hundreds)
	if hundreds[len(hundreds)-1] >= 2*hundreds[0] {
		t.Error("the last took twice as long as the first")
	}

	// Every volume has a connection to every node, as a kernel would make.
	pattern := c.anyPathVolume(t, "volume-0", "1Gi")
	must(t, inParallel(connected, 32, func(i int) error {
		_, err := controller.ControllerPublishVolume(t.Context(), &csi.ControllerPublishVolumeRequest{
			VolumeId: fmt.Sprint("volume-", i), NodeId: "test-host", VolumeCapability: createRequest("", 0).GetVolumeCapabilities()[0],
		})
		return err
	}))
	hosts := make([][]disk, connected)
	for i := range hosts {
		volume := &v1alpha1.Volume{}
		eventually(t, func() error {
			must(t, api.Get(t.Context(), client.ObjectKey{Name: fmt.Sprint("volume-", i)}, volume))
			if slices.ContainsFunc(volume.Status.Attachments[0].Paths, func(path v1alpha1.Path) bool { return !path.Exported }) {
				return fmt.Errorf("%s is not exported everywhere", volume.Name)
			}
			return nil
		})
		pattern.NQN = volume.Spec.Attachments[0].NQN
		hosts[i] = pattern.connectAll(t)
	}
	must(t, inParallel(connected, connected, func(i int) error { return write(hosts[i][i%3], 0, randomBytes(byte(i), mib)) }))
	for i := range hosts {
		must(t, expect(0, randomBytes(byte(i), mib), hosts[i][(i+1)%3]))
	}
	c.checkPeakMemory(t, gib, 1, 2, 3)

	for i := range hosts {
		c.awaitUsage(t, &v1alpha1.Volume{}, fmt.Sprint("volume-", i), mib)
	}
	const window = 40 * time.Second
	before := c.apiWrites(t)
	time.Sleep(window)
	writes := c.apiWrites(t) - before
	t.Logf("idle, the API took %.0f writes in %v", writes, window)
	if before < count || writes >= window.Seconds() {
		t.Error("that is not under one a second")
	}
}

// TestScaleFairness has one volume at depth 256 and another at depth 1, with the same commands through one node.
func TestScaleFairness(t *testing.T) {
	const size, depth, period = 256 * mib, 256, 4 * time.Second
	c := newCluster(t, memoryDir(t)).up(t, "--cache", "512Mi", "--capacity", "1Gi")
	options := c.volume(t, "busy", "256Mi").options(1)
	options.Depth = depth
	busy, err := nvmehost.Connect(options)
	must(t, err)
	defer busy.Close()
	quiet := c.volume(t, "quiet", "256Mi").connect(t, 1)
	must(t, newModel(size).fill(busy))
	must(t, newModel(size).fill(quiet))
	for _, reads := range []int{100, 70, 0} {
		c.usage(t)
		began := time.Now()
		run := func(host disk, note func(time.Duration)) error {
			random := newRandom()
			for data := randomBytes(byte(random.Uint32()), 8*kib); time.Since(began) < period; {
				command, start := host.Read, time.Now()
				if random.IntN(100) >= reads {
					command = host.Write
					data[0], data[1], data[blockSize] = byte(random.Uint32()), byte(random.Uint32()), data[blockSize]+1
				}
				if err := command(random.Int64N(size/(8*kib))*8*kib, data); err != nil {
					return err
				}
				note(time.Since(start))
			}
			return nil
		}
		var count, total atomic.Int64
		var latencies []time.Duration
		var both errgroup.Group
		for range depth {
			both.Go(func() error { return run(busy, func(took time.Duration) { count.Add(1); total.Add(int64(took)) }) })
		}
		both.Go(func() error { return run(quiet, func(took time.Duration) { latencies = append(latencies, took) }) })
		must(t, both.Wait())
		slices.Sort(latencies)
		mean, p99 := time.Duration(total.Load()/count.Load()), latencies[len(latencies)*99/100]
		t.Logf("%d%% reads: the busy volume has %.0f IOPS and a mean of %v; the quiet one has a median of %v and a p99 of %v, or %.2f of that mean",
			reads, float64(count.Load())/period.Seconds(), mean, median(latencies), p99, float64(p99)/float64(mean))
		if p99 >= mean/2 {
			t.Error("that is not under half")
		}
	}
}
