package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	fewVolumes = 10
	// As many calls as a sidecar might have under way.
	callsAtOnce = 32
	// Calls are short, so each run repeats them.
	callsInARun = 3
	testHost    = "test-host"
)

var rawBlock = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// step is something that a user waits for. A run takes the steps in order.
type step struct {
	title string
	do    func(run int) error
}

// waits times CSI's calls, the CLI and the dashboard, beside few volumes and beside many.
func (b *bench) waits(ctx context.Context, t *sheet) error {
	return b.withCluster(ctx, usualShape, func() error {
		connection, err := grpc.NewClient("unix:"+b.clusterFile("control", "csi.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer func() { _ = connection.Close() }()
		controller, made := csi.NewControllerClient(connection), 0
		for _, count := range []int{fewVolumes, b.volumes} {
			column := fmt.Sprint(count, " volumes")
			took, err := seconds(func() error { return createMany(ctx, controller, made, count) })
			if err != nil {
				return err
			}
			t.add(fmt.Sprintf("Making those, %d at a time, for each", callsAtOnce), column, took/float64(count-made))
			made = count
			if err := timeSteps(t, column, callsInARun*b.runs, csiSteps(ctx, controller, count)); err != nil {
				return err
			}
			if err := timeSteps(t, column, b.runs, b.cliSteps(ctx)); err != nil {
				return err
			}
			if err := b.timeDashboard(ctx, t, column); err != nil {
				return err
			}
		}
		return nil
	})
}

func timeSteps(t *sheet, column string, runs int, steps []step) error {
	times := make([][]float64, len(steps))
	for run := range runs {
		for i, s := range steps {
			took, err := seconds(func() error { return s.do(run) })
			if err != nil {
				return fmt.Errorf("%s: %w", s.title, err)
			}
			times[i] = append(times[i], took)
		}
	}
	for i, s := range steps {
		t.add(s.title, column, median(times[i]))
	}
	return nil
}

func create(ctx context.Context, controller csi.ControllerClient, name string, source *csi.VolumeContentSource) error {
	return errorOf(controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 30},
		VolumeCapabilities: []*csi.VolumeCapability{rawBlock}, VolumeContentSource: source,
	}))
}

func errorOf[T any](_ T, err error) error { return err }

func createMany(ctx context.Context, controller csi.ControllerClient, first, end int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for n := first; n < end; n++ {
		group.Go(func() error { return create(ctx, controller, fmt.Sprint("volume-", n), nil) })
	}
	return group.Wait()
}

// csiSteps are a volume's life. They leave nothing behind.
func csiSteps(ctx context.Context, controller csi.ControllerClient, count int) []step {
	id := func(kind string, run int) string { return fmt.Sprintf("%s-%d-%d", kind, count, run) }
	remove := func(kind string) func(int) error {
		return func(run int) error {
			return errorOf(controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id(kind, run)}))
		}
	}
	return []step{
		{"Create", func(run int) error { return create(ctx, controller, id("timed", run), nil) }},
		{"Attach", func(run int) error {
			return errorOf(controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
				VolumeId: id("timed", run), NodeId: testHost, VolumeCapability: rawBlock,
			}))
		}},
		{"Snapshot", func(run int) error {
			answer, err := controller.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: id("snapshot", run), SourceVolumeId: id("timed", run)})
			return errors.Join(err, unless(answer.GetSnapshot().GetReadyToUse(), "it is not ready"))
		}},
		{"Clone", func(run int) error {
			source := &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id("timed", run)}}
			return create(ctx, controller, id("clone", run), &csi.VolumeContentSource{Type: source})
		}},
		{"Grow", func(run int) error {
			return errorOf(controller.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
				VolumeId: id("timed", run), CapacityRange: &csi.CapacityRange{RequiredBytes: 2 << 30}, VolumeCapability: rawBlock,
			}))
		}},
		{"Detach", func(run int) error {
			return errorOf(controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id("timed", run), NodeId: testHost}))
		}},
		{"Delete the clone", remove("clone")},
		{"Delete the snapshot", func(run int) error {
			return errorOf(controller.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id("snapshot", run)}))
		}},
		{"Delete the volume", remove("timed")},
	}
}

// cliSteps leave out the commands that need kubelet, and those that wait for a job.
func (b *bench) cliSteps(ctx context.Context) (steps []step) {
	for _, line := range []string{"status", "volumes", "snapshots", "drives", "top --interval 1s"} {
		steps = append(steps, step{"`" + line + "`", func(int) error { return errorOf(output(b.cli(ctx, strings.Fields(line)...))) }})
	}
	return append(steps, step{"`support-bundle`", func(int) error {
		file := filepath.Join(b.dir, "bundle.tar.gz")
		return errors.Join(errorOf(output(b.cli(ctx, "support-bundle", file))), os.Remove(file))
	}})
}

func (b *bench) timeDashboard(ctx context.Context, t *sheet, column string) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	stop := func() {}
	defer func() { stop() }()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:"+port, nil)
	if err != nil {
		return err
	}
	load := func(int) error {
		answer, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		return errors.Join(errorOf(io.Copy(io.Discard, answer.Body)), answer.Body.Close(),
			unless(answer.StatusCode == http.StatusOK, "it answered %s", answer.Status))
	}
	start := func(run int) error {
		stop()
		started, err := b.server(ctx, "dashboard", port, b.cli(ctx, "dashboard", "--port", port))
		if err != nil {
			return err
		}
		stop = started
		return load(run)
	}
	return timeSteps(t, column, b.runs, []step{{"`dashboard`, to its first page", start}, {"Its next page", load}})
}
