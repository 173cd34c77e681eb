//! Reading messages, and all that a consumer does around that.

mod class_read;
mod cold;
mod corrections;
mod held;
mod lookup;
mod membership;
mod moved_event;
mod pace;
mod positions;
mod pull;
mod pulls;
mod reader;
mod selector;

pub(crate) use cold::DiskReaders;
pub(crate) use corrections::Corrections;
pub use corrections::QueueReader;
pub use lookup::{Boundary, Lookup};
pub use membership::{HeartbeatError, Membership};
pub use positions::{CommitError, NewGroupStart, Positions};
pub use pull::{
    AcceptError, OutOfRange, PullError, PullReply, PullRequest, PullStatus,
    UnsupportedExpressionType, Wanted,
};
pub use pulls::{PullReplies, Pulls};
pub use reader::Reader;
pub(crate) use selector::Selectors;
pub use selector::check_expression_type;
