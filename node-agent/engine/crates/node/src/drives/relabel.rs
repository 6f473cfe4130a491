//! Gives a store's labels another version, so that an engine which does not know its format refuses the drives.
//!
//! A drive has one copy written at a time, and never its only whole one. So a kill leaves it a label.

use orlop_types::{DriveAddress, DriveIo, Owner};

use super::label::{LABEL_OFFSETS, Label, whole_copies};

/// The version of each copy of a drive's label, or `None` for one that is damaged.
#[derive(Clone, Copy)]
pub(crate) struct LabelVersions([Option<u32>; 2]);

impl LabelVersions {
    pub fn both(version: u32) -> Self {
        LabelVersions([Some(version); 2])
    }

    pub fn read(area: &[u8]) -> Self {
        LabelVersions(whole_copies(area).map(|copy| copy.map(|(version, _)| version)))
    }

    /// The write that is due, which must end before the next call. `None` when no copy has another version.
    pub fn next_write(&mut self, drive: usize, label: &Label, version: u32) -> Option<DriveIo> {
        self.0.iter().flatten().find(|&&other| other != version)?;
        // The first copy's version is the one that counts, so it goes last unless it is damaged.
        let copy = usize::from(self.0[0].is_some() && self.0[1] != Some(version));
        self.0[copy] = Some(version);
        let at = DriveAddress::new(drive, LABEL_OFFSETS[copy] as u64);
        Some(DriveIo::write(Owner::Opener.tag(0), at, label.to_page_of(version).into(), true))
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::DriveOp;

    use super::*;

    #[test]
    fn the_only_whole_copy_is_never_written() {
        let offsets = |copies| {
            let mut versions = LabelVersions(copies);
            let writes = std::iter::from_fn(|| versions.next_write(0, &Label::default(), 2));
            let offset = |io: DriveIo| match io.op {
                DriveOp::Write { offset, durable: true, .. } => offset as usize,
                op => panic!("{op:?}"),
            };
            writes.map(offset).collect::<Vec<_>>()
        };
        let [first, second] = LABEL_OFFSETS;
        assert_eq!(offsets([Some(1), Some(1)]), [second, first]);
        assert_eq!(offsets([Some(1), None]), [second, first]);
        assert_eq!(offsets([None, Some(1)]), [first, second]);
        assert_eq!(offsets([Some(1), Some(2)]), [first]);
        assert_eq!(offsets([Some(2), Some(1)]), [second]);
        assert!(offsets([Some(2), None]).is_empty());
    }
}
