//! The nouns that every other crate shares: ids, records, properties, tags, names, and the
//! configuration of topics and groups. Nothing here needs a runtime or a connection.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

pub mod compression;
pub mod config;
pub mod consumer;
pub mod flags;
mod ids;
pub mod later_form;
mod message_id;
pub mod names;
pub mod properties;
mod queue;
pub mod record;
pub mod shares;
pub mod tags;
mod time;
pub mod timer;

pub use ids::{Epoch, LogOffset, QueueId, QueueOffset, StoreId};
pub use message_id::MessageId;
pub use queue::MessageQueue;
pub use time::UnixMillis;
