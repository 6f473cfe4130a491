package engine_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"orlop.io/orlop/node-agent/enginepb"
)

var newImages = flag.String("write-images", "", "adds testdata/NAME.tar.gz, with drives in this build's format. Never replace one.")

const (
	block      = 4096
	usedBlocks = 1024
	// Drives of an older one are converted when they are opened.
	newestFormat = 2
)

// stroke is a write of blocks that follow from their numbers and the seed, or with seed 0 a trim.
type stroke struct{ seed, first, count int }

// What each volume of the images was given: before a snapshot of "fast", after it, and just before the engine was killed.
// The clone starts from that snapshot. None of this may change.
var strokes = map[string][3][]stroke{
	"fast":  {{{1, 0, 900}}, {{2, 100, 300}, {0, 500, 280}}, {{3, 90, 20}, {0, 0, 4}}},
	"dense": {{{1, 0, 400}}, {{4, 300, 200}}, {{5, 0, 8}}},
	"none":  {{{6, 1000, 24}}, nil, nil},
	"clone": {nil, {{7, 250, 100}, {0, 800, 50}}, {{8, 1, 2}}},
}

func (s stroke) bytes() (data []byte) {
	for number := s.first; number < s.first+s.count; number++ {
		one := make([]byte, block)
		switch {
		case s.seed == 0 || number%29 == 0:
		case number%97 == 1:
			_, _ = rand.NewChaCha8([32]byte{byte(s.seed), byte(number / 97)}).Read(one)
		default:
			copy(one, bytes.Repeat(fmt.Appendf(nil, "seed %d, block %d. ", s.seed, number%700), block))
		}
		data = append(data, one...)
	}
	return data
}

func imageEngine(t *testing.T) *engine {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	e.open.Drives = nil
	for i, role := range []enginepb.Role{enginepb.Role_ROLE_CACHE, enginepb.Role_ROLE_CAPACITY, enginepb.Role_ROLE_CAPACITY} {
		e.open.Drives = append(e.open.Drives, &enginepb.DriveSpec{Path: filepath.Join(e.dir, fmt.Sprint(i, ".img")), Role: role})
	}
	return e
}

func run(t *testing.T, words ...string) string {
	t.Helper()
	output, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v: %s", words, err, output)
	}
	return string(output)
}

func writeImages(t *testing.T, path string) {
	e := imageEngine(t)
	for _, drive := range e.open.Drives {
		run(t, "truncate", "--size=256M", drive.Path)
		drive.Blank = true
	}
	e.serve()
	own := []uint64{e.store}
	catalog := &enginepb.Catalog{
		Peers: []*enginepb.Peer{{Store: e.store, Node: e.open.Node, Address: e.open.PeerListen}},
		Maps:  []*enginepb.ShardMap{{Id: 1, Version: 1, Active: own}}, Plans: []*enginepb.Plan{{Map: 1, Version: 1, MinCopies: 1, FailureTimeoutMs: 3000}},
	}
	for range 16 {
		catalog.Maps[0].Shards = append(catalog.Maps[0].Shards, &enginepb.Shard{Epoch: 1, Primary: e.store, InSync: own})
		catalog.Plans[0].Shards = append(catalog.Plans[0].Shards, &enginepb.Homes{Stores: own})
	}
	add := func(name string, compression enginepb.Compression, origin *enginepb.Origin) {
		volume := &enginepb.Volume{
			Id: uint64(256 + len(catalog.Volumes)), Revision: 1, Name: name, Uuid: uuid.NewString(), SizeBytes: usedBlocks * block, SectorSize: 512,
			Map: 1, Compression: compression, Origin: origin, Snapshot: origin.GetCut(),
		}
		if !volume.Snapshot {
			volume.AttachEpoch = 1
			volume.Attachments = []*enginepb.Attachment{{Epoch: 1, Nqn: e.options(volume).NQN, HostNqn: hostNQN, Gateways: []string{e.open.Node}, AnyPath: true}}
		}
		catalog.Volumes = append(catalog.Volumes, volume)
		e.apply(catalog)
		eventually(t, "it is taken", func() bool { return origin == nil || e.status().Volumes[len(catalog.Volumes)-1].Taken })
	}
	for number, name := range []string{"fast", "none", "dense"} {
		add(name, enginepb.Compression(number), nil)
	}
	for phase := range 3 {
		if phase == 1 {
			add("snapshot", 0, &enginepb.Origin{Volume: 256, Cut: true})
			add("clone", 0, &enginepb.Origin{Volume: 256})
			add("restored", 0, &enginepb.Origin{Volume: 256})
		}
		_, err := e.Destage(t.Context())
		must(t, err)
		eventually(t, "the log is empty", func() bool { return e.status().BacklogBytes == 0 })
		for _, volume := range catalog.Volumes {
			for _, s := range strokes[volume.Name][phase] {
				if host := e.connect(volume); s.seed == 0 {
					must(t, host.Deallocate(int64(s.first)*block, int64(s.count)*block))
				} else {
					must(t, host.Write(int64(s.first)*block, s.bytes()))
				}
			}
		}
	}
	if e.status().BacklogBytes == 0 {
		t.Fatal("the write log has nothing to replay")
	}
	e.kill()
	run(t, "tar", "--sparse", "--owner=0", "--group=0", "-czf", path, "-C", e.dir, "0.img", "1.img", "2.img")
}

