//! Starting, supervising and stopping a controller.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use retrorocket_remoting::net::{Handler, Network, Peer};
use retrorocket_service::metrics::Page;
use retrorocket_service::tasks::{Failure, Supervisor, Task};

use crate::database::Database;
use crate::decider::Decider;
use crate::gate::{Gate, Stage};
use crate::network::{LocalNode, Peers};
use crate::peers::{Addresses, Member, node_id};
use crate::raft_log::RaftLog;
use crate::rejoin::rejoin;
use crate::rosters::{Raft, Rosters};
use crate::session::Session;

const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

/// Clones share one controller.
#[derive(Clone)]
pub struct Controller {
    node: Arc<LocalNode>,
    rosters: Rosters,
    supervisor: Supervisor,
    task: Arc<Task>,
}

impl Controller {
    /// `peers` has the address of every controller by its name, this one included. This needs a
    /// multi-threaded runtime.
    ///
    /// The future is boxed so that Raft is compiled in this crate alone, and not again in each
    /// crate that awaits it.
    pub fn start<'a>(
        network: Network,
        folder: &'a Path,
        own_name: &'a str,
        peers: &'a BTreeMap<String, String>,
    ) -> BoxFuture<'a, io::Result<Self>> {
        Self::open_and_join(network, folder, own_name, peers).boxed()
    }

    async fn open_and_join(
        network: Network,
        folder: &Path,
        own_name: &str,
        peers: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let database = Database::open(folder)?;
        let rosters = Rosters::load(database.clone())?;
        let log = RaftLog { database };
        let is_refilling = log.is_refilling()?;
        let addresses = Addresses(peers.clone());
        if !is_refilling {
            check_members(
                folder,
                &addresses,
                &addresses.members(&rosters.membership()),
            )?;
        }

        let own_id = node_id(own_name);
        let peers = Peers::new(&network, addresses);
        let config = Config {
            enable_elect: !is_refilling,
            ..raft_config()
        };
        let raft = Raft::new(
            own_id,
            config.into(),
            peers.clone(),
            log.clone(),
            rosters.clone(),
        )
        .await
        .map_err(io::Error::other)?;
        let decider = Arc::new(Decider::new(raft.clone(), rosters.clone()));
        let gate = Gate::new(if is_refilling {
            Stage::Asking
        } else {
            Stage::Member
        });
        let node = Arc::new(LocalNode {
            id: own_id,
            peers,
            decider,
            raft,
            log,
            gate,
        });

        let supervisor = Supervisor::default();
        let work = Work { node: node.clone() };
        let task = supervisor.spawn("controller", work.run(supervisor.clone()));
        Ok(Self {
            node,
            rosters,
            supervisor,
            task: task.into(),
        })
    }

    /// Serves one connection's requests to the controller.
    pub fn session(&self, peer: &Peer) -> Box<dyn Handler> {
        Box::new(Session::new(self.node.clone(), self.rosters.clone(), peer))
    }

    /// Resolves if the controller can take no further part, as after any error of its file.
    pub async fn failure(&self) -> Failure {
        self.supervisor.wait_for_failure().await
    }

    /// A leader that has lost its majority stays one in its own eyes, so it has to prove itself.
    pub async fn has_leader(&self) -> bool {
        let raft = &self.node.raft;
        if raft.is_leader() {
            let proof = raft.ensure_linearizable(ReadPolicy::ReadIndex);
            return matches!(tokio::time::timeout(PROOF_TIMEOUT, proof).await, Ok(Ok(_)));
        }
        raft.current_leader().await.is_some()
    }

    pub async fn scrape(&self, page: &mut Page) {
        page.gauge(
            "retrorocket_controller_has_leader",
            "1 while this controller knows of a leader.",
            &[],
            self.has_leader().await.into(),
        );
        let is_leader = self.node.raft.is_leader();
        page.gauge(
            "retrorocket_controller_leader",
            "1 on the controller that decides.",
            &[],
            is_leader.into(),
        );
        for (name, roster) in self.rosters.all() {
            let labels = [("broker", &*name)];
            page.gauge(
                "retrorocket_controller_epoch",
                "Rises with each election.",
                &labels,
                roster.epoch.get() as f64,
            );
            page.gauge(
                "retrorocket_controller_in_sync",
                "Replicas in sync, the master included.",
                &labels,
                roster.in_sync.len() as f64,
            );
        }
    }

    pub fn stop(self) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            // The task would take the end of Raft for a failure.
            self.task.abort();
            // The only error is that Raft has stopped already.
            _ = self.node.raft.shutdown().await;
        })
    }
}

/// The file says who the members are, since `mqadmin` can change them. The settings only have to
/// say where they are.
fn check_members(folder: &Path, addresses: &Addresses, members: &[Member]) -> io::Result<()> {
    if let Some(member) = members.iter().find(|member| member.address.is_empty()) {
        return Err(io::Error::other(format!(
            "{} belongs to a controller with other peers, among them {}. Put that back into \
             controllerDLegerPeers until `mqadmin removeController` has removed it, or empty this \
             folder",
            folder.display(),
            member.name
        )));
    }
    for name in addresses.0.keys() {
        if !members.is_empty() && members.iter().all(|member| member.name != *name) {
            tracing::warn!(
                name,
                "controllerDLegerPeers names a controller that is no member; add it with `mqadmin \
                 addController`, or take it out"
            );
        }
    }
    Ok(())
}

fn raft_config() -> Config {
    Config {
        heartbeat_interval: 200,
        election_timeout_min: 800,
        election_timeout_max: 1400,
        enable_pre_vote: Some(true),
        // A leader that was restored from a backup would otherwise go on in its old term, and give
        // new entries the ids of those that it has forgotten.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(500),
        // Without this a leader panics when a controller returns with an empty disk. It is safe
        // only because the gate keeps that controller to the promises that it has forgotten.
        allow_log_reversion: Some(true),
        ..Config::default()
    }
}

/// What the controller's one task needs.
struct Work {
    node: Arc<LocalNode>,
}

impl Work {
    /// This ends only after it has reported a failure.
    async fn run(self, supervisor: Supervisor) {
        let symptom = tokio::select! {
            Err(error) = self.take_part() => error.to_string(),
            reason = raft_failure(&self.node.raft) => reason,
        };
        let cause = self.node.log.database.first_error().unwrap_or(symptom);
        supervisor.fail(Failure::Storage(format!(
            "the controller has stopped: {cause}"
        )));
    }

    async fn take_part(&self) -> io::Result<()> {
        if self.node.log.is_refilling()? {
            rejoin(&self.node).await?;
        }
        match self.node.decider.decide_for_ever().await {}
    }
}

async fn raft_failure(raft: &Raft) -> String {
    let mut metrics = raft.metrics();
    loop {
        if let Err(fatal) = &metrics.borrow_watched().running_state {
            return fatal.to_string();
        }
        if metrics.changed().await.is_err() {
            return "Raft ended unexpectedly".into();
        }
    }
}
