package enginetest

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"orlop.io/orlop/node-agent/enginepb"
)

// oneAtATime runs a call under the engine's lock, and makes its error a refusal.
func (e *Engine) oneAtATime(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	answer, err := handle(ctx, request)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	// It is encoded after the lock is released.
	return proto.Clone(answer.(proto.Message)), nil
}

type service struct {
	enginepb.UnimplementedEngineServer
	engine *Engine
}

func (s service) status() *enginepb.Status {
	e := s.engine
	if e.Status.GetState() == enginepb.State_STATE_SERVING {
		return e.Status
	}
	return &enginepb.Status{State: e.Status.GetState(), Error: e.OpenError, Credentials: e.Status.GetCredentials()}
}

func (s service) ProbeDrive(_ context.Context, probe *enginepb.Probe) (*enginepb.Probed, error) {
	label, err := readLabel(probe.GetPath())
	return &enginepb.Probed{Label: label}, err
}

func (s service) OpenStore(_ context.Context, open *enginepb.Open) (*enginepb.Status, error) {
	err := s.engine.open(open)
	return s.status(), err
}

func (s service) ApplyCatalog(_ context.Context, catalog *enginepb.Catalog) (*enginepb.Status, error) {
	err := s.engine.apply(catalog)
	return s.status(), err
}

func (s service) AwaitProposals(context.Context, *enginepb.GetProposals) (*enginepb.Proposals, error) {
	if e := s.engine; e.Proposal.GetMap().GetVersion() > e.ShardMap.GetVersion() {
		return &enginepb.Proposals{Proposals: []*enginepb.Proposal{e.Proposal}}, nil
	}
	return &enginepb.Proposals{}, nil
}

func (s service) JudgeSwap(_ context.Context, swap *enginepb.Swap) (*enginepb.Judgement, error) {
	s.engine.Swaps = append(s.engine.Swaps, swap)
	return s.judge(swap.GetStored(), swap.GetProposal().GetMap()), nil
}

func (s service) JudgeRestore(_ context.Context, restore *enginepb.Restore) (*enginepb.Judgement, error) {
	s.engine.Restores = append(s.engine.Restores, restore)
	return s.judge(restore.GetStored(), restore.GetHeld()), nil
}

func (s service) judge(stored, next *enginepb.ShardMap) *enginepb.Judgement {
	if stored.GetVersion() >= next.GetVersion() {
		return &enginepb.Judgement{Verdict: enginepb.Verdict_VERDICT_SUPERSEDED}
	}
	return cmp.Or(s.engine.Objection, &enginepb.Judgement{Verdict: enginepb.Verdict_VERDICT_STORE})
}

func (s service) ReadCatalog(context.Context, *enginepb.GetCatalog) (*enginepb.Catalog, error) {
	e := s.engine
	return &enginepb.Catalog{
		Peers: e.Peers, Maps: []*enginepb.ShardMap{e.ShardMap}, Plans: []*enginepb.Plan{e.Plan}, Volumes: slices.Collect(maps.Values(e.Volumes)),
	}, nil
}

func (s service) SetScrub(_ context.Context, order *enginepb.Scrub) (*enginepb.Status, error) {
	// Any new number begins a scrub, which ends at once.
	number := cmp.Or(order.GetNumber(), s.engine.Status.GetScrub().GetNumber())
	s.engine.Status.Scrub = &enginepb.ScrubStatus{Number: number, Percent: 100, BytesPerSecond: order.GetBytesPerSecond()}
	return s.status(), nil
}

func (s service) SetCredentials(context.Context, *enginepb.Credentials) (*enginepb.Status, error) {
	s.engine.Status.Credentials = []byte("some")
	return s.status(), nil
}

func (s service) ReadStatus(context.Context, *enginepb.GetStatus) (*enginepb.Status, error) {
	return s.status(), nil
}

func (s service) AddDrive(context.Context, *enginepb.DriveSpec) (*enginepb.Status, error) {
	return s.status(), nil
}

func (s service) DrainDrive(context.Context, *enginepb.Drain) (*enginepb.Status, error) {
	return s.status(), nil
}

func (s service) AddListener(context.Context, *enginepb.Listen) (*enginepb.Status, error) {
	return s.status(), nil
}
