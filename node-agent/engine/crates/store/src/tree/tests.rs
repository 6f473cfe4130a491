use std::collections::BTreeMap;

use orlop_types::{DriveOp, checksum};

use super::*;
use crate::context::Context;
use crate::geometry::{DriveGeometry, Geometry};
use crate::rows::SUMS;

const SEGMENT: u32 = 32 << 10;
const SEGMENTS: u32 = 256;

fn segments() -> Segments {
    let drives = vec![DriveGeometry { segments: SEGMENTS, sector: 512, ..Default::default() }];
    Segments::new(Geometry {
        segment_bytes: SEGMENT,
        drives,
        salt: 0,
        labels: Vec::new(),
        read_cache: Vec::new(),
    })
}

struct Rig {
    cx: Context,
    drive: Vec<u8>,
}

impl Rig {
    fn context(segments: Segments, tree: Tree) -> Context {
        let mut cx = Context::new(segments, tree, 1 << 20);
        cx.pool.reader.resize_caches(16 << 10, 0);
        cx
    }

    fn serve(&mut self) {
        for io in self.cx.pool.writer.drain_io().collect::<Vec<_>>() {
            let DriveOp::Write { offset, buf, .. } = io.op else { unreachable!() };
            self.drive[offset as usize..][..buf.len()].copy_from_slice(&buf);
            self.cx.pool.writer.done(io.tag);
        }
        while let Some(mut io) = self.cx.pool.reader.poll() {
            let DriveOp::Read { offset, buf } = &mut io.op else { unreachable!() };
            let len = buf.size();
            buf.copy_from_slice(&self.drive[*offset as usize..][..len]);
            self.cx.pool.reader.done(io, true);
        }
    }

    fn until_done<T>(&mut self, call: impl Fn(&mut Tree, &mut Pool) -> Result<T, Miss>) -> T {
        loop {
            match call(&mut self.cx.tree, &mut self.cx.pool) {
                Err(Miss::Wait) => self.serve(),
                outcome => return outcome.unwrap(),
            }
        }
    }

    /// Returns whether the replay started within a lap.
    fn restart(&mut self) -> bool {
        let saved = self.cx.tree.save(&mut self.cx.pool).unwrap();
        self.serve();
        let mut replay = Replay::new((saved.journal.tail - saved.journal.first) as usize);
        let pages = |extent: &journal::Extent| {
            &self.drive[extent.copies.first().offset() as usize..][..extent.len as usize]
        };
        let pages: Vec<_> = saved.journal.extents.iter().map(pages).collect();
        pages.iter().for_each(|pages| replay.feed(pages).unwrap());
        let after_mark = &pages.concat()[(saved.journal.tail - saved.journal.first) as usize + 1..];
        let first = entry::Codec::default().take(after_mark).unwrap();
        let is_within = matches!(first, Some((Entry::Image(leaf, _), _)) if leaf.start > Key::MIN);
        let mut segments = segments();
        let tree = Tree::load(saved, replay, &mut segments).unwrap();
        self.cx = Rig::context(segments, tree);
        is_within
    }

    fn rows(&mut self) -> Vec<Row> {
        let (mut rows, mut next) = (Vec::new(), Some(Key::MIN));
        while let Some(from) = next {
            let slice = self.until_done(|tree, pool| tree.rows(from..Key::MAX, pool, Waiter::Nobody));
            rows.extend(slice.rows);
            next = slice.next;
        }
        rows
    }
}

