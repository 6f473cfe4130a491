// Package drives keeps the engine's store open on the node's drives, and writes their Drive objects.
//
// It finds and examines the drives, has package claim decide what to do with them, and carries that
// out: it opens or makes the store, adds and drains drives, and gives up those that fail. None of
// that needs the Kubernetes API once the node has had a store (P5).
package drives

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

const (
	// How long the API gets, from the agent's start, before the saved state is used in its place.
	apiGrace = 2 * time.Second

	// How often the engine is polled: while it starts or opens, while something else is awaited, and otherwise.
	startingInterval = 100 * time.Millisecond
	waitingInterval  = 250 * time.Millisecond
	idleInterval     = time.Second

	// How often drives are examined: while one is added or drained, while someone may be fixing them, and otherwise.
	busySurveyInterval  = 2 * time.Second
	eagerSurveyInterval = 5 * time.Second
	lazySurveyInterval  = time.Minute

	// Events last an hour, so one that still holds is repeated.
	warningInterval = 30 * time.Minute
)

// StoreReconciler keeps the engine's store open.
type StoreReconciler struct {
	cfg       config.Config
	api       kube.API
	engine    *engineclient.Client
	binder    *hardware.Binder
	addresses *hardware.AddressReconciler

	state       *storeState
	credentials *credentialSync
	failures    *failureTracker
	surveyor    *surveyor
	adder       *adder
	salvager    *salvager

	started time.Time
	// The engine's state at the last survey, and when the next is due if nothing changes.
	surveyedIn enginepb.State
	surveyDue  time.Time
	// When users were last told that the Secret has another key.
	warnedOfKey time.Time

	plan     atomic.Pointer[claim.Plan]
	onSurvey job.Signal
}

// NewStoreReconciler reads the state folder.
func NewStoreReconciler(ctx context.Context, cfg config.Config, api kube.API, engine *engineclient.Client, binder *hardware.Binder, addresses *hardware.AddressReconciler) *StoreReconciler {
	state, errState := loadStoreState(cfg, api.Client)
	credentials, errCredentials := loadCredentialSync(cfg, api, engine)
	if err := errors.Join(errState, errCredentials); err != nil {
		log.FromContext(ctx).Error(err, "The saved state is unreadable, so opening the store needs the API", "folder", cfg.StateDir)
	}
	failures := newFailureTracker()
	return &StoreReconciler{
		cfg: cfg, api: api, engine: engine.WithTimeout(), binder: binder, addresses: addresses,
		state: state, credentials: credentials, failures: failures, started: time.Now(),
		surveyor: newSurveyor(cfg, engine, binder, failures), adder: newAdder(engine, binder, failures),
		salvager: &salvager{cfg: cfg, api: api, state: state, failures: failures},
	}
}

// SetupWithManager adds the controller.
func (r *StoreReconciler) SetupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "store", Reconciler: r, Sources: r.api.Cache.Watch(kube.StorageClusters, kube.ShardMaps, kube.Drives), Retry: idleInterval})
}

// Plan is the outcome of the last survey, or nil before the first. The caller must not change it.
func (r *StoreReconciler) Plan() *claim.Plan { return r.plan.Load() }

// PlanFor is like Plan, but nil if that was made for another cluster, or from the state folder alone.
func (r *StoreReconciler) PlanFor(cluster *v1alpha1.StorageCluster) *claim.Plan {
	if plan := r.Plan(); plan != nil && plan.Target.ClusterID == cluster.Status.ID && plan.Target.Generation > 0 {
		return plan
	}
	return nil
}

// OnSurvey fires for each new Plan.
func (r *StoreReconciler) OnSurvey() source.Source { return r.onSurvey.Source() }

// ClusterKey is the one that is saved, or empty.
func (r *StoreReconciler) ClusterKey() string { return r.state.saved().Key }

// Secrets is the StorageCluster's status.security.secrets for which the engine was last given credentials.
func (r *StoreReconciler) Secrets() string { return r.credentials.delivered() }

// OnCredentials fires when the engine has been given credentials.
func (r *StoreReconciler) OnCredentials() source.Source { return r.credentials.onDelivery() }

