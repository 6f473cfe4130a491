//! Which of a lineage's volumes and snapshots, its *views*, see which of its layers.
//!
//! The layers form a tree, along which generations rise. A view reads a block from the latest of its
//! layers that has a row for it. Views are numbered so that those which have a layer are a range.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use crate::{HashMap, Layer, VolumeId, checksum};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ViewState {
    Live,
    /// No one reads it, but its rows stay. It is late or set aside, or it is deleted and a clone that this node has
    /// yet to hear of may need them.
    Held,
    /// It is deleted, and the rows that only it reads may be freed.
    Released,
}

#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub id: VolumeId,
    /// The volume that it was taken from, and the last generation of it that it sees.
    pub origin: Option<(VolumeId, u32)>,
    pub state: ViewState,
    /// Every view that was taken of it before this generation began is among the members.
    pub settled: u32,
}

struct Branch {
    /// As in its [`Member`].
    origin: Option<(VolumeId, u32)>,
    /// The views taken from it, oldest first: each one's generation, and the first number of its subtree.
    forks: Vec<(u32, usize)>,
    /// Its own number, which follows theirs. It is empty once it is released.
    own: Range<usize>,
    settled: u32,
}

pub struct SnapshotTree {
    lineage: VolumeId,
    branches: HashMap<VolumeId, Branch>,
    /// By their numbers.
    views: Vec<Member>,
    /// The sum of a hash of each live view before a number.
    weights: Vec<u64>,
}

/// What becomes of one of a block's rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Share {
    views: usize,
    weight: u64,
    /// The row that those views would read without this one.
    beneath: Option<usize>,
}

impl SnapshotTree {
    /// The members must hold the first volume, and each other one's origin.
    pub fn new(lineage: VolumeId, mut members: Vec<Member>) -> SnapshotTree {
        members.sort_by_key(|member| (member.origin.map(|(_, generation)| generation), member.id));
        let index: HashMap<VolumeId, usize> = members.iter().map(|member| member.id).zip(0..).collect();
        let own = |member: &Member| usize::from(member.state != ViewState::Released);
        let mut sizes: Vec<usize> = members.iter().map(own).collect();
        for (n, member) in members.iter().enumerate().rev() {
            if let Some((origin, _)) = member.origin {
                sizes[index[&origin]] += sizes[n];
            }
        }
        let mut branches: HashMap<VolumeId, Branch> = HashMap::default();
        let mut views = vec![members[0]; sizes[0]];
        for (member, size) in members.iter().zip(sizes) {
            let start = member.origin.map_or(0, |(origin, generation)| {
                let Branch { forks, own, .. } = branches.get_mut(&origin).expect("it is older");
                forks.push((generation, own.start));
                own.start += size;
                own.start - size
            });
            views[start + size - own(member)..start + size].fill(*member);
            // Its forks take the front of this.
            let own = start..start + size;
            branches.insert(
                member.id,
                Branch { origin: member.origin, forks: Vec::new(), own, settled: member.settled },
            );
        }
        let mut weights = vec![0_u64];
        for (n, view) in views.iter().enumerate() {
            let weight = if view.state == ViewState::Live { checksum(view.id.0, b"") } else { 0 };
            weights.push(weights[n].wrapping_add(weight));
        }
        SnapshotTree { lineage, branches, views, weights }
    }

    pub fn has_views(&self) -> bool {
        !self.views.is_empty()
    }

    /// Equal where the live views are.
    pub fn weight(&self) -> u64 {
        self.weights[self.views.len()]
    }

    fn weight_of(&self, views: &Range<usize>) -> u64 {
        self.weights[views.end].wrapping_sub(self.weights[views.start])
    }

    /// The live views, with their numbers.
    fn live(&self) -> impl Iterator<Item = (usize, VolumeId)> {
        let live = self.views.iter().enumerate().filter(|(_, view)| view.state == ViewState::Live);
        live.map(|(n, view)| (n, view.id))
    }

    fn views_of(&self, layer: Layer) -> Range<usize> {
        self.branches.get(&layer.volume(self.lineage)).map_or(0..0, |Branch { forks, own, .. }| {
            let fork = forks.get(forks.partition_point(|(generation, _)| *generation < layer.generation));
            fork.map_or(own.start, |(_, start)| *start)..own.end
        })
    }

    /// Whether the members tell of every view that has this layer, or that it hides anything from.
    pub fn is_settled(&self, layer: Layer) -> bool {
        self.branches
            .get(&layer.volume(self.lineage))
            .is_some_and(|branch| layer.generation <= branch.settled)
    }

