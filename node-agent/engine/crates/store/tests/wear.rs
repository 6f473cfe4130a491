//! Random overwrites of a store that is nearly full: they go on, and what they cost its drives.

use orlop_store::{Budget, DriveGeometry, Geometry, Loader, ROOT_OFFSETS, Root, Rules, Store};
use orlop_types::{
    BlockInfo, Codec, DriveIo, DriveOp, Miss, Position, ReadView, Striping, VolumeId, Waiter, checksum,
};

const STRIPING: Striping = Striping { map: 3, shards: 256, is_aligned: true };
const MIB: usize = 1 << 20;
/// A block that compresses 1.4:1.
const PAYLOAD: usize = 2893;
const MAP: usize = 12 * MIB;

struct Rig {
    store: Store,
    drives: [Vec<u8>; 2],
    geometry: Geometry,
    /// The content of each block: now, when the last checkpoint began, and when the last whole one did.
    contents: [Vec<u64>; 3],
    payload: usize,
    /// The RAM for the directory after the next crash.
    map: usize,
    writes: u64,
    content: u64,
}

/// Returns whether the store had any requests.
fn serve(store: &mut Store, drives: &mut [Vec<u8>; 2]) -> bool {
    let mut ios = Vec::new();
    store.drain_io(|io| ios.push(io));
    let any = !ios.is_empty();
    ios.into_iter().for_each(|io| store.drive_done(carry_out(io, drives), true));
    while store.next_woken().is_some() {}
    any
}

fn carry_out(mut io: DriveIo, drives: &mut [Vec<u8>; 2]) -> DriveIo {
    let drive = &mut drives[io.drive];
    match &mut io.op {
        DriveOp::Read { offset, buf } => {
            let len = buf.size();
            buf.copy_from_slice(&drive[*offset as usize..][..len]);
        }
        DriveOp::Write { offset, buf, .. } => drive[*offset as usize..][..buf.len()].copy_from_slice(buf),
        DriveOp::Flush => {}
        DriveOp::Discard { offset, len } => drive[*offset as usize..][..*len as usize].fill(0xd1),
    }
    io
}

fn open(geometry: &Geometry, map: usize, drives: &mut [Vec<u8>; 2]) -> Store {
    let roots = ROOT_OFFSETS.map(|at| Root::from_page(&drives[0][at as usize..][..4096], geometry.salt));
    let root = roots.into_iter().flatten().max_by_key(|root| root.generation).unwrap_or_default();
    let budget = Budget {
        block_cache: 30 * MIB,
        page_cache: drives[0].len() / 16,
        index: 42 * MIB,
        extent_cache: drives[0].len() / 32,
        map,
    };
    let mut loader = Loader::new(geometry.clone(), root, budget).unwrap();
    while let Some(io) = loader.next_read() {
        loader.feed(carry_out(io, drives).into_data(true).as_deref()).unwrap();
    }
    let (mut store, _) = loader.into_store().unwrap();
    store.reserve_for_checkpoints(1, geometry.bytes() as usize / 1024);
    store
}

impl Rig {
    fn new(drive_bytes: usize, segment: usize, payload: usize) -> Rig {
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
        let mut drives = [vec![0; drive_bytes], vec![0; drive_bytes]];
        let store = open(&geometry, MAP, &mut drives);
        Rig {
            store,
            drives,
            geometry,
            contents: Default::default(),
            payload,
            map: MAP,
            writes: 0,
            content: 0,
        }
    }

    /// Goes back to the last checkpoint, and checks every block.
    fn crash(&mut self) {
        self.store = open(&self.geometry, self.map, &mut self.drives);
        self.contents = [(); 3].map(|()| self.contents[2].clone());
        let read_view = ReadView::plain(VolumeId::FIRST);
        for block in 0..self.contents[0].len() as u64 {
            let stored = loop {
                let seen = self.store.maps().seen(&read_view, block, Waiter::Read(0));
                match seen.and_then(|seen| self.store.blocks().load(seen.unwrap().mapping, Waiter::Read(0))) {
                    Err(Miss::Wait) => assert!(serve(&mut self.store, &mut self.drives)),
                    stored => break stored.unwrap().unwrap(),
                }
            };
            let wanted = self.contents[0][block as usize];
            assert_eq!(stored.payload[..8], wanted.to_le_bytes(), "block {block}");
        }
    }

    /// Returns whether anything got on.
    fn turn(&mut self) -> bool {
        let generation = self.store.generation();
        let worked = self.store.work().unwrap();
        if self.store.generation() > generation {
            self.contents.swap(1, 2);
        }
        let begins = !self.store.is_checkpointing() && self.store.wants_checkpoint();
        if begins {
            self.store.begin_checkpoint(vec![1]);
            self.contents[1] = self.contents[0].clone();
        }
        serve(&mut self.store, &mut self.drives) | worked | begins
    }

