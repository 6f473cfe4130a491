//! How much of what each volume wrote is still mapped, by the generations in which it was written.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use orlop_types::{Layer, Position, VolumeId};

/// Rows with data, and their payloads' bytes. A block that is shared counts for each of its rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub blocks: u64,
    pub bytes: u64,
}

/// Some generations of one volume, which no snapshot or clone tells apart.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Span {
    #[prost(fixed64, tag = "1")]
    volume: u64,
    #[prost(uint32, tag = "2")]
    first: u32,
    #[prost(uint32, tag = "3")]
    last: u32,
    #[prost(uint64, tag = "4")]
    blocks: u64,
    #[prost(uint64, tag = "5")]
    bytes: u64,
}

impl Span {
    /// Of a volume that has never had a snapshot.
    pub fn base(volume: VolumeId, Usage { blocks, bytes }: Usage) -> Span {
        Span { volume: volume.0, first: 0, last: 0, blocks, bytes }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// By volume and last generation. None is empty.
    spans: BTreeMap<(u64, u32), Span>,
    touched: Vec<VolumeId>,
}

impl Ledger {
    pub const ALL: RangeInclusive<u32> = 0..=Layer::LAST_GENERATION;

    pub(crate) fn new(spans: Vec<Span>) -> Ledger {
        let spans = spans.into_iter().map(|span| ((span.volume, span.last), span)).collect();
        Ledger { spans, touched: Vec::new() }
    }

    pub(crate) fn spans(&self) -> impl Iterator<Item = Span> {
        self.spans.values().copied()
    }

    /// A row's payload has changed from one length to another. `None` is no data.
    pub(crate) fn change(&mut self, at: Position, old: Option<u16>, new: Option<u16>) {
        let (volume, generation) = (at.layer.volume(at.lineage).0, at.layer.generation);
        if self.touched.last() != Some(&VolumeId(volume)) {
            self.touched.push(VolumeId(volume));
        }
        let next = self.spans.range_mut((volume, generation)..).next().map(|(_, span)| span);
        let empty = Span { volume, first: generation, last: generation, blocks: 0, bytes: 0 };
        let span = match next.filter(|span| span.volume == volume && span.first <= generation) {
            Some(span) => span,
            None => self.spans.entry((volume, generation)).or_insert(empty),
        };
        let last = span.last;
        span.blocks = span.blocks + u64::from(new.is_some()) - u64::from(old.is_some());
        span.bytes = span.bytes + u64::from(new.unwrap_or(0)) - u64::from(old.unwrap_or(0));
        if span.blocks == 0 {
            self.spans.remove(&(volume, last));
        }
    }

    /// A volume whose usage has changed since it was last returned.
    pub fn next_touched(&mut self) -> Option<VolumeId> {
        self.touched.pop()
    }

    /// Of the spans that begin in these generations.
    pub fn of(&self, volume: VolumeId, generations: RangeInclusive<u32>) -> Usage {
        let later =
            self.spans.range((volume.0, *generations.start())..=(volume.0, u32::MAX)).map(|(_, span)| span);
        let begun = later.take_while(|span| span.first <= *generations.end());
        begun.filter(|span| generations.contains(&span.first)).fold(Usage::default(), |sum, span| Usage {
            blocks: sum.blocks + span.blocks,
            bytes: sum.bytes + span.bytes,
        })
    }

    /// Joins neighbours unless `ends_a_view` says that one of some generations ends a view. That bounds the
    /// spans by the views.
    pub fn fold(&mut self, ends_a_view: impl Fn(VolumeId, RangeInclusive<u32>) -> bool) {
        let mut spans: Vec<Span> = self.spans().collect();
        spans.dedup_by(|next, span| {
            let joins =
                next.volume == span.volume && !ends_a_view(VolumeId(span.volume), span.last..=next.first - 1);
            if joins {
                (span.last, span.blocks, span.bytes) =
                    (next.last, span.blocks + next.blocks, span.bytes + next.bytes);
            }
            joins
        });
        self.spans = Ledger::new(spans).spans;
    }
}
