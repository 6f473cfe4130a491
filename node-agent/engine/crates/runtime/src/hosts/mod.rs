//! Takes hosts' commands to the engine and its answers back.
//!
//! - A command waits, holding no buffer, until its budget has room. Reads and writes have separate
//!   budgets, so writes that wait for a peer never keep reads out.
//! - It waits in the same way for its volume's limits, and so holds nothing that others need.
//! - A command whose connection closes is failed at once. If the engine has it, it stays on as an
//!   orphan that keeps its part of the budget, so reconnecting hosts cannot pile writes up.
//! - No write of an attachment enters the engine while an orphan write of it is there, so the one
//!   that the host gave up on cannot land over a later one.
//! - Commands wait while their controller may yet get the token, and fail while another has it.

mod budget;
mod fair_scheduler;
mod limit;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use orlop_node::{Engine, HostIo, HostOp, IoError, PathState, pb};
use orlop_spdk::{Arrival, Command, Failure, Kind, Loan, Owner, PathChange, Reactor};
use slab::Slab;

use budget::Budget;
use fair_scheduler::FairScheduler;
use limit::Limit;

use crate::traffic::Traffic;

/// What a command costs besides its data.
const OVERHEAD: usize = 1024;

/// An attachment, and whether these are its writes.
type QueueKey = (Owner, bool);

struct Queue {
    budget: Rc<Budget>,
    limit: Option<Rc<Limit>>,
    waiting: VecDeque<Command>,
    /// Writes that have their data and their budget.
    fetched: VecDeque<(Command, Loan)>,
    /// Those that the engine has.
    under_way: usize,
    orphan_writes: usize,
    path: PathState,
}