    pub fn is_abandoned(&self, layer: Layer) -> bool {
        self.is_settled(layer) && self.views_of(layer).is_empty()
    }

    /// The two read a block differently only if it has a row of this generation or a later one.
    pub fn first_generation_apart(&self, view: VolumeId, other: VolumeId) -> u32 {
        self.first_generation_without(
            view,
            self.branches.get(&other).map_or(0..0, |branch| branch.own.clone()),
        )
    }

    /// The release of a view makes garbage only in the blocks that have a row of this generation or a later one.
    /// Of any other block, some view that is left reads the same row.
    pub fn first_generation_freed(&self, released: VolumeId) -> u32 {
        self.first_generation_without(released, 0..self.views.len())
    }

    /// The generation after the latest up to which `view` has the same layers as one of `others`.
    fn first_generation_without(&self, view: VolumeId, others: Range<usize>) -> u32 {
        let mut next = Some((view, Layer::LAST_GENERATION));
        while let Some((id, seen)) = next
            && let Some(Branch { origin, forks, own, .. }) = self.branches.get(&id)
        {
            let start = forks.first().map_or(own.start, |(_, start)| *start);
            // A higher number was taken later, and so has more of this volume's layers.
            if let Some(latest) = (start.max(others.start)..own.end.min(others.end)).next_back() {
                let fork = forks[..forks.partition_point(|(_, start)| *start <= latest)].last();
                return 1 + fork.filter(|_| latest < own.start).map_or(seen, |(shared, _)| seen.min(*shared));
            }
            next = *origin;
        }
        0
    }

    /// `layers` are those of a block's rows, in order. One that is `None` is left out.
    fn shares(&self, layers: &[Option<Layer>]) -> Vec<Share> {
        let mut shares = vec![Share::default(); layers.len()];
        // The views that later rows have taken: each range by its start, with its end and its row.
        let mut taken: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
        for (n, layer) in layers.iter().enumerate().rev() {
            let views = layer.map_or(0..0, |layer| self.views_of(layer));
            let mut share = Share { views: views.len(), weight: self.weight_of(&views), beneath: None };
            for (&start, &(end, _)) in taken.range(views.clone()) {
                share.views -= end - start;
                share.weight = share.weight.wrapping_sub(self.weight_of(&(start..end)));
            }
            if share.views > 0 {
                taken.extract_if(views.clone(), |_, _| true).for_each(|(_, (_, over))| {
                    shares[over].beneath = Some(n);
                });
                taken.insert(views.start, (views.end, n));
                shares[n] = share;
            }
        }
        shares
    }

    /// The rows of a block that can go, in an order in which each may go without the rest.
    ///
    /// `rows` are in order, each with whether it has data. One without is a hole, which hides data beneath it.
    pub fn garbage(&self, rows: &[(Layer, bool)], keep_holes: bool) -> Vec<usize> {
        let settled: Vec<_> =
            rows.iter().map(|row| Some(row.0).filter(|&one| self.is_settled(one))).collect();
        let (shares, keep_holes) = (self.shares(&settled), keep_holes || settled.contains(&None));
        let unseen = (0..rows.len()).filter(|&n| settled[n].is_some() && shares[n].views == 0);
        let hides_nothing = |&n: &usize| {
            !keep_holes
                && !rows[n].1
                && shares[n].views > 0
                && shares[n].beneath.is_none_or(|row| !rows[row].1)
        };
        unseen.chain((0..rows.len()).filter(hides_nothing)).collect()
    }

    /// For each of a block's rows, a sum that stands for the live views that read it.
    pub fn weights(&self, layers: impl Iterator<Item = Layer>) -> impl Iterator<Item = u64> {
        self.shares(&layers.map(Some).collect::<Vec<_>>()).into_iter().map(|share| share.weight)
    }

    /// The live views that read the first of these rows, when the rest are the block's later ones.
    pub fn readers(&self, mut layers: impl Iterator<Item = Layer>) -> Vec<VolumeId> {
        let views = layers.next().map_or(0..0, |layer| self.views_of(layer));
        let hidden: Vec<_> = layers.map(|layer| self.views_of(layer)).collect();
        let shown = views.filter(|n| !hidden.iter().any(|views| views.contains(n))).map(|n| self.views[n]);
        shown.filter(|view| view.state == ViewState::Live).map(|view| view.id).collect()
    }
}

/// Counts the blocks that each live view reads, at a cost that does not grow with the number of views.
pub struct Tally {
    snapshot_tree: Rc<SnapshotTree>,
    /// For each view's number, how many more blocks it reads than the view before it.
    steps: Vec<i64>,
    /// The blocks that one live view alone reads, by that view's weight.
    exclusive: HashMap<u64, u64>,
}