// Reconcile polls the engine. It surveys the drives only when that is due, or something has changed.
func (r *StoreReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	status, err := r.engine.Status(ctx)
	if err != nil {
		r.surveyDue = time.Time{}
		return reconcile.Result{RequeueAfter: startingInterval}, err
	}
	r.failures.observe(status, time.Now())
	if err = r.state.rememberMaps(status); err != nil {
		log.FromContext(ctx).Error(err, "Saving the state failed", "folder", r.cfg.StateDir)
	}
	if err = r.credentials.deliver(ctx, status); err != nil {
		log.FromContext(ctx).Error(err, "The engine's host key or certificate may be out of date")
	}
	if status.GetState() == enginepb.State_STATE_OPENING {
		return reconcile.Result{RequeueAfter: startingInterval}, nil
	}
	// The wait for a store to stop has a limit, because a request to a hung drive may never end.
	if isStopping(status) && r.failures.outageAge(time.Now()) < eagerSurveyInterval {
		return reconcile.Result{RequeueAfter: waitingInterval}, nil
	}
	target, err := r.target(ctx)
	if err != nil || target == nil {
		return reconcile.Result{RequeueAfter: waitingInterval}, err
	}
	old := r.Plan()
	if old != nil && equality.Semantic.DeepEqual(old.Target, *target) && status.GetState() == r.surveyedIn && time.Now().Before(r.surveyDue) {
		return reconcile.Result{RequeueAfter: idleInterval}, nil
	}

	findings, err := r.surveyor.survey(ctx, target, status, r.state.files(target.ClusterID))
	if err != nil {
		return reconcile.Result{}, err
	}
	r.adder.annotate(findings)
	plan := claim.Decide(*target, findings)
	r.surveyedIn, r.surveyDue = status.GetState(), time.Now().Add(surveyInterval(plan, status))

	pause := idleInterval
	switch {
	case len(plan.Open) == 0 || isStopping(status) || r.failures.isResting(time.Now()):
	case status.GetState() != enginepb.State_STATE_SERVING && plan.AwaitsOrder():
		plan.Hold = blockdev.Verdict{Reason: v1alpha1.ReasonAwaitsOrder, Message: fmt.Sprintf(
			"Node %q cannot serve until you order drive format %d, to which it must convert its drives. %s",
			r.cfg.Node, v1alpha1.DriveFormat, v1alpha1.ConversionAdvice(r.cfg.Cluster))}
	case status.GetState() != enginepb.State_STATE_SERVING:
		err, pause = r.open(ctx, plan), startingInterval
	case status.GetCluster() == target.ClusterID:
		err = r.maintain(ctx, plan, status)
	}
	r.plan.Store(plan)
	r.onSurvey.Notify()
	return reconcile.Result{RequeueAfter: pause}, err
}

// isStopping is true for a store that has failed and still holds its drives. The engine lets go of
// them when their last request has ended.
func isStopping(status *enginepb.Status) bool {
	return status.GetState() == enginepb.State_STATE_FAILED && status.GetStore() != 0
}

// surveyInterval is long for a node that serves, or that is not meant to store anything.
func surveyInterval(plan *claim.Plan, status *enginepb.Status) time.Duration {
	target := &plan.Target
	serving := status.GetState() == enginepb.State_STATE_SERVING
	driveless := target.Store == "" && len(plan.Refusals) == 0 && plan.Hold.Reason == v1alpha1.ReasonNoDrives
	if target.Formed && (serving || driveless) || len(target.Selection.Capacity) == 0 && !target.Formed {
		return lazySurveyInterval
	}
	return eagerSurveyInterval
}

// target comes from the API, or else from the last Open. It is nil when neither has one.
func (r *StoreReconciler) target(ctx context.Context) (*claim.Target, error) {
	cluster, shardMaps, err := r.api.Cache.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	last := r.state.saved()
	if cluster == nil {
		if last.ClusterID == "" || last.Superseded || time.Since(r.started) < apiGrace {
			return nil, nil
		}
		// This selects no drives, so nothing can be formatted.
		return &claim.Target{ClusterID: last.ClusterID, Node: r.cfg.Node, Formed: true, Store: last.Store}, nil
	}
	if err = r.state.noteCluster(cluster.Status.ID); err != nil {
		return nil, err
	}

	target := &claim.Target{
		ClusterID: cluster.Status.ID, Node: r.cfg.Node, Generation: cluster.Generation,
		Selection: cluster.Spec.DrivesFor(r.cfg.Node), Formed: cluster.Status.ShardMap != "" || len(shardMaps) > 0,
		MayConvert: cluster.MayConvert(), ReplicationFactor: cluster.Spec.ReplicationFactor, ClusterUID: string(cluster.UID),
	}
	if cluster.Adopts() {
		// Nothing is formatted until the map is back.
		target.Formed, target.Adopter = true, string(cluster.UID)
	}
	volumes, err := r.api.Cache.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	if target.Orders, err = r.api.Cache.DriveSpecs(ctx); err != nil {
		return nil, err
	}
	target.Place(shardMaps)
	target.Pin(volumes)
	if last.ClusterID == target.ClusterID {
		target.Prefer(last.Store, last.Discarded)
	}
	return target, nil
}

