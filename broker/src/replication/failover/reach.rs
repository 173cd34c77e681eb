//! Finding out whether it is this follower that is cut off, or its master.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use retrorocket_failover::{Replica, Roster};
use retrorocket_message::{Epoch, StoreId};
use retrorocket_remoting::net::Network;
use retrorocket_service::clock::monotonic_now;
use tokio::time::{sleep, timeout};

use super::local_replica::LocalReplica;
use super::stream::{Hello, Stream};

/// A master sends an update twice a second.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// While the master of `roster` is silent, this tells the controllers which replicas are not.
pub(super) async fn watch_for_ever(
    replica: &LocalReplica,
    network: &Network,
    roster: &Roster,
) -> Infallible {
    let is_silent = || monotonic_now() - replica.master_heard_at() > CUT_OFF_AFTER;
    loop {
        sleep(CHECK_INTERVAL).await;
        if is_silent() {
            let reached = reachable_followers(replica, network, roster.master).await;
            if is_silent() {
                replica.set_reached_instead(reached);
            }
        }
    }
}

async fn reachable_followers(
    replica: &LocalReplica,
    network: &Network,
    master: StoreId,
) -> BTreeSet<StoreId> {
    let standing = replica.identity.standing();
    // Nobody leads this epoch, so the greeting is answered and nothing more happens.
    let hello = Hello::new(standing, Epoch::ZERO, None);
    let answers = async |(store, other): (StoreId, Replica)| {
        let greeting = Stream::greet(network, &other.stream_address, &hello);
        matches!(timeout(PROBE_TIMEOUT, greeting).await, Ok(Ok(_))).then_some(store)
    };
    let mut others = replica.roster().replicas;
    others.remove(&standing.store);
    others.remove(&master);
    join_all(others.into_iter().map(answers))
        .await
        .into_iter()
        .flatten()
        .collect()
}
