//! Decides from the drives' labels whether to open a store, make one, or refuse.

use std::sync::Arc;

use orlop_proto as pb;
use orlop_store::{DriveGeometry, Geometry, ROOT_OFFSETS, Root};
use orlop_types::{DriveIo, Owner, PAGE};
use orlop_wal::{Layout, Ring};

use super::format::{added_label, new_labels};
use super::label::{FORMAT_VERSION, Found, KNOWN_VERSIONS, Label, OLD_FORMAT_VERSION, is_possible};
use super::relabel::LabelVersions;
use crate::config::{Config, MAX_DRIVES};
use crate::failure::OpenError;

/// A drive's label, and its index in the config.
type Labelled = (Label, usize);

pub(crate) struct Plan {
    /// The store's drives by their numbers, each with its label unless it is lost.
    pub drives: Vec<(DriveGeometry, Option<Labelled>)>,
    /// Has no drives if all are to be formatted. Those that it does not list are to be added.
    pub root: Root,
    /// The drives hold a store that is to be discarded first.
    pub discards: bool,
    /// By the drives' numbers. A drive that the root does not list has those of the labels that it is to get.
    label_versions: Vec<LabelVersions>,
    /// The numbers of the drives that have only older roots, as after a crash between a checkpoint's last writes.
    behind: Vec<usize>,
}

impl Plan {
    fn new(root: Root) -> Self {
        Plan { drives: Vec::new(), root, discards: false, label_versions: Vec::new(), behind: Vec::new() }
    }

    fn push(&mut self, config: &Config, (label, index): Labelled) {
        self.drives.push((label.geometry(config.drives[index].sector), Some((label, index))));
    }

    /// With their drives' numbers.
    pub fn labels(&self) -> impl Iterator<Item = (usize, &Label)> {
        self.drives.iter().enumerate().filter_map(|(number, drive)| Some((number, &drive.1.as_ref()?.0)))
    }

    /// For what all labels have in common.
    pub fn label(&self) -> &Label {
        self.labels().next().expect("a store has a drive").1
    }

    pub fn order(&self) -> Vec<Option<usize>> {
        self.drives.iter().map(|(_, labelled)| labelled.as_ref().map(|(_, index)| *index)).collect()
    }

    /// Whether the root and the labels describe one store.
    fn is_consistent(&self) -> bool {
        let common = |label: &Label| (label.segment_bytes, label.max_batch, label.salt);
        let is_first = |number: usize, id| self.drives[..number].iter().all(|(other, _)| other.id != id);
        self.drives.len() <= MAX_DRIVES
            && self.drives.iter().all(|(drive, _)| is_possible(drive))
            && self.labels().any(|(_, label)| label.segments > 0)
            && (1..=2).contains(&self.rings().len())
            && self
                .labels()
                .all(|(number, label)| common(label) == common(self.label()) && is_first(number, label.id))
    }

    /// The format that the store is in, by its root. Roots of the old format have no field for it.
    pub fn version(&self) -> u32 {
        if self.root.generation > 0 && self.root.format == 0 { OLD_FORMAT_VERSION } else { FORMAT_VERSION }
    }

    /// The next writes that give all labels this version. There are none when they have it.
    pub fn relabel(&mut self, version: u32) -> impl Iterator<Item = DriveIo> {
        let drives = self.drives.iter().zip(&mut self.label_versions).enumerate();
        drives.filter_map(move |(number, ((_, labelled), versions))| {
            versions.next_write(number, &labelled.as_ref()?.0, version)
        })
    }

    /// For a root that every drive has.
    pub fn replace_root(&mut self, root: Root) {
        (self.root, self.behind) = (root, Vec::new());
    }

    /// The writes that give all drives the root. Otherwise the loss of one could leave a root whose segments are reused.
    pub fn spread_root(&self) -> Vec<DriveIo> {
        let page = Arc::new(self.root.to_page(self.label().salt));
        let write =
            |&drive: &usize| DriveIo::write(Owner::Opener.tag(0), self.root.place(drive), page.clone(), true);
        self.behind.iter().map(write).collect()
    }

