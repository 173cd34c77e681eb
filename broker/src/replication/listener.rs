//! The replication port.

use std::convert::Infallible;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use retrorocket_remoting::net::{Listener, Socket};
use retrorocket_service::access::{AllowLists, Needs};
use retrorocket_service::warn_throttled;
use tokio::task::JoinSet;
use tracing::Instrument;

const MAX_CONNECTIONS: usize = 64;

/// Serves one follower until its connection ends.
type Feed = dyn Fn(Socket, SocketAddr) -> BoxFuture<'static, ()> + Send + Sync;

/// Dropping the future closes the followers' connections.
pub(super) async fn accept_for_ever(
    mut port: Listener,
    allow_lists: AllowLists,
    feed: Box<Feed>,
) -> Infallible {
    let mut feeds = JoinSet::new();
    loop {
        let (socket, peer) = port.accept().await;
        // A feed that has ended counts against the limit until it is joined.
        while feeds.try_join_next().is_some() {}
        if !allow_lists.access_of(peer.ip()).allows(Needs::Replicate) {
            warn_throttled!(%peer, "refused to replicate; see replicationAllowList");
        } else if feeds.len() >= MAX_CONNECTIONS {
            warn_throttled!(
                %peer,
                limit = MAX_CONNECTIONS,
                "refused to replicate to yet another follower"
            );
        } else {
            feeds.spawn(feed(socket, peer).instrument(tracing::error_span!("follower", %peer)));
        }
    }
}
