package agent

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

const mockStore, otherStore = 0xabc, 0xdef

// mockEngine answers on a real socket as engine.proto says. It writes labels into the drives, and
// keeps its catalog across restarts.
type mockEngine struct {
	socket   string
	listener net.Listener

	sync.Mutex
	status   *enginepb.Status
	opens    []*enginepb.Open
	applies  int
	peers    []*enginepb.Peer
	volumes  map[uint64]*enginepb.Volume
	shardMap *enginepb.ShardMap
	plan     *enginepb.Plan
	// It stands until the engine has a map of its version.
	proposal *enginepb.Proposal
	// An Open fails with this, and a volume of this name is refused.
	openError, refusedName string
}

func (e *mockEngine) start(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", e.socket)
	require.NoError(t, err)
	e.with(func() { e.listener, e.status.State = listener, enginepb.State_STATE_CLOSED })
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

func (e *mockEngine) stop() { _ = e.listener.Close() }

func (e *mockEngine) with(do func()) {
	e.Lock()
	defer e.Unlock()
	do()
}

func (e *mockEngine) answer(request *enginepb.Request) *enginepb.Response {
	e.Lock()
	defer e.Unlock()
	var err error
	switch call := request.GetCall().(type) {
	case *enginepb.Request_Probe:
		var label *enginepb.DriveLabel
		if label, err = readLabel(call.Probe.GetPath()); err == nil {
			return &enginepb.Response{Result: &enginepb.Response_Probed{Probed: &enginepb.Probed{Label: label}}}
		}
	case *enginepb.Request_Proposals:
		proposals := &enginepb.Proposals{}
		if e.proposal.GetMap().GetVersion() > e.shardMap.GetVersion() {
			proposals.Proposals = []*enginepb.Proposal{e.proposal}
		}
		return &enginepb.Response{Result: &enginepb.Response_Proposals{Proposals: proposals}}
	case *enginepb.Request_Catalog:
		catalog := &enginepb.Catalog{Peers: e.peers, Maps: []*enginepb.ShardMap{e.shardMap}, Plans: []*enginepb.Plan{e.plan}}
		catalog.Volumes = slices.Collect(maps.Values(e.volumes))
		return &enginepb.Response{Result: &enginepb.Response_Catalog{Catalog: catalog}}
	case *enginepb.Request_Scrub:
		e.status.Scrub = &enginepb.ScrubStatus{Number: call.Scrub.GetNumber(), Percent: 100, BytesPerSecond: call.Scrub.GetBytesPerSecond()}
	case *enginepb.Request_Credentials:
		e.status.Credentials = []byte("some")
	case *enginepb.Request_Open:
		err = e.open(call.Open)
	case *enginepb.Request_Apply:
		err = e.apply(call.Apply)
	}
	if err != nil {
		return &enginepb.Response{Result: &enginepb.Response_Error{Error: err.Error()}}
	}
	status := &enginepb.Status{State: e.status.GetState(), Error: e.openError, Credentials: e.status.GetCredentials()}
	if status.GetState() == enginepb.State_STATE_SERVING {
		status = proto.CloneOf(e.status)
	}
	return &enginepb.Response{Result: &enginepb.Response_Status{Status: status}}
}

func (e *mockEngine) open(open *enginepb.Open) error {
	e.opens = append(e.opens, open)
	if e.openError != "" {
		e.status.State = enginepb.State_STATE_FAILED
		return nil
	}
	e.status.State, e.status.Cluster, e.status.Store, e.status.Drives = enginepb.State_STATE_SERVING, open.GetCluster(), mockStore, nil
	for _, drive := range open.GetDrives() {
		e.status.Drives = append(e.status.Drives, &enginepb.DriveStatus{Path: drive.GetPath(), Role: drive.GetRole(), InUse: true})
		if drive.GetBlank() {
			label := &enginepb.DriveLabel{FormatVersion: 1, Cluster: open.GetCluster(), Node: open.GetNode(), Store: mockStore, Role: drive.GetRole()}
			if err := writeLabel(drive.GetPath(), label); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *mockEngine) apply(catalog *enginepb.Catalog) error {
	e.applies++
	if slices.ContainsFunc(catalog.GetVolumes(), func(v *enginepb.Volume) bool { return v.GetName() == e.refusedName }) {
		return errors.New("there are too many volumes")
	}
	for _, peer := range catalog.GetPeers() {
		others := slices.DeleteFunc(slices.Clone(e.peers), func(p *enginepb.Peer) bool { return p.GetStore() == peer.GetStore() })
		e.peers = append(others, peer)
	}
	for i, m := range catalog.GetMaps() {
		e.plan = catalog.GetPlans()[i]
		e.adopt(m)
	}
	for _, volume := range catalog.GetVolumes() {
		id, revision := volume.GetId(), volume.GetRevision()
		if revision < e.volumes[id].GetRevision() && !volume.GetDeleted() {
			continue
		}
		e.volumes[id] = volume
		e.status.Volumes = append(slices.DeleteFunc(e.status.Volumes, func(v *enginepb.VolumeStatus) bool { return v.GetId() == id }),
			&enginepb.VolumeStatus{Id: id, Revision: revision, FencedRevision: revision, Purged: volume.GetDeleted()})
	}
	return nil
}

func (e *mockEngine) adopt(m *enginepb.ShardMap) {
	if m.GetVersion() > e.shardMap.GetVersion() {
		e.shardMap = m
	}
	shards := uint32(len(m.GetShards()))
	status := &enginepb.MapStatus{Id: m.GetId(), Version: e.shardMap.GetVersion(), Plan: e.plan.GetVersion(), Led: shards, Writable: shards}
	if lineage := e.shardMap.GetLineage(); len(lineage) > 0 {
		status.Stamp = lineage[0]
	}
	e.status.Maps = []*enginepb.MapStatus{status}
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

func writeLabel(path string, label *enginepb.DriveLabel) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = protodelim.MarshalTo(file, label)
	return errors.Join(err, file.Close())
}
