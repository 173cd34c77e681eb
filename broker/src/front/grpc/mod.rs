//! The gRPC API of the 5.x SDKs, which Apache serves from a proxy.
//!
//! `routes` has one line for each call, and takes it through `guard`,
//! `request`, its file in `handlers` and `reply`. An SDK takes any broker for a proxy of the whole cluster,
//! so a call for another broker, or for this one's master, is passed on (`place`, `forward`).

mod allowance;
mod call;
mod call_set;
mod clients;
mod connection;
mod directory;
mod forward;
mod guard;
mod handlers;
mod handles;
mod incoming;
mod link;
mod message_groups;
mod outgoing;
mod place;
mod proto;
mod reply;
mod request;
mod routes;
mod status;
mod visits;

use std::sync::Arc;

use futures_util::FutureExt;
use retrorocket_remoting::net::{Listener, Network, Server};
use retrorocket_service::budget::Budget;
use retrorocket_service::tasks::Task;

use self::allowance::Allowances;
use self::clients::Clients;
use self::directory::Directory;
use super::Shared;

/// What the connections of this front share.
struct Front {
    shared: Arc<Shared>,
    /// It offers HTTP/2 in the handshake of TLS, without which the SDKs hang up.
    network: Network,
    budget: Budget,
    allowances: Allowances,
    clients: Arc<Clients>,
    directory: Directory,
}

/// Returns the task that accepts connections.
pub(super) fn start(shared: Arc<Shared>, server: &Server, listener: Listener) -> Task {
    let supervisor = shared.core.store.config().supervisor.clone();
    let front = Arc::new(Front {
        network: shared.network.clone().offering(b"h2"),
        budget: server.budget().clone(),
        allowances: Allowances::new(),
        clients: Arc::default(),
        directory: Directory::new(shared.clone()),
        shared,
    });
    let accept = server.serve_other(listener, move |socket, address| {
        connection::serve(front.clone(), socket, address).boxed()
    });
    supervisor.spawn("accepting of gRPC clients", accept)
}
