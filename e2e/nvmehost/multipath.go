package nvmehost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// patience bounds a command's retries, so that a test fails where Linux would wait for ever.
const patience = time.Minute

// ErrDuplicateID is for a new path whose controller has the id of another.
var ErrDuplicateID = errors.New("duplicate controller id")

// Multipath is one namespace behind several controllers. It keeps to one path while ANA allows that,
// and holds or retries a command that a path cannot serve. Any number of goroutines may use it.
//
// It never polls the ANA log, so a target that fails to announce a change stalls it.
type Multipath struct {
	Identity
	closed context.Context
	close  context.CancelFunc

	mu      sync.Mutex
	paths   []*path
	current *path
	// Closed and replaced whenever a path changes.
	changed chan struct{}
}

// ConnectMultipath connects the paths in order. One is enough: it keeps trying the others.
func ConnectMultipath(paths ...Options) (*Multipath, error) {
	m := &Multipath{changed: make(chan struct{})}
	m.closed, m.close = context.WithCancel(context.Background())
	var connected []*Controller
	failures := []error{ErrNoPath}
	for _, options := range paths {
		c, err := Connect(options)
		if err == nil {
			m.Identity = c.Identity
		}
		connected, failures = append(connected, c), append(failures, err)
		m.paths = append(m.paths, m.newPath(options))
	}
	if m.Size == 0 {
		m.close()
		return nil, errors.Join(failures...)
	}
	for i, p := range m.paths {
		go m.maintain(p, connected[i])
	}
	return m, nil
}

// AddPath connects one more path. Like Linux, it refuses a controller that has the id of another, even of one that is lost.
func (m *Multipath) AddPath(options Options) error {
	c, err := Connect(options)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(m.paths, func(p *path) bool { return p.id == c.ControllerID }) {
		c.Close()
		return fmt.Errorf("%w: %d, at %s", ErrDuplicateID, c.ControllerID, options.Address)
	}
	p := m.newPath(options)
	p.id, m.paths = c.ControllerID, append(m.paths, p)
	go m.maintain(p, c)
	return nil
}

// RemovePath drops the path to an address. Its commands in flight are retried on the others.
func (m *Multipath) RemovePath(address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.IndexFunc(m.paths, func(p *path) bool { return p.options.Address == address }); i >= 0 {
		m.paths[i].remove()
		m.paths = slices.Delete(m.paths, i, i+1)
	}
}

// Addresses are those of the paths, in the order of States.
func (m *Multipath) Addresses() (addresses []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.paths {
		addresses = append(addresses, p.options.Address)
	}
	return addresses
}

// Close drops every path. Commands in flight get ErrDisconnected.
func (m *Multipath) Close() {
	m.close()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.paths {
		if p.controller != nil {
			p.controller.Close()
		}
	}
}

// States has what the host knows of each path: zero for one that is not connected.
func (m *Multipath) States() (states []ANAState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.paths {
		states = append(states, p.state)
	}
	return states
}

// Read is as for a Controller.
func (m *Multipath) Read(offset int64, data []byte) error {
	return m.retry(func(c *Controller) error { return c.Read(offset, data) })
}

// Write is as for a Controller.
func (m *Multipath) Write(offset int64, data []byte) error {
	return m.retry(func(c *Controller) error { return c.Write(offset, data) })
}

// WriteZeroes is as for a Controller.
func (m *Multipath) WriteZeroes(offset, length int64) error {
	return m.retry(func(c *Controller) error { return c.WriteZeroes(offset, length) })
}

// Deallocate is as for a Controller.
func (m *Multipath) Deallocate(offset, length int64) error {
	return m.retry(func(c *Controller) error { return c.Deallocate(offset, length) })
}

// Flush is as for a Controller.
func (m *Multipath) Flush() error { return m.retry((*Controller).Flush) }

func (m *Multipath) retry(send func(*Controller) error) (err error) {
	giveUp := time.NewTimer(patience)
	defer giveUp.Stop()
	for {
		p, c, changed := m.choose()
		var again <-chan time.Time
		if c != nil {
			if err = send(c); !Retryable(err) && !errors.Is(err, ErrTimeout) {
				return err
			}
			if errors.Is(err, PathLost) || errors.Is(err, PathInaccessible) || errors.Is(err, PathInTransition) {
				m.doubt(p, c)
			}
			again = time.After(time.Millisecond)
		}
		select {
		case <-again:
		case <-changed:
		case <-m.closed.Done():
			return ErrDisconnected
		case <-giveUp.C:
			return errors.Join(fmt.Errorf("%w in %v; their ANA states are %v", ErrNoPath, patience, m.States()), err)
		}
	}
}

// choose returns no controller when none serves.
func (m *Multipath) choose() (*path, *Controller, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, state := range []ANAState{Optimized, NonOptimized} {
		serves := func(p *path) bool { return p.state == state && !p.doubted }
		if i := slices.IndexFunc(m.paths, serves); i >= 0 {
			if !slices.Contains(m.paths, m.current) || !serves(m.current) {
				m.current = m.paths[i]
			}
			return m.current, m.current.controller, m.changed
		}
	}
	return nil, nil, m.changed
}
