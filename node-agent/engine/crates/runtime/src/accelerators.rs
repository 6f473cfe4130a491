//! Gives dense compression to an accelerator. Whatever the accelerator fails, gets wrong or sits on, the CPU compresses instead.

use std::collections::VecDeque;

use orlop_node::{BLOCK, Coder, Pack, is_zero};
use orlop_proto as pb;
use orlop_spdk::{ACCELERATOR_SLOTS, Accelerator, AcceleratorKind, MAX_ACCELERATORS, Reactor};
use slab::Slab;

use crate::hooks::AcceleratorFaults;

const MAX_ERRORS_IN_A_ROW: u64 = 64;
/// Ticks with work under way and none ending.
const MAX_STALLED: u32 = 10;

pub type Attached = (pb::Card, Result<Accelerator, String>);

/// It blocks.
pub fn attach(accelerator: pb::Card, options: crate::options::Options) -> Attached {
    let kind = match accelerator.kind() {
        _ if !options.hardware.accelerators => Err("the engine runs without --cards"),
        pb::CardKind::Unspecified => Err("the engine does not know its kind"),
        pb::CardKind::Qat => Ok(AcceleratorKind::Qat),
        pb::CardKind::Iaa => Ok(AcceleratorKind::Iaa),
        pb::CardKind::Mlx5 => Ok(AcceleratorKind::Mlx5),
        pb::CardKind::Software => Ok(AcceleratorKind::Software),
    };
    let attached =
        kind.map_err(String::from).and_then(|kind| Accelerator::attach(&accelerator.address, kind));
    (accelerator, attached)
}

struct Job {
    pack: Pack,
    deflated: Vec<Option<Vec<u8>>>,
    /// The blocks that it waits for.
    left: usize,
}

#[derive(Default)]
pub struct Accelerators {
    accelerator: Option<Accelerator>,
    /// The last is that accelerator's.
    pub tried: Vec<pb::CardStatus>,
    jobs: Slab<Job>,
    /// Both have jobs, each with a block's number.
    waiting: VecDeque<(usize, usize)>,
    slots: [(usize, usize); ACCELERATOR_SLOTS],
    coder: Coder,
    errors_in_a_row: u64,
    stalled: u32,
    faults: AcceleratorFaults,
}

impl Accelerators {
    pub fn is_working(&self) -> bool {
        self.accelerator.is_some()
    }

    pub fn is_busy(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Returns why it is not to be attached.
    pub fn check(&self, accelerator: &pb::Card) -> Result<(), String> {
        match self.tried.iter().any(|tried| tried.card.as_ref() == Some(accelerator)) {
            false if self.is_working() || self.is_busy() => Err("The engine has a card.".into()),
            false if self.tried.len() >= MAX_ACCELERATORS => {
                Err(format!("The engine has tried {MAX_ACCELERATORS} cards. Delete its pod."))
            }
            false => Ok(()),
            true => Err("The engine has tried that card.".into()),
        }
    }

    pub fn register(&mut self, (accelerator, attached): Attached) {
        if self.check(&accelerator).is_ok() {
            self.faults = AcceleratorFaults::from_environment();
            self.tried.push(pb::CardStatus { card: Some(accelerator), ..Default::default() });
            self.errors_in_a_row = 0;
            match attached {
                Ok(accelerator) => self.accelerator = Some(accelerator),
                Err(why) => self.give_up(why),
            }
        }
    }

    fn give_up(&mut self, why: String) {
        let status = self.tried.last_mut().expect("a card has a status");
        tracing::warn!(
            "The card at {} is not used, because {why}",
            status.card.as_ref().map_or("", |accelerator| &accelerator.address)
        );
        (status.failure, self.accelerator) = (why, None);
        self.waiting.clear();
        self.jobs.iter_mut().for_each(|(_, job)| job.left = 0);
    }

    /// Gives back what is not for an accelerator.
    pub fn offer(&mut self, pack: Pack) -> Option<Pack> {
        if !self.is_working() || !pack.is_dense() {
            return Some(pack);
        }
        let (key, before) = (self.jobs.vacant_key(), self.waiting.len());
        let blocks = pack.data().chunks(BLOCK).enumerate();
        self.waiting.extend(blocks.filter(|(_, block)| !is_zero(block)).map(|(number, _)| (key, number)));
        self.jobs.insert(Job {
            deflated: vec![None; pack.data().len() / BLOCK],
            left: self.waiting.len() - before,
            pack,
        });
        None
    }

    pub fn tick(&mut self) {
        self.stalled = if self.is_working() && self.is_busy() { self.stalled + 1 } else { 0 };
        if self.stalled > MAX_STALLED {
            self.give_up("it has stopped answering".into());
        }
    }

    /// Hands on the packs that are done. While it is busy, it must be called again soon.
    pub fn poll(&mut self, reactor: Reactor, mut done: impl FnMut(Pack)) {
        let Some(status) = self.tried.last_mut().filter(|_| !self.jobs.is_empty()) else { return };
        let before = (status.errors, status.blocks);
        if let Some(accelerator) = &mut self.accelerator {
            while accelerator.under_way() < ACCELERATOR_SLOTS
                && let Some((key, number)) = self.waiting.pop_front()
            {
                let block = &self.jobs[key].pack.data()[number * BLOCK..][..BLOCK];
                let slot = self.faults.submit(accelerator, reactor, block);
                self.slots[slot] = (key, number);
            }
            accelerator.reap(reactor, |slot, deflated| {
                let (key, number) = self.slots[slot];
                let job = &mut self.jobs[key];
                (job.deflated[number], job.left, self.stalled) =
                    (deflated.map(<[u8]>::to_vec), job.left - 1, 0);
                status.errors += u64::from(deflated.is_none());
            });
        }
        let ready: Vec<usize> =
            self.jobs.iter().filter(|(_, job)| job.left == 0).map(|(key, _)| key).collect();
        for key in ready {
            let Job { mut pack, mut deflated, .. } = self.jobs.remove(key);
            let offered = deflated.iter().flatten().count() as u64;
            pack.run_with(&mut deflated, &mut self.coder);
            let taken = deflated.iter().flatten().count() as u64;
            status.blocks += taken;
            status.errors += offered - taken;
            status.compressed_bytes +=
                deflated.iter().flatten().map(|bytes| bytes.len().min(BLOCK) as u64).sum::<u64>();
            done(pack);
        }
        self.errors_in_a_row =
            if status.blocks > before.1 { 0 } else { self.errors_in_a_row + status.errors - before.0 };
        if self.is_working() && self.errors_in_a_row >= MAX_ERRORS_IN_A_ROW {
            self.give_up(format!("it has failed {MAX_ERRORS_IN_A_ROW} blocks in a row"));
        }
    }
}
