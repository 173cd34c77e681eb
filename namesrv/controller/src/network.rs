//! Raft's calls, as JSON over the name servers' own port.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{BasicNode, ReadPolicy, Snapshot};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::net::{Network, Pool};
use retrorocket_remoting::requests::CallRaft;
use retrorocket_service::warn_throttled;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::decider::Decider;
use crate::gate::{Gate, Progress};
use crate::peers::{Addresses, Member};
use crate::raft_log::RaftLog;
use crate::rosters::Raft;
use crate::types::{RosterTable, Types};

/// A call that times out closes its connection, so Raft's own, shorter limits are not used for
/// that.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
enum Call {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, RosterTable),
    /// A controller whose disk is empty asks this.
    Progress,
    /// Like `Progress`, from the controller with this id.
    ProgressFor(u64),
    /// The leader asks this of a controller that it is about to add.
    Introduction,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub(crate) id: u64,
    /// It holds nothing of any cluster.
    pub(crate) is_empty: bool,
    pub(crate) living_replicas: BTreeSet<String>,
}

/// This controller, as the others call it.
pub(crate) struct LocalNode {
    pub(crate) id: u64,
    pub(crate) peers: Peers,
    pub(crate) decider: Arc<Decider>,
    pub(crate) raft: Raft,
    pub(crate) log: RaftLog,
    pub(crate) gate: Gate,
}

impl LocalNode {
    pub(crate) fn members(&self) -> Vec<Member> {
        let membership = self
            .raft
            .metrics()
            .borrow_watched()
            .membership_config
            .clone();
        self.peers.addresses.members(membership.membership())
    }

    async fn progress_for(&self, asker: u64) -> io::Result<Progress> {
        let is_leader = self
            .raft
            .ensure_linearizable(ReadPolicy::ReadIndex)
            .await
            .is_ok();
        let voters: Vec<Member> = self
            .members()
            .into_iter()
            .filter(|member| member.votes)
            .collect();
        let mut progress = Progress::of(&self.log)?;
        progress.voters = voters.len();
        progress.leads_without_asker = is_leader && voters.iter().all(|voter| voter.id != asker);
        Ok(progress)
    }

    fn introduction(&self) -> io::Result<Introduction> {
        Ok(Introduction {
            id: self.id,
            is_empty: !Progress::of(&self.log)?.has_seen_a_leader(),
            living_replicas: self.decider.living_replicas(),
        })
    }

    pub(crate) async fn answer(&self, call: &[u8]) -> Result<Vec<u8>, Refusal> {
        let call = serde_json::from_slice(call).map_err(Refusal::system)?;
        if !self.admits(&call) {
            return Err(Refusal::system(
                "its folder is empty, and it has not caught up with the other controllers",
            ));
        }
        match call {
            Call::Progress => encode(Progress::of(&self.log)),
            Call::ProgressFor(asker) => encode(self.progress_for(asker).await),
            Call::Introduction => encode(self.introduction()),
            Call::Append(request) => encode(self.raft.append_entries(request).await),
            Call::PreVote(request) => encode(self.raft.pre_vote(request).await),
            Call::Vote(request) => encode(self.raft.vote(request).await),
            Call::Snapshot(vote, meta, snapshot) => encode(
                self.raft
                    .install_full_snapshot(vote, Snapshot { meta, snapshot })
                    .await,
            ),
        }
    }

    fn admits(&self, call: &Call) -> bool {
        match call {
            Call::Append(AppendEntriesRequest { vote, .. }) | Call::Snapshot(vote, ..) => {
                self.gate.admits_leader(vote)
            }
            Call::PreVote(request) | Call::Vote(request) => self.gate.admits_candidate(request),
            Call::Progress | Call::ProgressFor(_) | Call::Introduction => true,
        }
    }
}

fn encode(result: Result<impl Serialize, impl ToString>) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(&result.map_err(Refusal::system)?).map_err(Refusal::system)
}

/// The other controllers. Clones share the connections.
#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) addresses: Addresses,
    pool: Arc<Pool>,
}

impl Peers {
    pub(crate) fn new(network: &Network, addresses: Addresses) -> Self {
        Self {
            addresses,
            pool: Pool::on(network).into(),
        }
    }

    pub(crate) fn link_to(&self, address: &str) -> Link {
        Link {
            address: address.into(),
            pool: self.pool.clone(),
        }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Link {
        self.link_to(&self.addresses.member(target, node).address)
    }
}

/// Another controller, as this one calls it.
pub(crate) struct Link {
    address: String,
    pool: Arc<Pool>,
}

impl Link {
    /// Returns none if that controller does not answer.
    pub(crate) async fn progress(&self) -> Option<Progress> {
        self.call(Call::Progress, MIN_TIMEOUT).await.ok()
    }

    /// The first release does not know this call, and a leader without a majority is slow with it.
    pub(crate) async fn progress_for(&self, asker: u64) -> Option<Progress> {
        match self.call(Call::ProgressFor(asker), MIN_TIMEOUT).await {
            Ok(progress) => Some(progress),
            Err(_) => self.progress().await,
        }
    }

    pub(crate) async fn introduction(&self) -> Option<Introduction> {
        self.call(Call::Introduction, MIN_TIMEOUT).await.ok()
    }

    async fn call<T: DeserializeOwned>(
        &self,
        call: Call,
        timeout: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let reply = self.exchange(call, timeout).await?;
        serde_json::from_slice(&reply).map_err(|error| Unreachable::new(&error))
    }

    async fn exchange(&self, call: Call, timeout: Duration) -> Result<Vec<u8>, Unreachable<Types>> {
        let body = serde_json::to_vec(&call).map_err(|error| Unreachable::new(&error))?;
        match self
            .pool
            .call_or_hang_up(&self.address, &CallRaft { body }, timeout.max(MIN_TIMEOUT))
            .await
        {
            Ok(reply) => Ok(reply),
            Err(error) => {
                warn_throttled!(
                    controller = self.address,
                    %error,
                    "a call to another controller failed"
                );
                Err(Unreachable::new(&error))
            }
        }
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = RosterTable;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Append(request), option.hard_ttl()).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::PreVote(request), option.hard_ttl()).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Vote(request), option.hard_ttl()).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, RosterTable>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = Call::Snapshot(vote, snapshot.meta, snapshot.snapshot);
        Ok(self.call(call, option.hard_ttl()).await?)
    }
}
