//! One HTTP/2 connection, from its greeting to its end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use retrorocket_remoting::net::{Socket, warn_of_failed_greeting};
use retrorocket_service::access::Needs;
use retrorocket_service::warn_throttled;
use tokio::time::{sleep, timeout};

use super::allowance::Allowance;
use super::call_set::CallSet;
use super::forward::Upstreams;
use super::guard::Guard;
use super::reply::Outbound;
use super::visits::Visits;
use super::{Front, routes};

const GREETING_TIME: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_secs(1);
/// A peer that is silent for this long is pinged, and has as long again to answer.
pub(super) const PING_TIME: Duration = Duration::from_secs(20);
/// This much may have arrived on a connection without having been read.
pub(super) const WINDOW_BYTES: u32 = 256 << 10;
/// While this much of a stream is unsent, it is asked for no more.
pub(super) const UNSENT_BYTES: usize = 16 << 10;
/// `h2` takes more short unread frames than half a window's 256ths for a flood, and ends the connection.
const MAX_OPEN_CALLS: u32 = WINDOW_BYTES / 2 / 256;
const MAX_HEADER_BYTES: u32 = 8 << 10;

pub(super) struct Connection {
    pub(super) front: Arc<Front>,
    /// For a connection that another broker has opened and proved, this is the client's.
    pub(super) address: SocketAddr,
    /// There is none while accounts are off.
    pub(super) guard: Option<Guard>,
    pub(super) allowance: Allowance,
    pub(super) outbound: Outbound,
    pub(super) visits: Visits,
    pub(super) upstreams: Upstreams,
    /// Seconds are counted and not timed, so that a pause of this process is not blamed on the peer.
    idle_seconds: AtomicU32,
}

pub(super) async fn serve(front: Arc<Front>, socket: Socket, peer: SocketAddr) {
    let core = &front.shared.core;
    let access = core.settings.get().allow_lists().access_of(peer.ip());
    if let Err(denied) = access.check(Needs::Connect) {
        return warn_throttled!(%denied, "refused a gRPC connection");
    }
    let Some(allowance) = front.allowances.for_connection() else {
        return warn_throttled!("refused a gRPC connection for want of memory");
    };
    let (socket, proof) = match timeout(GREETING_TIME, front.network.greet(socket)).await {
        Ok(Ok(greeted)) => greeted,
        Ok(Err(error)) => return warn_of_failed_greeting(peer, &error),
        Err(_) => return,
    };
    let gate = core.state.accounts.gate().cloned();
    let guard = gate.map(|gate| Guard::new(gate, peer, proof.as_ref(), &front.network));
    let connection = Arc::new(Connection {
        address: guard.as_ref().map_or(peer, Guard::address),
        guard,
        allowance,
        outbound: Outbound::default(),
        visits: Visits::default(),
        upstreams: Upstreams::default(),
        idle_seconds: AtomicU32::new(0),
        front,
    });

    let serve_call = service_fn(|request| {
        connection.idle_seconds.store(0, Relaxed);
        routes::serve(connection.clone(), request).map(Ok::<_, Infallible>)
    });
    let calls = CallSet::new(connection.front.shared.deferred_work.clone());
    let serving = http2::Builder::new(calls.executor())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_TIME)
        .keep_alive_timeout(PING_TIME)
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .max_send_buf_size(UNSENT_BYTES)
        .max_concurrent_streams(MAX_OPEN_CALLS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(socket), serve_call);
    // The timer comes first, since it could not fire once a busy connection had used up Tokio's budget.
    tokio::select! {
        biased;
        () = connection.until_idle_or_stalled() => {}
        served = calls.run_beside(serving) => if let Err(error) = served {
            tracing::debug!(?error, "a gRPC connection has failed");
        },
    }
}

impl Connection {
    async fn until_idle_or_stalled(&self) {
        let idle_limit = self.front.shared.core.settings.get().idle_seconds;
        loop {
            sleep(TICK).await;
            self.visits.expire();
            if self.outbound.has_stalled() {
                return warn_throttled!("closed a gRPC connection that does not read its replies");
            }
            if self.idle_seconds.fetch_add(1, Relaxed) >= idle_limit && idle_limit > 0 {
                return;
            }
        }
    }
}
