//! Changes that point into a master's log wait until the slave has that much of the log.
//!
//! Otherwise a promoted slave could count a delayed message as delivered, or a retried one as
//! consumed, and lack the record that stands for it.

use std::time::Duration;

use retrorocket_message::LogOffset;
use retrorocket_store::Log;

/// A poll waits this long for the log. After that the other tables go on without this one.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Held<T> {
    pub(super) changes: T,
    /// Where the master's log ended once the changes were read.
    pub(super) log_end: LogOffset,
}

/// Takes the changes out of `held`, if the log reaches them soon.
pub(super) async fn take_when_due<T>(held: &mut Option<Held<T>>, log: &Log) -> Option<T> {
    let log_end = held.as_ref()?.log_end;
    let reached = async {
        loop {
            let appended = log.on_append().listen();
            if log.end() >= log_end {
                return;
            }
            appended.await;
        }
    };
    tokio::time::timeout(PATIENCE, reached).await.ok()?;
    held.take().map(|held| held.changes)
}
