//! How the core reaches a client: over its `Telemetry` stream, while it has one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use retrorocket_core::link::{ClientLink, ConnectionId, OffsetReset, Unreachable};
use retrorocket_message::QueueOffset;
use retrorocket_message::consumer::Language;
use retrorocket_message::properties::{self, PRODUCER_GROUP};
use retrorocket_message::record::Record;
use retrorocket_service::accounts::{Demand, Gate};
use retrorocket_service::budget::{Budget, Reservation, Share};
use tokio::sync::mpsc;

use crate::front::last_rights::LastRights;

/// Remoting numbers its connections from 0 up.
static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);
const MAX_UNSENT_CHECKS: usize = 512;

/// A question about a transaction, on its way to the stream.
pub(super) struct Check {
    pub(super) record: Vec<u8>,
    pub(super) transaction_id: String,
    _reservation: Reservation,
}

pub(super) struct GrpcLink {
    id: ConnectionId,
    budget: Budget,
    /// There are none while accounts are off.
    pub(super) rights: Option<LastRights>,
    checks: Mutex<Vec<mpsc::Sender<Check>>>,
}

impl GrpcLink {
    pub(super) fn new(budget: Budget, gate: Option<Arc<Gate>>) -> Self {
        Self {
            id: ConnectionId(NEXT_ID.fetch_add(1, Relaxed)),
            budget,
            rights: gate.map(LastRights::new),
            checks: Mutex::default(),
        }
    }

    /// Checks go to the latest of the client's streams that is still open.
    pub(super) fn listen_for_checks(&self) -> mpsc::Receiver<Check> {
        let (sender, receiver) = mpsc::channel(MAX_UNSENT_CHECKS);
        let mut streams = self.checks.lock();
        streams.retain(|stream| !stream.is_closed());
        streams.push(sender);
        receiver
    }
}

impl ClientLink for GrpcLink {
    fn connection(&self) -> ConnectionId {
        self.id
    }

    /// Consumers that pop share out no queues.
    fn notify_members_changed(&self, _: &str) {}

    fn always_pops(&self) -> bool {
        true
    }

    fn may_publish(&self, topic: &str) -> bool {
        let rights = self.rights.as_ref();
        rights.is_none_or(|rights| rights.allow(Demand::Publish(topic)))
    }

    fn check_transaction(
        &self,
        prepared: &Record<'_>,
        transaction_id: String,
    ) -> Result<(), Unreachable> {
        // A remoting producer's group may have the name of a topic that is not the message's.
        if properties::get(prepared.properties, PRODUCER_GROUP) != Some(prepared.topic) {
            return Err(Unreachable);
        }
        let length = prepared.bytes().len();
        let mut reservation = self.budget.nothing_of(Share::for_reply(length));
        if !reservation.try_add(length) {
            return Err(Unreachable);
        }
        let check = Check {
            record: prepared.bytes().into(),
            transaction_id,
            _reservation: reservation,
        };
        let streams = self.checks.lock();
        let latest = streams.iter().rfind(|stream| !stream.is_closed());
        latest
            .ok_or(Unreachable)?
            .try_send(check)
            .map_err(|_| Unreachable)
    }

    /// The client keeps no offsets, so it goes on from wherever the broker has put its group.
    fn reset_offsets(&self, _: &OffsetReset<'_>, _: Language) -> Result<(), Unreachable> {
        Ok(())
    }

    /// The client never pulls.
    fn answer_lost_pull(&self, _: i32, _: QueueOffset, _: i64) {}

    /// Other clients may share the connection, which is closed only once it is idle.
    fn close(&self) {}
}
