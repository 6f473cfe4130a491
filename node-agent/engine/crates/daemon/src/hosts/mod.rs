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
mod courtesy;
mod limit;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use orlop_node::{Engine, HostIo, HostOp, IoError, PathState, pb};
use orlop_spdk::{Arrival, Command, Failure, Kind, Loan, Owner, PathChange, Reactor};
use slab::Slab;

use budget::Budget;
use courtesy::Courtesy;
use limit::Limit;

use crate::traffic::Traffic;

/// What a command costs besides its data.
const OVERHEAD: usize = 1024;

/// An attachment, and whether these are its writes.
type LaneKey = (Owner, bool);

struct Lane {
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

impl Lane {
    fn may_admit(&self, volume: u64, courtesy: &Courtesy) -> bool {
        match self.path {
            PathState::Undecided => false,
            PathState::Standby | PathState::Lost => !self.is_empty(),
            PathState::Active => {
                let has_room =
                    self.budget.has_room() && self.limit.as_ref().is_none_or(|limit| limit.has_room());
                self.orphan_writes == 0
                    && courtesy.allows(volume, self.waiting.len() + self.fetched.len(), self.under_way)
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
    lane: LaneKey,
    permit: Box<dyn Any>,
}

pub struct Hosts {
    reads: Rc<Budget>,
    writes: Rc<Budget>,
    lanes: BTreeMap<LaneKey, Lane>,
    /// The lanes that are not empty. They take turns.
    busy: BTreeSet<LaneKey>,
    last_admitted: [Option<LaneKey>; 2],
    submitted: Slab<Submitted>,
    accepted: u64,
    /// Of the controllers that have or want a token.
    paths: BTreeMap<Owner, PathState>,
    /// By volume.
    limits: BTreeMap<u64, Rc<Limit>>,
    courtesy: Courtesy,
}

fn lane_key(command: &Command) -> LaneKey {
    (command.owner(), command.kind() != Kind::Read)
}

impl Hosts {
    pub fn new(bytes: usize) -> Hosts {
        Hosts {
            reads: Budget::new(bytes),
            writes: Budget::new(bytes),
            lanes: BTreeMap::new(),
            busy: BTreeSet::new(),
            last_admitted: [None; 2],
            submitted: Slab::new(),
            accepted: 0,
            paths: BTreeMap::new(),
            limits: BTreeMap::new(),
            courtesy: Courtesy::default(),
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
        self.lanes.iter_mut().for_each(|(key, lane)| lane.limit = self.limits.get(&key.0.volume).cloned());
    }

    pub fn advance(&mut self, now: Duration) {
        self.courtesy.advance(now);
        self.busy
            .iter()
            .filter_map(|key| self.lanes[key].limit.as_ref())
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
                Arrival::New(command) => self.lane(lane_key(&command)).waiting.push_back(command),
                Arrival::Fetched(command, loan) => {
                    self.lane(lane_key(&command)).fetched.push_back((command, loan))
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
        for (_, lane) in self.lanes.range_mut((owner, false)..=(owner, true)) {
            lane.path = state.unwrap_or(PathState::Active);
        }
    }

    fn lane(&mut self, key: LaneKey) -> &mut Lane {
        self.busy.insert(key);
        self.lanes.entry(key).or_insert_with(|| Lane {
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
        self.busy.iter().any(|key| self.lanes[key].may_admit(key.0.volume, &self.courtesy))
    }

    /// Gives the engine all that the budgets allow, one command from each lane in turn.
    pub fn admit(&mut self, engine: &mut Engine) {
        let mut turns: Vec<LaneKey> = self.busy.iter().copied().collect();
        turns.sort_by_key(|key| Some(*key) <= self.last_admitted[usize::from(key.1)]);
        while !turns.is_empty() {
            turns.retain(|&key| self.admit_one(key, engine));
        }
    }

    fn admit_one(&mut self, key: LaneKey, engine: &mut Engine) -> bool {
        let lane = self.lanes.get_mut(&key).expect("a busy lane exists");
        if !lane.may_admit(key.0.volume, &self.courtesy) {
            if lane.is_empty() {
                self.busy.remove(&key);
            }
            return false;
        }
        if lane.path != PathState::Active {
            let commands = lane.fetched.drain(..).map(|(command, _)| command).chain(lane.waiting.drain(..));
            commands.for_each(|command| command.fail(Failure::Standby));
            return true;
        }
        if let Some((command, loan)) = lane.fetched.pop_front() {
            self.submit(command, HostOp::Write { data: loan.data }, loan.guard, engine);
            return true;
        }
        let command = lane.waiting.pop_front().expect("the lane has a command");
        self.last_admitted[usize::from(key.1)] = Some(key);
        let (kind, len) = (command.kind(), command.size());
        let data = if kind == Kind::Zero { 0 } else { len };
        let permit = Box::new(lane.budget.take(OVERHEAD + data as usize));
        lane.limit.iter().for_each(|limit| limit.take(data));
        match kind {
            Kind::Read => self.submit(command, HostOp::Read { len: len as u32 }, permit, engine),
            Kind::Zero => self.submit(command, HostOp::Zero { len }, permit, engine),
            Kind::Write => lane.fetched.extend(command.fetch(permit)),
        }
        true
    }

    fn submit(&mut self, command: Command, op: HostOp, permit: Box<dyn Any>, engine: &mut Engine) {
        if command.abandoned() {
            return command.fail(Failure::Path);
        }
        let (lane, offset) = (lane_key(&command), command.offset());
        let both = self.lanes.range((lane.0, false)..=(lane.0, true)).map(|(_, lane)| lane);
        let depth = both.map(|lane| lane.waiting.len() + lane.fetched.len() + lane.under_way).sum();
        self.courtesy.note(lane.0.volume, depth);
        self.lanes.get_mut(&lane).expect("its permit keeps the lane").under_way += 1;
        let tag = self.submitted.insert(Submitted { command: Some(command), lane, permit }) as u64;
        engine.submit(HostIo { tag, volume: lane.0.volume, attach_epoch: lane.0.epoch, offset, op });
    }

    pub fn done(&mut self, tag: u64, result: Result<Vec<u8>, IoError>, traffic: &mut Traffic) {
        let Submitted { command, lane, permit } = self.submitted.remove(tag as usize);
        let state = self.lanes.get_mut(&lane).expect("its permit keeps the lane");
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
            (None, _) => state.orphan_writes -= usize::from(lane.1),
        }
    }

    /// Fails the commands that closing connections wait for, and forgets idle lanes.
    pub fn sweep(&mut self) {
        for (_, submitted) in &mut self.submitted {
            if let Some(command) = submitted.command.take_if(|command| command.abandoned()) {
                command.fail(Failure::Path);
                let lane = self.lanes.get_mut(&submitted.lane).expect("its permit keeps the lane");
                lane.orphan_writes += usize::from(submitted.lane.1);
            }
        }
        self.lanes.retain(|key, lane| {
            lane.waiting.retain(|command| !command.abandoned());
            lane.fetched.retain(|(command, _)| !command.abandoned());
            self.busy.contains(key) || !lane.budget.is_unused()
        });
    }
}
