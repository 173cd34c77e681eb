//! The network that a server is handed: its TLS, and the secret that it shares with its cluster.

use std::io;

use retrorocket_remoting::net::Network;
use retrorocket_service::cluster_secret::ClusterSecret;
use retrorocket_service::tls::{self, TlsSettings};

/// Fails if a file cannot be used.
pub fn server_network(tls: &TlsSettings, secret: Option<ClusterSecret>) -> io::Result<Network> {
    let mut network = Network::default().accepting_tls(tls::acceptor(tls)?);
    if let Some(options) = tls.calls_of_server() {
        network = network.calling_with_tls(options)?;
    }
    Ok(match secret {
        Some(secret) => network.in_cluster(secret),
        None => network,
    })
}
