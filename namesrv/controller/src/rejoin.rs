//! The steps by which a controller with an empty disk becomes a member. `gate` has the reasons.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::errors::{InitializeError, RaftError};

use crate::gate::{Entrance, Progress, Stage, choose_entrance};
use crate::network::{Link, LocalNode};
use crate::peers::node_id;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Controllers that are started together usually answer within this many attempts.
const QUIET_ATTEMPTS: u64 = 10;

/// Returns once this controller is a full member. Until then Raft must not stand for election.
pub(crate) async fn rejoin(node: &LocalNode) -> io::Result<()> {
    match ask_others(node).await {
        Entrance::Refill(furthest) => {
            tracing::info!(
                "this controller's folder was empty; it is being refilled by the others"
            );
            if furthest.leads_without_asker {
                tracing::warn!(
                    "this controller is no member yet; add it with `mqadmin addController`"
                );
            }
            node.gate.set(Stage::Refilling(furthest));
            while !Progress::of(&node.log)?.has_reached(&furthest) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        Entrance::Found => match node.raft.initialize(node.peers.addresses.founders()).await {
            // An earlier start may have got this far, and then crashed.
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
            Err(error) => return Err(io::Error::other(error)),
        },
    }
    node.log.finish_refill()?;
    node.gate.set(Stage::Member);
    node.raft.runtime_config().elect(true);
    tracing::info!("this controller is a full member");
    Ok(())
}

async fn ask_others(node: &LocalNode) -> Entrance {
    let addresses = node.peers.addresses.0.iter();
    let others: Vec<Link> = addresses
        .filter(|(name, _)| node_id(name) != node.id)
        .map(|(_, address)| node.peers.link_to(address))
        .collect();
    let mut attempts = 0;
    loop {
        let answers: Vec<Progress> =
            join_all(others.iter().map(|other| other.progress_for(node.id)))
                .await
                .into_iter()
                .flatten()
                .collect();
        if let Some(entrance) = choose_entrance(&answers, others.len() + 1) {
            return entrance;
        }
        attempts += 1;
        if attempts == QUIET_ATTEMPTS {
            tracing::warn!(
                "this controller's folder is empty, so it does not vote until it has heard from \
                 the others in controllerDLegerPeers. Start them. If most of them have lost their \
                 folders, empty controllerStorePath on all of them while all replicas run"
            );
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
