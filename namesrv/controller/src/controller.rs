//! Starting, supervising and stopping a controller.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, SnapshotPolicy};
use retrorocket_remoting::net::{Handler, Peer};
use retrorocket_service::metrics::Page;
use retrorocket_service::tasks::{Failure, Supervisor, Task};

use crate::database::Database;
use crate::decider::Decider;
use crate::gate::{Gate, Stage};
use crate::network::{Link, LocalNode, Network};
use crate::raft_log::RaftLog;
use crate::rejoin::rejoin;
use crate::rosters::{Raft, Rosters};
use crate::session::Session;
use crate::types::node_id;

/// Clones share one controller.
#[derive(Clone)]
pub struct Controller {
    node: Arc<LocalNode>,
    decider: Arc<Decider>,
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
        folder: &'a Path,
        own_name: &'a str,
        peers: &'a BTreeMap<String, String>,
    ) -> BoxFuture<'a, io::Result<Self>> {
        Self::open_and_join(folder, own_name, peers).boxed()
    }

    async fn open_and_join(
        folder: &Path,
        own_name: &str,
        peers: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let database = Database::open(folder)?;
        let rosters = Rosters::load(database.clone())?;
        let log = RaftLog { database };
        let members: BTreeMap<u64, BasicNode> = peers
            .keys()
            .map(|name| (node_id(name), BasicNode::new(name)))
            .collect();
        let voters = rosters.voters();
        if !voters.is_empty() && !voters.iter().eq(members.keys()) {
            return Err(io::Error::other(format!(
                "{} belongs to a controller with other peers. Restore controllerDLegerPeers, or \
                 empty this folder on every name server while all replicas are running",
                folder.display()
            )));
        }

        let own_id = node_id(own_name);
        let network = Network::new(peers);
        let others: Vec<Link> = members
            .keys()
            .filter(|id| **id != own_id)
            .map(|id| network.link(*id))
            .collect();
        let is_refilling = log.is_refilling()?;
        let config = Config {
            enable_elect: !is_refilling,
            ..raft_config()
        };
        let raft = Raft::new(own_id, config.into(), network, log.clone(), rosters.clone())
            .await
            .map_err(io::Error::other)?;
        let decider = Arc::new(Decider::new(raft.clone(), rosters.clone()));
        let gate = Gate::new(if is_refilling {
            Stage::Asking
        } else {
            Stage::Member
        });
        let node = Arc::new(LocalNode { raft, log, gate });

        let supervisor = Supervisor::default();
        let work = Work {
            node: node.clone(),
            decider: decider.clone(),
            others,
            members,
        };
        let task = supervisor.spawn("controller", work.run(supervisor.clone()));
        Ok(Self {
            node,
            decider,
            rosters,
            supervisor,
            task: task.into(),
        })
    }

    /// Serves one connection's requests to the controller.
    pub fn session(&self, peer: &Peer) -> Box<dyn Handler> {
        Box::new(Session::new(
            self.node.clone(),
            self.decider.clone(),
            self.rosters.clone(),
            peer.id(),
        ))
    }

    /// Resolves if the controller can take no further part, as after any error of its file.
    pub async fn failure(&self) -> Failure {
        self.supervisor.wait_for_failure().await
    }

    pub async fn has_leader(&self) -> bool {
        self.node.raft.current_leader().await.is_some()
    }

    pub fn scrape(&self, page: &mut Page) {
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

fn raft_config() -> Config {
    Config {
        heartbeat_interval: 200,
        election_timeout_min: 800,
        election_timeout_max: 1400,
        enable_pre_vote: Some(true),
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
    decider: Arc<Decider>,
    others: Vec<Link>,
    members: BTreeMap<u64, BasicNode>,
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
            rejoin(&self.node, &self.others, self.members.clone()).await?;
        }
        match self.decider.decide_for_ever().await {}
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
