//! Cuts rows into leaves at round keys, so that a stripe which is written whole has one leaf, whatever the order of
//! its writes.

use crate::page::{Key, Row};

/// The roundest key above `low` and up to `high`.
fn between(low: Key, high: Key) -> Key {
    let round = |low: u64, high: u64| high & u64::MAX << (low ^ high).ilog2();
    if low.table != high.table {
        Key { table: high.table, ..Key::MIN }
    } else if low.within != high.within {
        Key { within: round(low.within, high.within), branch: 0, ..high }
    } else {
        Key { branch: round(low.branch, high.branch), ..high }
    }
}

/// Each leaf's start and rows. `rows` are in order, from `start` on. Any two neighbours have over `most` together.
pub(crate) fn split(start: Key, rows: &[Row], most: usize) -> Vec<(Key, &[Row])> {
    let (mut leaves, mut pending, mut done) = (Vec::<(Key, &[Row])>::new(), vec![(start, rows.len())], 0);
    while let Some((start, count)) = pending.pop() {
        let part = &rows[done..done + count];
        if count > most {
            let cut = between(part[0].0, part[count - 1].0);
            let left = part.partition_point(|row| row.0 < cut);
            pending.extend([(cut, count - left), (start, left)]);
            continue;
        }
        match leaves.last_mut().filter(|(_, before)| before.len() + count <= most) {
            Some((_, before)) => *before = &rows[done - before.len()..done + count],
            None => leaves.push((start, part)),
        }
        done += count;
    }
    leaves
}

#[cfg(test)]
mod tests {
    use orlop_types::{Position, VolumeId};

    use super::*;
    use crate::rows::map_key;

    #[test]
    fn whole_stripes_get_a_leaf_each_and_sparse_ones_share() {
        let key = |block| map_key(Position::new(VolumeId::FIRST, block));
        let blocks = (200..768).chain((3..300).map(|stripe| stripe * 256));
        let rows: Vec<Row> = blocks.map(|block| (key(block), [1; 4])).collect();
        let leaves: Vec<_> =
            split(Key::MIN, &rows, 256).iter().map(|(start, rows)| (*start, rows.len())).collect();
        assert_eq!(
            leaves,
            [(Key::MIN, 56), (key(256), 256), (key(512), 256), (key(768), 253), (key(65536), 44)]
        );
    }
}
