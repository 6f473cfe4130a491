package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

const (
	// How long the API gets before the state folder stands in for it.
	apiPatience = 2 * time.Second
	// The pace while the engine is starting or opening.
	startingInterval = 100 * time.Millisecond
	// How often drives are examined while someone may be fixing them, and otherwise.
	eagerSurveyInterval = 5 * time.Second
	lazySurveyInterval  = time.Minute
	// The same while a drive is added or drained.
	busySurveyInterval = 2 * time.Second
)

// keeper keeps the engine's store open.
type keeper struct {
	*agent
	started  time.Time
	last     lastOpen
	examiner *examiner
	salvager salvager
	courier  courier
	adder    adder
	doctor   doctor
	locator  locator
	// The engine's state at the last survey, and when the next is due if nothing changes.
	surveyedIn enginepb.State
	surveyDue  time.Time
	// The key of this agent's last Open, and whether the engine runs with one that an adoption replaced.
	openedWith string
	staleKey   bool
	// The saved key was compared with the Secret since the last Open.
	keyChecked bool
}

func newKeeper(ctx context.Context, a *agent) *keeper {
	last, err := loadLastOpen(a.StateDir)
	var held credentials
	if err = errors.Join(err, loadState(a.StateDir, credentialsFile, &held)); err != nil {
		log.FromContext(ctx).Error(err, "The saved state is unreadable, so opening the store needs the API", "folder", a.StateDir)
	}
	strikes := map[string]int{}
	return &keeper{
		agent: a, started: time.Now(), last: last, courier: courier{agent: a, held: held},
		examiner: &examiner{engine: a.engine, timeout: examineTimeout}, salvager: salvager{strikes: strikes, met: map[string]string{}},
		adder: adder{engine: a.engine, binder: a.binder, tried: map[string]string{}, strikes: strikes}, locator: locator{},
	}
}

func (k *keeper) run(ctx context.Context) error { return k.wakeKeeper.loop(ctx, "keeper", k.step) }

func (k *keeper) step(ctx context.Context) (time.Duration, error) {
	defer func() { k.clusterKey.Store(new(k.last.Key)) }()
	status, err := k.status(ctx)
	if err != nil {
		k.surveyDue = time.Time{}
		return startingInterval, err
	}
	k.salvager.observe(status, time.Now())
	if err = k.rememberMaps(status); err != nil {
		log.FromContext(ctx).Error(err, "Saving the state failed", "folder", k.StateDir)
	}
	if err = k.courier.deliver(ctx, status); err != nil {
		log.FromContext(ctx).Error(err, "The engine's host key or certificate may be out of date")
	}
	if status.GetState() == enginepb.State_STATE_OPENING {
		return startingInterval, nil
	}
	// The engine lets go of the drives when their last request has ended, which one that hangs can put off for ever.
	stopping := status.GetState() == enginepb.State_STATE_FAILED && status.GetStore() != 0
	if stopping && time.Since(k.salvager.outage.since) < eagerSurveyInterval {
		return idleInterval / 4, nil
	}
	target, err := k.target(ctx)
	if err != nil || target == nil {
		return idleInterval / 4, err
	}
	old := k.plan.Load()
	if old != nil && equality.Semantic.DeepEqual(old.Target, *target) && status.GetState() == k.surveyedIn && time.Now().Before(k.surveyDue) {
		return idleInterval, nil
	}

	findings, err := k.survey(ctx, target, status)
	if err != nil {
		return idleInterval, err
	}
	plan := claim.Decide(*target, findings)
	serving := status.GetState() == enginepb.State_STATE_SERVING
	k.surveyedIn, k.surveyDue = status.GetState(), time.Now().Add(eagerSurveyInterval)
	bystander := target.Store == "" && len(plan.Refusals) == 0 && plan.Hold.Reason == v1alpha1.ReasonNoDrives
	if target.Formed && (serving || bystander) || len(target.Selection.Capacity) == 0 && !target.Formed {
		k.surveyDue = time.Now().Add(lazySurveyInterval)
	}

	pause := idleInterval
	switch {
	case len(plan.Open) == 0 || stopping:
	case !serving:
		err, pause = k.open(ctx, plan), startingInterval
	case status.GetCluster() == target.ClusterID:
		err = k.remember(ctx, plan, v1alpha1.NewID(status.GetStore()))
		added, errAdd := k.adder.add(ctx, plan)
		draining, errDrain := k.drain(ctx, plan, status)
		if err = errors.Join(err, errAdd, errDrain); added || draining {
			k.surveyDue = time.Now().Add(busySurveyInterval)
		}
		if k.staleKey {
			plan.Hold = blockdev.Verdict{Reason: v1alpha1.ReasonEngineFailed, Message: fmt.Sprintf(
				"Node %q: its engine still has the key from before the adoption. Delete its orlop-node-agent pod.", k.Node)}
		}
	}
	k.plan.Store(plan)
	k.wakeAddresser.wake()
	k.wakeReporter.wake()
	return pause, err
}