impl Queue {
    fn may_admit(&self, volume: u64, scheduler: &FairScheduler) -> bool {
        match self.path {
            PathState::Undecided => false,
            PathState::Standby | PathState::Lost => !self.is_empty(),
            PathState::Active => {
                let has_room =
                    self.budget.has_room() && self.limit.as_ref().is_none_or(|limit| limit.has_room());
                self.orphan_writes == 0
                    && scheduler.allows(volume, self.waiting.len() + self.fetched.len(), self.under_way)
                    && (!self.fetched.is_empty() || (!self.waiting.is_empty() && has_room))
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.fetched.is_empty()
    }
}

struct Submitted {
    /// None for an orphan.
    command: Option<Command>,
    queue: QueueKey,
    permit: Box<dyn Any>,
}

pub struct Hosts {
    reads: Rc<Budget>,
    writes: Rc<Budget>,
    queues: BTreeMap<QueueKey, Queue>,
    /// The queues that are not empty. They take turns.
    busy: BTreeSet<QueueKey>,
    last_admitted: [Option<QueueKey>; 2],
    submitted: Slab<Submitted>,
    accepted: u64,
    /// Of the controllers that have or want a token.
    paths: BTreeMap<Owner, PathState>,
    /// By volume.
    limits: BTreeMap<u64, Rc<Limit>>,
    scheduler: FairScheduler,
}

fn queue_key(command: &Command) -> QueueKey {
    (command.owner(), command.kind() != Kind::Read)
}

impl Hosts {
    pub fn new(bytes: usize) -> Hosts {
        Hosts {
            reads: Budget::new(bytes),
            writes: Budget::new(bytes),
            queues: BTreeMap::new(),
            busy: BTreeSet::new(),
            last_admitted: [None; 2],
            submitted: Slab::new(),
            accepted: 0,
            paths: BTreeMap::new(),
            limits: BTreeMap::new(),
            scheduler: FairScheduler::default(),
        }
    }

    pub fn follow(&mut self, volumes: &[pb::Volume]) {
        let limited = volumes.iter().filter(|volume| !volume.attachments.is_empty());
        let limits = limited.filter_map(|volume| {
            let (rates, old) = ([volume.iops_limit, volume.bandwidth_limit], self.limits.get(&volume.id));
            let kept = old.filter(|old| old.rates == rates).cloned();
            (rates != [0; 2]).then(|| (volume.id, kept.unwrap_or_else(|| Rc::new(Limit::new(rates)))))
        });
        self.limits = limits.collect();
        self.queues.iter_mut().for_each(|(key, queue)| queue.limit = self.limits.get(&key.0.volume).cloned());
    }

    pub fn advance(&mut self, now: Duration) {
        self.scheduler.advance(now);
        self.busy
            .iter()
            .filter_map(|key| self.queues[key].limit.as_ref())
            .for_each(|limit| limit.advance(now));
    }

    /// Queues all that has arrived, and returns whether that had any command.
    pub fn collect(&mut self, reactor: Reactor, engine: &mut Engine) -> bool {
        let (mut changed, mut arrived) = (false, false);
        while let Some(PathChange { owner, connected }) = reactor.next_path_change() {
            changed = true;
            if connected {
                engine.path_up(owner.volume, owner.epoch);
            } else {
                engine.path_down(owner.volume, owner.epoch);
            }
            self.set_path(owner, connected.then_some(PathState::Undecided));
        }
        while let Some(arrival) = reactor.next_arrival() {
            arrived = true;
            match arrival {
                // If each of 256 ranges waited its turn, the host would give the command up.
                Arrival::New(command) if command.is_continued() => {
                    self.queue(queue_key(&command)).waiting.push_front(command)
                }
                Arrival::New(command) => self.queue(queue_key(&command)).waiting.push_back(command),
                Arrival::Fetched(command, loan) => {
                    self.queue(queue_key(&command)).fetched.push_back((command, loan))
                }
            }
        }
        // A host may reconnect between two ticks, and its old writes must be orphans by then.
        if std::mem::replace(&mut self.accepted, reactor.accepted()) != self.accepted || changed {
            self.sweep();
        }
        arrived
    }

    /// The commands that the engine has.
    pub fn under_way(&self) -> usize {
        self.submitted.len()
    }

    pub fn path_changed(&mut self, reactor: Reactor, owner: Owner, state: PathState) {
        self.set_path(owner, Some(state).filter(|state| *state != PathState::Lost));
        match state {
            PathState::Lost => {
                reactor.destroy_path(owner);
                self.sweep();
            }
            _ => reactor.decide_path(owner, state == PathState::Active),
        }
    }

    /// With no controller, commands are all abandoned. So they may pass, like those that need no token.
    fn set_path(&mut self, owner: Owner, state: Option<PathState>) {
        match state {
            Some(state) => self.paths.insert(owner, state),
            None => self.paths.remove(&owner),
        };
        for (_, queue) in self.queues.range_mut((owner, false)..=(owner, true)) {
            queue.path = state.unwrap_or(PathState::Active);
        }
    }

    fn queue(&mut self, key: QueueKey) -> &mut Queue {
        self.busy.insert(key);
        self.queues.entry(key).or_insert_with(|| Queue {
            budget: if key.1 { self.writes.share() } else { self.reads.share() },
            limit: self.limits.get(&key.0.volume).cloned(),
            waiting: VecDeque::new(),
            fetched: VecDeque::new(),
            under_way: 0,
            orphan_writes: 0,
            path: self.paths.get(&key.0).copied().unwrap_or(PathState::Active),
        })
    }

    pub fn may_admit(&self) -> bool {
        self.busy.iter().any(|key| self.queues[key].may_admit(key.0.volume, &self.scheduler))
    }

    /// Gives the engine all that the budgets allow, one command from each queue in turn.
    pub fn admit(&mut self, engine: &mut Engine) {
        let mut turns: Vec<QueueKey> = self.busy.iter().copied().collect();
        turns.sort_by_key(|key| Some(*key) <= self.last_admitted[usize::from(key.1)]);
        while !turns.is_empty() {
            turns.retain(|&key| self.admit_one(key, engine));
        }
    }

    fn admit_one(&mut self, key: QueueKey, engine: &mut Engine) -> bool {
        let queue = self.queues.get_mut(&key).expect("a busy queue exists");
        if !queue.may_admit(key.0.volume, &self.scheduler) {
            if queue.is_empty() {
                self.busy.remove(&key);
            }
            return false;
        }
        if queue.path != PathState::Active {
            let commands = queue.fetched.drain(..).map(|(command, _)| command).chain(queue.waiting.drain(..));
            commands.for_each(|command| command.fail(Failure::Standby));
            return true;
        }
        if let Some((command, loan)) = queue.fetched.pop_front() {
            self.submit(command, HostOp::Write { data: loan.data }, loan.guard, engine);
            return true;
        }
        let command = queue.waiting.pop_front().expect("the queue has a command");
        self.last_admitted[usize::from(key.1)] = Some(key);
        let (kind, len) = (command.kind(), command.size());
        let data = if kind == Kind::Zero { 0 } else { len };
        let permit = Box::new(queue.budget.take(OVERHEAD + data as usize));
        queue.limit.iter().for_each(|limit| limit.take(data));
        match kind {
            Kind::Read => self.submit(command, HostOp::Read { len: len as u32 }, permit, engine),
            Kind::Zero => self.submit(command, HostOp::Zero { len }, permit, engine),
            Kind::Write => queue.fetched.extend(command.fetch(permit)),
        }
        true
    }

    fn submit(&mut self, command: Command, op: HostOp, permit: Box<dyn Any>, engine: &mut Engine) {
        if command.abandoned() {
            return command.fail(Failure::Path);
        }
        let (queue, offset) = (queue_key(&command), command.offset());
        let both = self.queues.range((queue.0, false)..=(queue.0, true)).map(|(_, queue)| queue);
        let depth = both.map(|queue| queue.waiting.len() + queue.fetched.len() + queue.under_way).sum();
        self.scheduler.note(queue.0.volume, depth);
        self.queues.get_mut(&queue).expect("its permit keeps the queue").under_way += 1;
        let tag = self.submitted.insert(Submitted { command: Some(command), queue, permit }) as u64;
        engine.submit(HostIo { tag, volume: queue.0.volume, attach_epoch: queue.0.epoch, offset, op });
    }

    pub fn done(&mut self, tag: u64, result: Result<Vec<u8>, IoError>, traffic: &mut Traffic) {
        let Submitted { command, queue, permit } = self.submitted.remove(tag as usize);
        let state = self.queues.get_mut(&queue).expect("its permit keeps the queue");
        state.under_way -= 1;
        // The host retries a fenced command, and its application sees no error.
        if let Some(command) = command.as_ref().filter(|_| !matches!(result, Err(IoError::Fenced))) {
            traffic.answer(command, result.is_ok());
        }
        match (command, result) {
            (Some(command), Ok(data)) => command.succeed(Loan { data, guard: permit }),
            (Some(command), Err(IoError::Full)) => command.fail(Failure::Full),
            (Some(command), Err(IoError::Damaged)) => command.fail(Failure::Damaged),
            (Some(command), Err(IoError::Fenced)) => command.fail(Failure::Path),
            (Some(command), Err(IoError::Invalid)) => command.fail(Failure::Invalid),
            (None, _) => state.orphan_writes -= usize::from(queue.1),
        }
    }

    /// Fails the commands that closing connections wait for, and forgets idle queues.
    pub fn sweep(&mut self) {
        for (_, submitted) in &mut self.submitted {
            if let Some(command) = submitted.command.take_if(|command| command.abandoned()) {
                command.fail(Failure::Path);
                let queue = self.queues.get_mut(&submitted.queue).expect("its permit keeps the queue");
                queue.orphan_writes += usize::from(submitted.queue.1);
            }
        }
        self.queues.retain(|key, queue| {
            queue.waiting.retain(|command| !command.abandoned());
            queue.fetched.retain(|(command, _)| !command.abandoned());
            self.busy.contains(key) || !queue.budget.is_unused()
        });
    }
}
