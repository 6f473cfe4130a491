package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"
)

const cephConfig = "ceph.conf"

// Authentication and debug logs are off, which only makes it faster.
const cephSettings = `[global]
fsid = %[1]s
mon host = v2:127.0.0.1:%[2]s
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
run dir = %[3]s
crash dir = %[3]s
mon data = %[3]s/mon
osd data = %[3]s/osd$id
admin socket = ""
log to file = false
mon cluster log to file = false
mon data avail crit = 0
osd crush chooseleaf type = 0
osd pool default pg autoscale mode = off
osd memory target = 1073741824
bluestore block size = %[4]d
bluestore debug enforce settings = ssd
debug ms = 0/0
debug osd = 0/0
debug bluestore = 0/0
debug bluefs = 0/0
debug bdev = 0/0
debug rocksdb = 0/0
debug rbd = 0/0
`

// ceph is one monitor and three BlueStore OSDs. They and the client are free to use both CPUs.
func (b *bench) ceph(ctx context.Context, use func(client) error) (err error) {
	dir, fsid := filepath.Join(b.dir, "ceph"), uuid.NewString()
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	port, err := freePort()
	if err != nil {
		return err
	}
	settings := fmt.Appendf(nil, cephSettings, fsid, port, dir, (volumeMiB+1536)<<20)
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(b.dir, cephConfig), settings, 0o600)); err != nil {
		return err
	}
	setUp := func(programs ...[]string) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		for _, program := range programs {
			if _, err := output(b.command(ctx, b.cpus[:], program...)); err != nil {
				return err
			}
		}
		return nil
	}

	monmap := filepath.Join(dir, "monmap")
	if err := setUp([]string{"monmaptool", "--create", "--fsid", fsid, "--addv", "a", "[v2:127.0.0.1:" + port + "]", monmap},
		[]string{"ceph-mon", "--mkfs", "-i", "a", "--monmap", monmap}); err != nil {
		return err
	}
	stop, err := b.server(ctx, "mon", port, b.command(ctx, b.cpus[:], "ceph-mon", "-f", "-i", "a", "--public-addr", "v2:127.0.0.1:"+port))
	if err != nil {
		return err
	}
	defer stop()
	for n := range copies {
		id, own := fmt.Sprint(n), uuid.NewString()
		if err := setUp([]string{"mkdir", filepath.Join(dir, "osd"+id)}, []string{"ceph", "osd", "new", own, id},
			[]string{"ceph-osd", "-i", id, "--mkfs", "--osd-uuid", own}); err != nil {
			return err
		}
		stop, err := b.server(ctx, "osd"+id, "", b.command(ctx, b.cpus[:], "ceph-osd", "-f", "-i", id))
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := setUp([]string{"ceph", "osd", "pool", "create", "rbd", "64", "64", "replicated", "--size", fmt.Sprint(copies)},
		[]string{"rbd", "pool", "init", "rbd"}, []string{"rbd", "create", "--size", fmt.Sprint(volumeMiB, "M"), "volume"}); err != nil {
		return err
	}
	// With its cache on, RBD would acknowledge writes that no copy has.
	to := client{b.cpus[:], []string{"CEPH_ARGS=--rbd-cache=false"}, []string{"--ioengine=rbd", "--pool=rbd", "--rbdname=volume"}}
	if _, err := b.fio(ctx, to, usualData, "--rw=write", "--bs=1m", "--iodepth=16"); err != nil {
		return err
	}
	return use(to)
}
