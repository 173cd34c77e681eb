//! Raft's calls, as JSON over the name servers' own port.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, v2::RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{BasicNode, Snapshot};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::CallRaft;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rejoin::Progress;
use crate::storage::Rosters;
use crate::{Shared, Types};

#[derive(Serialize, Deserialize)]
enum Call {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Rosters),
    /// From a controller whose disk is empty.
    Progress,
}

pub(crate) async fn answer(shared: &Shared, call: &[u8]) -> Result<Vec<u8>, Refusal> {
    fn encode(result: Result<impl Serialize, impl ToString>) -> Result<Vec<u8>, Refusal> {
        serde_json::to_vec(&result.map_err(Refusal::system)?).map_err(Refusal::system)
    }
    let Shared {
        raft,
        gate,
        storage,
        ..
    } = shared;
    let call = serde_json::from_slice(call).map_err(Refusal::system)?;
    let is_admitted = match &call {
        Call::Append(AppendEntriesRequest { vote, .. }) | Call::Snapshot(vote, ..) => {
            gate.admits_leader(vote)
        }
        Call::PreVote(request) | Call::Vote(request) => gate.admits_candidate(request),
        Call::Progress => true,
    };
    if !is_admitted {
        return Err(Refusal::system(
            "its folder is empty, and it has not caught up with the other controllers",
        ));
    }
    match call {
        Call::Progress => encode(Progress::of(storage)),
        Call::Append(request) => encode(raft.append_entries(request).await),
        Call::PreVote(request) => encode(raft.pre_vote(request).await),
        Call::Vote(request) => encode(raft.vote(request).await),
        Call::Snapshot(vote, meta, snapshot) => encode(
            raft.install_full_snapshot(vote, Snapshot { meta, snapshot })
                .await,
        ),
    }
}

/// Addresses come from the settings, so a controller can move.
pub(crate) struct Network {
    addresses: BTreeMap<u64, String>,
    pool: Arc<Pool>,
}

impl Network {
    pub(crate) fn new(addresses: BTreeMap<u64, String>) -> Self {
        Self {
            addresses,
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

pub(crate) struct Link {
    address: String,
    pool: Arc<Pool>,
}

impl Link {
    /// None if that controller does not answer.
    pub(crate) async fn progress(&self) -> Option<Progress> {
        self.call(Call::Progress, &RPCOption::new(crate::COMMIT_TIMEOUT))
            .await
            .ok()
    }

    async fn call<T: DeserializeOwned>(
        &self,
        call: Call,
        option: &RPCOption,
    ) -> Result<T, Unreachable<Types>> {
        let body = serde_json::to_vec(&call).map_err(|error| Unreachable::new(&error))?;
        let reply = self
            .pool
            .call_or_hang_up(
                &self.address,
                &CallRaft { body },
                option.hard_ttl().max(crate::COMMIT_TIMEOUT),
            )
            .await;
        let reply = reply.inspect_err(|error| {
            retrorocket_service::warn_throttled!("the controller at {}: {error}", self.address)
        });
        serde_json::from_slice(&reply.map_err(|error| Unreachable::new(&error))?)
            .map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Rosters;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Append(request), &option).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::PreVote(request), &option).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Call::Vote(request), &option).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Rosters>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self
            .call(
                Call::Snapshot(vote, snapshot.meta, snapshot.snapshot),
                &option,
            )
            .await?)
    }
}