    pub fn gives_up_a_drive(&self) -> bool {
        self.root.drives.iter().zip(&self.drives).any(|(before, (now, _))| now.lost && !before.lost)
    }

    pub fn geometry(&self, config: &Config) -> Geometry {
        let pages = self.labels().flat_map(|(number, label)| label.pages(number));
        let (drives, label) = (self.drives.iter().map(|(drive, _)| *drive).collect(), self.label());
        let spare = self.drives.iter().enumerate().filter_map(|(number, (_, labelled))| {
            labelled.as_ref().and_then(|(label, index)| label.read_cache(number, config, *index))
        });
        Geometry {
            segment_bytes: label.segment_bytes,
            drives,
            salt: label.salt,
            labels: pages.collect(),
            read_cache: spare.collect(),
        }
    }

    /// The oldest first.
    fn rings(&self) -> Vec<Ring> {
        let mut rings: Vec<Ring> = Vec::new();
        for (number, label) in self.labels().filter(|(number, _)| self.drives[*number].0.has_log) {
            let ring = label.ring(number);
            match rings.first_mut().filter(|_| !label.own_ring) {
                Some(first) => {
                    first.extents.extend(ring.extents);
                    first.extent_bytes = first.extent_bytes.min(ring.extent_bytes);
                }
                None => rings.push(ring),
            }
        }
        rings
    }

    pub fn log_layout(&self) -> Layout {
        let mut rings = self.rings().into_iter();
        let ring = rings.next().expect("a store has a log");
        Layout::new(ring, rings.next(), self.label().max_batch as usize, self.label().salt)
    }
}

/// `areas` has the start of each drive.
pub(crate) fn plan(config: &Config, areas: &[&[u8]]) -> Result<Plan, OpenError> {
    let labelled = find_labels(config, areas)?;
    let roots = |(label, index): &Labelled| {
        let (area, salt) = (areas[*index], label.salt);
        ROOT_OFFSETS.into_iter().filter_map(move |at| Root::from_page(&area[at as usize..][..PAGE], salt))
    };
    // A store serves only after its first checkpoint, so until then a format that was cut short starts over.
    let root = labelled.iter().flat_map(roots).max_by_key(|root| root.generation);
    let root = root.filter(|root| root.generation > 0);
    let store = labelled.first().map(|(label, _)| label.store);
    if root.is_none() && labelled.iter().all(|drive| drive.0.formatting || roots(drive).next().is_some()) {
        // Its id is kept, so that labels never disagree.
        return new_store(config, &labelled, store);
    }
    for (n, (label, index)) in labelled.iter().enumerate() {
        let clashes = |(other, _): &&Labelled| other.store != label.store || other.id == label.id;
        if let Some((_, other)) = labelled[..n].iter().find(clashes) {
            let path = |index: usize| config.drives[index].path.clone();
            return Err(OpenError::Mixed { first: path(*other), second: path(*index) });
        }
    }
    let salvage = config.salvage.filter(|(of, _)| Some(of.0) == store).map(|(_, salvage)| salvage);
    if salvage == Some(pb::Salvage::StartAfresh) {
        return Ok(Plan { discards: true, ..new_store(config, &labelled, None)? });
    }
    let may_lose = salvage == Some(pb::Salvage::WithoutMissingDrives);
    let mut plan = old_store(config, &labelled, root.ok_or(OpenError::NoRoot)?, may_lose)?;
    for (number, index) in plan.order().into_iter().enumerate() {
        let versions = match index.filter(|_| number < plan.root.drives.len()) {
            Some(index) => LabelVersions::read(areas[index]),
            None => LabelVersions::both(plan.version()),
        };
        plan.label_versions.push(versions);
    }
    let is_behind = |drive: &Labelled| roots(drive).all(|root| root.generation < plan.root.generation);
    let listed = 0..plan.root.drives.len();
    plan.behind = listed.filter(|&number| plan.drives[number].1.as_ref().is_some_and(is_behind)).collect();
    Ok(plan)
}

