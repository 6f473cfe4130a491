// Package nvmehost is an NVMe/TCP host for tests. It needs no kernel driver. A Controller never
// retries or reconnects, so a test sees exactly what the target did. A Multipath does as Linux does.
package nvmehost

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/google/uuid"
)

const (
	opGetLogPage  = 0x02
	opIdentify    = 0x06
	opSetFeatures = 0x09
	opAsyncEvent  = 0x0c
	opKeepAlive   = 0x18
	opFabrics     = 0x7f

	fabricsPropertySet = 0
	fabricsConnect     = 1
	fabricsPropertyGet = 4

	propertyCAP  = 0x00
	propertyCC   = 0x14
	propertyCSTS = 0x1c

	adminQueueSize = 32
	adminInCapsule = 8192
)

// Options says what to connect to.
type Options struct {
	// Address is host:port.
	Address string
	NQN     string
	HostNQN string
	// Key is for DH-HMAC-CHAP, in its text form. With none, the host goes on as if none was asked for.
	Key string
	// Depth bounds the commands in flight; further callers wait. The default is 127, or the target's limit.
	Depth int
	// Timeout is how long a command may take. The default is a minute.
	Timeout time.Duration
	// KeepAlive is Linux's keep_alive_tmo. By default none are sent, and the target expects none.
	KeepAlive time.Duration
	// Dial makes each connection, as from another network namespace. The default is a net.Dialer's.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Controller is a connection to a subsystem's first namespace. Any number of goroutines may use it.
type Controller struct {
	Identity
	admin, io *queue
}

// Connect makes a controller with one I/O queue.
func Connect(options Options) (*Controller, error) {
	options.Depth = cmp.Or(options.Depth, 127)
	options.Timeout = cmp.Or(options.Timeout, time.Minute)
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	c := &Controller{}
	if err := c.connect(options); err != nil {
		c.Close()
		return nil, fmt.Errorf("connecting to %s at %s: %w", options.NQN, options.Address, err)
	}
	return c, nil
}

// Close drops the connection, as a host that loses power does. Commands in flight get ErrDisconnected.
func (c *Controller) Close() {
	for _, q := range []*queue{c.io, c.admin} {
		if q != nil {
			_ = q.fail(ErrDisconnected)
		}
	}
}

func (c *Controller) connect(options Options) (err error) {
	const anyController, numberOfQueues = 0xffff, 7
	if c.admin, err = dialQueue(options, adminQueueSize-1, adminInCapsule); err != nil {
		return err
	}
	if c.ControllerID, err = c.admin.connect(options, 0, anyController); err != nil {
		return err
	}
	capabilities, err := c.admin.run(newEntry(opFabrics, fabricsPropertyGet, 1, propertyCAP), nil, nil)
	if err != nil {
		return err
	}
	if err := c.enable(options.Timeout); err != nil {
		return err
	}
	if options.KeepAlive > 0 {
		go c.admin.keepAlive(options.KeepAlive)
	}
	if err := c.identify(capabilities); err != nil {
		return err
	}
	if _, err := c.admin.run(newEntry(opSetFeatures, 0, numberOfQueues, 0), nil, nil); err != nil {
		return err
	}
	depth := min(options.Depth, int(uint16(capabilities)))
	if c.io, err = dialQueue(options, depth, c.inCapsule); err != nil {
		return err
	}
	if options.KeepAlive > 0 {
		go func() {
			<-c.admin.ended
			_ = c.io.fail(c.admin.fail(ErrDisconnected))
		}()
	}
	_, err = c.io.connect(options, 1, c.ControllerID)
	return err
}

// keepAlive has Linux's timing, so a silent target is given up after 1 to 1.5 times the timeout.
func (q *queue) keepAlive(timeout time.Duration) {
	for {
		select {
		case <-q.ended:
			return
		case <-time.After(timeout / 2):
		}
		if _, err := q.runWithin(timeout, newEntry(opKeepAlive, 0), nil, nil); err != nil {
			_ = q.fail(err)
		}
	}
}

// connect sends the fabrics Connect command, and returns the controller's id.
func (q *queue) connect(options Options, queueID, controllerID uint16) (uint16, error) {
	data := make([]byte, 1024)
	hostID := uuid.NewSHA1(uuid.NameSpaceURL, []byte(options.HostNQN))
	copy(data, hostID[:])
	le.PutUint16(data[16:], controllerID)
	copy(data[256:511], options.NQN)
	copy(data[512:767], options.HostNQN)
	var keepAlive uint32
	if queueID == 0 {
		keepAlive = uint32(options.KeepAlive.Milliseconds())
	}
	// The size counts from zero, and a queue holds one command fewer than its size.
	result, err := q.run(newEntry(opFabrics, fabricsConnect, uint32(queueID)<<16, uint32(cap(q.ids)), keepAlive), data, nil)
	if err == nil && uint32(result)>>16 != 0 && options.Key != "" {
		err = q.authenticate(options)
	}
	return uint16(result), err
}

func (c *Controller) enable(timeout time.Duration) error {
	const enabled = 1 | 6<<16 | 4<<20 // With entries of 64 and 16 bytes.
	if _, err := c.admin.run(newEntry(opFabrics, fabricsPropertySet, 0, propertyCC, enabled), nil, nil); err != nil {
		return err
	}
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		status, err := c.admin.run(newEntry(opFabrics, fabricsPropertyGet, 0, propertyCSTS), nil, nil)
		if err != nil || status&1 != 0 {
			return err
		}
	}
	return ErrTimeout
}
