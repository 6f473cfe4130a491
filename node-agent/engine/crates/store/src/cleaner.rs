//! Frees segments by moving their live blocks. Only the block table changes: maps name blocks by id.

use orlop_types::{BLOCK, DriveAddress, DriveIo, IoBuf, Miss, Owner, PAGE, Waiter};

use crate::blocks::Blocks;
use crate::context::Context;
use crate::drain::Drain;
use crate::error::StoreError;
use crate::page::Key;
use crate::pool::packer::entries;
use crate::pool::segments::State;
use crate::rows::{BLOCKS, BlockRow, key};

const WINDOW_BYTES: usize = 1 << 20;
const BLOCKS_IN_A_STEP: usize = 64;
/// Victims are picked this many at a time, since picking reads the whole segment table.
const VICTIMS: usize = 8;
const SHELF_TICKS: u64 = 100;

#[derive(Default)]
pub(crate) struct Cleaner {
    job: Option<(DriveAddress, Phase)>,
    victims: Vec<DriveAddress>,
    /// No segment was worth cleaning when this many bytes were live and segments free.
    gave_up_at: Option<(u64, usize)>,
    /// Segments that gave a read error. Their blocks may be whole, so they are left for a while.
    shelved: Vec<DriveAddress>,
    ticks: u64,
    ready: Option<DriveIo>,
}

enum Phase {
    /// The next header is at this offset of the segment.
    Reading(usize),
    Moving {
        window: IoBuf,
        base: usize,
        next: usize,
    },
    /// Part of the segment is damaged, so the block table has to say what is left in it.
    Sweeping(Key),
}

impl Cleaner {
    pub fn next_io(&mut self) -> Option<DriveIo> {
        self.ready.take()
    }

    pub fn done(&mut self, io: DriveIo, ok: bool, cx: &mut Context) {
        let Some((segment, Phase::Reading(next))) = self.job.take() else {
            unreachable!("a job waits for its read")
        };
        match io.into_data(ok) {
            Some(window) => {
                self.job = Some((segment, Phase::Moving { window, base: next / PAGE * PAGE, next }))
            }
            None => self.shelved.push(segment),
        }
        self.report(cx);
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(SHELF_TICKS) && !self.shelved.is_empty() {
            cx.stats.shelved_segments += self.shelved.len() as u64;
            self.shelved.drain(..).for_each(|segment| cx.pool.segments.seal(segment));
            self.gave_up_at = None;
            self.report(cx);
        }
    }

    fn report(&self, cx: &mut Context) {
        cx.activity.is_cleaning = self.job.is_some();
        cx.activity.has_cleaner_given_up = self.gave_up_at.is_some();
    }

    /// Returns whether it got on.
    pub fn step(&mut self, drain: &mut Drain, blocks: &mut Blocks) -> Result<bool, StoreError> {
        if blocks.cx.pool.reader.is_waiting(Waiter::Cleaner) {
            return Ok(false);
        }
        let Some((segment, mut phase)) = self.job.take() else {
            return Ok(self.pick_victim(drain, blocks.cx));
        };
        let outcome = match &mut phase {
            Phase::Reading(_) => Err(Miss::Wait),
            _ if blocks.cx.pool.segments.get(segment).live == 0 => {
                blocks.cx.pool.segments.give_up(segment);
                blocks.cx.stats.cleaned_segments += 1;
                self.pick_victim(drain, blocks.cx);
                return Ok(true);
            }
            Phase::Moving { window, base, next } => self.move_window(segment, (window, *base), next, blocks),
            Phase::Sweeping(from) => sweep(segment, from, blocks).map(|()| None),
        };
        let worked = outcome.is_ok();
        match outcome {
            Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
            Err(Miss::Unreadable) => {
                self.shelved.push(segment);
                self.report(blocks.cx);
                return Ok(true);
            }
            Ok(Some(next)) => phase = next,
            _ => {}
        }
        self.job = Some((segment, phase));
        Ok(worked)
    }

