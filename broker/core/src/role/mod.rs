//! Whether this broker leads or follows, and what a reply has to wait for.
//!
//! This is the only part of the core that knows the modes: a lone master, a master with slaves, and
//! failover. The other parts ask it what they may do.

mod current;
mod in_sync;
mod pauses;
mod slaves;
mod term;
mod value;

pub use current::{Admission, CurrentRole, Routing};
pub use in_sync::InSync;
pub use pauses::{Pause, Pauses};
pub use slaves::Slaves;
pub use term::{Durability, DurabilityWatch, Quorum, Term, Wait, Written};
pub use value::{Follower, Role};
