//! What a read of a block may return (promises P1 to P4).
//!
//! A block has a set of possible states. A write adds to it, whole and after all earlier writes;
//! an acknowledgement or a read rules states out.

use std::sync::LazyLock;

use orlop_types::checksum;

use crate::time::Time;

pub(crate) const SECTOR: usize = 512;
pub(crate) const SECTORS: usize = 8;

/// Decides a sector's bytes. 0 is zeros.
pub(crate) type Pattern = u32;
pub(crate) type Content = [Pattern; SECTORS];

static NOISE: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..4096).flat_map(|n| checksum(n, b"").to_le_bytes()).collect());

/// A third of the patterns do not compress.
pub(crate) fn fill(pattern: Pattern, sector: usize, out: &mut [u8]) {
    out.fill(0);
    if pattern != 0 {
        let noise = [SECTOR, 350, 100][pattern as usize % 3];
        out[..noise].copy_from_slice(&NOISE[pattern as usize % 4096 * 7 + sector * SECTOR..][..noise]);
        out[..4].copy_from_slice(&pattern.to_le_bytes());
    }
}

/// `None` if no pattern gives these bytes.
pub(crate) fn pattern_of(sector: usize, bytes: &[u8]) -> Option<Pattern> {
    let (pattern, mut expected) = (Pattern::from_le_bytes(*bytes.first_chunk()?), [0; SECTOR]);
    fill(pattern, sector, &mut expected);
    (expected == bytes).then_some(pattern)
}

/// The earliest and the latest.
pub(crate) type Instant = (Time, Time);
pub(crate) const ANY_TIME: Instant = (0, Time::MAX);

#[derive(Debug, Clone, PartialEq, Eq)]
struct State {
    content: Content,
    /// Which of the block's open writes it includes.
    includes: Vec<u64>,
    ruled_out: Option<Time>,
    /// A cut that has this state was made within these times.
    instant: Instant,
}

#[derive(Debug, Clone)]
pub(crate) struct Block {
    states: Vec<State>,
    /// Writes that failed, or whose gateway died.
    given_up: Vec<u64>,
    /// The writes that were given up can no longer land, so a read settles them.
    fenced: bool,
    /// The last host to write it.
    pub writer: usize,
}

impl Default for Block {
    fn default() -> Self {
        let zeros = State { content: [0; SECTORS], includes: Vec::new(), ruled_out: None, instant: ANY_TIME };
        Block { states: vec![zeros], given_up: Vec::new(), fenced: false, writer: 0 }
    }
}

impl Block {
    fn possible(&self) -> impl Iterator<Item = &State> {
        self.states.iter().filter(|state| state.ruled_out.is_none())
    }

    /// `None` while it may hold one of several things.
    pub fn content(&self) -> Option<Content> {
        let first = self.possible().next()?.content;
        self.possible().all(|state| state.content == first).then_some(first)
    }

    /// The host that has a write to it which may yet land.
    pub fn holder(&self) -> Option<usize> {
        self.possible().any(|state| !state.includes.is_empty()).then_some(self.writer)
    }

    pub fn is_crowded(&self) -> bool {
        self.possible().count() > 8
    }

    /// `sectors` has a bit for each sector that it covers.
    pub fn write(&mut self, (id, now): (u64, Time), sectors: u8, pattern: Pattern) {
        let written = self.possible().map(|state| State {
            content: std::array::from_fn(|n| if sectors & 1 << n == 0 { state.content[n] } else { pattern }),
            includes: [&state.includes[..], &[id]].concat(),
            ruled_out: None,
            instant: (now, Time::MAX),
        });
        self.states.extend(written.collect::<Vec<_>>());
        self.fenced = false;
    }

    /// What a cut that was ordered at `began`, and is taken now, may hold. Its first read settles that.
    pub fn cut(&self, began: Time) -> Block {
        let mut states: Vec<State> = Vec::new();
        for state in self.states.iter().filter(|state| state.ruled_out.is_none_or(|at| at >= began)) {
            let (content, instant) = (state.content, (state.instant.0, state.ruled_out.unwrap_or(Time::MAX)));
            match states.iter_mut().find(|same| same.content == content) {
                Some(same) => same.instant = (same.instant.0.min(instant.0), same.instant.1.max(instant.1)),
                None => states.push(State { content, includes: Vec::new(), ruled_out: None, instant }),
            }
        }
        Block { states, given_up: Vec::new(), fenced: true, writer: 0 }
    }

