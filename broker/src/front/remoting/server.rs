//! The ports that speak this protocol.

use std::sync::Arc;

use retrorocket_remoting::net::{Listener, Server};
use retrorocket_service::tasks::Task;

use super::session::{Port, Session};
use crate::front::Shared;
use crate::vip_port::Claims;

/// Returns the tasks that accept connections.
pub(in crate::front) fn start(
    shared: Arc<Shared>,
    server: &Server,
    listener: Listener,
    vip_port: Option<(Listener, Claims)>,
) -> Vec<Task> {
    let supervisor = shared.core.store.config().supervisor.clone();
    let mut accepting = Vec::new();
    if let Some((listener, claims)) = vip_port {
        let serving = serve_vip_port(server.part(), shared.clone(), listener, claims);
        accepting.push(supervisor.spawn("accepting on the VIP port", serving));
    }
    let accept = server.serve(listener, move |peer| {
        Session::open(&shared, peer, Port::Main)
    });
    accepting.push(supervisor.spawn("accepting of clients", accept));
    accepting
}

async fn serve_vip_port(server: Server, shared: Arc<Shared>, listener: Listener, claims: Claims) {
    let mut held = Some(listener);
    while let Some(listener) = held {
        let part = server.part();
        let shared = shared.clone();
        let accept = part.serve(listener, move |peer| {
            Session::open(&shared, peer, Port::Vip)
        });
        let claim = tokio::select! {
            () = accept => return,
            claim = claims.next() => claim,
        };
        part.hang_up();
        held = claims.grant(claim).await;
    }
}
