//! Where in a queue to start reading.

use std::time::SystemTime;

/// A place in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that is still stored.
    First,
    /// After the newest message.
    Last,
    /// The first message stored at or after this time. A Java 3.2.6 broker takes the nearest,
    /// which may be earlier.
    Time(SystemTime),
    /// The message with this offset.
    Offset(u64),
}
