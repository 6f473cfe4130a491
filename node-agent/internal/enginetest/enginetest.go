// Package enginetest has a mock engine for the agent's tests.
package enginetest

import (
	"bufio"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"orlop.io/orlop/node-agent/enginepb"
)

// Store is the id of the mock's store, and OtherStore is that of a peer.
const Store, OtherStore = 0xabc, 0xdef

// Engine answers on a real socket as engine.proto says. It writes labels into the drives, and
// keeps its catalog across restarts.
type Engine struct {
	Socket   string
	listener net.Listener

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
	e.With(func() { e.listener, e.Status.State = listener, enginepb.State_STATE_CLOSED })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			request := &enginepb.Request{}
			if protodelim.UnmarshalFrom(bufio.NewReader(conn), request) == nil {
				_, _ = protodelim.MarshalTo(conn, e.answer(request))
			}
			_ = conn.Close()
		}
	}()
}

// Stop closes the socket.
func (e *Engine) Stop() { _ = e.listener.Close() }

// With holds up the engine's answers while do runs.
func (e *Engine) With(do func()) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	do()
}

func (e *Engine) answer(request *enginepb.Request) *enginepb.Response {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	var err error
	switch call := request.GetCall().(type) {
	case *enginepb.Request_Probe:
		var label *enginepb.DriveLabel
		if label, err = readLabel(call.Probe.GetPath()); err == nil {
			return &enginepb.Response{Result: &enginepb.Response_Probed{Probed: &enginepb.Probed{Label: label}}}
		}
	case *enginepb.Request_Proposals:
		proposals := &enginepb.Proposals{}
		if e.Proposal.GetMap().GetVersion() > e.ShardMap.GetVersion() {
			proposals.Proposals = []*enginepb.Proposal{e.Proposal}
		}
		return &enginepb.Response{Result: &enginepb.Response_Proposals{Proposals: proposals}}
	case *enginepb.Request_Catalog:
		catalog := &enginepb.Catalog{Peers: e.Peers, Maps: []*enginepb.ShardMap{e.ShardMap}, Plans: []*enginepb.Plan{e.Plan}}
		catalog.Volumes = slices.Collect(maps.Values(e.Volumes))
		return &enginepb.Response{Result: &enginepb.Response_Catalog{Catalog: catalog}}
	case *enginepb.Request_Scrub:
		e.Status.Scrub = &enginepb.ScrubStatus{Number: call.Scrub.GetNumber(), Percent: 100, BytesPerSecond: call.Scrub.GetBytesPerSecond()}
	case *enginepb.Request_Credentials:
		e.Status.Credentials = []byte("some")
	case *enginepb.Request_Open:
		err = e.open(call.Open)
	case *enginepb.Request_Apply:
		err = e.apply(call.Apply)
	}
	if err != nil {
		return &enginepb.Response{Result: &enginepb.Response_Error{Error: err.Error()}}
	}
	status := &enginepb.Status{State: e.Status.GetState(), Error: e.OpenError, Credentials: e.Status.GetCredentials()}
	if status.GetState() == enginepb.State_STATE_SERVING {
		status = proto.CloneOf(e.Status)
	}
	return &enginepb.Response{Result: &enginepb.Response_Status{Status: status}}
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
			label := &enginepb.DriveLabel{FormatVersion: 1, Cluster: open.GetCluster(), Node: open.GetNode(), Store: Store, Role: drive.GetRole()}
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
