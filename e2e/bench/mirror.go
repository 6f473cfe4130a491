package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const lvol = "store/volume"

// mirror is a raid1 of one local thin lvol and two that other targets serve over NVMe/TCP.
// The gateway polls on the first CPU; the replicas sleep, and wake on either.
func (b *bench) mirror(ctx context.Context, use func(client) error) error {
	var attach []call
	members := []string{lvol}
	for n := 1; n < copies; n++ {
		name := fmt.Sprint("replica", n)
		replica, stop, err := b.startTarget(ctx, name, b.cpus[:], lvol, nil, "--interrupt-mode")
		if err != nil {
			return err
		}
		defer stop()
		attach, members = append(attach, replica.attach(name)), append(members, name+"n1")
	}
	raid := call{"bdev_raid_create", params{"name": "mirror", "raid_level": "raid1", "base_bdevs": members}}
	return b.gateway(ctx, "mirror", append(attach, raid), use)
}

// bare is the mirror's gateway with its own lvol alone.
func (b *bench) bare(ctx context.Context, use func(client) error) error {
	return b.gateway(ctx, lvol, nil, use)
}

func (b *bench) gateway(ctx context.Context, bdev string, calls []call, use func(client) error) error {
	at, stop, err := b.startTarget(ctx, "gateway", b.cpus[:1], bdev, calls)
	if err != nil {
		return err
	}
	defer stop()
	to, err := b.nvmeClient(at.attach("volume"))
	if err != nil {
		return err
	}
	if err := b.prime(ctx, to, usualData); err != nil {
		return err
	}
	return use(to)
}

// startTarget makes the lvol on a new file, runs the calls, and exports the bdev.
func (b *bench) startTarget(ctx context.Context, name string, cpus []int, bdev string, calls []call, flags ...string) (path, func(), error) {
	drive := filepath.Join(b.dir, name+".img")
	port, err := freePort()
	if err != nil {
		return path{}, nil, err
	}
	at := path{nqn: "nqn.2026-12.io.orlop:" + name, hostNQN: "nqn.2026-12.io.orlop:bench", address: "127.0.0.1", port: port}
	calls = append([]call{
		{"bdev_aio_create", params{"name": "drive", "filename": drive, "block_size": 512}},
		{"bdev_lvol_create_lvstore", params{"bdev_name": "drive", "lvs_name": "store", "clear_method": "none"}},
		{"bdev_lvol_create", params{"lvs_name": "store", "lvol_name": "volume", "size_in_mib": volumeMiB, "thin_provision": true}},
	}, calls...)
	config, err := b.writeConfig(name, append(calls,
		// The same settings as the engine's. Over loopback, zero-copy sends gain nothing.
		call{"sock_impl_set_options", params{"impl_name": "posix", "enable_zerocopy_send_server": false}},
		call{"nvmf_create_transport", params{"trtype": "tcp", "in_capsule_data_size": 8192, "max_io_size": 128 << 10}},
		call{"nvmf_create_subsystem", params{"nqn": at.nqn, "allow_any_host": true}},
		call{"nvmf_subsystem_add_ns", params{"nqn": at.nqn, "namespace": params{"bdev_name": bdev}}},
		call{"nvmf_subsystem_add_listener", params{"nqn": at.nqn, "listen_address": params{
			"trtype": "tcp", "adrfam": "ipv4", "traddr": at.address, "trsvcid": at.port,
		}}},
	)...)
	if err := errors.Join(err, sparseFile(drive, volumeMiB+64)); err != nil {
		return path{}, nil, err
	}
	stop, err := b.server(ctx, name, port, b.command(ctx, cpus, append([]string{
		filepath.Join(b.spdk, "build/bin/nvmf_tgt"), "--json", config, "--no-rpc-server", "--lcores", "0@(" + cpuList(cpus) + ")",
		"--no-huge", "-s", "1024", "--no-pci", "--disable-cpumask-locks", "--num-trace-entries", "0",
	}, flags...)...))
	return at, func() {
		stop()
		_ = os.Remove(drive)
	}, err
}
