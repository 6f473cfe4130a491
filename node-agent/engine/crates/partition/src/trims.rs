//! Trims that are committed, and whose blocks are not all freed yet.
//!
//! A trim may cover terabytes, so it must not hold up the records behind it. It takes effect when it commits,
//! and is *swept* in the background. Until then it hides the rows of earlier layers, and those of its own
//! layer that have a lower sequence.

use std::collections::VecDeque;
use std::ops::Range;

use orlop_store::MapRow;
use orlop_types::{HashMap, Layer, Miss, ShardId, VolumeId};

/// A shard, a lineage, and the number of a block in it.
pub(crate) type Block = (ShardId, VolumeId, u64);

#[derive(Debug, Clone)]
pub(crate) struct Trim {
    pub lineage: VolumeId,
    pub layer: Layer,
    pub seq: u64,
    /// The blocks that are not swept yet.
    pub left: Range<u64>,
}

#[derive(Default)]
pub(crate) struct Trims {
    /// Oldest first, both those that wait behind dirty writes and those that are being swept.
    by_shard: HashMap<ShardId, Vec<Trim>>,
    /// Those before which every write is in the store, by shard and sequence. They take turns.
    sweeping: VecDeque<(ShardId, u64)>,
    count: usize,
}

impl Trims {
    pub fn add(&mut self, shard: ShardId, trim: Trim) {
        self.by_shard.entry(shard).or_default().push(trim);
        self.count += 1;
    }

    pub fn start_sweeping(&mut self, shard: ShardId, seq: u64) {
        self.sweeping.push_back((shard, seq));
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn sweeping(&self) -> usize {
        self.sweeping.len()
    }

    pub fn any_wait_for_destage(&self) -> bool {
        self.count > self.sweeping.len()
    }

    pub fn of(&self, shard: ShardId) -> &[Trim] {
        self.by_shard.get(&shard).map_or(&[], Vec::as_slice)
    }

    pub fn has_any_of(&self, volume: VolumeId) -> bool {
        self.by_shard.values().flatten().any(|trim| trim.layer.volume(trim.lineage) == volume)
    }

    pub fn over(&self, (shard, lineage, block): Block) -> impl Iterator<Item = &Trim> {
        self.of(shard).iter().filter(move |trim| trim.lineage == lineage && trim.left.contains(&block))
    }

    /// The generation and sequence of the block's latest trim among the layers that a view sees. For that
    /// view, every write up to there is trimmed.
    pub fn horizon(&self, block: Block, sees: impl Fn(Layer) -> bool) -> (u32, u64) {
        let seen = self.over(block).filter(|trim| sees(trim.layer));
        seen.map(|trim| (trim.layer.generation, trim.seq)).max().unwrap_or_default()
    }

    /// Whether a row's own layer has trimmed it.
    pub fn hides(&self, shard: ShardId, MapRow { at, mapping }: &MapRow) -> bool {
        mapping.has_data()
            && self
                .over((shard, at.lineage, at.block))
                .any(|trim| trim.layer == at.layer && trim.seq >= mapping.seq)
    }

    /// The trim whose turn it is.
    pub fn next_to_sweep(&self) -> Option<(ShardId, &Trim)> {
        let &(shard, seq) = self.sweeping.front()?;
        let trims = self.of(shard);
        Some((shard, &trims[trims.partition_point(|trim| trim.seq < seq)]))
    }

    /// Ends that trim's turn, with these blocks left.
    pub fn note_swept(&mut self, left: Range<u64>, outcome: Result<(), Miss>) {
        let (shard, seq) = self.sweeping[0];
        let trims = self.by_shard.get_mut(&shard).expect("it is listed until it is swept");
        let n = trims.partition_point(|trim| trim.seq < seq);
        trims[n].left = left;
        match outcome {
            Ok(()) if trims[n].left.is_empty() => {
                trims.remove(n);
                if trims.is_empty() {
                    self.by_shard.remove(&shard);
                }
                self.sweeping.pop_front();
                self.count -= 1;
            }
            // One that has no room for its holes must not hold up those that would make room.
            Ok(()) | Err(Miss::Busy) => self.sweeping.rotate_left(1),
            Err(_) => {}
        }
    }
}
