//! The followers that are connected to this broker, and how much of its log they hold.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use event_listener::Event;
use parking_lot::Mutex;
use retrorocket_message::LogOffset;
use retrorocket_service::wake::notify_all;

#[derive(Default)]
struct State {
    log_ends: BTreeMap<SocketAddr, LogOffset>,
    acknowledged: LogOffset,
}

#[derive(Default)]
pub struct Slaves {
    state: Mutex<State>,
    on_report: Event,
}

impl Slaves {
    /// Where each follower's log ends, by the address that it connects from.
    pub fn log_ends(&self) -> BTreeMap<SocketAddr, LogOffset> {
        self.state.lock().log_ends.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().log_ends.len()
    }

    /// This is notified when a follower reports or goes.
    pub fn on_report(&self) -> &Event {
        &self.on_report
    }

    /// Takes a follower's word on where its log ends. That confirms no send.
    pub fn report(&self, follower: SocketAddr, log_end: LogOffset) {
        self.state.lock().log_ends.insert(follower, log_end);
        notify_all(&self.on_report);
    }

    /// Like a report, but for bytes that this broker has sent to that follower, so that they are
    /// known to be the same on both sides.
    pub fn acknowledge(&self, follower: SocketAddr, log_end: LogOffset) {
        let mut state = self.state.lock();
        state.log_ends.insert(follower, log_end);
        state.acknowledged = state.acknowledged.max(log_end);
        drop(state);
        notify_all(&self.on_report);
    }

    /// Returns whether the follower had reported.
    pub fn disconnect(&self, follower: SocketAddr) -> bool {
        let had_reported = self.state.lock().log_ends.remove(&follower).is_some();
        notify_all(&self.on_report);
        had_reported
    }

    /// The furthest that any follower has acknowledged.
    pub(super) fn acknowledged(&self) -> LogOffset {
        self.state.lock().acknowledged
    }

    pub(super) fn is_any_within(&self, max_lag: u64, end: LogOffset) -> bool {
        self.state
            .lock()
            .log_ends
            .values()
            .any(|held| end.distance_from(*held) < max_lag)
    }
}
