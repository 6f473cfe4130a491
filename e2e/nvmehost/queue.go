package nvmehost

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// command is in flight from submit until the receiver sends on done. Only the receiver does so,
// which keeps it from writing to a buffer that the caller has back.
type command struct {
	entry    entry
	out, in  []byte
	received int
	result   uint64
	done     chan error
}

// queue is one submission and completion queue pair, on its own TCP connection.
type queue struct {
	conn      net.Conn
	link      link
	inCapsule int
	timeout   time.Duration
	ids       chan uint16
	wake      chan struct{}
	ended     chan struct{}

	mu       sync.Mutex
	inFlight map[uint16]*command
	unsent   []byte
	err      error
}

func dialQueue(options Options, depth, inCapsule int) (*queue, error) {
	ctx, cancel := context.WithTimeout(context.Background(), options.Timeout)
	defer cancel()
	conn, err := options.Dial(ctx, "tcp", options.Address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDisconnected, err)
	}
	q := &queue{
		conn: conn, inCapsule: inCapsule, timeout: options.Timeout,
		ids: make(chan uint16, depth), wake: make(chan struct{}, 1), ended: make(chan struct{}),
		inFlight: map[uint16]*command{},
	}
	timer := time.AfterFunc(options.Timeout, func() { _ = q.fail(ErrTimeout) })
	defer timer.Stop()
	if q.link, err = initialize(conn); err != nil {
		return nil, q.fail(fmt.Errorf("%w: %w", ErrDisconnected, err))
	}
	for id := range depth {
		q.ids <- uint16(id)
	}
	go q.send()
	go q.receive()
	return q, nil
}

// fail ends the connection, and returns the first reason that was given.
func (q *queue) fail(err error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		q.err = err
		close(q.ended)
		_ = q.conn.Close()
	}
	return q.err
}

// run sends out or fills in, and returns the completion's first two dwords.
func (q *queue) run(e entry, out, in []byte) (uint64, error) {
	return q.runWithin(q.timeout, e, out, in)
}

func (q *queue) runWithin(timeout time.Duration, e entry, out, in []byte) (uint64, error) {
	id := <-q.ids
	defer func() { q.ids <- id }()
	c := &command{entry: e, out: out, in: in, done: make(chan error, 1)}
	if err := q.submit(id, c); err != nil {
		return 0, err
	}
	timer := time.AfterFunc(timeout, func() { _ = q.fail(ErrTimeout) })
	defer timer.Stop()
	err := <-c.done
	return c.result, err
}

func (q *queue) submit(id uint16, c *command) error {
	var data []byte
	if len(c.out) <= q.inCapsule {
		data = c.out
	}
	c.entry.describe(id, len(c.out)+len(c.in), len(data) > 0)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return q.err
	}
	q.inFlight[id] = c
	q.enqueue(pduCapsuleCmd, 0, c.entry[:], data)
	return nil
}

// enqueue needs q.mu. The queue's depth bounds what can wait.
func (q *queue) enqueue(kind, flags byte, header, data []byte) {
	q.unsent = appendPDU(q.unsent, kind, flags, header, data, q.link.align)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// send writes all that waits in one call.
func (q *queue) send() {
	var batch []byte
	for {
		select {
		case <-q.ended:
			return
		case <-q.wake:
		}
		q.mu.Lock()
		batch, q.unsent = q.unsent, batch[:0]
		q.mu.Unlock()
		if _, err := q.conn.Write(batch); err != nil {
			_ = q.fail(fmt.Errorf("%w: %w", ErrDisconnected, err))
		}
	}
}

func (q *queue) receive() {
	in := bufio.NewReaderSize(q.conn, 256<<10)
	var err error
	for err == nil {
		err = q.receivePDU(in)
	}
	var network net.Error
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &network) {
		err = fmt.Errorf("%w: %w", ErrDisconnected, err)
	}
	err = q.fail(err)
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.inFlight {
		c.done <- err
	}
	clear(q.inFlight)
}

func (q *queue) receivePDU(in *bufio.Reader) error {
	var header [shortLen]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	kind, id := header[0], le.Uint16(header[8:])
	if kind == pduC2HTermReq {
		// SPDK sends one when data arrives on a queue that it is closing. Linux then fails over.
		return fmt.Errorf("%w: the controller reported fatal error %d", ErrDisconnected, id)
	}
	if kind == pduCapsuleResp {
		id = le.Uint16(header[20:])
	}
	q.mu.Lock()
	c := q.inFlight[id]
	q.mu.Unlock()
	offset, length := int(le.Uint32(header[12:])), int(le.Uint32(header[16:]))

	switch {
	case c == nil:
	case kind == pduCapsuleResp:
		c.result = le.Uint64(header[8:])
		q.complete(id, c, Status(le.Uint16(header[22:])>>1&0x7ff))
		return nil
	case kind == pduR2T && offset+length <= len(c.out):
		q.answerR2T(header, c.out, offset, offset+length)
		return nil
	case kind == pduC2HData && offset == c.received && offset+length <= len(c.in):
		if _, err := in.Discard(int(header[3]) - shortLen); err != nil {
			return err
		}
		if _, err := io.ReadFull(in, c.in[offset:offset+length]); err != nil {
			return err
		}
		c.received += length
		if header[1]&flagSuccess != 0 {
			q.complete(id, c, 0)
		}
		return nil
	}
	return fmt.Errorf("nvme: unexpected PDU % x", header)
}

func (q *queue) answerR2T(r2t [shortLen]byte, data []byte, offset, end int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for offset < end {
		length := min(end-offset, q.link.maxData)
		var header [shortLen - commonLen]byte
		copy(header[:], r2t[8:12]) // The command's id and the transfer tag.
		le.PutUint32(header[4:], uint32(offset))
		le.PutUint32(header[8:], uint32(length))
		var flags byte
		if offset+length == end {
			flags = flagLast
		}
		q.enqueue(pduH2CData, flags, header[:], data[offset:offset+length])
		offset += length
	}
}

func (q *queue) complete(id uint16, c *command, status Status) {
	q.mu.Lock()
	delete(q.inFlight, id)
	q.mu.Unlock()
	switch {
	case status != 0:
		c.done <- status
	// An answer in authentication is as long as it needs to be.
	case c.received != len(c.in) && c.entry[0] != opFabrics:
		c.done <- fmt.Errorf("nvme: success after %d of %d bytes", c.received, len(c.in))
	default:
		c.done <- nil
	}
}
