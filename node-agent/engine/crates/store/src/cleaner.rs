//! Frees segments by moving their live blocks. A block's header names the row that holds it, and it is live if that
//! row has its address. For one that has come to be shared since, the table of forwards names the row.
//!
//! A block that is damaged is moved as it is, and reported. A damaged header hides the blocks after it, so those are
//! found by a *sweep* of the whole tree, beside the cleaning of other segments.

use std::collections::BTreeSet;

use orlop_types::{BLOCK, DriveAddress, DriveIo, IoBuf, Miss, Owner, PAGE, Waiter};

use crate::context::Context;
use crate::drain::Drain;
use crate::error::StoreError;
use crate::holders::Cursor;
use crate::maps::Maps;
use crate::page::Key;
use crate::pool::packer::entries;
use crate::rows::Block;
use crate::victims::{Victim, Victims};

const WINDOW_BYTES: usize = 1 << 20;
const BLOCKS_IN_A_STEP: usize = 64;
const SHELF_TICKS: u64 = 100;

#[derive(Default)]
pub(crate) struct Cleaner {
    job: Option<(DriveAddress, Phase)>,
    victims: Victims,
    /// No segment was worth cleaning when this many bytes were live and segments free.
    gave_up_at: Option<(u64, usize)>,
    /// Segments that gave a read error. Their blocks may be whole, so they are left for a while.
    shelved: Vec<DriveAddress>,
    /// Segments with live blocks that their headers did not show, for the next sweep.
    unswept: BTreeSet<DriveAddress>,
    sweep: Option<Sweep>,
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
        /// The last step waited for pages. It has then looked its next blocks up, so the CPU's cache has their rows.
        has_waited: bool,
    },
}

struct Sweep {
    segments: BTreeSet<DriveAddress>,
    cursor: Cursor,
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
                self.job = Some((
                    segment,
                    Phase::Moving { window, base: next / PAGE * PAGE, next, has_waited: false },
                ))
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
        cx.activity.is_cleaning = self.job.is_some() || self.sweep.is_some();
        cx.activity.has_cleaner_given_up = self.gave_up_at.is_some();
    }

    /// Returns whether it got on.
    pub fn step(&mut self, drain: &mut Drain, maps: &mut Maps) -> Result<bool, StoreError> {
        let worked = self.clean(drain, maps)? | self.sweep(maps)?;
        self.report(maps.blocks.cx);
        Ok(worked)
    }

    fn clean(&mut self, drain: &mut Drain, maps: &mut Maps) -> Result<bool, StoreError> {
        if maps.blocks.cx.pool.reader.is_waiting(Waiter::Cleaner) {
            return Ok(false);
        }
        let (segment, Phase::Moving { window, base, next, has_waited }) = (match &mut self.job {
            Some(job) => job,
            None => return Ok(self.pick_victim(drain, maps.blocks.cx)),
        }) else {
            return Ok(false);
        };
        let (segment, before, cx) = (*segment, *next, &*maps.blocks.cx);
        if drain.is_paused()
            && cx.pool.segments.draining() == Some(segment.drive())
            && !cx.space().wants_cleaning()
        {
            return Ok(false);
        }
        if !*has_waited {
            maps.anticipate_holders(
                entries(window, *next - *base).take(BLOCKS_IN_A_STEP).filter_map(|entry| entry.0),
            );
        }
        let outcome = move_blocks(segment, (window, *base), next, maps);
        *has_waited = outcome == Err(Miss::Wait);
        let (cx, next) = (&mut *maps.blocks.cx, *next);
        match outcome {
            Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
            Err(Miss::Unreadable) => self.shelved.push(segment),
            _ if cx.pool.segments.get(segment).live == 0 => {
                cx.pool.segments.give_up(segment);
                cx.stats.cleaned_segments += 1;
            }
            Ok(false) | Err(_) => return Ok(next > before),
            Ok(true) if *base + window.len() < cx.pool.segments.size() => {
                self.job = Some((segment, self.read_window(segment, next, cx)));
                return Ok(true);
            }
            Ok(true) => _ = self.unswept.insert(segment),
        }
        self.job = None;
        self.pick_victim(drain, cx);
        Ok(true)
    }

    fn pick_victim(&mut self, drain: &mut Drain, cx: &mut Context) -> bool {
        let (segments, usable) = (&cx.pool.segments, cx.pool.segments.usable_bytes());
        let now = (segments.live_bytes(), segments.free_count());
        let mut emptiest = None;
        if self.gave_up_at != Some(now)
            && let Some((limit, spared)) = match cx.space() {
                space if space.wants_cleaning() => Some((usable - usable / 64, None)),
                space => space.only_drive_with_room().map(|drive| (segments.size() + 1, Some(drive))),
            }
        {
            match self.victims.next(limit as u32, spared, segments) {
                Victim::Found(at) => (emptiest, self.gave_up_at) = (Some(at), None),
                Victim::NotYet => return true,
                Victim::None => self.gave_up_at = Some(now),
            }
        }
        let is_written = |at: &DriveAddress| !cx.pool.writer.is_writing_to(*at..at.plus(segments.size()));
        let Some(victim) = emptiest.filter(is_written).or_else(|| drain.next_victim(cx)) else {
            return false;
        };
        cx.pool.segments.start_cleaning(victim);
        self.job = Some((victim, self.read_window(victim, 0, cx)));
        true
    }

    fn read_window(&mut self, segment: DriveAddress, next: usize, cx: &Context) -> Phase {
        let base = next / PAGE * PAGE;
        let len = WINDOW_BYTES.min(cx.pool.segments.size() - base);
        self.ready = Some(DriveIo::read(Owner::Cleaner.tag(0), segment.plus(base), len));
        Phase::Reading(next)
    }

    /// Goes through one leaf, and returns whether it got on.
    fn sweep(&mut self, maps: &mut Maps) -> Result<bool, StoreError> {
        if (self.sweep.is_none() && self.unswept.is_empty())
            || maps.blocks.cx.pool.reader.is_waiting(Waiter::Sweep)
        {
            return Ok(false);
        }
        maps.blocks.cx.stats.sweeps += u64::from(self.sweep.is_none());
        let sweep = self.sweep.get_or_insert_with(|| Sweep {
            segments: std::mem::take(&mut self.unswept),
            cursor: Cursor::default(),
        });
        let outcome = sweep.step(&mut self.shelved, maps);
        let Context { pool, stats, .. } = maps.blocks.cx;
        for segment in
            sweep.segments.extract_if(.., |&segment| pool.segments.get(segment).live == 0).collect::<Vec<_>>()
        {
            pool.segments.give_up(segment);
            stats.cleaned_segments += 1;
        }
        if sweep.segments.is_empty() {
            self.sweep = None;
            return Ok(true);
        }
        // At the tree's end, a segment's live bytes disagree with the rows.
        if outcome == Err(Miss::Damaged) || sweep.cursor.has_ended() {
            Err(StoreError::DamagedMetadata)
        } else {
            Ok(outcome.is_ok())
        }
    }
}

