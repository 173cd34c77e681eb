//! The state that a consumer's handle, its tasks and its connections share. No two of its locks are
//! ever held together.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use retrorocket_message::UnixMillis;
use retrorocket_remoting::bodies::{MessageQueue, QueueState, Subscription};
use tokio::sync::{Notify, broadcast};

use super::events::{Event, Events, MAX_UNREAD_EVENTS};
use super::inbox::Inbox;
use super::options::Options;
use crate::client::Client;
use crate::error::Error;

/// Every group and topic in here has its qualified name.
pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) options: Options,
    pub(super) started_millis: i64,
    pub(super) inbox: Inbox,
    /// The queues that are being read, each with the state that admin tools are shown.
    pub(super) queue_states: Mutex<BTreeMap<MessageQueue, QueueState>>,
    /// Offsets that an operator has set, and that the coordinator has yet to apply.
    pub(super) pending_resets: Mutex<BTreeMap<MessageQueue, u64>>,
    pub(super) rebalance_requested: Notify,
    events: broadcast::Sender<Event>,
}

impl Shared {
    pub(super) fn new(client: Client, options: Options) -> Self {
        Self {
            client,
            options,
            started_millis: UnixMillis::now().get(),
            inbox: Inbox::default(),
            queue_states: Mutex::default(),
            pending_resets: Mutex::default(),
            rebalance_requested: Notify::new(),
            events: broadcast::Sender::new(MAX_UNREAD_EVENTS),
        }
    }

    /// The subscriptions as brokers are told of them. The consumer's start is their version.
    pub(super) fn subscriptions(&self) -> Vec<Subscription> {
        self.options
            .subscriptions
            .iter()
            .map(|(topic, selection)| selection.to_subscription(topic, self.started_millis))
            .collect()
    }

    pub(super) fn events(&self) -> Events {
        Events::subscribe(&self.events)
    }

    pub(super) fn emit(&self, event: Event) {
        // This fails if the application does not listen, which it need not.
        _ = self.events.send(event);
    }

    /// Tells the log and the application of a failure that the consumer will recover from.
    pub(super) fn report(&self, error: Error) {
        retrorocket_service::warn_throttled!("consumer group {}: {error}", self.options.group);
        self.emit(Event::Trouble(error));
    }
}
