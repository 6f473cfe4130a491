//! Which stripes of a shard a joining copy goes through.

use std::collections::VecDeque;

use orlop_catalog::Catalog;
use orlop_types::{Position, Region, ShardId};

use crate::scan::{self, START};

pub(super) enum Stop {
    /// The sums from this region on are to be compared.
    Sums(Region),
    /// The rows from here to the stripe's end are.
    Stripe(Position),
    End,
}

pub(super) struct Route {
    shard: ShardId,
    /// It is done with all before this. `None` is the end of the shard.
    at: Option<Position>,
    /// Before `compared_to`, the regions that are left to go through. After it, any may differ.
    regions: VecDeque<Region>,
    /// `None` if it goes through every stripe.
    compared_to: Option<Region>,
}

impl Route {
    pub fn new(shard: ShardId, by_sums: bool) -> Self {
        Route {
            shard,
            at: Some(START),
            regions: VecDeque::new(),
            compared_to: by_sums.then_some(Region::FIRST),
        }
    }

    pub fn next(&mut self, latest: &Catalog) -> Stop {
        loop {
            self.at = scan::first_of(self.shard, self.at, latest);
            let Some(at) = self.at else { return Stop::End };
            let (here, Some(compared_to)) = (Region::of(at), self.compared_to) else {
                return Stop::Stripe(at);
            };
            self.regions.drain(..self.regions.partition_point(|&region| region < here));
            match self.regions.front() {
                Some(&region) if region == here => return Stop::Stripe(at),
                Some(region) => self.at = Some(region.start()),
                None if compared_to == Region::END => return Stop::End,
                None => return Stop::Sums(compared_to.max(here)),
            }
        }
    }

    pub fn at(&self) -> Option<Position> {
        self.at
    }

    pub fn move_to(&mut self, at: Option<Position>) {
        self.at = at;
    }

    /// The primary's reply to the sums of [`Stop::Sums`].
    pub fn add(&mut self, mut regions: Vec<Region>, end: Region) {
        // Whatever a peer sends, the route only goes forward.
        regions.sort_unstable();
        (self.regions, self.compared_to) = (regions.into(), Some(end));
    }
}
