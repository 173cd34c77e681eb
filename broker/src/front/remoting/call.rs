//! What a handler is given beside its request.

use std::fmt::Display;
use std::sync::Arc;

use retrorocket_core::Core;
use retrorocket_core::link::{ClientLink, ConnectionId};
use retrorocket_core::role::{Role, Term};
use retrorocket_core::settings::BrokerSettings;
use retrorocket_message::consumer::Language;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, MessageQueue, QueueId};
use retrorocket_remoting::net::Network;
use retrorocket_service::audit::{self, Author};
use serde::Serialize;

use super::guard::Signed;
use super::link::RemotingLink;
use super::refused::Refused;
use super::rules::Demands;
use crate::front::other_brokers::OtherBrokers;
use crate::front::slots::Slots;
use crate::replication::Replication;

/// The role and the settings are those of the moment at which the request arrived.
pub(crate) struct Call {
    pub(super) core: Arc<Core>,
    pub(super) replication: Arc<Replication>,
    pub(super) network: Network,
    pub(super) other_brokers: Arc<OtherBrokers>,
    pub(super) slots: Arc<Slots>,
    pub(super) role: Arc<Role>,
    pub(super) settings: Arc<BrokerSettings>,
    pub(super) link: Arc<RemotingLink>,
    /// The ordinal of the caller's release.
    pub(super) version: i32,
    pub(super) language: Language,
    /// There is none if the caller may do everything.
    pub(super) signed: Option<Signed>,
}

impl Call {
    /// This is only for a request whose row says that the leader serves it.
    pub(super) fn term(&self) -> &Term {
        self.role
            .term()
            .expect("a follower has refused the request")
    }

    pub(super) fn connection(&self) -> ConnectionId {
        self.link.connection()
    }

    /// Logs a change that this caller has made.
    pub(super) fn audit(&self, what: impl Display, old: impl Serialize, new: impl Serialize) {
        audit::log_change(self.author(), what, old, new);
    }

    pub(super) fn author(&self) -> Author<'_> {
        Author::Caller {
            address: self.link.peer.address(),
            account: self.signed.as_ref().map(|signed| signed.account.key()),
        }
    }

    /// Judges a request by the record that it names, if its account has limits. Returns false if
    /// there is no such record. The request must then fail, even if a record appears there at once.
    pub(super) fn judge_by_record(
        &self,
        log_offset: LogOffset,
        name_demands: impl FnOnce(&Record<'_>, Demands<'_>),
    ) -> Result<bool, Refused> {
        let Some(signed) = &self.signed else {
            return Ok(true);
        };
        let mut buffer = Vec::new();
        let Some(record) = self.core.store.record_at(log_offset, &mut buffer)? else {
            return Ok(false);
        };
        signed.require(|demand| name_demands(&record, demand))?;
        Ok(true)
    }

    /// A replica to which the controller has not given an id yet shows -1.
    pub(super) fn shown_broker_id(&self) -> i64 {
        self.role.broker_id().unwrap_or(-1)
    }

    /// The name by which clients know a queue of this broker.
    pub(super) fn queue(&self, topic: &str, queue_id: QueueId) -> MessageQueue {
        MessageQueue::new(topic, &self.settings.name, queue_id.to_wire())
    }
}