fn find_labels(config: &Config, areas: &[&[u8]]) -> Result<Vec<Labelled>, OpenError> {
    let mut labelled = Vec::new();
    for (index, area) in areas.iter().enumerate() {
        let path = config.drives[index].path.clone();
        match Label::find(area) {
            Found::Nothing => {}
            Found::Unreadable { version } if KNOWN_VERSIONS.contains(&version) => {
                return Err(OpenError::DamagedLabel { path });
            }
            Found::Unreadable { version } => return Err(OpenError::OtherFormat { path, version }),
            Found::Label(label) if label.cluster != config.cluster => {
                return Err(OpenError::OtherCluster { path, cluster: label.cluster });
            }
            Found::Label(label) if label.node != config.node => {
                return Err(OpenError::OtherNode { path, node: label.node });
            }
            Found::Label(label) => labelled.push((*label, index)),
        }
    }
    Ok(labelled)
}

fn new_store(config: &Config, claimed: &[Labelled], store: Option<u64>) -> Result<Plan, OpenError> {
    for (index, drive) in config.drives.iter().enumerate() {
        if !drive.blank && !claimed.iter().any(|(_, claimed)| *claimed == index) {
            return Err(OpenError::NotBlank { path: drive.path.clone() });
        }
    }
    let mut plan = Plan::new(Root::default());
    let mut labels = new_labels(config, store)?;
    // A tail that the old store has left alone is still clean.
    for (old, index) in claimed.iter().filter(|(old, _)| old.unused_from > 0) {
        labels[*index].unused_from = old.unused_from.max(labels[*index].end());
    }
    labels.into_iter().zip(0..).for_each(|labelled| plan.push(config, labelled));
    Ok(plan)
}

fn old_store(config: &Config, labelled: &[Labelled], root: Root, may_lose: bool) -> Result<Plan, OpenError> {
    let listed = root.drives.clone();
    let (mut plan, mut missing) = (Plan::new(root), Vec::new());
    for &drive in &listed {
        // The label's only whole copy may be from before the drive grew, which none did in the old format.
        let segments = if plan.version() == FORMAT_VERSION { drive.segments } else { 0 };
        match labelled.iter().find(|(label, _)| label.id == drive.id && !drive.lost) {
            Some((label, index)) if config.drives[*index].size < label.end_with(segments) => {
                return Err(OpenError::Shrunk {
                    path: config.drives[*index].path.clone(),
                    needed: label.end_with(segments),
                });
            }
            Some(found) => {
                plan.push(config, found.clone());
                let (now, _) = plan.drives.last_mut().expect("it was just pushed");
                (now.has_log, now.segments) = (now.has_log && drive.has_log, now.segments.max(segments));
            }
            None => {
                missing.extend((!drive.lost).then_some(drive));
                plan.drives.push((DriveGeometry { lost: true, ..drive }, None));
            }
        }
    }
    // Metadata has two copies, and the log one.
    let can_go_on = plan.labels().any(|(_, label)| label.segments > 0)
        && missing.len() == 1
        && !missing.iter().any(|drive| drive.has_log);
    let goes_on = can_go_on && may_lose;
    if !missing.is_empty() && !goes_on {
        let found = plan.labels().count();
        return Err(OpenError::MissingDrives { found, needed: found + missing.len(), can_go_on });
    }
    if !plan.is_consistent() {
        return Err(OpenError::Damaged("its drives' labels and its checkpoint disagree".into()));
    }
    // A label that the root does not list is from an addition that was cut short.
    for (index, drive) in config.drives.iter().enumerate() {
        let label = labelled.iter().find(|(_, labelled)| *labelled == index).map(|(label, _)| label);
        // A blank cache drive may be only standing by.
        let is_cache = drive.role == pb::Role::Cache;
        let is_unlisted = |label: &Label| listed.iter().all(|drive| drive.id != label.id);
        let number = plan.drives.len();
        if label.map_or(drive.blank && !is_cache, is_unlisted)
            && (!is_cache || plan.rings().len() == 1)
            && number < MAX_DRIVES
            && let Some(label) = added_label(config, drive, plan.label(), number as u32)
        {
            plan.push(config, (label, index));
        }
    }
    Ok(plan)
}
