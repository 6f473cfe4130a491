//! Frees segments by moving their live blocks. Only the block table changes: maps name blocks by id.

use orlop_types::{BLOCK, DriveAddress, DriveIo, IoBuf, Miss, Owner, PAGE, Waiter};

use crate::packer::{HEADER_BYTES, parse_header};
use crate::page::Key;
use crate::segments::{Segments, State};
use crate::tables::{BLOCKS, BlockRow, key};
use crate::{Stats, Store, StoreError};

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
    pub ready: Option<DriveIo>,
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
    pub fn is_active(&self) -> bool {
        self.job.is_some()
    }

    pub fn has_given_up(&self) -> bool {
        self.gave_up_at.is_some()
    }

    pub fn done(&mut self, io: DriveIo, ok: bool) {
        let Some((segment, Phase::Reading(next))) = self.job.take() else {
            unreachable!("a job waits for its read")
        };
        match io.into_data(ok) {
            Some(window) => {
                self.job = Some((segment, Phase::Moving { window, base: next / PAGE * PAGE, next }))
            }
            None => self.shelved.push(segment),
        }
    }

    pub fn tick(&mut self, segments: &mut Segments, stats: &mut Stats) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(SHELF_TICKS) && !self.shelved.is_empty() {
            stats.shelved_segments += self.shelved.len() as u64;
            self.shelved.drain(..).for_each(|segment| segments.seal(segment));
            self.gave_up_at = None;
        }
    }
}

/// The blocks whose headers and payloads are whole in `window`, from `at` on: id, payload offset and length.
/// It yields an id of 0 for the end of a chunk.
fn entries(window: &[u8], mut at: usize) -> impl Iterator<Item = (u64, usize, usize)> {
    std::iter::from_fn(move || {
        let (id, len) = parse_header(window.get(at..)?.first_chunk()?);
        let start = at + HEADER_BYTES;
        at = if id == 0 || len > BLOCK { start.next_multiple_of(PAGE) } else { start + len };
        (at <= window.len()).then_some((if len > BLOCK { 0 } else { id }, start, at - start))
    })
}

impl Store {
    pub(crate) fn clean(&mut self) -> Result<bool, StoreError> {
        if self.is_waiting(Waiter::Cleaner) {
            return Ok(false);
        }
        let Some((segment, mut phase)) = self.cleaner.job.take() else { return Ok(self.pick_victim()) };
        let outcome = match &mut phase {
            Phase::Reading(_) => Err(Miss::Wait),
            _ if self.pool.segments.get(segment).live == 0 => {
                self.pool.segments.give_up(segment);
                self.stats.cleaned_segments += 1;
                self.pick_victim();
                return Ok(true);
            }
            Phase::Moving { window, base, next } => self.move_window(segment, window, *base, next),
            Phase::Sweeping(from) => self.sweep(segment, from).map(|()| None),
        };
        let worked = outcome.is_ok();
        match outcome {
            Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
            Err(Miss::Unreadable) => {
                self.cleaner.shelved.push(segment);
                return Ok(true);
            }
            Ok(Some(next)) => phase = next,
            _ => {}
        }
        self.cleaner.job = Some((segment, phase));
        Ok(worked)
    }

    fn pick_victim(&mut self) -> bool {
        let Some(victim) = self.emptiest_victim().or_else(|| self.next_to_drain()) else { return false };
        self.pool.segments.start_cleaning(victim);
        self.cleaner.job = Some((victim, self.read_window(victim, 0)));
        true
    }

