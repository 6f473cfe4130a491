//! From drives to a serving node: labels, a format if need be, the checkpoint, and then the log.

use std::sync::Arc;
use std::time::Duration;

use orlop_store::{ManifestReader, ROOT_OFFSETS, Root, StoreError};
use orlop_types::{DriveAddress, DriveIo, IoBuf, Malformed, Owner, PAGE, StoreId, checksum};
use orlop_wal::Replay;

use crate::label::{FORMAT_VERSION, LABEL_AREA, LABEL_OFFSETS, Label};
use crate::node::Node;
use crate::plan::{MAX_DRIVES, Plan, plan};
use crate::recovery::Recovery;
use crate::{Action, Config, Failure, pb};

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error(
        "A node can have from 1 to {MAX_DRIVES} drives, and this one has {0}. Change the drive selectors."
    )]
    DriveCount(usize),
    #[error("The node has no capacity drive. Select at least one.")]
    NoCapacityDrive,
    #[error("{path} has {size} bytes, and a drive must have from {least} to {most}. Select another drive.")]
    BadSize { path: String, size: u64, least: u64, most: u64 },
    #[error("{path} is not known to be blank, so it was not formatted. Wipe it, or select another drive.")]
    NotBlank { path: String },
    #[error("{path} cannot be read. Check the drive.")]
    Unreadable { path: String },
    #[error("{path} has a damaged Orlop label. Check the drive; nothing was changed.")]
    DamagedLabel { path: String },
    #[error(
        "{path} has drive format {version}, and this engine knows {FORMAT_VERSION}. Run the Orlop that wrote it."
    )]
    OtherFormat { path: String, version: u32 },
    #[error("{path} holds data of Orlop cluster {cluster}. Wipe it, or select another drive.")]
    OtherCluster { path: String, cluster: String },
    #[error("{path} holds data of node {node:?}. If it was moved, put it back. If it is a clone, wipe it.")]
    OtherNode { path: String, node: String },
    #[error("{first} and {second} are not two drives of one store. Remove the one that does not belong.")]
    Mixed { first: String, second: String },
    #[error(
        "The node's store has {needed} drives, and only {found} of them were found. Bring the others back."
    )]
    MissingDrives { found: usize, needed: usize, can_go_on: bool },
    #[error("{path} has shrunk below the {needed} bytes that it was formatted with. Restore its size.")]
    Shrunk { path: String, needed: u64 },
    #[error(
        "The store does not open, because no drive has a whole checkpoint. Nothing was changed; check the drives."
    )]
    NoRoot,
    #[error("The store does not open, because {0}. Nothing was changed; check the drives.")]
    Damaged(String),
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        let mut failure = Failure { message: error.to_string(), ..Failure::default() };
        match error {
            OpenError::Unreadable { path } => failure.drive = path,
            OpenError::MissingDrives { can_go_on: true, .. } => {
                failure.salvage = pb::Salvage::WithoutMissingDrives
            }
            OpenError::MissingDrives { .. } | OpenError::NoRoot | OpenError::Damaged(_) => {
                failure.salvage = pb::Salvage::StartAfresh;
            }
            _ => {}
        }
        failure
    }
}

macro_rules! damage_from {
    ($($error:ty),*) => {$(
        impl From<$error> for OpenError {
            fn from(error: $error) -> Self {
                OpenError::Damaged(error.to_string())
            }
        }
    )*};
}
damage_from!(StoreError, Malformed, orlop_wal::ReplayError, orlop_replication::ReplayError);

enum Step {
    Labels,
    /// A discarded store's first labels go last, so that a crash leaves each drive blank or still Orlop's.
    Discard(Plan),
    Claim(Plan),
    /// Roots go before the final labels, so that a drive which has lost its roots never looks new.
    FormatRoots(Plan),
    FormatLabels(Plan),
    Root(Plan),
    Manifest(Plan, Box<ManifestReader>),
    Segments(Box<Recovery>, Replay),
    Log(Box<Recovery>, Replay),
    /// A new store's first checkpoint.
    Sealing(Box<Node>),
    /// Stands in while a step runs.
    Moving,
}

