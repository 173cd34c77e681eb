//! Reading messages, and all that a consumer does around that.

mod cold;
mod corrections;
mod held;
mod judged_read;
mod lookup;
mod lost_pulls;
mod membership;
mod moved_event;
mod pace;
mod parked_pulls;
mod positions;
mod pull;
mod pulls;
mod reader;
mod selector;
mod stalls;
mod tested_clients;

pub(crate) use cold::DiskReaders;
pub(crate) use corrections::Corrections;
pub use corrections::QueueReader;
pub use lookup::{Boundary, Lookup};
pub use lost_pulls::{ClockReading, LostPulls};
pub use membership::{HeartbeatError, Membership};
pub use parked_pulls::ParkedPulls;
pub(crate) use positions::first_if_young;
pub use positions::{CommitError, NewGroupStart, Positions};
pub use pull::{
    AcceptError, OutOfRange, PullError, PullReply, PullRequest, PullStamp, PullStatus, Wanted,
};
pub use pulls::{PullReplies, Pulls};
pub(crate) use reader::Allowance;
pub use reader::Reader;
pub(crate) use selector::Selectors;
pub use stalls::{RestartError, StalledGroup, Stalls};
