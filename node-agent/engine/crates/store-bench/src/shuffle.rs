//! A fixed random order of the numbers below some count, which takes no memory and can be followed both ways.

use orlop_types::checksum;

const ROUNDS: u64 = 4;

/// A Feistel network. It is applied again to a result that is too large.
#[derive(Clone, Copy)]
pub struct Shuffle {
    count: u64,
    half_bits: u32,
}

impl Shuffle {
    pub fn new(count: u64) -> Self {
        Shuffle { count, half_bits: count.next_power_of_two().ilog2().div_ceil(2) }
    }

    pub fn forth(self, number: u64) -> u64 {
        self.walk(number, 0..ROUNDS)
    }

    pub fn back(self, number: u64) -> u64 {
        self.walk(number, (0..ROUNDS).rev())
    }

    fn walk(self, mut number: u64, rounds: impl Iterator<Item = u64> + Clone) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        loop {
            let (mut left, mut right) = (number >> self.half_bits, number & mask);
            for round in rounds.clone() {
                (left, right) = (right, left ^ checksum(round, &right.to_le_bytes()) & mask);
            }
            number = right << self.half_bits | left;
            if number < self.count {
                return number;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_its_own_place_and_few_keep_their_neighbour() {
        for count in [1000, 4096, 4097] {
            let shuffle = Shuffle::new(count);
            assert!((0..count).all(|n| shuffle.forth(n) < count && shuffle.back(shuffle.forth(n)) == n));
            assert!(
                (1..count).filter(|&n| shuffle.forth(n).abs_diff(shuffle.forth(n - 1)) == 1).count() < 10
            );
        }
    }
}
