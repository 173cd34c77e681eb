//! The role as one value.

use std::sync::Arc;

use retrorocket_message::Epoch;
use retrorocket_message::config::MASTER_ID;

use super::term::Term;
use crate::settings::BrokerRole;

#[derive(Clone)]
pub enum Role {
    Leader(Arc<Term>),
    Follower(Follower),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follower {
    /// The broker's file makes it a slave with this `brokerId`.
    Slave { id: i64 },
    /// Under failover, another replica is the master or none is. The controller gives the id.
    Replica { id: Option<i64> },
}

impl Role {
    /// Every record that this broker makes needs the term.
    #[inline]
    pub fn term(&self) -> Option<&Arc<Term>> {
        match self {
            Self::Leader(term) => Some(term),
            Self::Follower(_) => None,
        }
    }

    #[inline]
    pub fn is_leader(&self) -> bool {
        self.term().is_some()
    }

    /// Whether requests may change this broker's topics, groups and locks. A slave allows that, as
    /// in Java. A replica under failover does not, since it may be elected with those changes.
    pub fn owns_tables(&self) -> bool {
        !matches!(self, Self::Follower(Follower::Replica { .. }))
    }

    /// Under failover, the epoch that this broker leads, or zero if it follows.
    pub fn failover_epoch(&self) -> Option<Epoch> {
        match self {
            Self::Leader(term) => term.election(),
            Self::Follower(Follower::Replica { .. }) => Some(Epoch::ZERO),
            Self::Follower(Follower::Slave { .. }) => None,
        }
    }

    /// Whether an election may have cut messages that a consumer has already read.
    pub(crate) fn may_have_been_cut(&self) -> bool {
        self.failover_epoch().is_some()
    }

    /// The `brokerId` to register under, once there is one.
    pub fn broker_id(&self) -> Option<i64> {
        match *self {
            Self::Leader(_) => Some(MASTER_ID),
            Self::Follower(Follower::Slave { id }) => Some(id),
            Self::Follower(Follower::Replica { id }) => id,
        }
    }

    /// The `brokerRole` that tools are shown.
    pub fn broker_role(&self) -> BrokerRole {
        match self {
            Self::Leader(term) if term.waits_for_replicas() => BrokerRole::SyncMaster,
            Self::Leader(_) => BrokerRole::AsyncMaster,
            Self::Follower(_) => BrokerRole::Slave,
        }
    }
}
