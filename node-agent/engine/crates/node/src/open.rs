//! From drives to a serving node: labels, a format or a conversion if need be, the checkpoint, and then the log.

use std::sync::Arc;
use std::time::Duration;

use orlop_catalog::Catalogs;
use orlop_control::Control;
use orlop_convert::Converter;
use orlop_partition::{Recovery, SavedState};
use orlop_store::{Budget, Loader, ROOT_OFFSETS, Root};
use orlop_types::{DriveAddress, DriveIo, IoBuf, Owner, PAGE, StoreId, checksum};
use orlop_wal::Replay;

use crate::action::Action;
use crate::config::{Config, MAX_DRIVES};
use crate::drives::label::{FORMAT_VERSION, LABEL_AREA, LABEL_OFFSETS, Label, OLD_FORMAT_VERSION};
use crate::drives::plan::{Plan, plan};
use crate::drives::set::DriveSet;
use crate::failure::OpenError;
use crate::node::Node;
use crate::tuning::Tuning;

/// What the checkpoint has given, while the log is yet to be replayed.
struct Loaded {
    me: StoreId,
    catalogs: Catalogs,
    recovery: Recovery,
    replay: Replay,
    tuning: Tuning,
    root_writes: Vec<DriveIo>,
}

enum Step {
    Labels,
    /// A discarded store's first labels go last, so that a crash leaves each drive blank or still Orlop's.
    Discard(Plan),
    Claim(Plan),
    /// Roots go before the final labels, so that a drive which has lost its roots never looks new.
    FormatRoots(Plan),
    FormatLabels(Plan),
    /// The labels first get the version of the root's format, which a conversion that was cut short may have changed.
    Root(Plan),
    /// Unlike the other steps, it goes on while requests are under way.
    Convert(Plan, Box<Converter>),
    /// Labels go after all that can fail, so that the last release still opens a store that is not converted. They
    /// go before the new root, which it would misread.
    ConvertLabels(Plan, Box<Converter>),
    Store(Plan, Box<Loader>),
    Log(Box<Loaded>),
    /// A new store's first checkpoint. It waits for the writes that spread the root, which has proved sound by then.
    Sealing(Box<Node>),
    /// Stands in while a step runs.
    Moving,
}

pub(crate) struct Opener {
    now: Duration,
    step: Step,
    ready: Vec<DriveIo>,
    in_flight: usize,
    /// The requests that have ended, each with whether it succeeded.
    ended: Vec<(DriveIo, bool)>,
}

impl Opener {
    pub fn new(config: &Config) -> Result<Self, OpenError> {
        let count = config.drives.len();
        if !(1..=MAX_DRIVES).contains(&count) {
            return Err(OpenError::DriveCount(count));
        }
        let ready = (0..count)
            .map(|n| DriveIo::read(Owner::Opener.tag(n as u64), DriveAddress::new(n, 0), LABEL_AREA));
        Ok(Opener {
            now: Duration::ZERO,
            step: Step::Labels,
            ready: ready.collect(),
            in_flight: 0,
            ended: Vec::new(),
        })
    }

    pub fn advance_clock(&mut self, now: Duration) {
        self.now = now;
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        match &mut self.step {
            Step::Sealing(node) if self.in_flight == 0 => return node.drive_done(io, ok),
            _ => self.ended.push((io, ok)),
        }
        self.in_flight -= 1;
    }

    /// Each step starts when the requests of the one before have all ended.
    pub fn poll(
        &mut self,
        drives: &mut DriveSet,
        out: &mut Vec<Action>,
    ) -> Result<Option<Box<Node>>, OpenError> {
        self.convert()?;
        while self.in_flight == 0 && self.ready.is_empty() {
            self.step = match std::mem::replace(&mut self.step, Step::Moving) {
                Step::Sealing(node) if node.partition().store().generation() > 0 => return Ok(Some(node)),
                Step::Sealing(mut node) => {
                    while node.poll(out)? {}
                    if node.partition().store().generation() > 0 {
                        return Ok(Some(node));
                    }
                    self.step = Step::Sealing(node);
                    return Ok(None);
                }
                step => self.advance(step, drives, out)?,
            };
            self.convert()?;
        }
        self.in_flight += self.ready.len();
        out.extend(self.ready.drain(..).map(Action::Drive));
        Ok(None)
    }

    /// Lets a conversion go as far as it can.
    fn convert(&mut self) -> Result<(), OpenError> {
        let Step::Convert(_, converter) = &mut self.step else { return Ok(()) };
        let fed = self.ended.drain(..).try_for_each(|(io, ok)| converter.drive_done(io, ok));
        fed.and_then(|()| converter.work(&mut self.ready)).map_err(OpenError::NotConverted)
    }

