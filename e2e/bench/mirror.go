package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// mirror measures a raid1 of one local thin lvol and two that other targets serve over NVMe/TCP.
// The gateway polls on the first CPU; the replicas sleep on the second, beside the client.
func (b *bench) mirror(ctx context.Context) ([]result, error) {
	progress("Starting the SPDK mirror")
	var attach []call
	members := []string{"store/volume"}
	for n := 1; n < copies; n++ {
		name := fmt.Sprint("replica", n)
		replica, stop, err := b.startTarget(ctx, name, b.cpus[1], "store/volume", nil, "--interrupt-mode")
		if err != nil {
			return nil, err
		}
		defer stop()
		attach, members = append(attach, replica.attach(name)), append(members, name+"n1")
	}
	raid := call{"bdev_raid_create", params{"name": "mirror", "raid_level": "raid1", "base_bdevs": members}}
	gateway, stop, err := b.startTarget(ctx, "gateway", b.cpus[0], "mirror", append(attach, raid))
	if err != nil {
		return nil, err
	}
	defer stop()

	progress("Priming its volume")
	if err := b.prime(ctx, gateway); err != nil {
		return nil, err
	}
	return b.measure(ctx, gateway)
}

// startTarget makes the lvol store/volume on a new file, runs the calls, and exports the bdev.
func (b *bench) startTarget(ctx context.Context, name string, cpu int, bdev string, calls []call, flags ...string) (path, func(), error) {
	drive, logFile := filepath.Join(b.dir, name+".img"), filepath.Join(b.dir, name+".log")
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
		// The same sizes as the engine's.
		call{"nvmf_create_transport", params{"trtype": "tcp", "in_capsule_data_size": 8192, "max_io_size": 128 << 10}},
		call{"nvmf_create_subsystem", params{"nqn": at.nqn, "allow_any_host": true}},
		call{"nvmf_subsystem_add_ns", params{"nqn": at.nqn, "namespace": params{"bdev_name": bdev}}},
		call{"nvmf_subsystem_add_listener", params{"nqn": at.nqn, "listen_address": params{
			"trtype": "tcp", "adrfam": "ipv4", "traddr": at.address, "trsvcid": at.port,
		}}},
	)...)
	if err := errors.Join(err, os.WriteFile(drive, nil, 0o600), os.Truncate(drive, (volumeMiB+64)<<20)); err != nil {
		return path{}, nil, err
	}
	log, err := os.Create(logFile)
	if err != nil {
		return path{}, nil, err
	}
	command := b.command(ctx, []int{cpu}, append([]string{
		filepath.Join(b.spdk, "build/bin/nvmf_tgt"), "--json", config, "--no-rpc-server", "--lcores", fmt.Sprint("0@", cpu),
		"--no-huge", "-s", "1024", "--no-pci", "--disable-cpumask-locks", "--num-trace-entries", "0",
	}, flags...)...)
	command.Stdout, command.Stderr = log, log
	if err := errors.Join(command.Start(), log.Close()); err != nil {
		return path{}, nil, err
	}
	stop := func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		_ = os.Remove(drive)
	}
	if err := awaitListener(ctx, at); err != nil {
		stop()
		text, _ := os.ReadFile(logFile)
		return path{}, nil, fmt.Errorf("%s did not start: %w\n%s", name, err, text)
	}
	return at, stop, nil
}

func freePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}

func awaitListener(ctx context.Context, at path) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for ctx.Err() == nil {
		if connection, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(at.address, at.port)); err == nil {
			return connection.Close()
		}
		time.Sleep(100 * time.Millisecond)
	}
	return ctx.Err()
}
