//! The id by which a producer knows a transaction, and which it sends back with its decision.
//!
//! It is the message's unique key, as from 4.x on, since applications match it with the key of a
//! message that they are asked about. A message without one has its place in the log. Under
//! failover that includes the epoch, since after a cut another message may lie at the same offset.

use retrorocket_message::properties::{self, UNIQUE_KEY};
use retrorocket_message::record::Record;
use retrorocket_message::{Epoch, MessageId};

use crate::role::Term;

const EPOCH_MARK: &str = "epoch-";
/// The ids of unanswered sends are kept in memory. No client's key is longer.
const MAX_KEY_BYTES: usize = 64;

pub(super) fn by_key(properties: &[u8]) -> Option<&str> {
    properties::get_str(properties, UNIQUE_KEY).filter(|key| key.len() <= MAX_KEY_BYTES)
}

pub(super) fn by_place(message: MessageId, term: &Term) -> String {
    match term.elected_epoch_at(message.log_offset) {
        Some(epoch) => format!("{message}-{EPOCH_MARK}{epoch}"),
        None => message.to_string(),
    }
}

pub(crate) fn of(prepared: &Record<'_>, term: &Term) -> String {
    match by_key(prepared.properties) {
        Some(key) => key.into(),
        None => by_place(prepared.id(), term),
    }
}

/// Whether the id is that of a message which a failover has cut, and in whose place this record
/// lies now.
pub(crate) fn is_of_lost_message(id: &str, record: &Record<'_>, term: &Term) -> bool {
    let Some(epoch) = term.elected_epoch_at(record.log_offset()) else {
        return false;
    };
    let is_records_own = properties::get_str(record.properties, UNIQUE_KEY) == Some(id)
        || epoch_of(id) == Some(epoch)
        || id.parse() == Ok(record.id());
    !id.is_empty() && !is_records_own
}

fn epoch_of(id: &str) -> Option<Epoch> {
    let (_, number) = id.rsplit_once(EPOCH_MARK)?;
    number.parse().ok().map(Epoch::new)
}