pub(crate) struct Opener {
    pub now: Duration,
    step: Step,
    ready: Vec<DriveIo>,
    in_flight: usize,
    /// The opener's own reads that have ended, by their tag.
    read: Vec<(u64, Option<IoBuf>)>,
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
            read: Vec::new(),
        })
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        match &mut self.step {
            Step::Sealing(node) => return node.drive_done(io, ok),
            Step::Segments(recovery, _) => recovery.store.drive_done(io, ok),
            _ => self.read.push((io.tag, io.into_data(ok))),
        }
        self.in_flight -= 1;
    }

    /// Each step starts when the requests of the one before have all ended.
    pub fn poll(
        &mut self,
        config: &Config,
        order: &mut Vec<Option<usize>>,
        out: &mut Vec<Action>,
    ) -> Result<Option<Box<Node>>, OpenError> {
        while self.in_flight == 0 && self.ready.is_empty() {
            self.step = match std::mem::replace(&mut self.step, Step::Moving) {
                Step::Sealing(node) if node.local.store.generation() > 0 => return Ok(Some(node)),
                Step::Sealing(mut node) => {
                    while node.poll(out)? {}
                    if node.local.store.generation() > 0 {
                        return Ok(Some(node));
                    }
                    self.step = Step::Sealing(node);
                    return Ok(None);
                }
                step => self.advance(step, config, order)?,
            };
        }
        self.in_flight += self.ready.len();
        out.extend(self.ready.drain(..).map(Action::Drive));
        Ok(None)
    }

    fn advance(
        &mut self,
        step: Step,
        config: &Config,
        order: &mut Vec<Option<usize>>,
    ) -> Result<Step, OpenError> {
        let mut read = std::mem::take(&mut self.read);
        Ok(match step {
            Step::Labels => {
                read.sort_by_key(|(tag, _)| *tag);
                let areas = read.iter().zip(&config.drives).map(|((_, area), drive)| {
                    area.as_deref().ok_or_else(|| OpenError::Unreadable { path: drive.path.clone() })
                });
                let plan = plan(config, &areas.collect::<Result<Vec<_>, _>>()?)?;
                *order = plan.order();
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
                    Label { formatting, ..label.clone() }.to_page()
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
                self.write_each(&plan, &LABEL_OFFSETS, |label| label.to_page());
                Step::Root(plan)
            }
            Step::Root(plan) => {
                let reader = ManifestReader::new(plan.geometry(config), plan.root.clone())?;
                self.ready.extend(reader.next_read());
                if self.ready.is_empty() && plan.root.generation > 0 {
                    return Err(StoreError::DamagedMetadata.into());
                }
                Step::Manifest(plan, Box::new(reader))
            }
            Step::Manifest(plan, mut reader) => {
                if plan.root.generation > 0 {
                    reader.feed(read.pop().and_then(|(_, bytes)| bytes).as_deref())?;
                }
                if let Some(io) = reader.next_read() {
                    self.ready.push(io);
                    return Ok(Step::Manifest(plan, reader));
                }
                let (store, saved) = reader.into_store(config.tuning.store)?;
                let me = StoreId(plan.label().store);
                let saved = (&saved[..], plan.gives_up_a_drive());
                let recovery = Recovery::new(me, store, saved, config.tuning)?;
                let replay = Replay::new(plan.log_layout(), recovery.backlog.replay_from);
                Step::Segments(recovery, replay)
            }
            Step::Segments(mut recovery, replay) => {
                let loaded = recovery.store.load_segments()?;
                // Reads ahead must end too, while completions still go to the store.
                recovery.store.drain_io(|io| self.ready.push(io));
                if !loaded || !self.ready.is_empty() {
                    return Ok(Step::Segments(recovery, replay));
                }
                self.ready.extend(replay.next_read());
                Step::Log(recovery, replay)
            }
            Step::Log(mut recovery, mut replay) => {
                let bytes = read.pop().and_then(|(_, bytes)| bytes);
                let mut entries = Vec::new();
                replay.feed(
                    &bytes.ok_or(OpenError::Damaged("the write log cannot be read".into()))?,
                    &mut entries,
                )?;
                entries.into_iter().try_for_each(|(entry, at)| recovery.replay(entry, at))?;
                if let Some(io) = replay.next_read() {
                    self.ready.push(io);
                    return Ok(Step::Log(recovery, replay));
                }
                Step::Sealing(Box::new(recovery.finish(
                    replay.finish(),
                    checksum(config.seed, b"boot"),
                    config.node.clone(),
                    self.now,
                )?))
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