    /// When the cut may have been, by what has been read of it.
    pub fn instant(&self) -> Instant {
        let instants = self.possible().map(|state| state.instant);
        instants.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or(ANY_TIME)
    }

    pub fn give_up(&mut self, id: u64) {
        self.given_up.push(id);
    }

    pub fn fence(&mut self) {
        self.fenced = true;
    }

    /// States that were ruled out before `oldest_read` began are forgotten.
    pub fn acknowledge(&mut self, id: u64, now: Time, oldest_read: Time) {
        self.rule_out(now, |state| !state.includes.contains(&id));
        let mut states: Vec<State> = Vec::new();
        for mut state in
            self.states.drain(..).filter(|state| state.ruled_out.is_none_or(|at| at >= oldest_read))
        {
            // An earlier write that was given up has landed before this one, or never will.
            state.includes.retain(|&other| other > id || (other < id && !self.given_up.contains(&other)));
            if !states.contains(&state) {
                states.push(state);
            }
        }
        self.states = states;
        self.given_up.retain(|&other| other > id);
    }

    fn rule_out(&mut self, now: Time, impossible: impl Fn(&State) -> bool) {
        for state in self.states.iter_mut().filter(|state| state.ruled_out.is_none() && impossible(state)) {
            state.ruled_out = Some(now);
        }
    }

    /// `seen` has a pattern for each sector that was read.
    pub fn read(&mut self, seen: [Option<Pattern>; SECTORS], began: Time, now: Time) -> Result<(), String> {
        let fits = |state: &State| {
            state.content.iter().zip(seen).all(|(has, seen)| seen.is_none_or(|seen| seen == *has))
        };
        let candidates = || self.states.iter().filter(|state| state.ruled_out.is_none_or(|at| at >= began));
        let Some(first) = candidates().find(|state| fits(state)) else {
            let allowed: Vec<Content> = candidates().map(|state| state.content).collect();
            return Err(format!("read {seen:?}, where only {allowed:?} were possible"));
        };
        // Whatever every match includes has been seen, and may not go away again.
        let mut landed = first.includes.clone();
        landed.retain(|id| candidates().filter(|state| fits(state)).all(|state| state.includes.contains(id)));
        let fenced = self.fenced;
        self.rule_out(now, |state| {
            !landed.iter().all(|id| state.includes.contains(id)) || (fenced && !fits(state))
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(pattern: Pattern) -> [Option<Pattern>; SECTORS] {
        [Some(pattern); SECTORS]
    }

    fn with_open_write() -> Block {
        let mut block = Block::default();
        block.write((1, 1), 0xff, 7);
        block
    }

    #[test]
    fn an_acknowledged_write_may_not_be_lost() {
        let mut block = with_open_write();
        block.acknowledge(1, 10, 0);
        assert!(block.read(all(0), 5, 20).is_ok());
        assert!(block.read(all(0), 11, 20).is_err());
    }

    #[test]
    fn what_a_cut_holds_says_when_it_was_made() {
        let mut block = with_open_write();
        block.acknowledge(1, 10, 0);
        for (pattern, instant) in [(0, (0, 10)), (7, (1, Time::MAX))] {
            let mut cut = block.cut(0);
            assert!(cut.read(all(pattern), 20, 21).is_ok());
            assert_eq!(cut.instant(), instant);
        }
        assert!(block.cut(11).read(all(0), 20, 21).is_err());
    }

    #[test]
    fn a_block_may_not_be_torn() {
        assert!(with_open_write().read([7, 7, 7, 7, 0, 0, 0, 0].map(Some), 1, 2).is_err());
    }

    #[test]
    fn a_version_that_was_read_may_not_go_away() {
        let mut block = with_open_write();
        assert!(block.read(all(0), 1, 2).is_ok() && block.read(all(7), 3, 4).is_ok());
        assert!(block.read(all(0), 5, 6).is_err());
    }

    #[test]
    fn a_write_that_was_given_up_may_not_land_over_a_later_one_or_past_a_fence() {
        let mut block = with_open_write();
        block.give_up(1);
        let mut fenced = block.clone();
        block.write((2, 2), 0xff, 8);
        block.acknowledge(2, 10, 0);
        assert!(block.read(all(7), 11, 12).is_err());
        fenced.fence();
        assert!(fenced.read(all(0), 1, 2).is_ok());
        assert!(fenced.read(all(7), 3, 4).is_err());
    }
}
