//! Check-backs: a broker asks what became of a prepared message that nobody has decided on.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use retrorocket_message::flags::TransactionState;
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Peer, Pool, Replies};
use retrorocket_remoting::requests::{CheckTransaction, EndTransaction};
use retrorocket_remoting::typed::{Decode, Request};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::decode::{self, UNKNOWN_BROKER};
use crate::project::Project;
use crate::received::Received;

/// A check-back that comes while this many are running is dropped. The broker asks again later.
const MAX_RUNNING_CHECKS: usize = 256;

/// What became of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Deliver the message.
    Commit,
    /// Never deliver it.
    Rollback,
    /// Not known yet; ask again later.
    Unknown,
}

/// The application's function that decides on a message.
pub(super) type Decide = Box<dyn Fn(Received) -> BoxFuture<'static, Decision> + Send + Sync>;

/// A pool whose connections answer check-backs by calling `decide`.
pub(super) fn answering_pool(project: Project, qualified_group: String, decide: Decide) -> Pool {
    let checker = Arc::new(Checker {
        project,
        group: qualified_group,
        decide,
        running: Arc::new(Semaphore::new(MAX_RUNNING_CHECKS)),
    });
    Pool::new(move |broker| CheckBackHandler {
        checker: checker.clone(),
        broker: broker.clone(),
    })
}

/// What all of a producer's connections share in order to answer check-backs.
struct Checker {
    project: Project,
    group: String,
    decide: Decide,
    running: Arc<Semaphore>,
}

impl Checker {
    /// A check-back has no reply. A decision goes back as a request of its own, and without one
    /// the broker asks again later.
    async fn check(
        self: Arc<Self>,
        request: CheckTransaction,
        broker: Peer,
        permit: OwnedSemaphorePermit,
    ) {
        let Ok(mut messages) = decode::all_intact(&self.project, UNKNOWN_BROKER, request.body)
        else {
            return;
        };
        let Some(message) = messages.pop() else {
            return;
        };
        let decision = match (self.decide)(message).await {
            Decision::Commit => TransactionState::Committed as i32,
            Decision::Rollback => TransactionState::RolledBack as i32,
            Decision::Unknown => return,
        };
        drop(permit);
        _ = broker.notify(&EndTransaction {
            producer_group: self.group.clone(),
            queue_offset: request.queue_offset,
            log_offset: request.log_offset,
            decision,
            from_check: Some(true),
            message_id: request.message_id,
            transaction_id: None,
        });
    }
}

/// Handles the requests that one broker sends.
struct CheckBackHandler {
    checker: Arc<Checker>,
    broker: Peer,
}

impl Handler for CheckBackHandler {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if frame.code != CheckTransaction::CODE {
            frame
                .reply_to()
                .refuse(out, &Refusal::unsupported(frame.code));
            return;
        }
        let Ok(request) = CheckTransaction::decode(frame) else {
            return;
        };
        let Ok(permit) = self.checker.running.clone().try_acquire_owned() else {
            return;
        };
        let checker = self.checker.clone();
        tokio::spawn(checker.check(request, self.broker.clone(), permit));
    }
}
