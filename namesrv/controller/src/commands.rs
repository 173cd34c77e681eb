//! What an operator can ask of the controllers. Only their leader does it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers, ReadPolicy};
use retrorocket_failover::ForgetError;
use serde::{Deserialize, Serialize};

use crate::network::LocalNode;
use crate::peers::{Member, node_id};

/// A change of members waits for the new one to catch up, and for a majority of the new list.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Command {
    ListControllers,
    AddController {
        name: String,
        address: String,
    },
    RemoveController {
        name: String,
    },
    ForgetReplica {
        broker_name: String,
        address: String,
        accepts_loss: bool,
    },
    ForgetBroker {
        broker_name: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// Nothing was done. These are the addresses of all controllers, of which another may lead.
    NotLeader(Vec<String>),
    /// These are the controllers now.
    Done(Vec<ControllerState>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControllerState {
    pub name: String,
    pub address: String,
    pub is_leader: bool,
    /// This is false while a controller is being added.
    pub votes: bool,
    /// The leader could reach it just now.
    pub answers: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error("there is no controller {0}")]
    UnknownController(String),
    #[error("{0} is a controller already, at {1}")]
    Taken(String, String),
    #[error(
        "no controller of this release answers at {0}; start it first, with an empty \
         controllerStorePath"
    )]
    Silent(String),
    #[error("the controller at {0} has another name in controllerDLegerSelfId")]
    OtherName(String),
    #[error(
        "the controller at {0} has been a member before, here or elsewhere; empty its controllerStorePath"
    )]
    Foreign(String),
    #[error(
        "the replica at {replica} does not report to {controller}; add that to its namesrvAddr \
         and restart it"
    )]
    Unheard { controller: String, replica: String },
    #[error("without {0}, too few controllers would be running to decide anything")]
    NoMajority(String),
    #[error("the controllers know no broker named {0}")]
    UnknownBroker(String),
    #[error(transparent)]
    Forget(#[from] ForgetError),
    #[error("the controllers did not confirm this ({0}); repeat the command")]
    Unconfirmed(String),
}

fn unconfirmed(cause: impl ToString) -> CommandError {
    CommandError::Unconfirmed(cause.to_string())
}

pub(crate) struct Commands {
    pub(crate) node: Arc<LocalNode>,
}

impl Commands {
    pub(crate) async fn run(&self, command: Command) -> Result<Outcome, CommandError> {
        if self
            .node
            .raft
            .ensure_linearizable(ReadPolicy::ReadIndex)
            .await
            .is_err()
        {
            let members = self.node.members().into_iter();
            return Ok(Outcome::NotLeader(
                members.map(|member| member.address).collect(),
            ));
        }
        let done = tokio::time::timeout(COMMAND_TIMEOUT, self.carry_out(command)).await;
        done.map_err(unconfirmed)??;
        Ok(Outcome::Done(self.states().await))
    }

    async fn carry_out(&self, command: Command) -> Result<(), CommandError> {
        let replacement = match command {
            Command::ListControllers => return Ok(()),
            Command::AddController { name, address } => return self.add(name, address).await,
            Command::RemoveController { name } => return self.remove(name).await,
            Command::ForgetReplica {
                broker_name,
                address,
                accepts_loss,
            } => self
                .node
                .decider
                .without_replica(&broker_name, &address, accepts_loss)?,
            Command::ForgetBroker { broker_name } => self
                .node
                .decider
                .without_broker(&broker_name)?
                .ok_or(CommandError::UnknownBroker(broker_name))?,
        };
        let written = self
            .node
            .raft
            .client_write(replacement)
            .await
            .map_err(unconfirmed)?;
        if !written.data {
            return Err(unconfirmed("the roster changed meanwhile"));
        }
        Ok(())
    }

    async fn states(&self) -> Vec<ControllerState> {
        let ask = async |member: Member| {
            let answers = member.id == self.node.id
                || self
                    .node
                    .peers
                    .link_to(&member.address)
                    .progress()
                    .await
                    .is_some();
            ControllerState {
                is_leader: member.id == self.node.id && self.node.raft.is_leader(),
                name: member.name,
                address: member.address,
                votes: member.votes,
                answers,
            }
        };
        let mut states =
            futures_util::future::join_all(self.node.members().into_iter().map(ask)).await;
        states.sort_by(|left, right| left.name.cmp(&right.name));
        states
    }

    async fn add(&self, name: String, address: String) -> Result<(), CommandError> {
        let id = node_id(&name);
        let known = self
            .node
            .members()
            .into_iter()
            .find(|member| member.id == id);
        if let Some(known) = known.as_ref().filter(|known| known.address != address) {
            return Err(CommandError::Taken(name, known.address.clone()));
        }
        let Some(newcomer) = self.node.peers.link_to(&address).introduction().await else {
            return Err(CommandError::Silent(address));
        };
        if newcomer.id != id {
            return Err(CommandError::OtherName(address));
        }
        if known.is_none() && !newcomer.is_empty {
            return Err(CommandError::Foreign(address));
        }
        // As the leader, it would take a replica that it does not hear from for dead.
        let living = self.node.decider.living_replicas();
        if let Some(replica) = living.difference(&newcomer.living_replicas).next() {
            return Err(CommandError::Unheard {
                controller: address,
                replica: replica.clone(),
            });
        }
        let raft = &self.node.raft;
        let node = BasicNode::new(format!("{name}-{address}"));
        raft.add_learner(id, node, true)
            .await
            .map_err(unconfirmed)?;
        raft.change_membership(ChangeMembers::AddVoterIds([id].into()), false)
            .await
            .map_err(unconfirmed)?;
        tracing::info!(name, address, "a controller was added");
        Ok(())
    }

    async fn remove(&self, name: String) -> Result<(), CommandError> {
        let states = self.states().await;
        let Some(leaving) = states.iter().find(|state| state.name == name) else {
            return Err(CommandError::UnknownController(name));
        };
        let staying: Vec<&ControllerState> = states
            .iter()
            .filter(|state| state.votes && state.name != name)
            .collect();
        if staying.iter().filter(|state| state.answers).count() <= staying.len() / 2 {
            return Err(CommandError::NoMajority(name));
        }
        let ids = BTreeSet::from([node_id(&name)]);
        let change = if leaving.votes {
            ChangeMembers::RemoveVoters(ids)
        } else {
            ChangeMembers::RemoveNodes(ids)
        };
        self.node
            .raft
            .change_membership(change, false)
            .await
            .map_err(unconfirmed)?;
        tracing::info!(name, "a controller was removed");
        Ok(())
    }
}
