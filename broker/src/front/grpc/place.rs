//! Whether a call is served here, or by which master.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::role::{Admission, Durability, Follower, Role, Routing, Term, Written};
use retrorocket_message::names;
use retrorocket_service::clock::monotonic_now;
use tokio::time::sleep;

use super::call::Call;
use super::proto::Status;
use super::status::Code;

/// This is just under the SDKs' timeout.
const WAIT_FOR_MASTER: Duration = Duration::from_millis(2500);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// Calls that have sat out a freeze or a partition have been given up on, and to pass them on would store
/// them out of order. Their cancellations arrive within this time.
const BACKLOG_TIME: Duration = Duration::from_millis(500);

/// Where a call is passed on to.
pub(super) struct Master {
    /// The address at which it serves remoting.
    pub(super) address: Arc<str>,
    /// It is this replica's own master under failover.
    pub(super) is_followed: bool,
}

pub(super) enum NotServed {
    Refused(Status),
    Elsewhere(Master),
}

impl<E: Into<Status>> From<E> for NotServed {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

/// While a call has this, the master does not hand over.
pub(super) struct Leading {
    pub(super) term: Arc<Term>,
    _admission: Admission,
}

fn no_master(broker: &str) -> NotServed {
    Code::ServerError
        .because(format_args!("the broker {broker} has no master now"))
        .into()
}

impl Call {
    /// Succeeds if this is the master of `broker`. Another broker is looked for in the topic's route.
    pub(super) async fn lead(&self, broker: &str, topic: &str) -> Result<Leading, NotServed> {
        if broker == self.settings.name {
            self.lead_here().await
        } else {
            Err(self.toward_master(broker, topic).await)
        }
    }

    /// Succeeds if this is the master of its own broker name. It waits out a handover or an election.
    pub(super) async fn lead_here(&self) -> Result<Leading, NotServed> {
        let current = &self.core().role;
        let give_up = monotonic_now() + WAIT_FOR_MASTER;
        loop {
            let admission = current.admit();
            match (current.routing(), &*current.get()) {
                (Routing::Local, Role::Leader(term)) => {
                    return Ok(Leading {
                        term: term.clone(),
                        _admission: admission,
                    });
                }
                (
                    Routing::Relayed {
                        to, back_in_touch, ..
                    },
                    _,
                ) if back_in_touch.is_none_or(|time| time + BACKLOG_TIME < monotonic_now()) => {
                    return Err(NotServed::Elsewhere(Master {
                        address: to,
                        is_followed: true,
                    }));
                }
                (_, Role::Follower(Follower::Slave { .. })) => break,
                _ if monotonic_now() > give_up => return Err(no_master(&self.settings.name)),
                _ => {}
            }
            drop(admission);
            sleep(LOOK_INTERVAL).await;
        }
        let topic = names::reply_topic(&self.settings.cluster);
        Err(self.toward_master(&self.settings.name, &topic).await)
    }

    async fn toward_master(&self, broker: &str, topic: &str) -> NotServed {
        let route = match self.front().directory.route(topic).await {
            Ok(route) => route,
            Err(status) => return status.into(),
        };
        let listed = route.iter().find(|listed| listed.name == broker);
        match listed.and_then(|listed| listed.master.as_deref()) {
            Some(address) => NotServed::Elsewhere(Master {
                address: address.into(),
                is_followed: false,
            }),
            None => no_master(broker),
        }
    }

    /// Waits until a record that the broker has made is as safe as it can be made.
    pub(super) async fn confirm(&self, leading: Leading, written: Written) -> Result<(), Status> {
        let Some(wait) = leading.term.begin_wait(written, &self.settings) else {
            return Ok(());
        };
        match leading.term.finish_wait(wait).await {
            Durability::Confirmed | Durability::SingleCopy => Ok(()),
            unconfirmed => Err(unconfirmed.into()),
        }
    }
}
