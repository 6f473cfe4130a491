//! The digests by which two copies compare their rows. They travel between engines, so they must not change.

use orlop_store::{MapRow, Mapping};
use orlop_types::checksum;

pub(super) fn block_digest(mapping: &Mapping) -> u64 {
    checksum(mapping.seq, &mapping.hash.to_le_bytes())
}

/// It is 0 for no rows.
pub(super) fn stripe_digest(rows: &[MapRow]) -> u64 {
    rows.iter().fold(0, |digest, MapRow { at, mapping }| {
        let position = at.block ^ at.layer.branch ^ u64::from(at.layer.generation) << 40;
        checksum(digest ^ position, &block_digest(mapping).to_le_bytes())
    })
}
