//! The ports that a broker listens on, and the host in its message ids.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use retrorocket_core::settings::BrokerSettings;
use retrorocket_remoting::net::{Listener, Network};

/// How often a free port is tried before one is found whose neighbour is free too.
const FREE_PORT_ATTEMPTS: u32 = 100;

pub(crate) struct Ports {
    pub(crate) clients: Listener,
    pub(crate) replication: Listener,
}

impl Ports {
    /// A `listenPort` of 0 takes any two free ports in a row, and writes them into `settings`.
    pub(crate) fn bind(network: &Network, settings: &mut BrokerSettings) -> io::Result<Self> {
        let mut attempts_left = if settings.port == 0 {
            FREE_PORT_ATTEMPTS
        } else {
            1
        };
        loop {
            attempts_left -= 1;
            let clients = network.listen(settings.bind_address, settings.port)?;
            let port = clients.local_addr()?.port();
            let replication_port = port.wrapping_add(1);
            match network.listen(settings.bind_address, replication_port) {
                Ok(replication) => {
                    settings.port = port;
                    settings.replication_port = replication_port;
                    return Ok(Self {
                        clients,
                        replication,
                    });
                }
                Err(error) if attempts_left == 0 => return Err(error),
                Err(_) => {}
            }
        }
    }
}

/// Clients from 3.5.8 to 4.4 send to the port two below `listenPort` by default. A 3.2.6 broker
/// does not use that port, so it may be taken, and that must not stop the start.
pub(crate) fn bind_vip_port(network: &Network, settings: &BrokerSettings) -> Option<Listener> {
    match network.listen(settings.bind_address, settings.port.saturating_sub(2)) {
        Ok(listener) => Some(listener),
        Err(error) => {
            tracing::warn!("{error}; clients from 3.5.8 to 4.4 need vipChannelEnabled=false");
            None
        }
    }
}

/// Message ids hold an IPv4 address, whatever name clients are told.
pub(crate) async fn resolve_ipv4(host: &str) -> Ipv4Addr {
    for address in tokio::net::lookup_host((host, 0))
        .await
        .into_iter()
        .flatten()
    {
        if let SocketAddr::V4(address) = address {
            return *address.ip();
        }
    }
    tracing::warn!(
        "brokerIP1: {host} has no IPv4 address here, so lookups by message id will not find this \
         broker"
    );
    Ipv4Addr::UNSPECIFIED
}
