//! The failover controller. Raft agrees on each broker name's roster, and nothing else.
//!
//! Replicas report to every controller, so a new leader already knows who is alive. Only the leader decides.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod network;
mod rejoin;
mod session;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, SnapshotPolicy};
use parking_lot::Mutex;
use retrorocket_failover::{Elector, Roster};
use retrorocket_remoting::net::{Handler, Peer};
use retrorocket_service::metrics::Page;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, SetOnce};
use tokio_util::task::AbortOnDropHandle;

use self::rejoin::Gate;
use self::storage::Storage;

const TICK: Duration = Duration::from_millis(200);
/// A longer gap between ticks means that this process was frozen.
const FROZEN_AFTER: Duration = Duration::from_secs(2);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Applies only over the version before its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Replacement {
    name: String,
    roster: Roster,
}

impl std::fmt::Display for Replacement {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "version {} of {}", self.roster.version, self.name)
    }
}

openraft::declare_raft_types!(Types: D = Replacement, R = ());

type Raft = openraft::Raft<Types, Storage>;

struct Shared {
    raft: Raft,
    gate: Gate,
    storage: Storage,
    electors: Mutex<BTreeMap<String, Elector>>,
    /// Something was heard that should not wait for the next tick.
    news: Notify,
    /// Why this controller can take no further part.
    failure: SetOnce<String>,
}

#[derive(Clone)]
pub struct Controller {
    shared: Arc<Shared>,
    _deciding: Arc<AbortOnDropHandle<()>>,
}

impl Controller {
    /// `peers` are the names and addresses of all controllers, this one included. Needs a multi-threaded runtime.
    pub async fn start(
        folder: &Path,
        own_name: &str,
        peers: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let id = |name: &str| u64::from(crc32fast::hash(name.as_bytes()));
        let storage = Storage::open(folder)?;
        let (listed, stored) = (
            BTreeSet::from_iter(peers.keys().map(|name| id(name))),
            storage.voters(),
        );
        if !stored.is_empty() && stored != listed {
            return Err(io::Error::other(format!(
                "{} belongs to a controller with other peers. Restore controllerDLegerPeers, or empty this folder on every \
                 name server while all replicas are running",
                folder.display()
            )));
        }
        let is_refilling = storage.is_refilling()?;
        let config = Config {
            heartbeat_interval: 200,
            election_timeout_min: 800,
            election_timeout_max: 1400,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(500),
            // Without this a leader panics when a controller returns with an empty disk. It is safe only because
            // `rejoin` keeps that controller to the promises that it has forgotten.
            allow_log_reversion: Some(true),
            enable_elect: !is_refilling,
            enable_pre_vote: Some(true),
            ..Config::default()
        };
        let network = network::Network::new(
            peers
                .iter()
                .map(|(name, address)| (id(name), address.clone()))
                .collect(),
        );
        let others: Vec<_> = peers
            .keys()
            .filter(|name| *name != own_name)
            .map(|name| network.link(id(name)))
            .collect();
        let raft = Raft::new(
            id(own_name),
            config.into(),
            network,
            storage.clone(),
            storage.clone(),
        )
        .await;
        let raft = raft.map_err(io::Error::other)?;
        let members: BTreeMap<u64, BasicNode> = peers
            .keys()
            .map(|name| (id(name), BasicNode::new(name)))
            .collect();
        let gate = Gate::new(is_refilling);
        let shared = Arc::new(Shared {
            raft,
            gate,
            storage,
            electors: Mutex::default(),
            news: Notify::new(),
            failure: SetOnce::new(),
        });
        let run = {
            let shared = shared.clone();
            async move {
                let work = async {
                    if is_refilling {
                        rejoin::rejoin(
                            &shared.raft,
                            &shared.storage,
                            &shared.gate,
                            &others,
                            members,
                        )
                        .await?;
                    }
                    decide(shared.clone()).await;
                    io::Result::Ok(())
                };
                let reason = tokio::select! {
                    Err(error) = work => error.to_string(),
                    reason = raft_failure(&shared.raft) => reason,
                };
                _ = shared.failure.set(reason);
            }
        };
        Ok(Self {
            _deciding: AbortOnDropHandle::new(tokio::spawn(run)).into(),
            shared,
        })
    }

    /// Serves one connection's requests to the controller.
    pub fn session(&self, peer: &Peer) -> Box<dyn Handler> {
        Box::new(session::Session::new(self.shared.clone(), peer.id()))
    }

    /// Resolves, with the reason, when Raft has stopped for good, as it does after any error of its storage.
    pub async fn failure(&self) -> String {
        self.shared.failure.wait().await.clone()
    }

    pub async fn has_leader(&self) -> bool {
        self.shared.raft.current_leader().await.is_some()
    }

    pub fn scrape(&self, page: &mut Page) {
        page.gauge(
            "retrorocket_controller_leader",
            "1 on the controller that decides.",
            &[],
            self.shared.raft.is_leader().into(),
        );
        for (name, roster) in self.shared.storage.rosters() {
            let labels = [("broker", &*name)];
            page.gauge(
                "retrorocket_controller_epoch",
                "Rises with each election.",
                &labels,
                roster.epoch as f64,
            );
            page.gauge(
                "retrorocket_controller_in_sync",
                "Replicas in sync, the master included.",
                &labels,
                roster.in_sync.len() as f64,
            );
        }
    }

    pub async fn stop(self) {
        _ = self.shared.raft.shutdown().await;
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

async fn decide(shared: Arc<Shared>) {
    let mut last_tick = Instant::now();
    loop {
        _ = tokio::time::timeout(TICK, shared.news.notified()).await;
        let now = Instant::now();
        if now - std::mem::replace(&mut last_tick, now) > FROZEN_AFTER {
            shared
                .electors
                .lock()
                .values_mut()
                .for_each(|elector| elector.wake_up(now));
        }
        if !shared.raft.is_leader() {
            continue;
        }
        let decide = |(name, elector): (&String, &Elector)| {
            Some(Replacement {
                roster: elector.decide(&shared.storage.roster(name), now)?,
                name: name.clone(),
            })
        };
        let replacements: Vec<Replacement> =
            shared.electors.lock().iter().filter_map(decide).collect();
        // A leader that has lost its quorum must not pile up decisions, which would commit long after they were right.
        let commit = async {
            shared
                .raft
                .ensure_linearizable(openraft::ReadPolicy::ReadIndex)
                .await
                .ok()?;
            for replacement in &replacements {
                shared.raft.client_write(replacement.clone()).await.ok()?;
            }
            Some(())
        };
        if !replacements.is_empty()
            && tokio::time::timeout(COMMIT_TIMEOUT, commit).await == Ok(Some(()))
        {
            shared.news.notify_one();
        }
    }
}
