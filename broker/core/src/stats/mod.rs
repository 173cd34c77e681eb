//! Counts of what was stored and served. Nothing runs while nothing happens.

mod meter;
mod tally;
mod traffic;

pub use meter::{Counts, Rate, Window};
pub use traffic::{Event, Latencies, Stats, Totals};
