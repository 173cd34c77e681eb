//! Giving a group its first offsets in a topic.

use std::sync::Arc;

use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::tasks::on_thread;

use super::Pops;
use super::request::{Pop, PopError, PopStart};
use crate::consume::first_if_young;
use crate::role::{Durability, Written};
use crate::table::Table;

impl Pops {
    /// The offsets are safe before a message is handed out. A group that lost them would start anew at
    /// a later place, and skip what it had not acknowledged.
    pub(super) async fn place_group(self: &Arc<Self>, pop: &Arc<Pop>) -> Result<(), PopError> {
        let _turn = self.starting.lock().await;
        let admission = self.role.admit();
        let role = self.role.get();
        let term = role.term().ok_or(PopError::NotMaster)?;
        let key = (pop.topic.clone(), pop.group.clone());
        self.being_placed.lock().insert(key.clone());
        let pops = self.clone();
        let pop = pop.clone();
        on_thread(move || pops.save_first_offsets(&pop)).await?;
        let wait = term.begin_wait(Written::Tables, &self.settings.get());
        if let Some(wait) = wait
            && !matches!(
                term.finish_wait(wait).await,
                Durability::Confirmed | Durability::SingleCopy
            )
        {
            return Err(PopError::Unconfirmed);
        }
        self.being_placed.lock().remove(&key);
        drop(admission);
        Ok(())
    }

    pub(super) fn is_being_placed(&self, pop: &Pop) -> bool {
        let groups = self.being_placed.lock();
        !groups.is_empty() && groups.contains(&(pop.topic.clone(), pop.group.clone()))
    }

    fn save_first_offsets(&self, pop: &Pop) -> Result<(), PopError> {
        let topic = self.reader.permitted_topic(&pop.group, &pop.topic)?;
        // All that a queue holds which was added later is new to the group.
        let is_new = self.offsets.of_group(&pop.topic, &pop.group).is_empty();
        let start = if is_new { pop.start } else { PopStart::First };
        for queue_id in QueueId::up_to(topic.read_queue_nums) {
            if self.offsets.get(&pop.topic, &pop.group, queue_id).is_none() {
                let first = self.first_offset(&pop.topic, queue_id, start);
                self.offsets
                    .set(&pop.topic, &pop.group, queue_id, Some(first))?;
            }
        }
        Ok(self.offsets.save()?)
    }

    fn first_offset(&self, topic: &str, queue_id: QueueId, start: PopStart) -> QueueOffset {
        let range = self.store.queues().range(topic, queue_id);
        match start {
            PopStart::First => range.start,
            PopStart::FirstIfYoung => {
                let settings = self.settings.get();
                let first = first_if_young(&self.store, &settings, topic, queue_id);
                first.unwrap_or(range.end)
            }
        }
    }
}
