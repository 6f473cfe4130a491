//! Decides from the drives' labels whether to open a store, make one, or refuse.

use orlop_base::{PAGE, Place, checksum};
use orlop_log::Layout;
use orlop_store::{DriveGeometry, Geometry, ROOT_OFFSETS, Root};

use crate::label::{FORMAT_VERSION, Found, LABEL_AREA, Label};
use crate::open::OpenError;
use crate::{Config, pb};

pub(crate) const MAX_DRIVES: usize = 64;
/// More would only lengthen a restart.
const MAX_LOG_BYTES: u64 = 8 << 30;
const LEAST_LOG_BATCHES: u64 = 16;
/// Bounds the segment table, which is in RAM.
const MAX_SEGMENTS: u64 = 1 << 16;
const MAX_DRIVE_BYTES: u64 = 128 << 40;

/// A store's drives in their own order.
pub(crate) struct Plan {
    pub labels: Vec<Label>,
    /// Each one's index in the config.
    pub order: Vec<usize>,
    /// `None` if the drives are to be formatted.
    pub root: Option<Root>,
}

impl Plan {
    pub fn geometry(&self, config: &Config) -> Geometry {
        let drive = |(label, &index): (&Label, &usize)| DriveGeometry {
            first_segment: label.first_segment,
            segments: label.segments,
            sector: config.drives[index].sector,
        };
        let drives = self.labels.iter().zip(&self.order).map(drive).collect();
        Geometry { segment_bytes: self.labels[0].segment_bytes, drives, salt: self.labels[0].salt }
    }

    pub fn log_layout(&self) -> Layout {
        let logs = || self.labels.iter().filter(|label| label.log_bytes > 0);
        Layout {
            extents: logs().map(|label| Place::new(label.number as usize, label.log_offset)).collect(),
            extent_bytes: logs().map(|label| label.log_bytes).min().unwrap_or(0),
            max_batch: self.labels[0].max_batch as usize,
            salt: self.labels[0].salt,
        }
    }
}

/// `areas` has the start of each drive.
pub(crate) fn plan(config: &Config, areas: &[&[u8]]) -> Result<Plan, OpenError> {
    let mut labelled = Vec::new();
    for (index, area) in areas.iter().enumerate() {
        let path = config.drives[index].path.clone();
        match Label::find(area) {
            Found::Nothing => {}
            Found::Unreadable { version: FORMAT_VERSION } => return Err(OpenError::DamagedLabel { path }),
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
    let roots = |(label, index): &(Label, usize)| {
        let (area, salt) = (areas[*index], label.salt);
        ROOT_OFFSETS.into_iter().filter_map(move |at| Root::from_page(&area[at as usize..][..PAGE], salt))
    };
    let root = labelled.iter().flat_map(roots).max_by_key(|root| root.generation);
    // A store serves only after its first checkpoint, so until then a format that was cut short starts over.
    let unused = root.as_ref().is_none_or(|root| root.generation == 0);
    if unused && labelled.iter().all(|drive| drive.0.formatting || roots(drive).next().is_some()) {
        return new_store(config, &labelled);
    }
    labelled.sort_by_key(|(label, _)| label.number);
    let (labels, order): (Vec<Label>, Vec<usize>) = labelled.into_iter().unzip();
    check_set(config, &labels, &order)?;
    Ok(Plan { labels, order, root: Some(root.filter(|_| !unused).ok_or(OpenError::NoRoot)?) })
}

fn check_set(config: &Config, labels: &[Label], order: &[usize]) -> Result<(), OpenError> {
    let path = |n: usize| config.drives[order[n]].path.clone();
    for n in 1..labels.len() {
        if labels[n].store != labels[n - 1].store || labels[n].number == labels[n - 1].number {
            return Err(OpenError::Mixed { first: path(n - 1), second: path(n) });
        }
    }
    if labels.len() != labels[0].drives as usize {
        return Err(OpenError::MissingDrives { found: labels.len(), needed: labels[0].drives });
    }
    match (0..labels.len()).find(|&n| config.drives[order[n]].size < labels[n].end()) {
        Some(n) => Err(OpenError::Shrunk { path: path(n), needed: labels[n].end() }),
        None => Ok(()),
    }
}

fn segment_bytes(largest_drive: u64, least: u64) -> u64 {
    let usual = (largest_drive / 2048).next_power_of_two().clamp(least, least.max(8 << 20));
    usual.max(largest_drive.div_ceil(MAX_SEGMENTS).next_power_of_two())
}

/// `claimed` are the drives of a format that was cut short. Its store id is kept, so that labels never disagree.
fn new_store(config: &Config, claimed: &[(Label, usize)]) -> Result<Plan, OpenError> {
    let (drives, tuning) = (&config.drives, &config.tuning);
    for (index, drive) in drives.iter().enumerate() {
        let path = drive.path.clone();
        if !drive.blank && !claimed.iter().any(|(_, claimed)| *claimed == index) {
            return Err(OpenError::NotBlank { path });
        }
        if !(tuning.least_drive..=MAX_DRIVE_BYTES).contains(&drive.size) {
            return Err(OpenError::BadSize {
                path,
                size: drive.size,
                least: tuning.least_drive,
                most: MAX_DRIVE_BYTES,
            });
        }
    }
    let is_cache = |role| role == pb::Role::Cache;
    let sizes = |cache: bool| {
        drives.iter().filter(move |drive| is_cache(drive.role) == cache).map(|drive| drive.size)
    };
    let largest = sizes(false).max().ok_or(OpenError::NoCapacityDrive)?;
    let segment = segment_bytes(largest, tuning.least_segment as u64);

    let (batch, caches) = (tuning.max_batch as u64, sizes(true).count() as u64);
    let start = batch.max(LABEL_AREA as u64);
    // With no cache drive, the log takes an equal slice of each capacity drive.
    let logs = if caches > 0 { caches } else { drives.len() as u64 };
    let smallest = sizes(caches > 0).min().unwrap_or(0);
    let wanted = if caches > 0 {
        smallest - start
    } else {
        (smallest / 32).max(batch * (LEAST_LOG_BATCHES / logs).max(4))
    };
    let extent = wanted.min(MAX_LOG_BYTES / logs) / PAGE as u64 * PAGE as u64;

    let random = |what: &str| checksum(config.seed, what.as_bytes());
    let labels = (0..).zip(drives).map(|(number, drive)| {
        let log_bytes = if is_cache(drive.role) || caches == 0 { extent } else { 0 };
        let first_segment = start + log_bytes;
        Label {
            cluster: config.cluster.clone(),
            node: config.node.clone(),
            store: claimed.first().map_or(random("store").max(1), |(label, _)| label.store),
            role: if is_cache(drive.role) { pb::Role::Cache } else { pb::Role::Capacity }.into(),
            number,
            drives: drives.len() as u32,
            salt: random("salt"),
            log_offset: start,
            log_bytes,
            max_batch: batch as u32,
            first_segment,
            segments: if is_cache(drive.role) { 0 } else { ((drive.size - first_segment) / segment) as u32 },
            segment_bytes: segment as u32,
            formatting: false,
        }
    });
    Ok(Plan { labels: labels.collect(), order: (0..drives.len()).collect(), root: None })
}
