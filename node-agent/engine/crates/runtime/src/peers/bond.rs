//! One ordered stream over two lanes, which outlasts the loss of either.
//!
//! ```text
//! chunk = bond id (8) ‖ offset (8) ‖ bytes received (8) ‖ length (4) ‖ bytes
//! ```
//!
//! - Chunks take the lanes in turn. One whose lane closes is sent again on the other.
//! - Each end has a random id for its bond, and sends nothing but empty chunks on a lane until it has seen the other's there.
//!   Another id means that the peer has lost the bond, so the engine's link ends too. No byte crosses from one link to the next.
//! - A lane is judged only against the other, so a stall of either process closes none.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use orlop_node::StoreId;

use super::listener::Listener;

pub const LANES: usize = 2;
const HEADER: usize = 28;
const MAX_CHUNK: usize = 256 << 10;
/// The most that is sent and not known to be received. It bounds what waits out of order.
const WINDOW: u64 = 4 << 20;
/// Ticks in which only the other lane was heard.
const MAX_MISSED: u32 = 5;

#[derive(Default)]
struct Lane {
    is_greeted: bool,
    was_heard: bool,
    missed: u32,
    /// It owes a chunk, if only an empty one.
    is_due: bool,
}

struct Chunk {
    offset: u64,
    bytes: Vec<u8>,
    lane: usize,
}

#[derive(Default)]
pub struct Bond {
    id: u64,
    /// The link is up once this is known.
    theirs: Option<u64>,
    is_broken: bool,
    lanes: [Option<Lane>; LANES],
    last_lane: usize,
    /// Both in order.
    unsent: VecDeque<Chunk>,
    sent: VecDeque<Chunk>,
    queued: u64,
    confirmed: u64,
    received: u64,
    /// The last count of those that was sent.
    told: u64,
    early: BTreeMap<u64, Vec<u8>>,
    early_bytes: u64,
    /// What the engine has left for the rest of its frame.
    unread: Vec<u8>,
}

impl Bond {
    pub fn new(id: u64) -> Bond {
        Bond { id, ..Bond::default() }
    }

    pub fn is_up(&self) -> bool {
        self.theirs.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.is_broken || self.lanes.iter().all(Option::is_none)
    }

    pub fn open(&mut self, lane: usize) {
        self.lanes[lane] = Some(Lane { is_due: true, ..Lane::default() });
    }

    pub fn close(&mut self, lane: usize) {
        self.lanes[lane] = None;
        let (lost, kept): (VecDeque<_>, _) = self.sent.drain(..).partition(|chunk| chunk.lane == lane);
        self.sent = kept;
        self.unsent.extend(lost);
        self.unsent.make_contiguous().sort_by_key(|chunk| chunk.offset);
    }

    pub fn queue(&mut self, bytes: Vec<u8>) {
        if bytes.len() > MAX_CHUNK {
            return bytes.chunks(MAX_CHUNK).for_each(|part| self.queue(part.to_vec()));
        }
        let offset = self.queued;
        self.queued += bytes.len() as u64;
        self.unsent.push_back(Chunk { offset, bytes, lane: 0 });
    }

    /// Returns a lane that has fallen silent.
    pub fn tick(&mut self) -> Option<usize> {
        let any_was_heard = self.lanes.iter().flatten().any(|lane| lane.was_heard);
        for lane in self.lanes.iter_mut().flatten() {
            lane.missed =
                if std::mem::take(&mut lane.was_heard) { 0 } else { lane.missed + u32::from(any_was_heard) };
            lane.is_due = true;
        }
        self.lanes.iter().position(|lane| lane.as_ref().is_some_and(|lane| lane.missed >= MAX_MISSED))
    }

    pub fn flush(&mut self, mut send: impl FnMut(usize, Vec<u8>)) {
        let is_ready =
            |lanes: &[Option<Lane>], lane: usize| lanes[lane].as_ref().is_some_and(|lane| lane.is_greeted);
        while let Some(lane) =
            [1 - self.last_lane, self.last_lane].into_iter().find(|&lane| is_ready(&self.lanes, lane))
            && let Some(chunk) = self
                .unsent
                .pop_front_if(|chunk| chunk.offset + chunk.bytes.len() as u64 <= self.confirmed + WINDOW)
        {
            send(lane, self.frame(lane, chunk.offset, &chunk.bytes));
            self.last_lane = lane;
            self.sent.insert(
                self.sent.partition_point(|other| other.offset < chunk.offset),
                Chunk { lane, ..chunk },
            );
        }
        let is_behind = self.received - self.told >= WINDOW / 4;
        for lane in 0..LANES {
            if self.lanes[lane].as_ref().is_some_and(|lane| lane.is_due || is_behind) {
                send(lane, self.frame(lane, 0, &[]));
            }
        }
    }

