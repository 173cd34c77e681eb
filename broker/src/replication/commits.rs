//! Telling the master of offsets that consumers committed here while it was away.

use std::time::Duration;

use retrorocket_core::state::Offsets;
use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::CommitOffset;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Call this only once the master's whole table of offsets has been applied. What the master does
/// not take stays unreported, for the next call.
pub(super) async fn report(offsets: &Offsets, pool: &Pool, master: &str) -> Result<(), CallError> {
    let mut result = Ok(());
    for commit in offsets.commits_to_report() {
        let request = CommitOffset {
            group: commit.group.to_string(),
            topic: commit.topic.to_string(),
            queue_id: commit.queue_id.to_wire(),
            offset: commit.offset.to_wire(),
            is_operators: None,
        };
        match pool.call(master, &request, TIMEOUT).await {
            Ok(()) => offsets.mark_reported(&commit),
            // One commit that the master refuses must not keep the others from it.
            Err(refusal @ CallError::Refused(_)) => result = Err(refusal),
            Err(error) => return Err(error),
        }
    }
    result
}
