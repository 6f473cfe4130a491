// Package enginetest has a mock engine for the agent's tests.
package enginetest

import (
	"bufio"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protodelim"

	"orlop.io/orlop/node-agent/enginepb"
)

// Store is the id of the mock's store, and OtherStore is that of a peer.
const Store, OtherStore = 0xabc, 0xdef

// Engine answers on a real socket as engine.proto says. It writes labels into the drives, and
// keeps its catalog across restarts.
type Engine struct {
	Socket string
	server *grpc.Server

	// The fields below may be used only inside With.
	mutex    sync.Mutex
	Status   *enginepb.Status
	Opens    []*enginepb.Open
	Applies  int
	Peers    []*enginepb.Peer
	Volumes  map[uint64]*enginepb.Volume
	ShardMap *enginepb.ShardMap
	Plan     *enginepb.Plan
	// Proposal is offered until the engine has a map of its version.
	Proposal *enginepb.Proposal
	// The mock has none of the engine's rules. It allows any later map than the API's, unless there is an Objection.
	Objection *enginepb.Judgement
	Swaps     []*enginepb.Swap
	Restores  []*enginepb.Restore
	// An Open fails with OpenError, and a volume named RefusedName is refused.
	OpenError, RefusedName string
}

// New makes an engine that does not answer yet.
func New(socket string) *Engine {
	return &Engine{Socket: socket, Status: &enginepb.Status{}, Volumes: map[uint64]*enginepb.Volume{}}
}

// Start answers until Stop, at first with its store closed.
func (e *Engine) Start(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", e.Socket)
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(e.oneAtATime))
	enginepb.RegisterEngineServer(server, service{engine: e})
	e.With(func() { e.server, e.Status.State = server, enginepb.State_STATE_CLOSED })
	go func() { _ = server.Serve(listener) }()
}

// Stop closes the socket and its connections.
func (e *Engine) Stop() { e.server.Stop() }

// With holds up the engine's answers while do runs.
func (e *Engine) With(do func()) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	do()
}

func (e *Engine) open(open *enginepb.Open) error {
	e.Opens = append(e.Opens, open)
	if e.OpenError != "" {
		e.Status.State = enginepb.State_STATE_FAILED
		return nil
	}
	e.Status.State, e.Status.Cluster, e.Status.Store, e.Status.Drives = enginepb.State_STATE_SERVING, open.GetCluster(), Store, nil
	for _, drive := range open.GetDrives() {
		e.Status.Drives = append(e.Status.Drives, &enginepb.DriveStatus{Path: drive.GetPath(), Role: drive.GetRole(), InUse: true})
		if drive.GetBlank() {
			label := &enginepb.DriveLabel{FormatVersion: 2, Cluster: open.GetCluster(), Node: open.GetNode(), Store: Store, Role: drive.GetRole()}
			if err := WriteLabel(drive.GetPath(), label); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) apply(catalog *enginepb.Catalog) error {
	e.Applies++
	if slices.ContainsFunc(catalog.GetVolumes(), func(v *enginepb.Volume) bool { return v.GetName() == e.RefusedName }) {
		return errors.New("there are too many volumes")
	}
	for _, peer := range catalog.GetPeers() {
		others := slices.DeleteFunc(slices.Clone(e.Peers), func(p *enginepb.Peer) bool { return p.GetStore() == peer.GetStore() })
		e.Peers = append(others, peer)
	}
	for i, m := range catalog.GetMaps() {
		e.Plan = catalog.GetPlans()[i]
		e.SetMap(m)
	}
	for _, volume := range catalog.GetVolumes() {
		id, revision := volume.GetId(), volume.GetRevision()
		if revision < e.Volumes[id].GetRevision() && !volume.GetDeleted() {
			continue
		}
		e.Volumes[id] = volume
		e.Status.Volumes = append(slices.DeleteFunc(e.Status.Volumes, func(v *enginepb.VolumeStatus) bool { return v.GetId() == id }),
			&enginepb.VolumeStatus{Id: id, Revision: revision, FencedRevision: revision, Purged: volume.GetDeleted()})
	}
	return nil
}

// SetMap takes a map if it is later than the engine's. Call it inside With.
func (e *Engine) SetMap(m *enginepb.ShardMap) {
	if m.GetVersion() > e.ShardMap.GetVersion() {
		e.ShardMap = m
	}
	shards := uint32(len(m.GetShards()))
	status := &enginepb.MapStatus{Id: m.GetId(), Version: e.ShardMap.GetVersion(), Plan: e.Plan.GetVersion(), Led: shards, Writable: shards}
	if lineage := e.ShardMap.GetLineage(); len(lineage) > 0 {
		status.Stamp = lineage[0]
	}
	e.Status.Maps = []*enginepb.MapStatus{status}
}

// readLabel is nil for a drive that starts with a zero, as a blank one and ext4 do.
func readLabel(path string) (*enginepb.DriveLabel, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	label := &enginepb.DriveLabel{}
	if err = errors.Join(protodelim.UnmarshalFrom(bufio.NewReader(file), label), file.Close()); label.GetFormatVersion() == 0 {
		return nil, err
	}
	return label, err
}

// WriteLabel labels a drive in the mock's own format.
func WriteLabel(path string, label *enginepb.DriveLabel) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = protodelim.MarshalTo(file, label)
	return errors.Join(err, file.Close())
}