    fn frame(&mut self, lane: usize, offset: u64, bytes: &[u8]) -> Vec<u8> {
        self.lanes[lane].iter_mut().for_each(|lane| lane.is_due = false);
        self.told = self.received;
        let words = [self.id, offset, self.received].map(u64::to_le_bytes);
        [words.as_flattened(), &(bytes.len() as u32).to_le_bytes(), bytes].concat()
    }

    /// Takes the whole chunks at the start of `input`, and returns their length. An error ends the bond.
    pub fn receive(
        &mut self,
        lane: usize,
        input: &[u8],
        peer: StoreId,
        engine: &mut impl Listener,
    ) -> io::Result<usize> {
        self.take_chunks(lane, input, peer, engine).inspect_err(|_| self.is_broken = true)
    }

    fn take_chunks(
        &mut self,
        lane: usize,
        input: &[u8],
        peer: StoreId,
        engine: &mut impl Listener,
    ) -> io::Result<usize> {
        let mut rest = input;
        self.lanes[lane].iter_mut().for_each(|lane| lane.was_heard = true);
        while let Some((header, after)) = rest.split_first_chunk::<HEADER>() {
            let word = |at: usize| u64::from_le_bytes(header[at..][..8].try_into().expect("it is 8 bytes"));
            let (id, offset, confirmed) = (word(0), word(8), word(16));
            let len = u32::from_le_bytes(header[24..].try_into().expect("it is 4 bytes")) as usize;
            if self.theirs.is_some_and(|theirs| theirs != id) {
                return Err(io::Error::other("it has begun a new link"));
            }
            let is_too_far =
                offset.saturating_add(len as u64) > self.received + WINDOW || self.early_bytes > WINDOW;
            // A first chunk may count what an earlier bond of ours sent.
            let is_greeted = self.lanes[lane].as_ref().is_some_and(|lane| lane.is_greeted);
            if len > MAX_CHUNK || is_too_far || is_greeted && confirmed > self.queued {
                return Err(io::Error::other("it sent a malformed chunk"));
            }
            let Some((bytes, after)) = after.split_at_checked(len) else { break };
            rest = after;
            if self.theirs.replace(id).is_none() {
                engine.link_up(peer);
            }
            self.lanes[lane].iter_mut().for_each(|lane| lane.is_greeted = true);
            if is_greeted {
                self.confirm(confirmed);
            }
            if len > 0 {
                self.order(offset, bytes, peer, engine)?;
            }
        }
        Ok(input.len() - rest.len())
    }

    fn confirm(&mut self, count: u64) {
        self.confirmed = self.confirmed.max(count);
        for chunks in [&mut self.sent, &mut self.unsent] {
            while chunks.pop_front_if(|chunk| chunk.offset < self.confirmed).is_some() {}
        }
    }

    fn order(
        &mut self,
        offset: u64,
        bytes: &[u8],
        peer: StoreId,
        engine: &mut impl Listener,
    ) -> io::Result<()> {
        if offset > self.received && self.early.insert(offset, bytes.to_vec()).is_none() {
            self.early_bytes += bytes.len() as u64;
        } else if offset == self.received {
            self.deliver(bytes, peer, engine)?;
            while let Some(next) = self.early.remove(&self.received) {
                self.early_bytes -= next.len() as u64;
                self.deliver(&next, peer, engine)?;
            }
        }
        Ok(())
    }

