//! Lays out the drives of a new store, and one that is added to a store.

use orlop_proto as pb;
use orlop_types::{PAGE, checksum};

use super::label::{LABEL_AREA, Label, MAX_ADDED_SEGMENTS, MAX_DRIVE_BYTES};
use crate::config::{Config, DriveInfo};
use crate::failure::OpenError;

/// The most that the log takes of a node's capacity drives. Of a cache drive it takes all.
const MAX_SLICED_LOG_BYTES: u64 = 8 << 30;
const LEAST_LOG_BATCHES: u64 = 16;
/// Bounds the segment table, which is in RAM.
const MAX_SEGMENTS: u64 = 1 << 16;
/// RAID, ZFS and GPT keep signatures at a drive's end. Volumes' data there could pass for one.
const TAIL_BYTES: u64 = 1 << 20;

/// The simulator's drives are too small to have a tail.
fn usable(config: &Config, drive: &DriveInfo) -> u64 {
    drive.size.saturating_sub(TAIL_BYTES.min(config.tuning.least_drive))
}

fn segment_bytes(largest_drive: u64, least: u64) -> u64 {
    let usual = (largest_drive / 8192).next_power_of_two().clamp(least, least.max(8 << 20));
    usual.max(largest_drive.div_ceil(MAX_SEGMENTS).next_power_of_two())
}

fn check_size(config: &Config, drive: &DriveInfo) -> Result<(), OpenError> {
    let (least, most) = (config.tuning.least_drive, MAX_DRIVE_BYTES);
    if (least..=most).contains(&drive.size) {
        return Ok(());
    }
    Err(OpenError::BadSize { path: drive.path.clone(), size: drive.size, least, most })
}

/// How much of a cache drive the log could have.
fn log_share(is_hybrid: bool, size: u64, start: u64, batch: u64) -> u64 {
    let wanted = if is_hybrid { (size / 4).max(batch * LEAST_LOG_BATCHES) } else { size };
    wanted.min(size.saturating_sub(start))
}

fn whole_pages(bytes: u64) -> u64 {
    bytes / PAGE as u64 * PAGE as u64
}

fn drive_id(config: &Config, number: u32) -> u64 {
    checksum(config.seed, &number.to_le_bytes())
}

/// A label for each of the config's drives. `store` is the id to keep.
pub(crate) fn new_labels(config: &Config, store: Option<u64>) -> Result<Vec<Label>, OpenError> {
    let (drives, tuning) = (&config.drives, &config.tuning);
    drives.iter().try_for_each(|drive| check_size(config, drive))?;
    let is_cache = |role| role == pb::Role::Cache;
    let sizes = |cache: bool| {
        drives.iter().filter(move |drive| is_cache(drive.role) == cache).map(|drive| usable(config, drive))
    };
    let largest = sizes(false).max().ok_or(OpenError::NoCapacityDrive)?;
    let segment = segment_bytes(largest, tuning.least_segment as u64);

    let (batch, caches) = (tuning.max_batch as u64, sizes(true).count() as u64);
    let start = batch.max(LABEL_AREA as u64);
    // With no cache drive, the log takes an equal slice of each capacity drive.
    let logs = if caches > 0 { caches } else { drives.len() as u64 };
    let smallest = sizes(caches > 0).min().unwrap_or(0);
    let wanted = if caches > 0 {
        log_share(config.is_hybrid(), smallest, start, batch)
    } else {
        (smallest / 32).max(batch * (LEAST_LOG_BATCHES / logs).max(4)).min(MAX_SLICED_LOG_BYTES / logs)
    };
    let extent = whole_pages(wanted);

    let random = |what: &str| checksum(config.seed, what.as_bytes());
    let labels = (0..).zip(drives).map(|(number, drive)| {
        let log_bytes = if is_cache(drive.role) || caches == 0 { extent } else { 0 };
        let (first_segment, size) = (start + log_bytes, usable(config, drive));
        Label {
            cluster: config.cluster.clone(),
            node: config.node.clone(),
            store: store.unwrap_or(random("store").max(1)),
            role: if is_cache(drive.role) { pb::Role::Cache } else { pb::Role::Capacity }.into(),
            id: drive_id(config, number),
            salt: random("salt"),
            log_offset: start,
            log_bytes,
            max_batch: batch as u32,
            first_segment,
            segments: if is_cache(drive.role) { 0 } else { ((size - first_segment) / segment) as u32 },
            segment_bytes: segment as u32,
            formatting: false,
            own_ring: false,
            unused_from: if drive.blank { size } else { 0 },
        }
    });
    Ok(labels.collect())
}

/// The label for another drive of the store that has `other`, if it can be one.
pub(crate) fn added_label(config: &Config, drive: &DriveInfo, other: &Label, number: u32) -> Option<Label> {
    let (start, batch, own_ring) =
        (other.log_offset, u64::from(other.max_batch), drive.role == pb::Role::Cache);
    let size = usable(config, drive);
    let (role, log_bytes, segments) = if own_ring {
        let is_hybrid = config.may_cache_reads(drive);
        (pb::Role::Cache, whole_pages(log_share(is_hybrid, size, start, batch)), 0)
    } else {
        (pb::Role::Capacity, 0, size.saturating_sub(start) / u64::from(other.segment_bytes))
    };
    (check_size(config, drive).is_ok() && (segments > 0 || log_bytes >= 4 * batch)).then(|| Label {
        role: role.into(),
        id: drive_id(config, number),
        log_bytes,
        first_segment: start + log_bytes,
        segments: segments.min(MAX_ADDED_SEGMENTS) as u32,
        formatting: false,
        own_ring,
        unused_from: if drive.blank { size } else { 0 },
        ..other.clone()
    })
}

/// The label of a capacity drive that has room for more segments than this one gives it.
pub(crate) fn grown_label(config: &Config, drive: &DriveInfo, label: &Label) -> Option<Label> {
    let size = usable(config, drive).min(MAX_DRIVE_BYTES);
    let segments = size.saturating_sub(label.first_segment) / u64::from(label.segment_bytes);
    let segments = segments.min(MAX_ADDED_SEGMENTS) as u32;
    (label.role() == pb::Role::Capacity && segments > label.segments).then(|| Label {
        segments,
        unused_from: if label.unused_from > 0 { size.max(label.unused_from) } else { 0 },
        ..label.clone()
    })
}
