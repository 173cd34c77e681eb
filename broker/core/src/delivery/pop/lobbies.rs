//! Where pops wait. Of those that want the same queues for one group, only the first watches them, so a
//! message wakes one pop and not all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use event_listener::{Event, EventListener};
use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_message::QueueId;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_service::resources::shrink_if_sparse;
use retrorocket_service::wake::notify_all;

/// No queue id means every queue.
type Key = (TopicName, GroupName, Option<QueueId>);

#[derive(Default)]
pub(super) struct Lobby {
    pub(super) turn: tokio::sync::Mutex<()>,
    on_receipt: Event,
    /// The first pop may have met a queue that hands out nothing until an acknowledgement.
    may_be_blocked: AtomicBool,
}

impl Lobby {
    /// Call this before looking at the queues.
    pub(super) fn listen(&self) -> EventListener {
        self.may_be_blocked.store(true, SeqCst);
        self.on_receipt.listen()
    }

    /// Spares the first pop the acknowledgements that cannot help it.
    pub(super) fn note_unblocked(&self) {
        self.may_be_blocked.store(false, SeqCst);
    }
}

#[derive(Default)]
pub(crate) struct Lobbies {
    lobbies: Mutex<HashMap<Key, Arc<Lobby>>>,
}

/// A pop's stay in a lobby. The last to leave removes the lobby.
pub(super) struct Stay<'a> {
    lobbies: &'a Lobbies,
    key: Key,
    /// This is none only during the drop.
    lobby: Option<Arc<Lobby>>,
}

impl Stay<'_> {
    pub(super) fn lobby(&self) -> &Lobby {
        self.lobby.as_ref().expect("a stay has its lobby")
    }
}

impl Drop for Stay<'_> {
    fn drop(&mut self) {
        let mut lobbies = self.lobbies.lobbies.lock();
        self.lobby = None;
        if lobbies
            .get(&self.key)
            .is_some_and(|lobby| Arc::strong_count(lobby) == 1)
        {
            lobbies.remove(&self.key);
            shrink_if_sparse(&mut lobbies);
        }
    }
}

impl Lobbies {
    pub(super) fn enter(
        &self,
        topic: &TopicName,
        group: &GroupName,
        queue_id: Option<QueueId>,
    ) -> Stay<'_> {
        let key = (topic.clone(), group.clone(), queue_id);
        let lobby = self.lobbies.lock().entry(key.clone()).or_default().clone();
        Stay {
            lobbies: self,
            key,
            lobby: Some(lobby),
        }
    }

    pub(super) fn wake(&self, topic: &str, group: &str, queue_id: QueueId) {
        self.wake_if(topic, group, queue_id, |_| true);
    }

    pub(super) fn wake_blocked(&self, topic: &str, group: &str, queue_id: QueueId) {
        self.wake_if(topic, group, queue_id, |lobby| {
            lobby.may_be_blocked.load(SeqCst)
        });
    }

    fn wake_if(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        is_meant: impl Fn(&Lobby) -> bool,
    ) {
        let mut key = (TopicName::existing(topic), GroupName::existing(group), None);
        let lobbies = self.lobbies.lock();
        for wanted in [None, Some(queue_id)] {
            key.2 = wanted;
            if let Some(lobby) = lobbies.get(&key).filter(|lobby| is_meant(lobby)) {
                notify_all(&lobby.on_receipt);
            }
        }
    }
}