    fn advance(
        &mut self,
        step: Step,
        drives: &mut DriveSet,
        out: &mut Vec<Action>,
    ) -> Result<Step, OpenError> {
        let mut read: Vec<_> = self.ended.drain(..).map(|(io, ok)| (io.tag, io.into_data(ok))).collect();
        let config = drives.config();
        Ok(match step {
            Step::Labels => {
                read.sort_by_key(|(tag, _)| *tag);
                let areas = read.iter().zip(&config.drives).map(|((_, area), drive)| {
                    area.as_deref().ok_or_else(|| OpenError::Unreadable { path: drive.path.clone() })
                });
                let plan = plan(config, &areas.collect::<Result<Vec<_>, _>>()?)?;
                drives.renumber(plan.order());
                if !plan.discards {
                    return Ok(Step::Claim(plan));
                }
                self.write_each(&plan, &[PAGE], |_| IoBuf::zeroed(LABEL_AREA - PAGE));
                Step::Discard(plan)
            }
            Step::Discard(plan) => {
                self.write_each(&plan, &[0], |_| IoBuf::zeroed(PAGE));
                Step::Claim(plan)
            }
            Step::Claim(plan) => {
                // The first write claims a drive, so that a crash never leaves bytes that look like someone else's.
                let formatting = plan.root.generation == 0;
                self.write_each(&plan, &LABEL_OFFSETS[..1], |label| {
                    Label { formatting, ..label.clone() }.to_page_of(plan.version())
                });
                if formatting { Step::FormatRoots(plan) } else { Step::FormatLabels(plan) }
            }
            Step::FormatRoots(plan) => {
                self.write_each(&plan, &ROOT_OFFSETS.map(|at| at as usize), |label| {
                    Root::default().to_page(label.salt)
                });
                Step::FormatLabels(plan)
            }
            Step::FormatLabels(plan) => {
                self.write_each(&plan, &LABEL_OFFSETS, |label| label.to_page_of(plan.version()));
                Step::Root(plan)
            }
            Step::Root(mut plan) => {
                self.ready.extend(plan.relabel(plan.version()));
                if !self.ready.is_empty() {
                    return Ok(Step::Root(plan));
                }
                let (geometry, root) = (plan.geometry(config), plan.root.clone());
                if plan.version() == OLD_FORMAT_VERSION {
                    out.push(Action::Notice(format!(
                        "Converting the store from drive format {OLD_FORMAT_VERSION} to {FORMAT_VERSION}. It opens after that"
                    )));
                    let budget = config.tuning.with_map(Budget::map_for(geometry.bytes())).store;
                    let converter =
                        Converter::new(geometry, root, budget).map_err(OpenError::NotConverted)?;
                    return Ok(Step::Convert(plan, Box::new(converter)));
                }
                // The directory may be of more drives than are left.
                let loader = Loader::new(geometry, root, config.tuning.with_map(usize::MAX).store)?;
                self.ready.extend(loader.next_read());
                Step::Store(plan, Box::new(loader))
            }
            Step::Convert(mut plan, converter) => {
                let Some(root) = converter.new_root() else {
                    assert!(converter.is_written(), "a conversion waits only for its requests");
                    return Ok(Step::ConvertLabels(plan, converter));
                };
                out.push(Action::Notice(format!("Converted the store to drive format {FORMAT_VERSION}")));
                plan.replace_root(root.clone());
                Step::Root(plan)
            }
            Step::ConvertLabels(mut plan, mut converter) => {
                self.ready.extend(plan.relabel(FORMAT_VERSION));
                if !self.ready.is_empty() {
                    return Ok(Step::ConvertLabels(plan, converter));
                }
                converter.commit();
                Step::Convert(plan, converter)
            }
            Step::Store(plan, mut loader) => {
                if let Some((_, bytes)) = read.pop() {
                    loader.feed(bytes.as_deref())?;
                }
                if let Some(io) = loader.next_read() {
                    self.ready.push(io);
                    return Ok(Step::Store(plan, loader));
                }
                let (mut store, saved) = loader.into_store()?;
                let tuning = config.tuning.with_map(store.space().wanted_map_bytes());
                store.set_budget(tuning.store);
                let me = StoreId(plan.label().store);
                let (saved, store) = (SavedState::parse(&saved)?, (store, plan.gives_up_a_drive()));
                let catalogs = Catalogs::load(saved.catalog())?;
                let recovery = Recovery::new(me, store, saved, catalogs.stored(), tuning.limits())?;
                let replay = Replay::new(plan.log_layout(), recovery.replay_from());
                self.ready.extend(replay.next_read());
                let root_writes = plan.spread_root();
                Step::Log(Box::new(Loaded { me, catalogs, recovery, replay, tuning, root_writes }))
            }
            Step::Log(mut loaded) => {
                let bytes = read.pop().and_then(|(_, bytes)| bytes);
                let bytes = bytes.ok_or(OpenError::Damaged("the write log cannot be read".into()))?;
                let mut entries = Vec::new();
                loaded.replay.feed(&bytes, &mut entries)?;
                entries.into_iter().try_for_each(|(entry, at)| loaded.recovery.replay(entry, at))?;
                if let Some(io) = loaded.replay.next_read() {
                    self.ready.push(io);
                    return Ok(Step::Log(loaded));
                }
                let Loaded { me, catalogs, recovery, replay, tuning, root_writes } = *loaded;
                let partition = recovery.finish(replay.finish(), checksum(config.seed, b"boot"), self.now)?;
                let control = Control::new(me, &config.node, catalogs);
                self.ready.extend(root_writes);
                Step::Sealing(Box::new(Node::new(me, control, partition, tuning)))
            }
            Step::Sealing(_) | Step::Moving => unreachable!("poll deals with these"),
        })
    }

    /// To each drive that the root does not list yet.
    fn write_each(&mut self, plan: &Plan, offsets: &[usize], page: impl Fn(&Label) -> IoBuf) {
        for (drive, label) in plan.labels().filter(|(drive, _)| *drive >= plan.root.drives.len()) {
            let page = Arc::new(page(label));
            let write = |&at: &usize| {
                DriveIo::write(Owner::Opener.tag(0), DriveAddress::new(drive, at as u64), page.clone(), true)
            };
            self.ready.extend(offsets.iter().map(write));
        }
    }
}