    fn deliver(&mut self, bytes: &[u8], peer: StoreId, engine: &mut impl Listener) -> io::Result<()> {
        self.received += bytes.len() as u64;
        if self.unread.is_empty() {
            self.unread.extend_from_slice(&bytes[engine.receive(peer, bytes)?..]);
        } else {
            self.unread.extend_from_slice(bytes);
            self.unread.drain(..engine.receive(peer, &self.unread)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Takes frames of seven bytes.
    #[derive(Default)]
    struct Sink(Vec<u8>);

    impl Listener for Sink {
        fn link_up(&mut self, _: StoreId) {}
        fn link_down(&mut self, _: StoreId) {}

        fn receive(&mut self, _: StoreId, bytes: &[u8]) -> io::Result<usize> {
            self.0.extend_from_slice(&bytes[..bytes.len() / 7 * 7]);
            Ok(bytes.len() / 7 * 7)
        }
    }

    struct End {
        bond: Bond,
        sink: Sink,
        /// What is on its way here.
        wires: [Vec<u8>; LANES],
    }

    fn pair() -> [End; 2] {
        [1, 2].map(|id| {
            let mut bond = Bond::new(id);
            (0..LANES).for_each(|lane| bond.open(lane));
            End { bond, sink: Sink::default(), wires: Default::default() }
        })
    }

    fn carry(ends: &mut [End; 2], from: usize, lane: usize, most: usize) -> io::Result<()> {
        let [sender, End { bond, sink, wires }] = ends.get_disjoint_mut([from, 1 - from]).unwrap();
        sender.bond.flush(|lane, bytes| wires[lane].extend(bytes));
        let input = &wires[lane][..most.min(wires[lane].len())];
        if !input.is_empty() {
            let used = bond.receive(lane, input, StoreId(0), sink)?;
            wires[lane].drain(..used);
        }
        Ok(())
    }

    fn exchange(ends: &mut [End; 2], lanes: &[usize]) -> io::Result<()> {
        lanes.iter().try_for_each(|&lane| (0..2).try_for_each(|from| carry(ends, from, lane, usize::MAX)))
    }

    #[test]
    fn every_byte_arrives_once_and_in_order_while_lanes_break() {
        for seed in 0..20 {
            let (mut rng, mut ends, mut sent) =
                (SmallRng::seed_from_u64(seed), pair(), [Vec::new(), Vec::new()]);
            for _ in 0..600 {
                let (from, lane) = (rng.random_range(0..2), rng.random_range(0..LANES));
                match rng.random_range(0..40) {
                    0 => ends.iter_mut().for_each(|end| {
                        end.bond.close(lane);
                        end.wires[lane].clear();
                        end.bond.open(lane);
                    }),
                    size @ 1..16 => {
                        let mut bytes = vec![0; 7 * rng.random_range(1..=4 << size)];
                        rng.fill(&mut bytes[..]);
                        sent[from].extend_from_slice(&bytes);
                        ends[from].bond.queue(bytes);
                    }
                    _ => carry(&mut ends, from, lane, rng.random_range(1..400_000)).unwrap(),
                }
                assert!(ends.iter().all(|end| end.bond.early_bytes <= WINDOW));
            }
            for _ in 0..20 {
                ends.iter_mut().for_each(|end| assert_eq!(end.bond.tick(), None));
                exchange(&mut ends, &[0, 1]).unwrap();
            }
            assert!(ends[0].sink.0 == sent[1] && ends[1].sink.0 == sent[0], "seed {seed}");
            assert!(ends.iter().all(|end| end.bond.sent.is_empty()), "seed {seed}");
        }
    }

    #[test]
    fn a_lane_is_silent_only_while_the_other_is_heard() {
        let mut ends = pair();
        assert!((0..100).all(|_| ends[0].bond.tick().is_none()));
        let verdicts = [(); MAX_MISSED as usize].map(|()| {
            ends[1].bond.tick();
            exchange(&mut ends, &[0]).unwrap();
            ends[0].bond.tick()
        });
        assert_eq!(verdicts, [None, None, None, None, Some(1)]);
    }

    #[test]
    fn a_peer_with_a_new_bond_gets_nothing_of_the_old_one() {
        let mut ends = pair();
        ends[0].bond.queue(vec![1; 7]);
        ends[1].bond.queue(vec![2; 7]);
        (0..2).for_each(|_| exchange(&mut ends, &[0, 1]).unwrap());
        ends[0].bond.queue(vec![3; 7]);
        ends[1] = End { bond: Bond::new(3), sink: Sink::default(), wires: Default::default() };
        ends[1].bond.open(0);
        ends[0].bond.close(0);
        ends[0].bond.open(0);
        assert!(exchange(&mut ends, &[0]).unwrap_err().to_string().contains("new link"));
        assert!(ends[0].bond.is_over() && ends[1].sink.0.is_empty());
    }

    #[test]
    fn impossible_chunks_end_the_bond() {
        for (offset, confirmed, len) in
            [(WINDOW, 0, 1), (u64::MAX, 0, 1), (0, 1, 0), (0, 0, MAX_CHUNK as u32 + 1)]
        {
            let mut ends = pair();
            exchange(&mut ends, &[0]).unwrap();
            let header =
                [[2, offset, confirmed].map(u64::to_le_bytes).as_flattened(), &len.to_le_bytes()].concat();
            assert!(ends[0].bond.receive(0, &header, StoreId(0), &mut Sink::default()).is_err());
            assert!(ends[0].bond.is_over());
        }
    }
}
