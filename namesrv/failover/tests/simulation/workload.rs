//! The ordinary things that happen to a running replica.

use fastrand::Rng;

use crate::ids::ClientId;
use crate::random::one_in;

const CLIENT_COUNT: u8 = 2;
/// An operation is chosen by a number below this one, so the width of its range is its weight.
const TOTAL_WEIGHT: u8 = 20;
/// Only one chosen sync in this many takes place, so that a power loss has messages to lose.
const SYNC_ODDS: u8 = 4;

pub(crate) enum Operation {
    Send,
    RequestLock(ClientId),
    CancelHandover,
    Sync,
    Idle,
}

impl Operation {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..TOTAL_WEIGHT) {
            0..8 => Self::Send,
            8..10 => Self::RequestLock(ClientId(rng.u8(..CLIENT_COUNT))),
            10 => Self::CancelHandover,
            11 if one_in(rng, SYNC_ODDS) => Self::Sync,
            _ => Self::Idle,
        }
    }
}
