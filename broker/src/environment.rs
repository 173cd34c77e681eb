//! What a broker is handed in place of the host's own, so that a simulation can run it whole.

use retrorocket_remoting::net::Network;
use retrorocket_service::clock::Clock;
use retrorocket_service::disk::Disk;

/// The default is the host's.
#[derive(Clone, Default)]
pub struct Environment {
    pub clock: Clock,
    pub disk: Disk,
    pub network: Network,
    /// The store gets no threads. The caller syncs it, makes its checkpoints and deletes its files.
    pub is_upkeep_by_caller: bool,
    /// If the port for gRPC is taken, the broker warns of that and does without.
    pub is_grpc_port_optional: bool,
}

impl Environment {
    /// The host's, with a network that has TLS or a cluster's secret.
    pub fn on(network: Network) -> Self {
        Self {
            network,
            ..Self::default()
        }
    }
}
