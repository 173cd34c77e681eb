//! Raft's calls, as JSON over the name servers' own port.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{BasicNode, Snapshot};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::CallRaft;
use retrorocket_service::warn_throttled;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::gate::{Gate, Progress};
use crate::raft_log::RaftLog;
use crate::rosters::Raft;
use crate::types::{RosterTable, Types, node_id};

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
}

/// This controller, as the others call it.
pub(crate) struct LocalNode {
    pub(crate) raft: Raft,
    pub(crate) log: RaftLog,
    pub(crate) gate: Gate,
}

impl LocalNode {
    pub(crate) async fn answer(&self, call: &[u8]) -> Result<Vec<u8>, Refusal> {
        let call = serde_json::from_slice(call).map_err(Refusal::system)?;
        if !self.admits(&call) {
            return Err(Refusal::system(
                "its folder is empty, and it has not caught up with the other controllers",
            ));
        }
        match call {
            Call::Progress => encode(Progress::of(&self.log)),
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
            Call::Progress => true,
        }
    }
}

fn encode(result: Result<impl Serialize, impl ToString>) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(&result.map_err(Refusal::system)?).map_err(Refusal::system)
}

/// Addresses come from the settings and not from Raft's log, so a controller can move.
pub(crate) struct Network {
    addresses: BTreeMap<u64, String>,
    pool: Arc<Pool>,
}

impl Network {
    /// `peers` has the controllers' addresses by their names.
    pub(crate) fn new(peers: &BTreeMap<String, String>) -> Self {
        let addresses = peers
            .iter()
            .map(|(name, address)| (node_id(name), address.clone()));
        Self {
            addresses: addresses.collect(),
            pool: Arc::default(),
        }
    }

    pub(crate) fn link(&self, target: u64) -> Link {
        Link {
            address: self.addresses.get(&target).cloned().unwrap_or_default(),
            pool: self.pool.clone(),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: u64, _: &BasicNode) -> Link {
        self.link(target)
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
