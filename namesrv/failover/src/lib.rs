//! The decisions of automatic failover. Nothing here does I/O or reads a clock, so a simulation can
//! drive it all.
//!
//! The invariant is that every clean member of the in-sync set holds every message that was
//! acknowledged or shown. A replica is clean if it has not crashed since it last held all of those.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod elector;
mod history;
mod leadership;
mod report;
mod roster;
mod situation;

pub use elector::{Elector, ForgetError};
pub use history::History;
pub use leadership::{Leadership, Link, Position, Verdict};
pub use report::{Addendum, Advice, Proposal, Report, RosterChange, Vacancy};
pub use roster::{Duty, Replica, Roster, RunId};