func (a *agent) status(ctx context.Context) (*enginepb.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	return a.engine.Status(ctx)
}

// target comes from the API, or else from the last Open. It is nil when neither has one.
func (k *keeper) target(ctx context.Context) (*claim.Target, error) {
	cluster, shardMaps, err := k.cluster(ctx)
	if err != nil {
		return nil, err
	}
	if cluster == nil {
		if k.last.ClusterID == "" || k.last.Superseded || time.Since(k.started) < apiPatience {
			return nil, nil
		}
		// With no selection, nothing can be formatted.
		return &claim.Target{ClusterID: k.last.ClusterID, Node: k.Node, Formed: true, Store: k.last.Store}, nil
	}

	if k.last.ClusterID != "" && k.last.ClusterID != cluster.Status.ID && !k.last.Superseded {
		next := k.last
		next.Superseded = true
		if err = k.save(next); err != nil {
			return nil, err
		}
	}

	target := &claim.Target{
		ClusterID: cluster.Status.ID, Node: k.Node, Generation: cluster.Generation,
		Selection: cluster.Spec.DrivesFor(k.Node), Formed: cluster.Status.ShardMap != "" || len(shardMaps) > 0,
	}
	if cluster.Adopts() {
		// Nothing is formatted until the map is back.
		target.Formed, target.Adopter = true, string(cluster.UID)
	}
	volumes, err := k.stored(ctx)
	if err != nil {
		return nil, err
	}
	if target.Orders, err = k.orders(ctx); err != nil {
		return nil, err
	}
	target.Place(shardMaps)
	target.Pin(volumes)
	if target.Replaceable && target.Store != "" && k.last.ClusterID == target.ClusterID {
		// A drive that was left out of a new store still has the old one's label.
		target.Store, target.Discarded = k.last.Store, k.last.Discarded
	}
	return target, nil
}

// open puts a refusal into the plan, where users see it.
func (k *keeper) open(ctx context.Context, plan *claim.Plan) error {
	hold := func(err error) error {
		plan.Hold = blockdev.Verdict{Reason: v1alpha1.ReasonEngineFailed, Message: fmt.Sprintf("Node %q cannot open its store: %v", k.Node, err)}
		return err
	}
	key, _, err := k.key(ctx, &plan.Target)
	if err != nil {
		return hold(err)
	}
	k.openedWith, k.staleKey, k.keyChecked = key, false, false
	at := k.whereabouts.Load()
	if len(at.present) == 0 {
		return hold(errors.New("it has no address for storage. See its NetworkUsable condition"))
	}
	address := func(port int32) string { return net.JoinHostPort(at.present[0], strconv.Itoa(int(port))) }
	open := &enginepb.Open{
		Cluster: plan.Target.ClusterID, Node: k.Node, Drives: plan.Open, ClusterKey: []byte(key),
		PeerListen: address(k.Endpoint.PeerPort), NvmeListen: address(k.Endpoint.NVMePort), NvmeTlsPort: uint32(k.Endpoint.NVMeTLSPort),
	}
	if send, err := k.salvage(ctx, plan, open); err != nil {
		return hold(err)
	} else if !send {
		return nil
	}
	if failed, err := k.binder.takeDrives(plan, open.GetDrives()...); err != nil {
		k.salvager.strikes[failed]++
		return hold(err)
	}
	// The engine may have restarted during the survey, and would then link without TLS.
	if err = k.courier.deliver(ctx, nil); k.courier.digest == nil {
		return err
	}
	log.FromContext(ctx).Info("Opening the store", "cluster", plan.Target.ClusterID, "drives", fmt.Sprint(open.GetDrives()))
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	_, err = k.engine.Open(ctx, open)
	// With no answer, the engine may still show the failure that was counted.
	k.salvager.counted = k.salvager.counted && err != nil
	if _, refused := errors.AsType[*engineclient.RefusedError](err); refused {
		return hold(err)
	}
	// An engine that is found closed after this has restarted.
	if k.surveyedIn == enginepb.State_STATE_CLOSED {
		k.surveyedIn = enginepb.State_STATE_FAILED
	}
	return err
}
