//! The ports that a broker listens on, and the host in its message ids.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use retrorocket_core::settings::BrokerSettings;
use retrorocket_remoting::net::{Listener, Network};

use crate::vip_port::{Ownership, listen_as_owner};

/// How often a free port is tried before one is found whose neighbour is free too.
const FREE_PORT_ATTEMPTS: u32 = 100;

pub(crate) struct Ports {
    pub(crate) clients: Listener,
    pub(crate) replication: Listener,
    pub(crate) grpc: Option<Listener>,
    pub(crate) ownership: [Ownership; 2],
}

impl Ports {
    /// A `listenPort` of 0 takes any two free ports in a row, and writes them into `settings`.
    pub(crate) async fn bind(
        network: &Network,
        settings: &mut BrokerSettings,
        is_grpc_port_optional: bool,
    ) -> io::Result<Self> {
        let address = settings.bind_address;
        let [(clients, of_clients), (replication, of_replication)] = match settings.port {
            0 => free_pair(network, address)?,
            port => [
                listen_as_owner(network, address, port).await?,
                listen_as_owner(network, address, port.wrapping_add(1)).await?,
            ],
        };
        settings.port = clients.local_addr()?.port();
        settings.replication_port = replication.local_addr()?.port();
        let grpc = match listen_for_grpc(network, settings) {
            Err(error) if is_grpc_port_optional => {
                tracing::warn!("gRPC is off: {error}; set grpcServerPort to a free port");
                None
            }
            listening => listening?,
        };
        let grpc_address = grpc.as_ref().map(Listener::local_addr).transpose()?;
        settings.grpc_port = grpc_address.map(|address| address.port());
        Ok(Self {
            grpc,
            ownership: [of_clients, of_replication],
            clients,
            replication,
        })
    }
}

fn listen_for_grpc(network: &Network, settings: &BrokerSettings) -> io::Result<Option<Listener>> {
    let Some(port) = settings.grpc_port else {
        return Ok(None);
    };
    if !cfg!(feature = "grpc") {
        let text = "grpcServerPort is set, but this build lacks the Cargo feature `grpc`";
        return Err(io::Error::other(text));
    }
    network.listen(settings.bind_address, port).map(Some)
}

fn free_pair(network: &Network, address: Option<IpAddr>) -> io::Result<[(Listener, Ownership); 2]> {
    let owned =
        |listener: Listener| Ownership::of(&listener).map(|ownership| (listener, ownership));
    let mut attempts_left = FREE_PORT_ATTEMPTS;
    loop {
        attempts_left -= 1;
        let first = network.listen(address, 0)?;
        match network.listen(address, first.local_addr()?.port().wrapping_add(1)) {
            Ok(second) => return Ok([owned(first)?, owned(second)?]),
            Err(error) if attempts_left == 0 => return Err(error),
            Err(_) => {}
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
