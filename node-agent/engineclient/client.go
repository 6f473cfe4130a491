// Package engineclient calls an engine over its Unix socket.
package engineclient

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"orlop.io/orlop/node-agent/enginepb"
)

const maxMessageBytes = 16 << 20

// Timeout is how long to wait for an engine. It is long, because one that stalls under load is not down.
const Timeout = 15 * time.Second

// Client is safe for concurrent use. Each call has its own connection, so a slow call delays no
// other and an engine's restart needs no handling.
type Client struct {
	socket string
	// Zero leaves the limit to the caller's context.
	timeout time.Duration
}

// New returns a client for the engine at this socket, which need not run yet.
func New(socket string) *Client { return &Client{socket: socket} }

// WithTimeout returns a client that gives up each call after Timeout.
func (c *Client) WithTimeout() *Client { return &Client{socket: c.socket, timeout: Timeout} }

// RefusedError is an engine's answer that it will not do what was asked. Any other error from a
// Client means that no answer came.
type RefusedError struct {
	Message string
}

func (e *RefusedError) Error() string { return e.Message }

// Probe reads a drive's label. It is nil when the drive is not Orlop's.
func (c *Client) Probe(ctx context.Context, path string) (*enginepb.DriveLabel, error) {
	response, err := c.Call(ctx, &enginepb.Request{Call: &enginepb.Request_Probe{Probe: &enginepb.Probe{Path: path}}})
	if err != nil {
		return nil, err
	}
	if response.GetProbed() == nil {
		return nil, errors.New("the engine did not answer a probe with its result")
	}
	return response.GetProbed().GetLabel(), nil
}

// Open starts opening or making the store. Later statuses say how it went.
func (c *Client) Open(ctx context.Context, open *enginepb.Open) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Open{Open: open}})
}

// Apply merges into the engine's catalog.
func (c *Client) Apply(ctx context.Context, catalog *enginepb.Catalog) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Apply{Apply: catalog}})
}

// Status reports on the engine.
func (c *Client) Status(ctx context.Context) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Status{Status: &enginepb.GetStatus{}}})
}

// Destage starts destaging the whole write log. BacklogBytes reaches zero when that is done.
func (c *Client) Destage(ctx context.Context) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Destage{Destage: &enginepb.Destage{}}})
}

// Scrub sets the rate of scrubs, and begins one if its number is new.
func (c *Client) Scrub(ctx context.Context, order *enginepb.Scrub) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Scrub{Scrub: order}})
}

// Add begins to add a blank drive to a store that serves.
func (c *Client) Add(ctx context.Context, drive *enginepb.DriveSpec) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Add{Add: drive}})
}

// Listen has a serving engine take hosts and peers at one more address.
func (c *Client) Listen(ctx context.Context, ip string) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Listen{Listen: &enginepb.Listen{Ip: ip}}})
}

// UseCard has a serving engine try a card. The status says how that went.
func (c *Client) UseCard(ctx context.Context, card *enginepb.Card) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Card{Card: card}})
}

// Drain begins to empty the drive at this path, in place of any other. An empty path is for none.
func (c *Client) Drain(ctx context.Context, path string) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Drain{Drain: &enginepb.Drain{Path: path}}})
}

// SetCredentials replaces what the engine checks hosts and peers with.
func (c *Client) SetCredentials(ctx context.Context, credentials *enginepb.Credentials) (*enginepb.Status, error) {
	return c.status(ctx, &enginepb.Request{Call: &enginepb.Request_Credentials{Credentials: credentials}})
}

// Traffic counts the I/O since the store was opened.
func (c *Client) Traffic(ctx context.Context) (*enginepb.Traffic, error) {
	response, err := c.Call(ctx, &enginepb.Request{Call: &enginepb.Request_Traffic{Traffic: &enginepb.GetTraffic{}}})
	return response.GetTraffic(), err
}

// Proposals are the next versions of its maps that the engine wants. It waits a while for some.
func (c *Client) Proposals(ctx context.Context, wait time.Duration) ([]*enginepb.Proposal, error) {
	get := &enginepb.GetProposals{WaitMs: uint32(wait.Milliseconds())}
	response, err := c.Call(ctx, &enginepb.Request{Call: &enginepb.Request_Proposals{Proposals: get}})
	return response.GetProposals().GetProposals(), err
}

// Catalog is the one on the engine's drives.
func (c *Client) Catalog(ctx context.Context) (*enginepb.Catalog, error) {
	response, err := c.Call(ctx, &enginepb.Request{Call: &enginepb.Request_Catalog{Catalog: &enginepb.GetCatalog{}}})
	if err == nil && response.GetCatalog() == nil {
		return nil, errors.New("the engine did not answer with its catalog")
	}
	return response.GetCatalog(), err
}

func (c *Client) status(ctx context.Context, request *enginepb.Request) (*enginepb.Status, error) {
	response, err := c.Call(ctx, request)
	if err != nil {
		return nil, err
	}
	if response.GetStatus() == nil {
		return nil, errors.New("the engine did not answer with its status")
	}
	return response.GetStatus(), nil
}

// Call sends any request.
func (c *Client) Call(ctx context.Context, request *enginepb.Request) (*enginepb.Response, error) {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	response := &enginepb.Response{}
	if _, err = protodelim.MarshalTo(conn, request); err == nil {
		err = protodelim.UnmarshalOptions{MaxSize: maxMessageBytes}.UnmarshalFrom(bufio.NewReader(conn), response)
	}
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return nil, fmt.Errorf("no answer on %s: %w", c.socket, err)
	}
	if refusal, ok := response.GetResult().(*enginepb.Response_Error); ok {
		return nil, &RefusedError{Message: refusal.Error}
	}
	return response, nil
}