    fn put(&mut self, block: u64, content: u64) {
        let mut payload = vec![0; self.payload];
        payload[..8].copy_from_slice(&content.to_le_bytes());
        let (at, info) = (Position::new(VolumeId::FIRST, block), BlockInfo::of(Codec::Lz4, &payload));
        let rules = Rules {
            shard: STRIPING.shard_of_block(at.lineage, block),
            snapshot_tree: None,
            keep_holes: false,
        };
        while let Err(miss) =
            self.store.maps().put((at, self.writes / 256), (info, &payload, true), rules, Waiter::Destage)
        {
            assert!(matches!(miss, Miss::Wait | Miss::Busy));
            assert!(self.turn(), "the store is stuck");
        }
        let contents = &mut self.contents[0];
        contents.resize(contents.len().max(block as usize + 1), 0);
        contents[block as usize] = content;
    }

    /// Of 8 KiB. One in five repeats the one before it.
    fn write(&mut self, pair: u64) {
        self.writes += 1;
        self.content += u64::from(!checksum(1, &self.writes.to_le_bytes()).is_multiple_of(5));
        (0..2).for_each(|half| self.put(2 * pair + half, 2 * self.content + half));
        if self.writes.is_multiple_of(8) {
            self.turn();
        }
        if self.writes.is_multiple_of(512) {
            self.store.tick();
        }
    }

    /// Until a checkpoint has everything, and nothing is left to do.
    fn settle(&mut self) {
        self.store.ask_for_checkpoint();
        for _ in 0..5 {
            while self.turn() {}
            self.store.tick();
        }
        while self.turn() {}
    }

    /// Returns the least room that there was.
    fn overwrite(&mut self, pairs: u64, count: u64) -> i64 {
        let room_after_one = |_| {
            self.write(checksum(2, &self.writes.to_le_bytes()) % pairs);
            self.store.space().room()
        };
        (0..count).map(room_after_one).min().unwrap()
    }
}

#[test]
fn overwrites_neither_fill_a_store_nor_wear_it_much() {
    let mut rig = Rig::new(256 * MIB, 64 << 10, PAYLOAD);
    let capacity = rig.store.space().capacity_bytes() as f64;
    // Overwrites part duplicates, until there are 0.89 stored blocks for each mapped one.
    let pairs = (0.802 * capacity / 0.8926 / (2 * PAYLOAD + 38) as f64) as u64;
    (0..pairs).for_each(|pair| rig.write(pair));
    rig.overwrite(pairs, 2 * pairs);
    let (written, destaged) = (rig.store.written_bytes(), rig.store.stats().destaged_bytes);
    let room = rig.overwrite(pairs, pairs) as f64 / capacity;
    let full = rig.store.space().stored_bytes() as f64 / capacity;
    let wear =
        (rig.store.written_bytes() - written) as f64 / (rig.store.stats().destaged_bytes - destaged) as f64;
    println!("{full:.3} is stored, the least room was {room:.3}, and {wear:.2} bytes were written for each");
    assert!(full >= 0.8 && room > 0.03 && wear < 3.3);
}

#[test]
fn a_full_store_makes_room_for_a_checkpoint_to_carry_the_most() {
    let (mut rig, mut pairs, most) = (Rig::new(16 * MIB, 32 << 10, 4096), 0, MIB);
    rig.store.reserve_for_checkpoints(1, most);
    while rig.store.space().room() > 256 << 10 {
        rig.write(pairs);
        pairs += 1;
    }
    rig.overwrite(pairs / 20, pairs);
    assert!(!rig.store.try_to_carry(most));
    while rig.turn() {}
    assert!(rig.store.try_to_carry(most));
    for _ in 0..3 {
        rig.store.begin_checkpoint(vec![1; most]);
        while rig.turn() {}
        rig.overwrite(pairs / 20, 100);
        while rig.turn() {}
    }
}

#[test]
fn blocks_of_any_size_are_overwritten_while_there_is_room() {
    for payload in [40, 150, 400, 4096] {
        let (mut rig, mut pairs) = (Rig::new(12 * MIB, 32 << 10, payload), 0);
        let capacity = rig.store.space().capacity_bytes() as i64;
        for spare in [capacity / 4, capacity / 10, capacity / 50] {
            while rig.store.space().room() > spare {
                rig.write(pairs);
                pairs += 1;
            }
            for _ in 0..pairs {
                if rig.store.space().room() > 0 {
                    rig.overwrite(pairs, 1);
                } else if !rig.turn() {
                    break;
                }
            }
        }
        assert!(rig.store.stats().cleaned_segments > 100 && rig.store.stats().folds > 100, "{payload} bytes");
    }
}

