//! Messages that a consumer could not handle: retried later, or put among the dead letters.

use retrorocket_message::names;
use retrorocket_message::properties::{self, DELAY, ORIGIN_MESSAGE_ID, RETRY_TOPIC, WAIT};
use retrorocket_message::record::Draft;
use retrorocket_remoting::bodies::{GroupConfig, perm};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::SendBack;
use retrorocket_store::Batch;

use crate::settings::FlushType;
use crate::stats::{Counts, Event};
use crate::{Broker, append_refusal};

/// From 3.4.9 on a client states its own limit.
const FIRST_VERSION_WITH_LIMIT: i32 = 121;
const FIRST_RETRY_LEVEL: i32 = 3;

/// How often a message may be retried.
pub(crate) fn limit(group: &GroupConfig, version: i32, clients_limit: Option<i32>) -> i32 {
    clients_limit
        .filter(|limit| *limit >= 0 && version >= FIRST_VERSION_WITH_LIMIT)
        .unwrap_or(group.retry_max_times)
}

impl Broker {
    pub(crate) fn send_back(&self, request: SendBack, version: i32) -> Result<(), Refusal> {
        let (settings, group) = (self.settings(), self.group(&request.group)?);
        let forbid = |what: String| {
            Err(Refusal::new(
                code::NO_PERMISSION,
                format!("the {what} sending message is forbidden"),
            ))
        };
        if !settings.permits(perm::WRITE) {
            return forbid(format!("broker[{}]", settings.client_host.0));
        }
        if group.retry_queue_nums <= 0 {
            return Ok(());
        }
        self.refuse_writes()
            .map_err(|refusal| Refusal::system(refusal.remark))?;
        let topic = self.group_topic(
            &names::retry_topic(&request.group),
            group.retry_queue_nums,
            perm::READ_WRITE,
            request.unit_mode == Some(true),
        )?;
        if topic.perm & perm::WRITE == 0 {
            return forbid(format!("topic[{}]", topic.topic_name));
        }
        let (offset, mut buffer) = (request.log_offset as u64, Vec::new());
        let Some(record) = self
            .store
            .record_at(offset, &mut buffer)
            .map_err(Refusal::system)?
            .filter(|record| record.is_queued())
        else {
            // An error would make the client store the deleted message again by itself.
            let is_deleted = self
                .store
                .any_record_at(offset, &mut buffer)
                .is_ok_and(|it| it.is_some_and(|it| self.store.is_deleted(it.topic, offset)));
            return if is_deleted {
                Ok(())
            } else {
                Err(Refusal::system(format!(
                    "look message by offset failed, {}",
                    request.log_offset
                )))
            };
        };

        let id = record.id().to_string();
        let origin = properties::get(record.properties, RETRY_TOPIC).unwrap_or(record.topic);
        let origin_id =
            properties::get(record.properties, ORIGIN_MESSAGE_ID).unwrap_or(id.as_bytes());
        if self.store.is_deleted(origin, offset) {
            return Ok(());
        }
        let mut changed = Vec::new();
        let changes = [
            (RETRY_TOPIC, Some(origin)),
            (ORIGIN_MESSAGE_ID, Some(origin_id)),
            (WAIT, Some(b"false")),
        ];
        properties::write_changed(&mut changed, record.properties, &changes);
        let draft = Draft {
            topic: topic.topic_name.as_bytes(),
            // A queue that consumers do not read would hide the message.
            queue_id: fastrand::u32(
                ..group.retry_queue_nums.min(topic.read_queue_nums).max(1) as u32,
            ),
            store_host: self.host,
            reconsume_times: record.reconsume_times().saturating_add(1),
            ..record.to_draft()
        };
        let mut batch = Batch::default();
        match request.delay_level {
            level
                if level < 0
                    || record.reconsume_times()
                        >= limit(&group, version, request.max_reconsume_times) =>
            {
                self.stage_dead_letter(&mut batch, &request.group, &draft, &changed)
            }
            0 => self.stage_with_delay(
                &mut batch,
                &draft,
                &changed,
                FIRST_RETRY_LEVEL.saturating_add(record.reconsume_times().max(0)),
            ),
            level => self.stage_with_delay(&mut batch, &draft, &changed, level),
        }?;
        self.store
            .append(&mut batch)
            .map_err(|error| Refusal::system(append_refusal(error).remark))?;
        if settings.flush == FlushType::Sync {
            self.store.sync().map_err(Refusal::system)?;
        }
        let counts = Counts::call(1, batch.byte_length());
        self.stats.lock().count_now(
            Event::SendBack,
            &String::from_utf8_lossy(origin),
            &request.group,
            counts,
        );
        Ok(())
    }

    /// A dead letter is stored at once, whatever delay it last had.
    pub(crate) fn stage_dead_letter(
        &self,
        batch: &mut Batch,
        group: &str,
        draft: &Draft<'_>,
        properties: &[u8],
    ) -> Result<(), Refusal> {
        let topic = self.group_topic(&names::dead_letter_topic(group), 1, perm::WRITE, false)?;
        let mut changed = Vec::new();
        properties::write_changed(&mut changed, properties, &[(DELAY, None)]);
        self.stage_with_delay(
            batch,
            &Draft {
                topic: topic.topic_name.as_bytes(),
                queue_id: 0,
                ..*draft
            },
            &changed,
            0,
        )
    }
}
