//! Writes logs to drives in memory, breaks them, and replays them.

use orlop_types::{
    BLOCK, Ballot, Codec, DriveAddress, DriveIo, DriveOp, Head, PAGE, RecordBuilder, ShardId, VolumeId,
};

use crate::writer::MAX_IN_FLIGHT;
use crate::{Cursor, Entry, Layout, Log, LogPosition, Replay, ReplayError, Ring};

const SHARD: ShardId = ShardId(7);
const MAX_BATCH: usize = 4 * PAGE;
const EXTENT: usize = 16 * PAGE;
const SALT: u64 = 99;

type Entries = Vec<(Entry, LogPosition)>;

fn ring(drives: &[usize]) -> Ring {
    let extents = drives.iter().map(|&drive| DriveAddress::new(drive, 0)).collect();
    Ring { extents, extent_bytes: EXTENT as u64 }
}

fn layout() -> Layout {
    Layout::new(ring(&[0, 1]), None, MAX_BATCH, SALT)
}

/// The layout that a checkpoint has once the log was offered a third drive.
fn moving_layout() -> Layout {
    Layout::new(ring(&[0, 1]), Some(ring(&[2])), MAX_BATCH, SALT)
}

fn promise(keep: u64) -> Entry {
    Entry::Promise { shard: SHARD, ballot: Ballot { epoch: 3, term: 4 }, keep }
}

fn record(blocks: u64) -> Entry {
    let head = Head::unordered(SHARD, VolumeId::FIRST, 0..blocks);
    Entry::Record(RecordBuilder::default().build(head, Codec::Raw, &vec![1; blocks as usize * BLOCK]))
}

struct Rig {
    log: Log,
    drives: Vec<Vec<u8>>,
}

impl Rig {
    fn new() -> Rig {
        Rig { log: Log::new(layout(), 0, Cursor::default(), 1), drives: vec![vec![0; EXTENT]; 3] }
    }

    fn append(&mut self, entry: Entry) -> (Entry, LogPosition) {
        (entry.clone(), self.log.append(entry))
    }

    /// Puts an entry in a batch of its own, whose write has yet to reach the drive.
    fn begin(&mut self, entry: Entry) -> DriveIo {
        self.log.append(entry);
        self.log.poll().unwrap()
    }

    fn finish(&mut self, io: DriveIo) {
        let DriveOp::Write { offset, buf, durable: true } = &io.op else { panic!("{:?}", io.op) };
        assert!((*offset as usize).is_multiple_of(PAGE) && buf.size().is_multiple_of(PAGE));
        self.drives[io.drive][*offset as usize..][..buf.size()].copy_from_slice(&buf[..]);
        self.log.written(io.tag);
    }

    fn flush(&mut self) {
        while let Some(io) = self.log.poll() {
            self.finish(io);
        }
    }

    fn write(&mut self, entry: Entry) -> (Entry, LogPosition) {
        let appended = self.append(entry);
        self.flush();
        appended
    }

    fn bytes_at(&mut self, at: LogPosition) -> &mut [u8] {
        let address = self.log.layout().address(at.position);
        &mut self.drives[address.drive()][address.offset() as usize..]
    }

    fn replay(&self, layout: Layout, start: Cursor) -> Result<(Entries, Layout, Cursor), ReplayError> {
        let (mut replay, mut found) = (Replay::new(layout, start), Vec::new());
        while let Some(DriveIo { drive, op: DriveOp::Read { offset, buf }, .. }) = replay.next_read() {
            replay.feed(&self.drives[drive][offset as usize..][..buf.size()], &mut found)?;
        }
        let (layout, end) = replay.finish();
        Ok((found, layout, end))
    }

    fn entries(&self) -> Result<Entries, ReplayError> {
        self.replay(layout(), Cursor::default()).map(|(found, ..)| found)
    }
}

#[test]
fn a_replay_gives_back_each_kind_of_entry_at_its_position() {
    let mut rig = Rig::new();
    let kinds =
        [record(1), promise(5), Entry::Commit { shard: SHARD, seq: 5 }, Entry::Restart { shard: SHARD }];
    let appended: Entries =
        kinds.into_iter().chain([record(3), record(2)]).map(|one| rig.append(one)).collect();
    rig.flush();
    let (found, _, end) = rig.replay(layout(), Cursor::default()).unwrap();
    assert_eq!(found, appended);
    assert_eq!(end, rig.log.durable());
}

#[test]
fn a_record_can_be_read_straight_from_its_position() {
    let mut rig = Rig::new();
    rig.append(promise(1));
    let (Entry::Record(record), at) = rig.write(record(2)) else { unreachable!() };
    assert!(rig.bytes_at(at).starts_with(&record.to_vec()));
}

#[test]
fn one_drive_write_carries_all_that_waited_for_it() {
    let mut rig = Rig::new();
    let mut writes: Vec<_> = (0..MAX_IN_FLIGHT as u64).map(|n| rig.begin(promise(n))).collect();
    let waiting = [10, 11, 12].map(|n| rig.log.append(promise(n)));
    assert!(rig.log.poll().is_none());
    rig.finish(writes.remove(0));
    assert!(rig.log.poll().is_some());
    assert!(waiting.iter().all(|at| at.batch == waiting[0].batch));
}