    fn emptiest_victim(&mut self) -> Option<DriveAddress> {
        let segments = &self.pool.segments;
        let now = (segments.live_bytes, segments.free_count);
        if !self.wants_cleaning() || self.cleaner.gave_up_at == Some(now) {
            return None;
        }
        let limit = (self.usable_segment_bytes() - self.usable_segment_bytes() / 64) as u32;
        let worth_it =
            |at: &DriveAddress| segments.get(*at).state == State::Sealed && segments.get(*at).live < limit;
        self.cleaner.victims.retain(worth_it);
        if self.cleaner.victims.is_empty() {
            self.cleaner.victims = segments.emptiest(VICTIMS, limit);
        }
        self.cleaner.gave_up_at = self.cleaner.victims.is_empty().then_some(now);
        let written = |at: &mut DriveAddress| !self.pool.writer.is_writing_to(*at..at.plus(segments.size()));
        self.cleaner.victims.pop_if(written)
    }

    fn read_window(&mut self, segment: DriveAddress, next: usize) -> Phase {
        let base = next / PAGE * PAGE;
        let len = WINDOW_BYTES.min(self.pool.segments.size() - base);
        self.cleaner.ready = Some(DriveIo::read(Owner::Cleaner.tag(0), segment.plus(base), len));
        Phase::Reading(next)
    }

    /// Returns the next phase once the window is used up.
    fn move_window(
        &mut self,
        segment: DriveAddress,
        window: &[u8],
        base: usize,
        next: &mut usize,
    ) -> Result<Option<Phase>, Miss> {
        let mut count = 0;
        for (id, start, len) in entries(window, *next - base).take(BLOCKS_IN_A_STEP) {
            let row = if id == 0 { Ok(None) } else { self.block_row(id, Waiter::Cleaner) };
            if row.is_err() {
                let ahead =
                    entries(window, start + len).take(BLOCKS_IN_A_STEP.min(self.pool.reader.max_ahead));
                ahead.for_each(|(id, ..)| _ = self.block_row(id, Waiter::Cleaner));
            }
            let payload = &window[start..][..len];
            if let Some(row) =
                row?.filter(|row| row.at == segment.plus(base + start) && row.info.matches(payload))
            {
                self.move_block(id, row, payload)?;
            }
            *next = base + start + len;
            count += 1;
        }
        Ok(if count == BLOCKS_IN_A_STEP || self.pool.segments.get(segment).live == 0 {
            None
        } else if base + window.len() < self.pool.segments.size() {
            Some(self.read_window(segment, *next))
        } else {
            Some(Phase::Sweeping(key(BLOCKS, 0)))
        })
    }

    fn sweep(&mut self, segment: DriveAddress, from: &mut Key) -> Result<(), Miss> {
        let end = key(BLOCKS + 1, 0);
        if *from >= end {
            // The segment's live bytes disagree with the block table.
            return Err(Miss::Damaged);
        }
        let slice = self.tree.scan(*from, end, &mut self.pool.reader, Waiter::Cleaner)?;
        for (id, value) in slice.rows {
            let (id, row) = (id.within, BlockRow::parse(value)?);
            if (segment..segment.plus(self.pool.segments.size())).contains(&row.at) {
                match self.read_block(id, row, Waiter::Cleaner) {
                    Ok(stored) => self.move_block(id, row, &stored.payload)?,
                    // It goes on failing its checksum in its new place.
                    Err(Miss::Damaged) => {
                        self.move_block(id, row, &[0; BLOCK][..usize::from(row.info.len)])?
                    }
                    Err(miss) => return Err(miss),
                }
                self.stats.swept_blocks += 1;
            }
        }
        *from = slice.next.unwrap_or(end);
        Ok(())
    }

    fn move_block(&mut self, id: u64, row: BlockRow, payload: &[u8]) -> Result<(), Miss> {
        self.check_room_for_rows()?;
        let floor = if self.moved.takes(payload) { 0 } else { self.cleaner_floor() };
        let at =
            self.moved.append((id, row.info, payload), floor, &mut self.pool.segments, &mut self.pool.writer);
        self.tree.set(key(BLOCKS, id), BlockRow { at: at.ok_or(Miss::Busy)?, ..row }.value());
        self.pool.segments.add_live(row.at, -row.stored_bytes());
        Ok(())
    }
}
