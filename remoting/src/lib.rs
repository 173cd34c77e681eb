//! The RocketMQ 3.x wire protocol, and the little else that Retrorocket's servers and client share.
//!
//! This crate is internal: its API may change in any release. Applications use `retrorocket-client`.
#![doc(hidden)]

pub mod bodies;
pub mod code;
pub mod compression;
pub mod files;
pub mod frame;
pub mod json;
pub mod message;
#[cfg(feature = "metrics")]
pub mod metrics;
pub mod names;
#[cfg(feature = "net")]
pub mod net;
pub mod properties;
pub mod record;
pub mod requests;
#[cfg(feature = "settings")]
pub mod settings;
pub mod tags;
pub mod throttle;

/// The current time as the wire and the store spell it.
pub fn now_millis() -> i64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_millis() as i64)
}
