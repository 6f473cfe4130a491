//! The one source of chance in a run.

use rand::Rng as _;

use crate::time::Time;

pub type Rng = rand::rngs::SmallRng;

/// About `usual`, and far longer one time in a hundred.
pub(crate) fn delay(rng: &mut Rng, usual: Time) -> Time {
    let most = if rng.random_ratio(1, 100) { 30 * usual } else { 2 * usual };
    rng.random_range(1..=most)
}
