//! The Java filter servers that have registered with this broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_service::clock::Clock;
use retrorocket_service::settings::{NameServers, SettingValue};

use crate::events::RouteEvents;
use crate::link::ConnectionId;
use crate::settings::BrokerSettings;

const LEASE: Duration = Duration::from_secs(30);
const MAX_SERVERS: usize = 64;
const MAX_ADDRESS_BYTES: usize = 255;

#[derive(Debug, thiserror::Error)]
#[error("must be host:port, one of at most {MAX_SERVERS}")]
pub struct FilterServerError;

struct Registration {
    connection: ConnectionId,
    renewed: Instant,
}

pub struct FilterServers {
    /// By address.
    servers: Mutex<BTreeMap<String, Registration>>,
    events: Arc<RouteEvents>,
    clock: Clock,
}

impl FilterServers {
    pub(crate) fn new(events: Arc<RouteEvents>, clock: Clock) -> Self {
        Self {
            servers: Mutex::default(),
            events,
            clock,
        }
    }

    /// The addresses that consumers with a filter class are told. A Java filter server displaces
    /// the broker's own, since clients pick one at random and it can run any class.
    pub fn addresses(&self, settings: &BrokerSettings) -> Vec<String> {
        let registered: Vec<String> = self.servers.lock().keys().cloned().collect();
        if registered.is_empty() && settings.filter_servers > 0 {
            return vec![settings.address()];
        }
        registered
    }

    /// Adds or renews a server, and returns whether it is new.
    pub(crate) fn register(
        &self,
        address: &str,
        connection: ConnectionId,
    ) -> Result<bool, FilterServerError> {
        let mut servers = self.servers.lock();
        let is_new = !servers.contains_key(address);
        let is_address = address.len() <= MAX_ADDRESS_BYTES && NameServers::parse(address).is_ok();
        if !is_address || (is_new && servers.len() >= MAX_SERVERS) {
            return Err(FilterServerError);
        }
        servers.insert(
            address.into(),
            Registration {
                connection,
                renewed: self.clock.now(),
            },
        );
        drop(servers);
        if is_new {
            self.events.broker_changed();
        }
        Ok(is_new)
    }

    pub(crate) fn disconnect(&self, connection: ConnectionId) {
        self.remove_where(|server| server.connection == connection);
    }

    pub(crate) fn expire(&self) {
        let now = self.clock.now();
        self.remove_where(|server| now - server.renewed >= LEASE);
    }

    fn remove_where(&self, is_gone: impl Fn(&Registration) -> bool) {
        let removed = self
            .servers
            .lock()
            .extract_if(.., |_, server| is_gone(server))
            .count();
        if removed > 0 {
            self.events.broker_changed();
        }
    }
}
