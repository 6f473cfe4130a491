//! What a change to a block's rows must leave in place.

use orlop_types::{Layer, Position, ShardId, SnapshotTree};

use crate::rows::{MapRow, map_key};

/// What a change to a block's rows must know.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// The one that has the block.
    pub shard: ShardId,
    /// Tells which rows must stay. With none, all of them.
    pub snapshot_tree: Option<&'a SnapshotTree>,
    /// An earlier layer's row may be yet to come, here or on a copy that is filled from here.
    pub keep_holes: bool,
}

pub(crate) fn has_data_beneath(rows: &[MapRow], layer: Layer) -> bool {
    rows.iter().any(|row| row.at.layer.generation < layer.generation && row.mapping.has_data())
}

/// Whether a new hole at `at` would leave one of the block's other rows with data that no view needs.
pub(crate) fn frees_data(rows: &[MapRow], at: Position, rules: Rules) -> bool {
    let mut layers: Vec<_> = rows.iter().map(|row| (row.at.layer, row.mapping.has_data())).collect();
    layers.insert(rows.partition_point(|row| map_key(row.at) < map_key(at)), (at.layer, false));
    rules.snapshot_tree.is_some_and(|snapshot_tree| {
        snapshot_tree.garbage(&layers, rules.keep_holes).iter().any(|&n| layers[n].1)
    })
}
