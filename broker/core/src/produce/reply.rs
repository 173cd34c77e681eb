//! Keeping a copy of a reply. It is stored by itself, since its answer waits for more than the store.

use retrorocket_message::flags::TransactionState;
use retrorocket_store::AppendError;

use super::intake::Intake;
use super::message::{Effort, IllegalMessage, NewMessage, SendError};
use super::options::SendOptions;
use super::sends::Receipt;
use crate::role::Term;
use crate::settings::BrokerSettings;

/// There is no receipt if replies are not stored.
pub type StoredReply = Result<Option<Receipt>, AppendError>;

impl Intake {
    /// Checks a reply as any other send, even if it is then not stored.
    pub fn take_reply(
        &self,
        term: &Term,
        settings: &BrokerSettings,
        reply: &NewMessage<'_>,
        effort: Effort,
    ) -> Result<StoredReply, SendError> {
        // Every account may reply, so a reply must leave nothing that the broker has to look after.
        let options = SendOptions::parse(reply.properties)?;
        let is_prepared = reply.sys_flag.transaction_state() == TransactionState::Prepared;
        if is_prepared || options.delay_level.is_some() || options.time.is_some() {
            return Err(IllegalMessage::NotForReply.into());
        }
        let mut batch = self.store.new_batch();
        let accepted = self.stage(term, settings, reply, effort, None, &mut batch)?;
        self.charge_quota(reply.topic, batch.len(), batch.byte_length(), false)?;
        if !settings.stores_replies {
            return Ok(Ok(None));
        }
        Ok(self.appender.append(term, &mut batch).map(|_| {
            self.stats.count_put(reply.topic, batch.byte_length());
            Some(Receipt {
                queue_id: accepted.queue_id,
                queue_offset: batch.placed(0).queue_offset,
                log_offset: batch.placed(0).log_offset,
                later_log_offsets: Vec::new(),
                transaction_id: None,
                recall_handle: None,
            })
        }))
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_message::flags::RecordFlags;

    use super::*;
    use crate::testing::{TOPIC, TestCore, message, messages_a_second};

    fn take(core: &TestCore, reply: &NewMessage<'_>) -> Result<StoredReply, SendError> {
        let settings = core.settings.get();
        core.intake
            .take_reply(&core.term(), &settings, reply, Effort::Short)
    }

    #[test]
    fn a_reply_cannot_wait_in_the_store() {
        let core = TestCore::master("");
        let plain = RecordFlags::empty();
        let prepared = plain.with_transaction_state(TransactionState::Prepared);
        for (properties, sys_flag) in [
            ("TIMER_DELAY_SEC\x011", plain),
            ("DELAY\x011", plain),
            ("PGROUP\x01group", prepared),
        ] {
            let reply = NewMessage {
                properties: properties.as_bytes(),
                sys_flag,
                ..message(b"reply")
            };
            assert!(matches!(
                take(&core, &reply),
                Err(SendError::Illegal(IllegalMessage::NotForReply))
            ));
        }
    }

    #[test]
    fn a_reply_counts_against_its_topics_quota() {
        let core = TestCore::master("");
        core.send("first").unwrap();
        let quota = Some(messages_a_second(1));
        core.admin.topics.set_quota(TOPIC, quota).unwrap();
        let refusal = (0..10).find_map(|_| take(&core, &message(b"reply")).err());
        assert!(matches!(refusal, Some(SendError::OverQuota { .. })));
    }
}
