//! The label by which a drive describes itself, so that names and order do not matter.

use std::sync::Arc;

use orlop_proto as pb;
use orlop_store::{DriveGeometry, seal, unseal};
use orlop_types::{DriveAddress, IoBuf, PAGE};
use orlop_wal::Ring;

use crate::config::Config;

pub const FORMAT_VERSION: u32 = 2;
/// Its labels differ only in their version. A store in this format is converted when it is opened.
pub(crate) const OLD_FORMAT_VERSION: u32 = 1;
pub(crate) const KNOWN_VERSIONS: [u32; 2] = [OLD_FORMAT_VERSION, FORMAT_VERSION];
/// The label, the two roots, and the label again.
pub const LABEL_AREA: usize = 4 * PAGE;
pub(crate) const LABEL_OFFSETS: [usize; 2] = [0, 3 * PAGE];
const MAGIC: &[u8; 8] = b"ORLOPDRV";
/// A drive that is added or has grown cannot change the size of segments, so it may have more of them than a formatted one.
pub(super) const MAX_ADDED_SEGMENTS: u64 = 1 << 20;
pub(super) const MAX_DRIVE_BYTES: u64 = 128 << 40;
const MAX_BATCH_BYTES: u64 = 16 << 20;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Label {
    #[prost(string, tag = "1")]
    pub cluster: String,
    #[prost(string, tag = "2")]
    pub node: String,
    #[prost(fixed64, tag = "3")]
    pub store: u64,
    #[prost(enumeration = "pb::Role", tag = "4")]
    pub role: i32,
    /// Random. Its position in a root's list is the drive's number in addresses.
    #[prost(fixed64, tag = "5")]
    pub id: u64,
    #[prost(fixed64, tag = "7")]
    pub salt: u64,
    #[prost(uint64, tag = "8")]
    pub log_offset: u64,
    #[prost(uint64, tag = "9")]
    pub log_bytes: u64,
    #[prost(uint32, tag = "10")]
    pub max_batch: u32,
    #[prost(uint64, tag = "11")]
    pub first_segment: u64,
    #[prost(uint32, tag = "12")]
    pub segments: u32,
    #[prost(uint32, tag = "13")]
    pub segment_bytes: u32,
    /// The drive has been claimed, and may have no root yet.
    #[prost(bool, tag = "14")]
    pub formatting: bool,
    /// It is a cache drive that came later, so its extent is a ring by itself.
    #[prost(bool, tag = "15")]
    pub own_ring: bool,
    /// No store has written from here on since the drive was blank, or 0 if that is not known.
    /// The agent reads this, to tell another program's signature from a volume's data.
    #[prost(uint64, tag = "16")]
    pub unused_from: u64,
}

pub(crate) enum Found {
    Nothing,
    Label(Box<Label>),
    /// Orlop's, but newer or damaged.
    Unreadable {
        version: u32,
    },
}

/// Whether a drive could have been laid out so.
pub(crate) fn is_possible(drive: &DriveGeometry) -> bool {
    drive.first_segment <= MAX_DRIVE_BYTES
        && u64::from(drive.segments) <= MAX_ADDED_SEGMENTS
        && drive.sector.is_power_of_two()
        && drive.sector as usize <= PAGE
}

/// A label's checksum does not prove that its writer was sound.
fn is_possible_label(label: &Label) -> bool {
    let &Label { log_offset, log_bytes, first_segment, .. } = label;
    let (batch, segment) = (u64::from(label.max_batch), u64::from(label.segment_bytes));
    is_possible(&label.geometry(PAGE as u32))
        && [log_offset, log_bytes, batch, segment].iter().all(|bytes| bytes.is_multiple_of(PAGE as u64))
        && segment.is_power_of_two()
        && (1..=MAX_BATCH_BYTES).contains(&batch)
        && log_offset >= LABEL_AREA as u64
        && (log_bytes == 0 || log_bytes >= batch)
        && (!label.own_ring || (log_bytes > 0 && label.segments == 0))
        && log_offset.checked_add(log_bytes) == Some(first_segment)
}

/// The version that a copy gives, and the rest of its page. `None` if it lacks the magic.
fn header(area: &[u8], offset: usize) -> Option<(u32, &[u8])> {
    let (version, body) = area.get(offset..offset + PAGE)?.strip_prefix(MAGIC)?.split_first_chunk()?;
    Some((u32::from_le_bytes(*version), body))
}

/// Each copy that is whole, with its version. During a conversion the two may differ in that.
pub(super) fn whole_copies(area: &[u8]) -> [Option<(u32, Label)>; 2] {
    LABEL_OFFSETS.map(|offset| {
        let (version, body) = header(area, offset).filter(|(version, _)| KNOWN_VERSIONS.contains(version))?;
        Some((version, unseal(version.into(), body).filter(is_possible_label)?))
    })
}