#[test]
fn any_changes_folds_laps_and_restarts_keep_the_rows() {
    for seed in 0..12 {
        let cx = Rig::context(segments(), Tree::empty(&segments()));
        let (mut rig, mut model) =
            (Rig { cx, drive: vec![0; (SEGMENT * SEGMENTS) as usize] }, BTreeMap::new());
        let (mut most_leaves, mut from_marks) = (0, 0);
        for step in 0..12_000_u64 {
            let random = |n: u64| checksum(seed, &(step * 16 + n).to_le_bytes());
            let (table, branch) =
                (256 + random(0) % (1 + seed % 3), random(2) % [1, 1, 1, 100][seed as usize % 4]);
            let key = Key {
                table,
                within: (random(1) % [3000, 1500, 700, 8][seed as usize % 4]) << (seed % 2 * 24),
                branch,
            };
            // The tree grows, shrinks to little, and grows again.
            let known = model
                .range(key..)
                .chain(model.range(Key { table: 256, ..Key::MIN }..))
                .next()
                .map(|(key, value): (&Key, &Value)| (*key, *value));
            match (random(3) % 10, known) {
                (0..=7, Some((key, _))) if (5000..9000).contains(&step) => {
                    rig.cx.tree.set(key, DELETED);
                    model.remove(&key);
                }
                (8, Some((key, value))) => {
                    rig.cx.tree.change(key, [Some(random(4)), None, None, None]);
                    model.insert(key, [random(4), value[1], value[2], value[3]]);
                }
                _ => {
                    let value = [random(4) >> 20, random(5), step + 1, random(6) % 2];
                    rig.cx.tree.set(key, value);
                    model.insert(key, value);
                }
            }
            let sum = Key { table: SUMS, within: 1 + random(10) % 40, branch: 0 };
            let old = model.remove(&sum).map_or(0, |value| value[0]);
            let more = if random(11) % 4 == 0 { old.wrapping_neg() } else { random(12) };
            rig.cx.tree.add(sum, more);
            model.extend(
                Some((sum, [old.wrapping_add(more), 0, 0, 0])).filter(|(_, value)| *value != DELETED),
            );
            let due = rig.cx.tree.due().next();
            if let Some(key) = due.or((random(7) % 30 == 0).then_some(key)) {
                rig.until_done(|tree, pool| tree.fold(key, true, pool, Waiter::Nobody));
            }
            // A lap that falls behind has folds on both sides of where it is.
            if random(8) % 4 == 0 {
                rig.cx.tree.advance_lap(false, &mut rig.cx.pool).unwrap();
                rig.cx.tree.write_journal(&mut rig.cx.pool).unwrap();
                rig.serve();
            }
            assert_eq!(
                rig.until_done(|tree, pool| tree.get(key, pool, Waiter::Nobody)),
                model.get(&key).copied()
            );
            if random(13) % 2000 == 0 {
                rig.cx.tree.renew_journal();
            }
            if random(9) % 100 == 0 {
                from_marks += usize::from(rig.restart());
                assert!(rig.rows().into_iter().eq(model.clone()), "seed {seed}, step {step}");
                assert!(rig.cx.tree.journal().segment_count() <= 5, "seed {seed}, step {step}");
            }
            most_leaves = most_leaves.max(rig.cx.tree.directory().leaf_count());
            if step == 9000 {
                assert!(rig.cx.tree.directory().leaf_count() < most_leaves / 2, "seed {seed}");
            }
        }
        assert!(
            most_leaves > 20 && from_marks > 10 && rig.cx.tree.journal().copies().count() < 10,
            "seed {seed}, {from_marks} from marks"
        );
    }
}

#[test]
fn the_journal_stays_near_one_lap_through_hurries_and_renewals() {
    let cx = Rig::context(segments(), Tree::empty(&segments()));
    let mut rig = Rig { cx, drive: vec![0; (SEGMENT * SEGMENTS) as usize] };
    let key = |n: u64| Key { table: 256, within: n % 32_000, branch: 0 };
    let mut rows = (0..32_000).map(|n| (key(n), [1; 4])).collect();
    rig.cx.tree.append(Key::MIN, &mut rows, Some(Key::MAX), &mut rig.cx.pool).unwrap();
    let (mut most, mut renewals) = (0, 0);
    for step in 0..400_000_u64 {
        let Context { tree, pool, .. } = &mut rig.cx;
        // Every other row has a delta of the same size from here on.
        tree.set(key(2 * step * 7919), [u64::MAX - step; 4]);
        if step % 30_011 == 0 {
            renewals += usize::from(!tree.journal().is_renewing());
            tree.renew_journal();
        }
        tree.advance_lap(step % 23_003 < 10, pool).unwrap();
        tree.write_journal(pool).unwrap();
        let given_up = pool.segments.take_given_up();
        pool.segments.release(given_up);
        rig.serve();
        most = most.max(rig.cx.tree.journal().segment_count());
    }
    let lap = 2 * (rig.cx.tree.directory().delta_bytes() + 32 * rig.cx.tree.directory().leaf_count());
    let reserve = (lap + lap / 8).div_ceil(SEGMENT as usize) + 2;
    assert!(renewals > 10 && (reserve / 2..=reserve).contains(&most), "{most} of {reserve} segments");
}
