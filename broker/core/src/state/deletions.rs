//! Topic deletions, as a replicated table. The store keeps and saves the tombstones themselves.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_message::Epoch;
use retrorocket_message::config::Tombstone;
use retrorocket_message::names::TopicName;
use retrorocket_store::Store;

use crate::table::{Change, Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

/// Forgets what the broker keeps about a topic outside the replicated tables.
type ForgetTopic = dyn Fn(&str) + Send + Sync;

pub struct Deletions {
    store: Arc<Store>,
    /// This mirrors the store's tombstones.
    tracked: Mutex<Tracked<TopicName, Tombstone>>,
    forget_elsewhere: Box<ForgetTopic>,
}

impl Deletions {
    pub(crate) fn new(store: Arc<Store>, forget_elsewhere: Box<ForgetTopic>) -> Self {
        let deletions = Self {
            store,
            tracked: Mutex::default(),
            forget_elsewhere,
        };
        deletions.mirror_store();
        deletions
    }

    /// Deletes a topic's messages for good.
    pub(crate) fn delete(&self, epoch: Epoch, topic: &str) -> io::Result<()> {
        let result = self.store.delete_topic(epoch, topic);
        // The tombstone may have been saved even if a later step failed.
        self.mirror_topic(topic);
        result
    }

    /// Takes over a master's deletions, and returns the topics whose deletion was new here.
    pub fn copy<'a>(
        &self,
        tombstones: impl IntoIterator<Item = (&'a str, &'a Tombstone)>,
    ) -> io::Result<Vec<&'a str>> {
        let mut deleted = Vec::new();
        for (topic, tombstone) in tombstones {
            if self.store.copy_tombstone(topic, tombstone)? {
                (self.forget_elsewhere)(topic);
                self.mirror_topic(topic);
                deleted.push(topic);
            }
        }
        Ok(deleted)
    }

    fn mirror_topic(&self, topic: &str) {
        let tombstones = self.store.tombstones();
        let mut tracked = self.tracked.lock();
        if let Some(tombstone) = tombstones.get(topic) {
            tracked.insert(TopicName::existing(topic), tombstone);
        }
        let have_some_expired = tracked.len() != tombstones.count();
        drop(tracked);
        if have_some_expired {
            self.mirror_store();
        }
    }

    fn mirror_store(&self) {
        let mut tracked = self.tracked.lock();
        let stored = self.store.tombstones().table().topics;
        let known = tracked.iter().map(|(topic, _)| topic.clone());
        let expired: Vec<TopicName> = known
            .filter(|topic| !stored.contains_key(&**topic))
            .collect();
        for topic in expired {
            tracked.remove(&topic);
        }
        for (topic, tombstone) in stored {
            if tracked.get(&*topic) != Some(&tombstone) {
                tracked.insert(TopicName::existing(&topic), tombstone);
            }
        }
    }
}

impl Table for Deletions {
    fn name(&self) -> &'static str {
        "deletions"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.tracked.lock().cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.tracked.lock().changes_since(cursor, limits)
    }

    /// Removals are ignored. A master drops a tombstone when its own log has passed it, and this
    /// log may not have.
    fn apply(&self, page: &Page) -> io::Result<()> {
        let changes = Change::<TopicName, Tombstone>::all_in(page)?;
        self.copy(
            changes
                .iter()
                .filter_map(|change| Some((&*change.key, change.value.as_ref()?))),
        )?;
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        Ok(())
    }

    fn forget_topic(&self, topic: &str) {
        (self.forget_elsewhere)(topic);
    }

    /// A cut of the log, or becoming the master, may have moved tombstones back.
    fn on_promotion(&self, _: Promotion) -> io::Result<()> {
        self.mirror_store();
        Ok(())
    }
}