#[test]
fn the_durable_position_waits_for_every_earlier_batch() {
    let mut rig = Rig::new();
    let [first, second, third] = [1, 2, 3].map(|n| rig.begin(promise(n)));
    rig.finish(second);
    assert_eq!(rig.log.durable().position, 0);
    rig.finish(first);
    assert_eq!(rig.log.durable().position, 2 * PAGE as u64);
    rig.finish(third);
    assert_eq!(rig.log.durable().position, 3 * PAGE as u64);
}

#[test]
fn a_commit_mark_causes_no_write_and_only_the_last_is_kept() {
    let mut rig = Rig::new();
    (1..=3).for_each(|seq| rig.log.mark_committed(SHARD, seq));
    assert!(rig.log.poll().is_none());
    rig.write(promise(3));
    let entries: Vec<_> = rig.entries().unwrap().into_iter().map(|(entry, _)| entry).collect();
    assert_eq!(entries, [Entry::Commit { shard: SHARD, seq: 3 }, promise(3)]);
}

#[test]
fn a_full_ring_overwrites_nothing_until_it_is_released() {
    let mut rig = Rig::new();
    let mut appended = Vec::new();
    while appended.last().is_none_or(|(_, at): &(_, LogPosition)| at.position < rig.log.durable().position) {
        assert!(appended.len() < 100, "the ring never filled");
        appended.push(rig.write(record(2)));
    }
    assert_eq!(rig.entries().unwrap(), appended[..appended.len() - 1]);

    let start = appended[1].1.batch;
    rig.log.release(start.position);
    rig.flush();
    assert!(rig.log.durable().position > 2 * EXTENT as u64, "it has wrapped");
    assert_eq!(rig.replay(layout(), start).unwrap().0, appended[1..]);
}

#[test]
#[should_panic(expected = "only durable batches are released")]
fn a_batch_that_is_not_durable_cannot_be_released() {
    let mut rig = Rig::new();
    rig.begin(promise(1));
    rig.log.release(PAGE as u64);
}

#[test]
fn a_torn_batch_ends_the_log_and_what_followed_it_never_returns() {
    let mut rig = Rig::new();
    let first = rig.write(promise(1));
    let [_lost, left_over] = [2, 3].map(|n| rig.begin(promise(n)));
    rig.finish(left_over);
    let (found, layout, end) = rig.replay(layout(), Cursor::default()).unwrap();
    assert_eq!(found, std::slice::from_ref(&first));

    // The next run's batch ends exactly where the leftover starts.
    rig.log = Log::new(layout, 0, end, 2);
    let second = rig.write(promise(4));
    assert_eq!(rig.entries().unwrap(), [first, second]);
}

#[test]
fn damage_to_a_batch_that_was_durable_fails_the_replay() {
    let mut rig = Rig::new();
    let [_, (_, damaged), _] = [1, 2, 3].map(|n| rig.write(promise(n)));
    rig.bytes_at(damaged)[0] ^= 1;
    assert_eq!(rig.entries(), Err(ReplayError::Damaged(damaged.batch.position)));
}

#[test]
fn another_stores_batches_are_not_replayed() {
    let mut rig = Rig::new();
    rig.write(promise(1));
    let other = Layout::new(ring(&[0, 1]), None, MAX_BATCH, SALT + 1);
    assert_eq!(rig.replay(other, Cursor::default()).unwrap().0, []);
}

#[test]
fn a_replay_follows_the_log_to_its_next_ring() {
    let mut rig = Rig::new();
    rig.log.offer(ring(&[2]));
    let before = rig.write(promise(1));
    let (_, layout, _) = rig.replay(moving_layout(), Cursor::default()).unwrap();
    assert!(layout.is_to_move(), "a search of the next ring is no move");

    rig.log.move_on();
    let after = rig.write(promise(2));
    assert_eq!(rig.log.layout().address(after.1.position).drive(), 2);
    let (found, layout, _) = rig.replay(moving_layout(), Cursor::default()).unwrap();
    assert!(layout.has_moved());
    assert_eq!(found, [before.clone(), after.clone()]);

    assert_eq!(rig.log.leave_behind(before.1.batch.position), None);
    assert_eq!(rig.log.leave_behind(after.1.batch.position), Some(vec![0, 1]));
    assert_eq!(rig.replay(rig.log.layout().clone(), after.1.batch).unwrap().0, [after]);
}

#[test]
fn damage_to_the_batch_that_ends_a_ring_is_found_from_the_next() {
    let mut rig = Rig::new();
    rig.log.offer(ring(&[2]));
    let (_, last) = rig.append(promise(1));
    rig.log.move_on();
    rig.flush();
    rig.write(promise(2));
    rig.bytes_at(last)[0] ^= 1;
    assert_eq!(rig.replay(moving_layout(), Cursor::default()).err(), Some(ReplayError::Damaged(0)));
}
