//! One queue's task. It takes the queue's lock, fixes the starting offset and runs a reader. If the
//! reader loses the lock or finds its offset outside the queue, the worker begins again.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::assignment::Assignment;
use super::events::Event;
use super::reader::Reader;
use crate::error::Error;
use crate::position::Position;
use crate::remote_queue::LockAnswer;

/// The pause after a failure to start, and while another member has the lock.
const START_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Reads the queue until it is released. Returns how the last commit went, unless nothing was read.
///
/// `forced_offset` overrides the stored offset. `first_attempt_signal` is dropped after the first
/// attempt to fix the starting offset, whether that succeeds or not.
pub(super) async fn run(
    assignment: Assignment,
    mut forced_offset: Option<u64>,
    first_attempt_signal: oneshot::Sender<()>,
) -> Option<Result<(), Error>> {
    let shared = &assignment.shared;
    let queue = shared
        .client
        .project
        .unqualify_queue(&assignment.remote.queue);
    let mut first_attempt_signal = Some(first_attempt_signal);
    let mut last_commit = None;
    while !assignment.release.is_cancelled() {
        let reader = start_reader(&assignment, forced_offset).await;
        drop(first_attempt_signal.take());
        let Some(reader) = reader else {
            assignment
                .release
                .run_until_cancelled(sleep(START_RETRY_PAUSE))
                .await;
            continue;
        };

        shared.emit(Event::Assigned(queue.clone()));
        let exit = reader.run().await;
        last_commit = Some(exit.last_commit);
        forced_offset = exit.corrected_offset;
        shared.queue_states.lock().remove(&assignment.remote.queue);
        shared.emit(Event::Released(queue.clone()));
    }
    if shared.options.needs_lock() {
        // If this fails, the lock expires by itself.
        _ = assignment.remote.unlock().await;
    }
    shared.rebalance_requested.notify_one();
    last_commit
}

/// There is no reader after a failure, or if another member has the lock.
async fn start_reader(assignment: &Assignment, forced_offset: Option<u64>) -> Option<Reader<'_>> {
    let lock_requested_at = Instant::now();
    match lock_and_fix_offset(assignment, forced_offset).await {
        Ok(Some(offset)) => {
            let reader = Reader::new(assignment, offset, lock_requested_at);
            reader.publish_state();
            Some(reader)
        }
        Ok(None) => None,
        Err(error) => {
            assignment.shared.report(error);
            None
        }
    }
}

/// Takes the lock if one is needed, and finds the starting offset. There is none if another member
/// has the lock.
async fn lock_and_fix_offset(
    assignment: &Assignment,
    forced_offset: Option<u64>,
) -> Result<Option<u64>, Error> {
    if assignment.shared.options.needs_lock()
        && assignment.remote.lock().await? == LockAnswer::Denied
    {
        return Ok(None);
    }
    let committed_offset = assignment.committed_offset().await?;
    let start = match forced_offset.or(committed_offset) {
        Some(offset) => Position::Offset(offset),
        None => assignment.start,
    };
    let offset = assignment.remote.locate(start).await?;
    // The offset is committed at once, so that the queue's next owner does not start further on.
    if committed_offset != Some(offset) {
        assignment.commit(offset).await?;
    }
    Ok(Some(offset))
}
