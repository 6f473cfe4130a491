package nvmehost

import (
	"context"
	"time"
)

// reconnectDelay is what the CSI driver gives Linux.
const reconnectDelay = time.Second

// path is one of a Multipath's addresses.
type path struct {
	options Options
	// Asks for the ANA log to be read again.
	stale chan struct{}
	// It ends with the path, or with the host.
	removed context.Context
	remove  context.CancelFunc

	// These are under Multipath.mu.
	controller *Controller
	state      ANAState
	// That of its latest controller.
	id uint16
	// A command's status has contradicted the state.
	doubted bool
}

func (m *Multipath) newPath(options Options) *path {
	p := &path{options: options, stale: make(chan struct{}, 1)}
	p.removed, p.remove = context.WithCancel(m.closed)
	return p
}

func (p *path) reread() {
	select {
	case p.stale <- struct{}{}:
	default:
	}
}

// maintain keeps a path connected until it is removed. It starts with c, unless that is nil.
func (m *Multipath) maintain(p *path, c *Controller) {
	for {
		if c != nil {
			m.follow(p, c)
			m.set(p, nil, 0)
			c.Close()
		}
		select {
		case <-p.removed.Done():
			return
		case <-time.After(reconnectDelay):
		}
		c, _ = Connect(p.options)
	}
}

// follow tracks a controller's ANA state until either of its queues ends.
func (m *Multipath) follow(p *path, c *Controller) {
	defer context.AfterFunc(p.removed, c.Close)()
	if c.enableANAEvents() != nil {
		return
	}
	go func() {
		for c.awaitANAChange() == nil {
			p.reread()
		}
	}()
	for {
		state, err := c.ANAState()
		if err != nil {
			return
		}
		m.set(p, c, state)
		select {
		case <-p.stale:
		case <-c.admin.ended:
			return
		case <-c.io.ended:
			return
		}
	}
}

func (m *Multipath) set(p *path, c *Controller, state ANAState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.controller, p.state, p.doubted = c, state, false
	if c != nil {
		p.id = c.ControllerID
	}
	close(m.changed)
	m.changed = make(chan struct{})
}

// doubt takes a path out of use until its log has been read again.
func (m *Multipath) doubt(p *path, c *Controller) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.controller == c {
		p.doubted = true
		p.reread()
	}
}
