//! A producer's periodic tasks. They hold the sender weakly, so that they end once the last handle
//! and the last send are gone.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::sender::Sender;

/// How soon a new connection gets its first heartbeat.
const HEARTBEAT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A send may outlast its timeout by the interval between checks, so they are this frequent.
const CHECKS_PER_TIMEOUT: u32 = 16;
const MIN_TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(1);
const MAX_TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn spawn(sender: &Arc<Sender>) {
    tokio::spawn(send_heartbeats(Arc::downgrade(sender)));

    let interval = (sender.connections.timeout / CHECKS_PER_TIMEOUT)
        .clamp(MIN_TIMEOUT_CHECK_INTERVAL, MAX_TIMEOUT_CHECK_INTERVAL);
    tokio::spawn(time_out_sends(Arc::downgrade(sender), interval));
}

async fn send_heartbeats(sender: Weak<Sender>) {
    while let Some(sender) = sender.upgrade() {
        sender.send_heartbeats().await;
        drop(sender);
        tokio::time::sleep(HEARTBEAT_CHECK_INTERVAL).await;
    }
}

/// An enqueued send has no timer of its own, since that would slow every send down.
async fn time_out_sends(sender: Weak<Sender>, interval: Duration) {
    while let Some(sender) = sender.upgrade() {
        sender.connections.time_out_calls();
        drop(sender);
        tokio::time::sleep(interval).await;
    }
}