impl Sweep {
    fn step(&mut self, shelved: &mut Vec<DriveAddress>, maps: &mut Maps) -> Result<(), Miss> {
        let (blocks, after) = self.cursor.read(&mut maps.blocks, Waiter::Sweep)?;
        for block in blocks {
            let segment = maps.blocks.cx.pool.segments.start_of(block.at);
            if self.segments.contains(&segment) {
                self.cursor = self.cursor.at(block);
                match move_doubtful(block, &[0; BLOCK][..usize::from(block.info.len)], maps, Waiter::Sweep) {
                    Err(Miss::Unreadable) => shelved.extend(self.segments.take(&segment)),
                    outcome => outcome?,
                }
                maps.blocks.cx.stats.swept_blocks += 1;
            }
        }
        self.cursor = after;
        Ok(())
    }
}

/// Moves some of a window's live blocks from `next` on. Returns whether the window is used up.
fn move_blocks(
    segment: DriveAddress,
    (window, base): (&[u8], usize),
    next: &mut usize,
    maps: &mut Maps,
) -> Result<bool, Miss> {
    let (mut count, ahead) = (0, BLOCKS_IN_A_STEP.min(maps.blocks.cx.pool.reader.max_ahead()));
    for (holder, start, len) in entries(window, *next - base).take(BLOCKS_IN_A_STEP) {
        let mut find = |(holder, start, _): (Option<Key>, usize, usize)| {
            holder
                .map_or(Ok(None), |holder| maps.block_at(segment.plus(base + start), holder, Waiter::Cleaner))
        };
        let block = find((holder, start, len));
        if block.is_err() {
            entries(window, start + len).take(ahead).for_each(|entry| _ = find(entry));
        }
        let payload = &window[start..][..len];
        match block?.filter(|block| usize::from(block.info.len) == len) {
            Some(block) if block.info.matches(payload) => maps.relocate(block, payload, true)?,
            Some(block) => move_doubtful(block, payload, maps, Waiter::Cleaner)?,
            None => {}
        }
        *next = base + start + len;
        count += 1;
    }
    Ok(count < BLOCKS_IN_A_STEP)
}

/// Reads a block by itself, since a drive's fault may pass or a cache may have it. If it is damaged all the same,
/// `bytes` take its place. They go on failing its checksum until it is repaired.
fn move_doubtful(block: Block, bytes: &[u8], maps: &mut Maps, waiter: Waiter) -> Result<(), Miss> {
    match maps.blocks.read(block.id, block.at, block.info, waiter) {
        Ok(stored) => maps.relocate(block, &stored.payload, true),
        Err(Miss::Damaged) => maps.relocate_damaged(block, bytes, waiter),
        Err(miss) => Err(miss),
    }
}
