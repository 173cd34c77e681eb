//! Converting between `SystemTime` and the Unix milliseconds that travel on the wire.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A time that is negative, or that the system cannot represent, becomes the epoch.
pub(crate) fn from_unix_millis(millis: i64) -> SystemTime {
    let since_epoch = Duration::from_millis(millis.max(0) as u64);
    UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH)
}

/// A time before the epoch becomes 0.
pub(crate) fn to_unix_millis(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_millis().try_into().unwrap_or(i64::MAX)
}
