//! What a message is: its record, properties, tags and names. Nothing here needs a runtime or a connection.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

pub mod compression;
pub mod names;
pub mod properties;
pub mod record;
pub mod tags;

/// The current time as the wire and the store spell it.
pub fn now_millis() -> i64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_millis() as i64)
}
