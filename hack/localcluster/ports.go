package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// reservations are sockets that are bound but do not listen. The kernel gives their ports to no one
// who asks for a free one, yet a server with SO_REUSEADDR can listen there. Etcd and the CSI controller
// inherit them, so a dead process's ports stay its own until the cluster is down.
type reservations struct {
	sockets []*os.File
	err     error
}

// take returns a free port. After a failure, r.err is set.
func (r *reservations) take() int {
	port, err := r.bind()
	if err != nil {
		r.err = fmt.Errorf("reserving a port on %s: %w", loopback, err)
	}
	return port
}

func (r *reservations) bind() (int, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	r.sockets = append(r.sockets, os.NewFile(uintptr(fd), "port"))
	if err := errors.Join(
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}),
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
	); err != nil {
		return 0, err
	}
	address, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return address.(*syscall.SockaddrInet4).Port, nil
}