    fn pick_victim(&mut self, drain: &mut Drain, cx: &mut Context) -> bool {
        let emptiest = self.emptiest_victim(cx);
        // What a drain may take depends on whether that has given up.
        self.report(cx);
        let Some(victim) = emptiest.or_else(|| drain.next_victim(cx)) else { return false };
        cx.pool.segments.start_cleaning(victim);
        self.job = Some((victim, self.read_window(victim, 0, cx)));
        self.report(cx);
        true
    }

    fn emptiest_victim(&mut self, cx: &Context) -> Option<DriveAddress> {
        let segments = &cx.pool.segments;
        let now = (segments.live_bytes(), segments.free_count());
        if !cx.space().wants_cleaning() || self.gave_up_at == Some(now) {
            return None;
        }
        let limit = (cx.space().usable_segment_bytes() - cx.space().usable_segment_bytes() / 64) as u32;
        let worth_it =
            |at: &DriveAddress| segments.get(*at).state == State::Sealed && segments.get(*at).live < limit;
        self.victims.retain(worth_it);
        if self.victims.is_empty() {
            self.victims = segments.emptiest(VICTIMS, limit);
        }
        self.gave_up_at = self.victims.is_empty().then_some(now);
        let written = |at: &mut DriveAddress| !cx.pool.writer.is_writing_to(*at..at.plus(segments.size()));
        self.victims.pop_if(written)
    }

    fn read_window(&mut self, segment: DriveAddress, next: usize, cx: &Context) -> Phase {
        let base = next / PAGE * PAGE;
        let len = WINDOW_BYTES.min(cx.pool.segments.size() - base);
        self.ready = Some(DriveIo::read(Owner::Cleaner.tag(0), segment.plus(base), len));
        Phase::Reading(next)
    }

    /// Returns the next phase once the window is used up.
    fn move_window(
        &mut self,
        segment: DriveAddress,
        (window, base): (&[u8], usize),
        next: &mut usize,
        blocks: &mut Blocks,
    ) -> Result<Option<Phase>, Miss> {
        let mut count = 0;
        for (id, start, len) in entries(window, *next - base).take(BLOCKS_IN_A_STEP) {
            let row = if id == 0 { Ok(None) } else { blocks.block_row(id, Waiter::Cleaner) };
            if row.is_err() {
                let ahead = entries(window, start + len)
                    .take(BLOCKS_IN_A_STEP.min(blocks.cx.pool.reader.max_ahead()));
                ahead.for_each(|(id, ..)| _ = blocks.block_row(id, Waiter::Cleaner));
            }
            let payload = &window[start..][..len];
            if let Some(row) =
                row?.filter(|row| row.at == segment.plus(base + start) && row.info.matches(payload))
            {
                blocks.move_block(id, row, payload)?;
            }
            *next = base + start + len;
            count += 1;
        }
        Ok(if count == BLOCKS_IN_A_STEP || blocks.cx.pool.segments.get(segment).live == 0 {
            None
        } else if base + window.len() < blocks.cx.pool.segments.size() {
            Some(self.read_window(segment, *next, blocks.cx))
        } else {
            Some(Phase::Sweeping(key(BLOCKS, 0)))
        })
    }
}

fn sweep(segment: DriveAddress, from: &mut Key, blocks: &mut Blocks) -> Result<(), Miss> {
    let end = key(BLOCKS + 1, 0);
    if *from >= end {
        // The segment's live bytes disagree with the block table.
        return Err(Miss::Damaged);
    }
    let slice = blocks.cx.scan(*from, end, Waiter::Cleaner)?;
    for (id, value) in slice.rows {
        let (id, row) = (id.within, BlockRow::parse(value)?);
        if (segment..segment.plus(blocks.cx.pool.segments.size())).contains(&row.at) {
            match blocks.read_block(id, row, Waiter::Cleaner) {
                Ok(stored) => blocks.move_block(id, row, &stored.payload)?,
                // It goes on failing its checksum in its new place.
                Err(Miss::Damaged) => blocks.move_block(id, row, &[0; BLOCK][..usize::from(row.info.len)])?,
                Err(miss) => return Err(miss),
            }
            blocks.cx.stats.swept_blocks += 1;
        }
    }
    *from = slice.next.unwrap_or(end);
    Ok(())
}
