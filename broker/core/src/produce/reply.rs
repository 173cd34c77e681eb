//! Keeping a copy of a reply. It is stored by itself, since its answer waits for more than the store.

use retrorocket_store::AppendError;

use super::intake::Intake;
use super::message::{Effort, NewMessage, SendError};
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
        let mut batch = self.store.new_batch();
        let accepted = self.stage(term, settings, reply, effort, None, &mut batch)?;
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
