//! The numbers that identify things in a simulated history.

use std::num::NonZeroU64;

use retrorocket_failover::RunId;

/// The stores and runs that a history starts with have numbers up to this one.
const LAST_RESERVED_NUMBER: u64 = 100;

/// A host's place in the list of hosts. It is also the host's address in reports and rosters.
pub(crate) type HostIndex = usize;

/// A message has no content but its unique number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message(pub(crate) u64);

/// Identifies a consumer that competes for the lock on the one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClientId(pub(crate) u8);

/// Identifies a stream, which is one connection from a follower to a master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId(pub(crate) u64);

pub(crate) fn run_id(number: u64) -> RunId {
    RunId(NonZeroU64::new(number).expect("runs are numbered from 1"))
}

/// Hands out rising numbers, each of them once.
pub(crate) struct Sequence {
    last: u64,
}

impl Sequence {
    pub(crate) fn new() -> Self {
        Self {
            last: LAST_RESERVED_NUMBER,
        }
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.last += 1;
        self.last
    }
}