#[test]
fn a_crash_while_leaves_move_loses_nothing() {
    let (mut rig, pairs) = (Rig::new(16 * MIB, 32 << 10, 100), 16_000);
    (0..pairs).for_each(|pair| rig.write(pair));
    rig.overwrite(pairs, pairs);
    for round in 0..40 {
        // Until a checkpoint has some of a segment's leaves in their new places.
        let wanted = rig.store.stats().moved_leaves + 1 + round % 7;
        while rig.store.stats().moved_leaves < wanted {
            rig.overwrite(pairs, 1);
        }
        rig.store.ask_for_checkpoint();
        while rig.store.is_checkpoint_asked_for() {
            rig.overwrite(pairs, 1);
        }
        rig.overwrite(pairs, 1 + 20 * round);
        while rig.store.is_checkpointing() {
            rig.turn();
        }
        rig.crash();
    }
}

#[test]
fn a_restart_with_more_memory_goes_on_in_a_pool_with_few_free_segments() {
    let mut rig = Rig::new(64 * MIB, 32 << 10, 4096);
    rig.map = 56 << 10;
    rig.crash();
    let pairs = rig.store.space().room() as u64 / 8300 * 9 / 10;
    (0..pairs).for_each(|pair| rig.write(pair));
    rig.overwrite(pairs, pairs);
    rig.settle();
    assert!(rig.store.stats().cleaned_segments > 100);
    rig.map = MAP;
    rig.crash();
    assert!(rig.overwrite(pairs, pairs / 2) > 0);
}

#[test]
fn metadata_has_its_second_copy_on_a_drive_that_was_full_when_another_came() {
    let mut rig = Rig::new(32 * MIB, 32 << 10, 4096);
    let second = rig.geometry.drives.pop().unwrap();
    rig.geometry.drives[0].segments = 256;
    rig.crash();
    let mut pairs = 0;
    while rig.store.space().room() > 16 << 10 {
        rig.write(pairs);
        pairs += 1;
    }
    rig.settle();
    rig.store.grow(second, std::iter::empty(), None);
    rig.geometry.drives.push(second);
    rig.payload = 40;
    (pairs..40_000).for_each(|pair| rig.write(pair));
    rig.settle();
    rig.drives[1].fill(0);
    rig.store = open(&rig.geometry, MAP, &mut rig.drives);
    for block in 0..80_000 {
        while let Err(miss) = rig.store.maps().rows(VolumeId::FIRST, block, Waiter::Read(0)) {
            assert!(miss == Miss::Wait && serve(&mut rig.store, &mut rig.drives), "block {block}");
        }
    }
}

#[test]
fn a_sweep_finds_a_block_that_comes_to_be_shared_meanwhile() {
    let (mut rig, pairs) = (Rig::new(8 * MIB, 32 << 10, 1000), 3000);
    // The last row's block lies early on a drive, and its header is lost.
    rig.put(2 * pairs - 1, u64::MAX);
    rig.put(2 * pairs - 2, u64::MAX - 1);
    (0..pairs - 1).for_each(|pair| rig.write(pair));
    rig.settle();
    let hidden = u64::MAX;
    for drive in &mut rig.drives {
        let bytes = [&hidden.to_le_bytes()[..], &[0; 992]].concat();
        if let Some(at) = drive[..2 * MIB].windows(1000).position(|payload| payload == bytes) {
            drive[at - 20..at].fill(0xff);
        }
    }
    let duplicates = loop {
        rig.write(checksum(3, &rig.writes.to_le_bytes()) % (pairs - 1));
        if rig.store.stats().sweeps > 0 {
            break rig.store.stats().duplicates;
        }
        assert!(rig.writes < 100 * pairs, "the cleaner has not come to it");
    };
    (0..5).for_each(|_| _ = rig.turn());
    rig.put(2 * pairs, hidden);
    assert!(rig.store.stats().swept_blocks == 0 && rig.store.stats().duplicates == duplicates + 1);
    rig.settle();
    rig.crash();
}

#[test]
fn a_small_drive_beside_a_large_one_comes_to_rest() {
    let mut rig = Rig::new(32 * MIB, 32 << 10, 4096);
    rig.geometry.drives[0].segments = 20;
    rig.crash();
    (0..1500).for_each(|pair| rig.write(pair));
    assert!((0..10_000).any(|_| !rig.turn()) && rig.store.stats().cleaned_segments < 50);
}