impl Label {
    pub fn to_page(&self) -> IoBuf {
        self.to_page_of(FORMAT_VERSION)
    }

    pub fn to_page_of(&self, version: u32) -> IoBuf {
        IoBuf::padded(&[&MAGIC[..], &version.to_le_bytes(), &seal(version.into(), self)].concat())
    }

    /// Its copies, on the drive with this number.
    pub fn pages(&self, drive: usize) -> impl Iterator<Item = (DriveAddress, Arc<IoBuf>)> {
        let page = Arc::new(self.to_page());
        LABEL_OFFSETS.into_iter().map(move |at| (DriveAddress::new(drive, at as u64), page.clone()))
    }

    pub fn geometry(&self, sector: u32) -> DriveGeometry {
        let Label { id, first_segment, segments, log_bytes, .. } = *self;
        DriveGeometry { id, first_segment, segments, sector, has_log: log_bytes > 0, lost: false }
    }

    pub fn ring(&self, drive: usize) -> Ring {
        Ring { extents: vec![DriveAddress::new(drive, self.log_offset)], extent_bytes: self.log_bytes }
    }

    /// What the log leaves of a cache drive, where that is to be a read cache.
    pub fn read_cache(&self, drive: usize, config: &Config, index: usize) -> Option<(DriveAddress, u64)> {
        let info = &config.drives[index];
        let limit = if self.unused_from > 0 { self.unused_from.min(info.size) } else { info.size };
        (self.role() == pb::Role::Cache && config.may_cache_reads(info))
            .then(|| (DriveAddress::new(drive, self.end()), limit.saturating_sub(self.end())))
    }

    pub fn end(&self) -> u64 {
        self.end_with(0)
    }

    /// The same, if the drive has at least this many segments.
    pub fn end_with(&self, segments: u32) -> u64 {
        self.first_segment + u64::from(self.segments.max(segments)) * u64::from(self.segment_bytes)
    }

    /// The second copy counts only while the first has its magic, so wiping a drive's start frees it.
    pub fn find(area: &[u8]) -> Found {
        let Some((version, _)) = header(area, LABEL_OFFSETS[0]) else { return Found::Nothing };
        let whole = whole_copies(area).into_iter().flatten().find(|_| KNOWN_VERSIONS.contains(&version));
        whole.map_or(Found::Unreadable { version }, |(_, label)| Found::Label(Box::new(label)))
    }
}

/// What the first [`LABEL_AREA`] bytes of a drive say, or `None` if it is not Orlop's.
pub fn probe(first_bytes: &[u8]) -> Option<pb::DriveLabel> {
    let (format_version, _) = header(first_bytes, LABEL_OFFSETS[0])?;
    let Label { cluster, node, store, role, .. } = match Label::find(first_bytes) {
        Found::Label(label) => *label,
        Found::Nothing | Found::Unreadable { .. } => Label::default(),
    };
    Some(pb::DriveLabel { format_version, cluster, node, store, role })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_root_says_of_a_lost_drive_is_checked() {
        let sound = DriveGeometry { first_segment: 1 << 20, segments: 9, sector: 512, ..Default::default() };
        assert!(is_possible(&sound) && !is_possible(&DriveGeometry { segments: u32::MAX, ..sound }));
        assert!([0, 513, 1 << 30].iter().all(|&sector| !is_possible(&DriveGeometry { sector, ..sound })));
    }

    #[test]
    fn a_label_with_a_right_checksum_and_an_impossible_layout_is_damaged() {
        let sound = Label {
            log_offset: 1 << 20,
            log_bytes: 16 << 20,
            max_batch: 1 << 20,
            first_segment: 17 << 20,
            segments: 100,
            segment_bytes: 1 << 20,
            ..Label::default()
        };
        let is_found = |label: &Label| matches!(Label::find(&label.to_page()), Found::Label(_));
        assert!(is_found(&sound));
        for label in [
            Label { segment_bytes: 0, ..sound.clone() },
            Label { segments: u32::MAX, ..sound.clone() },
            Label { max_batch: 0, ..sound.clone() },
            Label { max_batch: 1 << 30, ..sound.clone() },
            Label { log_bytes: 4096, first_segment: (1 << 20) + 4096, ..sound.clone() },
            Label { log_offset: 0, first_segment: 16 << 20, ..sound.clone() },
            Label { first_segment: 2 << 20, ..sound.clone() },
        ] {
            assert!(!is_found(&label), "{label:?}");
        }
    }
}
