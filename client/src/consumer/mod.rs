//! Consuming as a member of a group.
//!
//! The `coordinator` task decides which queues this member reads, and starts a `worker` task for
//! each. A worker finds its starting offset and runs a `reader`, which pulls messages and puts them
//! into the `inbox`. The application takes them from there through its `handle`, and each
//! `delivery` reports back to its reader, which commits the group's offset.

mod allocation;
mod assignment;
mod broker_requests;
mod builder;
mod coordinator;
mod delivery;
mod events;
mod handle;
mod inbox;
mod offset_file;
mod options;
mod reader;
mod shared;
mod unacked;
mod worker;

pub use allocation::Allocation;
pub use builder::ConsumerBuilder;
pub use delivery::Delivery;
pub use events::{Event, Events};
pub use handle::Consumer;
