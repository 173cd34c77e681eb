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
pub(super) struct Room {
    pub(super) turn: tokio::sync::Mutex<()>,
    on_receipt: Event,
    /// The first pop may have met a queue that hands out nothing until an acknowledgement.
    may_be_blocked: AtomicBool,
}

impl Room {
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
pub(crate) struct Rooms {
    rooms: Mutex<HashMap<Key, Arc<Room>>>,
}

/// A pop's stay in a room. The last to leave removes the room.
pub(super) struct Stay<'a> {
    rooms: &'a Rooms,
    key: Key,
    /// This is none only during the drop.
    room: Option<Arc<Room>>,
}

impl Stay<'_> {
    pub(super) fn room(&self) -> &Room {
        self.room.as_ref().expect("a stay has its room")
    }
}

impl Drop for Stay<'_> {
    fn drop(&mut self) {
        let mut rooms = self.rooms.rooms.lock();
        self.room = None;
        if rooms
            .get(&self.key)
            .is_some_and(|room| Arc::strong_count(room) == 1)
        {
            rooms.remove(&self.key);
            shrink_if_sparse(&mut rooms);
        }
    }
}

impl Rooms {
    pub(super) fn enter(
        &self,
        topic: &TopicName,
        group: &GroupName,
        queue_id: Option<QueueId>,
    ) -> Stay<'_> {
        let key = (topic.clone(), group.clone(), queue_id);
        let room = self.rooms.lock().entry(key.clone()).or_default().clone();
        Stay {
            rooms: self,
            key,
            room: Some(room),
        }
    }

    pub(super) fn wake(&self, topic: &str, group: &str, queue_id: QueueId) {
        self.wake_if(topic, group, queue_id, |_| true);
    }

    pub(super) fn wake_blocked(&self, topic: &str, group: &str, queue_id: QueueId) {
        self.wake_if(topic, group, queue_id, |room| {
            room.may_be_blocked.load(SeqCst)
        });
    }

    fn wake_if(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        is_meant: impl Fn(&Room) -> bool,
    ) {
        let mut key = (TopicName::existing(topic), GroupName::existing(group), None);
        let rooms = self.rooms.lock();
        for wanted in [None, Some(queue_id)] {
            key.2 = wanted;
            if let Some(room) = rooms.get(&key).filter(|room| is_meant(room)) {
                notify_all(&room.on_receipt);
            }
        }
    }
}
