//! The memory of connections and open calls, apart from messages, which are in the budget.
//!
//! Each connection has some of its own, so that a client with many calls starves no other.

use std::sync::Arc;

use retrorocket_service::resources::memory_bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::proto::Status;
use super::status::Code;

/// This is enough for a `Telemetry` stream and about ten calls.
const CONNECTION_BYTES: usize = 352 << 10;
/// A connection takes up to about three quarters of this: its own allowance, its windows, and the buffers of TLS.
const MEMORY_FOR_EACH_CONNECTION: u64 = 1 << 20;

pub(super) struct Allowances {
    connections: Arc<Semaphore>,
    common: Arc<Semaphore>,
}

impl Allowances {
    pub(super) fn new() -> Self {
        Self {
            connections: Semaphore::new((memory_bytes() / MEMORY_FOR_EACH_CONNECTION) as usize)
                .into(),
            common: Semaphore::new((memory_bytes() / 8) as usize).into(),
        }
    }

    /// Returns none if the memory is enough for no more connections.
    pub(super) fn for_connection(&self) -> Option<Allowance> {
        Some(Allowance {
            _place: self.connections.clone().try_acquire_owned().ok()?,
            own: Semaphore::new(CONNECTION_BYTES).into(),
            common: self.common.clone(),
        })
    }
}

pub(super) struct Allowance {
    _place: OwnedSemaphorePermit,
    own: Arc<Semaphore>,
    common: Arc<Semaphore>,
}

/// Dropping it gives the memory back.
pub(super) type Charge = OwnedSemaphorePermit;

impl Allowance {
    pub(super) fn charge(&self, bytes: usize) -> Result<Charge, Status> {
        let take = |pool: &Arc<Semaphore>| pool.clone().try_acquire_many_owned(bytes as u32);
        take(&self.own)
            .or_else(|_| take(&self.common))
            .map_err(|_| {
                Code::TooManyRequests.because("the broker has no memory for more open calls")
            })
    }
}
