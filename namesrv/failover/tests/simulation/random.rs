//! Random draws that `fastrand` has no name for.

use fastrand::Rng;

/// Returns true once in `odds` calls, on average.
pub(crate) fn one_in(rng: &mut Rng, odds: u8) -> bool {
    rng.u8(..odds) == 0
}
