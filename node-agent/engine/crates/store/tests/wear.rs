//! What random overwrites cost the capacity drives of a store that is 80% full.

use orlop_base::{BlockInfo, Codec, DriveOp, Miss, Position, VolumeId, Waiter, checksum};
use orlop_store::{Budget, DriveGeometry, Geometry, ManifestReader, Root, Rules, Store};

const MIB: usize = 1 << 20;
/// A block that compresses 1.4:1.
const PAYLOAD: usize = 2900;

struct Rig {
    store: Store,
    drives: [Vec<u8>; 2],
    writes: u64,
    content: u64,
}

impl Rig {
    fn new(drive_bytes: usize, segment: usize) -> Rig {
        let drive = |id| DriveGeometry {
            id,
            first_segment: MIB as u64,
            segments: ((drive_bytes - MIB) / segment) as u32,
            sector: 512,
            ..Default::default()
        };
        let geometry = Geometry {
            segment_bytes: segment as u32,
            drives: vec![drive(1), drive(2)],
            salt: 0,
            labels: Vec::new(),
            read_cache: Vec::new(),
        };
        let budget = Budget {
            block_cache: 30 * MIB,
            page_cache: 76 * MIB,
            index: 42 * MIB,
            shortcuts: 42 * MIB,
            changes: 158_000,
        };
        let (mut store, _) =
            ManifestReader::new(geometry, Root::default()).unwrap().into_store(budget).unwrap();
        assert!(store.load_segments().unwrap());
        store.reserve_for_checkpoints(2 * drive_bytes / 1024);
        Rig { store, drives: [vec![0; drive_bytes], vec![0; drive_bytes]], writes: 0, content: 0 }
    }

    /// Returns whether anything got on.
    fn turn(&mut self) -> bool {
        let mut worked = self.store.work().unwrap();
        if !self.store.is_checkpointing() && self.store.wants_checkpoint() {
            self.store.begin_checkpoint(vec![1]);
            worked = true;
        }
        let mut ios = Vec::new();
        self.store.drain_io(|io| ios.push(io));
        for mut io in ios {
            let drive = &mut self.drives[io.drive];
            match &mut io.op {
                DriveOp::Read { offset, buf } => {
                    let len = buf.size();
                    buf.copy_from_slice(&drive[*offset as usize..][..len]);
                }
                DriveOp::Write { offset, buf, .. } => {
                    drive[*offset as usize..][..buf.len()].copy_from_slice(buf)
                }
                DriveOp::Flush => {}
            }
            self.store.drive_done(io, true);
            worked = true;
        }
        while self.store.next_woken().is_some() {}
        worked
    }

    /// Of 8 KiB. One in five repeats the one before it.
    fn write(&mut self, pair: u64) {
        self.writes += 1;
        self.content += u64::from(!checksum(1, &self.writes.to_le_bytes()).is_multiple_of(5));
        for half in 0..2 {
            let mut payload = [0; PAYLOAD];
            payload[..8].copy_from_slice(&(2 * self.content + half).to_le_bytes());
            let (at, info) =
                (Position::new(VolumeId::FIRST, 2 * pair + half), BlockInfo::of(Codec::Lz4, &payload));
            let rules = Rules { family: None, keep_holes: false };
            while let Err(miss) =
                self.store.put((at, self.writes / 256), (info, &payload, true), rules, Waiter::Destage)
            {
                assert!(matches!(miss, Miss::Wait | Miss::Busy));
                assert!(self.turn(), "the store is stuck");
            }
        }
        if self.writes.is_multiple_of(8) {
            self.turn();
        }
        if self.writes.is_multiple_of(512) {
            self.store.tick();
        }
    }

    /// Returns the least room that there was.
    fn overwrite(&mut self, pairs: u64, count: u64) -> i64 {
        let room_after_one = |_| {
            self.write(checksum(2, &self.writes.to_le_bytes()) % pairs);
            self.store.room()
        };
        (0..count).map(room_after_one).min().unwrap()
    }
}

#[test]
fn overwrites_neither_fill_a_store_nor_wear_it_much() {
    let mut rig = Rig::new(256 * MIB, 64 << 10);
    let capacity = rig.store.capacity_bytes() as f64;
    // Overwrites part duplicates, until there are 0.89 stored blocks for each mapped one.
    let pairs = (0.802 * capacity / 0.8926 / (2 * PAYLOAD + 24) as f64) as u64;
    (0..pairs).for_each(|pair| rig.write(pair));
    rig.overwrite(pairs, 2 * pairs);
    let (written, destaged) = (rig.store.written_bytes(), rig.store.stats.destaged_bytes);
    let room = rig.overwrite(pairs, pairs) as f64 / capacity;
    let full = rig.store.stored_bytes() as f64 / capacity;
    let wear =
        (rig.store.written_bytes() - written) as f64 / (rig.store.stats.destaged_bytes - destaged) as f64;
    println!("{full:.3} is stored, the least room was {room:.3}, and {wear:.2} bytes were written for each");
    assert!(full >= 0.8 && room > 0.0 && wear < 3.5);
}