func TestDrivesOfEveryFormatOpenWhole(t *testing.T) {
	if *newImages != "" {
		writeImages(t, filepath.Join("testdata", *newImages+".tar.gz"))
	}
	archives, _ := filepath.Glob("testdata/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("there are no images")
	}
	for _, archive := range archives {
		e := imageEngine(t)
		run(t, "tar", "-xzf", archive, "-C", e.dir)
		e.serve()
		catalog, err := e.Catalog(t.Context())
		must(t, err)
		e.apply(catalog)
		for _, drive := range e.open.Drives {
			if label, err := e.Probe(t.Context(), drive.Path); err != nil || label.GetFormatVersion() != newestFormat {
				t.Errorf("once %s is open, a drive has the label %v, error %v", archive, label, err)
			}
		}
		checked := 0
		for _, volume := range catalog.Volumes {
			if volume.Snapshot {
				continue
			}
			want, phases := make([]byte, usedBlocks*block), strokes[volume.Name]
			if volume.Origin != nil {
				phases[0] = strokes["fast"][0]
			}
			for _, s := range slices.Concat(phases[:]...) {
				copy(want[s.first*block:], s.bytes())
			}
			must(t, expect(e.connect(volume), 0, want))
			checked++
		}
		_, err = e.Scrub(t.Context(), &enginepb.Scrub{Number: 1, BytesPerSecond: 1 << 30})
		must(t, err)
		eventually(t, "the scrub ends", func() bool { return e.status().Scrub.Number == 1 && e.status().Scrub.Percent == 100 })
		if checked != 5 || e.status().Pool.DamagedBlocks > 0 {
			t.Errorf("%s has %d volumes, and %v", archive, checked, e.status().Pool)
		}
	}
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	e := imageEngine(t)
	run(t, "tar", "-xzf", "testdata/format-1.tar.gz", "-C", e.dir)
	sums := []string{"cksum"}
	for _, drive := range e.open.Drives {
		drive.Blank, sums = true, append(sums, drive.Path)
	}
	file, err := os.OpenFile(sums[2], os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte{200}, int64(len("ORLOPDRV")))
	must(t, errors.Join(err, file.Close()))
	before := run(t, sums...)
	if status := e.tryOpen(); status.State != enginepb.State_STATE_FAILED || !strings.Contains(status.Error, "200") || run(t, sums...) != before {
		t.Errorf("the drives changed, or the status is %v", status)
	}
}
