//! Which seeds a seeded test runs.

use std::ops::Range;

/// `RETROROCKET_SEEDS` overrides the count.
pub fn seeds(usual_count: u64) -> Range<u64> {
    let count = std::env::var("RETROROCKET_SEEDS");
    0..count.map_or(usual_count, |count| count.parse().unwrap())
}