// open has the engine open or make the store. It puts a failure into the plan, where users see it.
func (r *StoreReconciler) open(ctx context.Context, plan *claim.Plan) error {
	hold := func(err error) error {
		plan.Hold = blockdev.Verdict{Reason: v1alpha1.ReasonEngineFailed, Message: fmt.Sprintf("Node %q cannot open its store: %v", r.cfg.Node, err)}
		return err
	}
	key, err := r.state.keyForOpen(ctx, &plan.Target)
	if err != nil {
		return hold(err)
	}
	present, ports := r.addresses.Network().Present, r.cfg.Endpoint
	if len(present) == 0 {
		return hold(errors.New("it has no address for storage. See its NetworkUsable condition"))
	}
	address := func(port int32) string { return net.JoinHostPort(present[0], strconv.Itoa(int(port))) }
	open := &enginepb.Open{
		Cluster: plan.Target.ClusterID, Node: r.cfg.Node, Drives: plan.Open, ClusterKey: []byte(key),
		PeerListen: address(ports.PeerPort), NvmeListen: address(ports.NVMePort), NvmeTlsPort: uint32(ports.NVMeTLSPort),
	}
	if send, err := r.salvager.prepare(ctx, plan, open); err != nil {
		return hold(err)
	} else if !send {
		return nil
	}
	if failed, err := r.binder.TakeDrives(plan, open.GetDrives()...); err != nil {
		r.failures.strike(failed)
		return hold(err)
	}
	// The credentials are sent again, because an engine that restarted during the survey would link without TLS.
	if err = r.credentials.deliver(ctx, nil); !r.credentials.accepted() {
		return err
	}
	log.FromContext(ctx).Info("Opening the store", "cluster", plan.Target.ClusterID, "drives", fmt.Sprint(open.GetDrives()))
	// After an error, the engine may still show the failure that was already counted.
	if _, err = r.engine.Open(ctx, open); err == nil {
		r.failures.reopened()
	}
	if _, refused := errors.AsType[*engineclient.RefusedError](err); refused {
		return hold(err)
	}
	// An engine that is found closed after an Open has restarted. This makes that count as a change of state.
	if r.surveyedIn == enginepb.State_STATE_CLOSED {
		r.surveyedIn = enginepb.State_STATE_FAILED
	}
	return err
}

// maintain saves what reopens a serving store, and adds and drains its drives.
func (r *StoreReconciler) maintain(ctx context.Context, plan *claim.Plan, status *enginepb.Status) error {
	errSave := r.state.remember(ctx, plan, v1alpha1.NewID(status.GetStore()))
	if errSave != nil {
		r.surveyDue = time.Now().Add(eagerSurveyInterval)
	}
	added, errAdd := r.adder.add(ctx, plan)
	draining, errDrain := drain(ctx, r.engine, plan, status)
	if added || draining {
		r.surveyDue = time.Now().Add(busySurveyInterval)
	}
	if r.state.engineHasOldKey() {
		plan.Hold = blockdev.Verdict{Reason: v1alpha1.ReasonEngineFailed, Message: fmt.Sprintf(
			"Node %q: its engine still has the key from before the adoption. Delete its orlop-node-agent pod.", r.cfg.Node)}
	}
	r.warnOfKey(ctx)
	return errors.Join(errSave, errAdd, errDrain)
}

// warnOfKey leaves the node Ready, because it serves, and because a wrong Secret shows on all nodes at once.
func (r *StoreReconciler) warnOfKey(ctx context.Context) {
	if !r.state.secretDiffers || time.Since(r.warnedOfKey) < warningInterval {
		return
	}
	r.warnedOfKey = time.Now()
	warn(ctx, r.cfg, r.api, "KeyDiffers", fmt.Sprintf(
		"Node %q goes on with its own key, from which that in the Secret %s differs. Make the Secret again with the fields id and key "+
			"from /var/lib/orlop/open.json, with no trailing newline. If the node's key is the wrong one, see docs/cluster.md.",
		r.cfg.Node, v1alpha1.SecretName(r.cfg.Cluster)))
}

// warn logs a note, and records it as an event of the StorageNode.
func warn(ctx context.Context, cfg config.Config, api kube.API, reason, note string) {
	log.FromContext(ctx).Info(note)
	if node, err := api.Cache.StorageNode(ctx); err == nil {
		api.Events.Record(kube.NewEvent(cfg.Node, "StorageNode", node, reason, note))
	}
}