impl Tally {
    pub fn new(snapshot_tree: Rc<SnapshotTree>) -> Tally {
        let exclusive =
            snapshot_tree.live().map(|(n, _)| (snapshot_tree.weight_of(&(n..n + 1)), 0)).collect();
        Tally { steps: vec![0; snapshot_tree.views.len() + 1], exclusive, snapshot_tree }
    }

    /// Takes one block's rows, as `SnapshotTree::garbage` does.
    pub fn add(&mut self, rows: &[(Layer, bool)]) {
        let shares = self.snapshot_tree.shares(&rows.iter().map(|row| Some(row.0)).collect::<Vec<_>>());
        for (&(layer, has_data), share) in rows.iter().zip(shares).filter(|(_, share)| share.views > 0) {
            // For the views that have its layer, a row takes the place of the one beneath it.
            let gain = i64::from(has_data) - i64::from(share.beneath.is_some_and(|row| rows[row].1));
            let views = self.snapshot_tree.views_of(layer);
            self.steps[views.start] += gain;
            self.steps[views.end] -= gain;
            if let Some(count) = self.exclusive.get_mut(&share.weight) {
                *count += u64::from(has_data);
            }
        }
    }

    /// Each live view, with the blocks that it reads and those of them that no other does.
    pub fn totals(mut self) -> Vec<(VolumeId, u64, u64)> {
        for n in 1..self.steps.len() {
            self.steps[n] += self.steps[n - 1];
        }
        let exclusive = |n| self.exclusive[&self.snapshot_tree.weight_of(&(n..n + 1))];
        self.snapshot_tree.live().map(|(n, id)| (id, self.steps[n] as u64, exclusive(n))).collect()
    }
}

/// Which layers one volume or snapshot reads.
#[derive(Clone)]
pub struct ReadView {
    pub volume: VolumeId,
    pub lineage: VolumeId,
    /// It has no layer of a later generation.
    pub generation: u32,
    /// A volume of which nothing was ever taken has none.
    pub snapshot_tree: Option<Rc<SnapshotTree>>,
}

impl ReadView {
    pub fn plain(volume: VolumeId) -> ReadView {
        ReadView { volume, lineage: volume, generation: 0, snapshot_tree: None }
    }

