//! The replication port.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use retrorocket_core::settings::LiveSettings;
use retrorocket_remoting::net::{Listener, Network, Socket, warn_of_failed_greeting};
use retrorocket_service::access::Needs;
use retrorocket_service::accounts::{Attempt, Denial, Gate, Standing};
use retrorocket_service::warn_throttled;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tracing::Instrument;

const MAX_FOLLOWERS: usize = 64;
/// Beyond this many connections that have not yet shown who they are, the oldest is closed. So
/// silent strangers cannot keep a follower out.
const MAX_GREETINGS: usize = 64;

/// Serves one follower until its connection ends.
type Feed = dyn Fn(Socket, SocketAddr) -> BoxFuture<'static, ()> + Send + Sync;

/// Decides who may copy the log.
#[derive(Clone)]
pub(super) struct Door {
    pub(super) network: Network,
    pub(super) settings: Arc<LiveSettings>,
    /// There is none while accounts are off.
    pub(super) gate: Option<Arc<Gate>>,
}

impl Door {
    async fn admit(self, socket: Socket, peer: SocketAddr) -> Option<(Socket, SocketAddr)> {
        let settings = self.settings.get();
        let access = settings.allow_lists().access_of(peer.ip());
        if !access.allows(Needs::Replicate) {
            warn_throttled!(%peer, "refused to replicate; see replicationAllowList");
            return None;
        }
        let greeted = timeout(settings.replication_timeout, self.network.greet(socket)).await;
        let (socket, proof) = greeted
            .ok()?
            .inspect_err(|error| warn_of_failed_greeting(peer, error))
            .ok()?;
        if let Some(gate) = &self.gate {
            let caller = gate.caller(peer, proof.as_ref(), self.network.cluster_secret());
            if !matches!(caller.standing, Standing::Server | Standing::Listed) {
                let attempt = Attempt {
                    address: peer,
                    access_key: None,
                    request: "CopyLog",
                };
                gate.refuse(attempt, Denial::NotAServer).ok()?;
            }
        }
        Some((socket, peer))
    }
}

/// Dropping the future closes the followers' connections.
pub(super) async fn accept_for_ever(mut port: Listener, door: Door, feed: Box<Feed>) -> Infallible {
    let mut greetings = JoinSet::new();
    let mut oldest_first: VecDeque<AbortHandle> = VecDeque::new();
    let mut feeds = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            // A feed that has ended counts against the limit until it is joined.
            Some(_) = feeds.join_next() => {}
            Some(greeted) = greetings.join_next() => {
                let Ok(Some((socket, peer))) = greeted else {
                    continue;
                };
                if feeds.len() >= MAX_FOLLOWERS {
                    let limit = MAX_FOLLOWERS;
                    warn_throttled!(%peer, limit, "refused to replicate to yet another follower");
                    continue;
                }
                feeds.spawn(feed(socket, peer).instrument(tracing::error_span!("follower", %peer)));
            }
            (socket, peer) = port.accept() => {
                oldest_first.retain(|greeting| !greeting.is_finished());
                if oldest_first.len() >= MAX_GREETINGS
                    && let Some(oldest) = oldest_first.pop_front()
                {
                    oldest.abort();
                }
                oldest_first.push_back(greetings.spawn(door.clone().admit(socket, peer)));
            }
        }
    }
}
