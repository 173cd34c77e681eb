//! The heartbeats that register a producer or consumer with brokers, and keep it registered.
//!
//! A registration lasts only as long as its connection, so a new connection gets a heartbeat at
//! once.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use retrorocket_remoting::bodies::Heartbeat;
use retrorocket_remoting::requests::SendHeartbeat;

use crate::connections::Connections;

const INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Heartbeats {
    request: SendHeartbeat,
    /// The last heartbeat that each server has answered, by address.
    last: Mutex<HashMap<String, LastHeartbeat>>,
}

struct LastHeartbeat {
    connection_id: u64,
    answered_at: Instant,
}

/// Whether heartbeats have made the client known on a connection where it was not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Registration {
    New,
    Unchanged,
}

impl Heartbeats {
    pub(crate) fn new(heartbeat: Heartbeat) -> Self {
        Self {
            request: SendHeartbeat { body: heartbeat },
            last: Mutex::default(),
        }
    }

    /// Sends the heartbeat to those of the servers where it is due, all at once.
    pub(crate) async fn send_where_due(
        &self,
        connections: &Connections,
        addresses: BTreeSet<String>,
    ) -> Registration {
        let sends = addresses
            .into_iter()
            .map(|address| self.send_if_due(connections, address));
        if join_all(sends).await.contains(&Registration::New) {
            Registration::New
        } else {
            Registration::Unchanged
        }
    }

    async fn send_if_due(&self, connections: &Connections, address: String) -> Registration {
        let connection_id = match connections.peer(&address).await {
            Ok(peer) => peer.id(),
            Err(_) => return Registration::Unchanged,
        };
        let registration = match self.time_since_last(&address, connection_id) {
            None => Registration::New,
            Some(elapsed) if elapsed >= INTERVAL => Registration::Unchanged,
            Some(_) => return Registration::Unchanged,
        };
        if let Err(error) = connections.call(&address, &self.request).await {
            tracing::warn!("a heartbeat failed: {error}");
            return Registration::Unchanged;
        }
        let last = LastHeartbeat {
            connection_id,
            answered_at: Instant::now(),
        };
        self.last.lock().insert(address, last);
        registration
    }

    /// There is no such time if this connection has carried no heartbeat yet.
    fn time_since_last(&self, address: &str, connection_id: u64) -> Option<Duration> {
        match self.last.lock().get(address) {
            Some(last) if last.connection_id == connection_id => Some(last.answered_at.elapsed()),
            _ => None,
        }
    }

    /// The servers that have had a heartbeat, and that are still connected.
    pub(crate) fn registered_servers(&self, connections: &Connections) -> Vec<String> {
        self.last
            .lock()
            .keys()
            .filter(|address| connections.is_open(address))
            .cloned()
            .collect()
    }
}