    pub fn sees(&self, layer: Layer) -> bool {
        self.snapshot_tree.as_ref().map_or(layer == Layer::BASE, |snapshot_tree| {
            let (own, views) = (&snapshot_tree.branches[&self.volume].own, snapshot_tree.views_of(layer));
            !own.is_empty() && views.contains(&own.start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: VolumeId = VolumeId(300);

    /// A random tree, with each member's layers listed one by one.
    fn random_tree(random: &mut impl FnMut(u64) -> u64) -> (Vec<Member>, Vec<Vec<Layer>>) {
        let member = |id, origin, state| Member { id, origin, state, settled: u32::MAX };
        let (mut members, mut layers) = (vec![member(ROOT, None, ViewState::Live)], vec![vec![Layer::BASE]]);
        for n in 1..1 + random(12) {
            let (id, parent) = (VolumeId(ROOT.0 + n), random(n) as usize);
            let inherited = layers[parent].clone();
            let generation = inherited.last().unwrap().generation;
            layers[parent].push(Layer::of(ROOT, members[parent].id, generation + 1));
            layers.push([inherited, vec![Layer::of(ROOT, id, generation + 1)]].concat());
            members.push(member(id, Some((members[parent].id, generation)), ViewState::Live));
        }
        for member in &mut members {
            member.state = [ViewState::Live, ViewState::Held, ViewState::Released][random(3) as usize];
        }
        (members, layers)
    }

    #[test]
    fn garbage_is_all_that_no_view_needs_and_nothing_else() {
        let mut collected = 0;
        for seed in 0..2000 {
            let mut draws = 0_u64;
            let mut random = |below: u64| {
                draws += 1;
                checksum(seed, &draws.to_le_bytes()) % below
            };
            let (members, layers) = random_tree(&mut random);
            let snapshot_tree = Rc::new(SnapshotTree::new(ROOT, members.clone()));
            let mut all = layers.concat();
            all.sort();
            all.dedup();
            let kept =
                || members.iter().zip(&layers).filter(|(member, _)| member.state != ViewState::Released);
            for (member, own) in kept() {
                let read_view = ReadView {
                    volume: member.id,
                    lineage: ROOT,
                    generation: 0,
                    snapshot_tree: Some(snapshot_tree.clone()),
                };
                assert!(all.iter().all(|layer| read_view.sees(*layer) == own.contains(layer)), "seed {seed}");
            }

            all.retain(|_| random(2) == 0);
            let rows: Vec<(Layer, bool)> = all.into_iter().map(|layer| (layer, random(3) > 0)).collect();
            let reads = |gone: &[usize]| -> Vec<Option<usize>> {
                let read = |own: &Vec<Layer>| {
                    (0..rows.len())
                        .rfind(|n| !gone.contains(n) && own.contains(&rows[*n].0))
                        .filter(|&n| rows[n].1)
                };
                kept().map(|(_, own)| read(own)).collect()
            };
            let garbage = snapshot_tree.garbage(&rows, false);
            assert!((0..=garbage.len()).all(|n| reads(&garbage[..n]) == reads(&[])), "seed {seed}");
            for n in (0..rows.len()).filter(|n| !garbage.contains(n)) {
                assert_ne!(reads(&[&garbage[..], &[n]].concat()), reads(&[]), "seed {seed}");
            }
            for (n, weight) in snapshot_tree.weights(rows.iter().map(|row| row.0)).enumerate() {
                let readers = snapshot_tree.readers(rows[n..].iter().map(|row| row.0));
                assert_eq!(weight, readers.iter().fold(0, |sum, id| checksum(id.0, b"").wrapping_add(sum)));
            }
            collected += garbage.len();
        }
        assert!(collected > 2000);
    }

    #[test]
    fn a_tally_has_what_each_live_view_reads_and_what_it_alone_does() {
        for seed in 0..500 {
            let mut draws = 0_u64;
            let mut random = |below: u64| {
                draws += 1;
                checksum(seed, &draws.to_le_bytes()) % below
            };
            let (members, layers) = random_tree(&mut random);
            let mut all = layers.concat();
            all.sort();
            all.dedup();
            let live: Vec<_> =
                members.iter().zip(&layers).filter(|(member, _)| member.state == ViewState::Live).collect();
            let mut wanted: Vec<_> = live.iter().map(|(member, _)| (member.id, 0, 0)).collect();
            let mut tally = Tally::new(Rc::new(SnapshotTree::new(ROOT, members.clone())));
            for _ in 0..20 {
                let mut rows: Vec<_> = all.iter().map(|&layer| (layer, random(3) > 0)).collect();
                rows.retain(|_| random(3) == 0);
                tally.add(&rows);
                let read = |own: &[Layer]| rows.iter().rfind(|row| own.contains(&row.0)).filter(|row| row.1);
                let reads: Vec<_> = live.iter().map(|(_, own)| read(own)).collect();
                for (want, row) in wanted.iter_mut().zip(&reads).filter(|(_, row)| row.is_some()) {
                    want.1 += 1;
                    want.2 += u64::from(reads.iter().filter(|&other| other == row).count() == 1);
                }
            }
            let mut totals = tally.totals();
            totals.sort();
            assert_eq!(totals, wanted, "seed {seed}");
        }
    }

    #[test]
    fn views_part_at_the_first_generation_in_which_their_layers_differ() {
        for seed in 0..1000 {
            let mut draws = 0_u64;
            let (members, layers) = random_tree(&mut |below| {
                draws += 1;
                checksum(seed, &draws.to_le_bytes()) % below
            });
            let tree = SnapshotTree::new(ROOT, members.clone());
            let views = || members.iter().zip(&layers);
            for (view, own) in views() {
                let apart =
                    |other: &Vec<Layer>| own.iter().zip(other).take_while(|(a, b)| a == b).count() as u32;
                let kept =
                    || views().filter(|(one, _)| one.state != ViewState::Released && one.id != view.id);
                for (other, its) in kept() {
                    assert_eq!(tree.first_generation_apart(view.id, other.id), apart(its), "seed {seed}");
                }
                if view.state == ViewState::Released {
                    let latest = kept().map(|(_, its)| apart(its)).max().unwrap_or(0);
                    assert_eq!(tree.first_generation_freed(view.id), latest, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_generation_that_is_not_settled_hides_nothing() {
        let snapshot_tree = |settled| {
            SnapshotTree::new(ROOT, vec![Member { id: ROOT, origin: None, state: ViewState::Live, settled }])
        };
        let rows = [(Layer::BASE, true), (Layer::of(ROOT, ROOT, 1), true)];
        assert_eq!(snapshot_tree(0).garbage(&rows, false), []);
        assert_eq!(snapshot_tree(1).garbage(&rows, false), [0]);
    }
}
