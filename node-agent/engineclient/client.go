// Package engineclient calls an engine over its Unix socket.
package engineclient

import (
	"context"
	"time"

	"orlop.io/orlop/node-agent/enginepb"
)

// Timeout is how long to wait for an engine. It is long, because one that stalls under load is not down.
const Timeout = 15 * time.Second

// Client is safe for concurrent use, and a slow call delays no other. It connects at its first call,
// and again after an engine's restart. Calls fail at once while no engine listens.
type Client struct {
	conn   connection
	engine enginepb.EngineClient
}

// New returns a client for the engine at this socket, which need not run yet.
func New(socket string) *Client { return newClient(newConnection(socket)) }

func newClient(conn connection) *Client {
	return &Client{conn: conn, engine: enginepb.NewEngineClient(conn)}
}

// WithTimeout returns a client on the same connection that gives up each call after Timeout.
func (c *Client) WithTimeout() *Client {
	conn := c.conn
	conn.timeout = Timeout
	return newClient(conn)
}

// Close ends the connection, of which an engine takes only a few.
func (c *Client) Close() { _ = c.conn.Close() }

// RefusedError is an engine's answer that it will not do what was asked. Any other error from a
// Client means that no answer came.
type RefusedError struct {
	Message string
}

func (e *RefusedError) Error() string { return e.Message }

// Probe reads a drive's label. It is nil when the drive is not Orlop's.
func (c *Client) Probe(ctx context.Context, path string) (*enginepb.DriveLabel, error) {
	probed, err := c.engine.ProbeDrive(ctx, &enginepb.Probe{Path: path})
	return probed.GetLabel(), err
}

// Open starts opening or making the store. Later statuses say how it went.
func (c *Client) Open(ctx context.Context, open *enginepb.Open) (*enginepb.Status, error) {
	return c.engine.OpenStore(ctx, open)
}

// Apply merges into the engine's catalog.
func (c *Client) Apply(ctx context.Context, catalog *enginepb.Catalog) (*enginepb.Status, error) {
	return c.engine.ApplyCatalog(ctx, catalog)
}

// Status reports on the engine.
func (c *Client) Status(ctx context.Context) (*enginepb.Status, error) {
	return c.engine.ReadStatus(ctx, &enginepb.GetStatus{})
}

// Destage starts destaging the whole write log. BacklogBytes reaches zero when that is done.
func (c *Client) Destage(ctx context.Context) (*enginepb.Status, error) {
	return c.engine.StartDestage(ctx, &enginepb.Destage{})
}

// Scrub sets the rate of scrubs, and begins one if its number is new.
func (c *Client) Scrub(ctx context.Context, order *enginepb.Scrub) (*enginepb.Status, error) {
	return c.engine.SetScrub(ctx, order)
}

// Add begins to add a blank drive to a store that serves.
func (c *Client) Add(ctx context.Context, drive *enginepb.DriveSpec) (*enginepb.Status, error) {
	return c.engine.AddDrive(ctx, drive)
}

// Listen has a serving engine take hosts and peers at one more address.
func (c *Client) Listen(ctx context.Context, ip string) (*enginepb.Status, error) {
	return c.engine.AddListener(ctx, &enginepb.Listen{Ip: ip})
}

// UseCard has a serving engine try a card. The status says how that went.
func (c *Client) UseCard(ctx context.Context, card *enginepb.Card) (*enginepb.Status, error) {
	return c.engine.UseCard(ctx, card)
}

// Drain begins to empty the drive at this path, in place of any other. An empty path is for none.
func (c *Client) Drain(ctx context.Context, path string) (*enginepb.Status, error) {
	return c.engine.DrainDrive(ctx, &enginepb.Drain{Path: path})
}

// SetCredentials replaces what the engine checks hosts and peers with.
func (c *Client) SetCredentials(ctx context.Context, credentials *enginepb.Credentials) (*enginepb.Status, error) {
	return c.engine.SetCredentials(ctx, credentials)
}

// Traffic counts the I/O since the store was opened.
func (c *Client) Traffic(ctx context.Context) (*enginepb.Traffic, error) {
	return c.engine.ReadTraffic(ctx, &enginepb.GetTraffic{})
}

// Proposals are the next versions of its maps that the engine wants. It waits a while for some.
func (c *Client) Proposals(ctx context.Context, wait time.Duration) ([]*enginepb.Proposal, error) {
	answer, err := c.engine.AwaitProposals(ctx, &enginepb.GetProposals{WaitMs: uint32(wait.Milliseconds())})
	return answer.GetProposals(), err
}

// JudgeSwap asks whether a proposal may replace the API's map now.
func (c *Client) JudgeSwap(ctx context.Context, swap *enginepb.Swap) (*enginepb.Judgement, error) {
	return c.engine.JudgeSwap(ctx, swap)
}

// JudgeRestore asks whether one of the engine's maps may be put back into the API.
func (c *Client) JudgeRestore(ctx context.Context, restore *enginepb.Restore) (*enginepb.Judgement, error) {
	return c.engine.JudgeRestore(ctx, restore)
}

// Catalog is the one on the engine's drives.
func (c *Client) Catalog(ctx context.Context) (*enginepb.Catalog, error) {
	return c.engine.ReadCatalog(ctx, &enginepb.GetCatalog{})
}

// Changes lists some of the blocks in which two snapshots differ.
func (c *Client) Changes(ctx context.Context, get *enginepb.GetChanges) (*enginepb.Changes, error) {
	return c.engine.ListChanges(ctx, get)
}
