//! The log lines about operators' changes. They are written whatever `logLevel` is, and none is
//! dropped.

use std::fmt::Display;
use std::net::SocketAddr;

use serde::Serialize;
use serde_json::Value;

/// The target of these events.
pub const TARGET: &str = "audit";

/// Logs who has changed what, with both values as JSON. What does not exist is `null`. Nothing is
/// logged if the values are equal.
pub fn log_change(by: SocketAddr, what: impl Display, old: impl Serialize, new: impl Serialize) {
    let old = serde_json::to_value(old).unwrap_or(Value::Null);
    let new = serde_json::to_value(new).unwrap_or(Value::Null);
    if old != new {
        let what = what.to_string();
        tracing::info!(target: TARGET, %by, what, %old, %new, "audit");
    }
}
