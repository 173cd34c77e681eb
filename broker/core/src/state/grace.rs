//! The time after a restart or an election in which clients have not yet said who they are.
//!
//! A client tells a broker about itself only with its next heartbeat, up to 30 s later. Until then
//! its pulls by tag are served unfiltered, which is safe since it compares the tags again itself.
//! Its group keeps the members that it had, so no queue moves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_service::clock::Clock;

/// A client's time between heartbeats, and a margin.
const GRACE: Duration = Duration::from_secs(35);

/// The client ids of each group.
pub(crate) type ExpectedMembers = BTreeMap<String, BTreeSet<String>>;

struct State {
    until: Option<Instant>,
    expected: ExpectedMembers,
}

pub(crate) struct Grace {
    state: Mutex<State>,
    clock: Clock,
}

impl Grace {
    /// There is no grace until it is [begun](Self::begin).
    pub(crate) fn new(expected: ExpectedMembers, clock: Clock) -> Self {
        Self {
            state: Mutex::new(State {
                until: None,
                expected,
            }),
            clock,
        }
    }

    pub(crate) fn begin(&self) {
        self.state.lock().until = Some(self.clock.now() + GRACE);
    }

    pub(crate) fn is_active(&self) -> bool {
        self.state
            .lock()
            .until
            .is_some_and(|until| self.clock.now() < until)
    }

    pub(crate) fn expected_groups(&self) -> Vec<String> {
        self.state.lock().expected.keys().cloned().collect()
    }

    pub(crate) fn expected_in(&self, group: &str) -> BTreeSet<String> {
        if !self.is_active() {
            return BTreeSet::new();
        }
        self.state
            .lock()
            .expected
            .get(group)
            .cloned()
            .unwrap_or_default()
    }

    /// Returns whether the client was expected.
    pub(crate) fn stop_expecting(&self, group: &str, client_id: &str) -> bool {
        self.state
            .lock()
            .expected
            .get_mut(group)
            .is_some_and(|ids| ids.remove(client_id))
    }

    /// Once the grace is over, this returns the groups that were expected, and forgets them.
    pub(crate) fn take_groups_if_over(&self) -> Vec<String> {
        if self.is_active() {
            return Vec::new();
        }
        std::mem::take(&mut self.state.lock().expected)
            .into_keys()
            .collect()
    }
}
