//! Deciding transactions. A prepared message enters no queue, and its commit is a copy that does.
//! The first decision wins.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::flags::TransactionState;
use retrorocket_message::properties::{self, DELAY, KEYS, PRODUCER_GROUP};
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::{LogOffset, MessageId, QueueOffset, UnixMillis};
use retrorocket_service::tasks::blocking;
use retrorocket_store::{AppendError, Store};

use crate::produce::{Appender, IllegalMessage, transaction_id};
use crate::role::Term;
use crate::stats::Stats;

const MAX_LISTED: usize = 2000;
/// A listed property is cut to this length, which bounds the list.
const MAX_LISTED_CHARS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Commit,
    RollBack,
}

/// What a producer says about the message that it decides. A wrong claim decides nothing.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub producer_group: &'a str,
    pub topic: Option<&'a str>,
    pub queue_offset: Option<QueueOffset>,
    /// The id in the message's receipt, if the producer has kept that.
    pub transaction_id: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error("the prepared message was lost in a failover")]
    Lost,
    #[error("no prepared message starts at that log offset")]
    NotPrepared,
    #[error("the message belongs to another producer group")]
    OtherGroup,
    #[error("the message has another queue offset")]
    OtherQueueOffset,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Illegal(#[from] IllegalMessage),
    #[error(transparent)]
    Append(#[from] AppendError),
}

pub struct OpenTransaction {
    pub id: MessageId,
    pub topic: String,
    pub producer_group: String,
    pub keys: String,
    pub store_time: UnixMillis,
}

pub struct Transactions {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) stats: Arc<Stats>,
}

impl Transactions {
    /// Takes a producer's decision. A recent message is decided without waiting for the disk.
    pub fn decide_for_producer(
        &self,
        term: &Term,
        log_offset: LogOffset,
        decision: Decision,
        claim: Claim<'_>,
    ) -> Result<(), DecideError> {
        let decide = || self.decide(term, log_offset, decision, Some(claim));
        let in_memory_from = self
            .store
            .log()
            .cached_from()
            .max(self.store.transactions().known_from());
        if log_offset >= in_memory_from {
            decide()
        } else {
            blocking(decide)
        }
    }

    /// Takes an operator's decision, and returns once that is on disk.
    pub fn decide_for_operator(
        &self,
        term: &Term,
        log_offset: LogOffset,
        decision: Decision,
    ) -> Result<(), DecideError> {
        self.decide(term, log_offset, decision, None)?;
        Ok(self.store.sync()?)
    }

    fn decide(
        &self,
        term: &Term,
        log_offset: LogOffset,
        decision: Decision,
        claim: Option<Claim<'_>>,
    ) -> Result<(), DecideError> {
        let mut batch = self.store.new_batch();
        let mut buffer = Vec::new();
        let record = self.store.record_at(log_offset, &mut buffer)?;
        let prepared = record
            .filter(Record::is_prepared)
            .ok_or(DecideError::NotPrepared)?;
        if let Some(claim) = claim {
            check_claim(&prepared, claim, term)?;
        }
        if log_offset < self.store.transactions().known_from() {
            self.store.search_transactions(log_offset)?;
        }

        let (state, body) = match decision {
            Decision::Commit => (TransactionState::Committed, prepared.body),
            Decision::RollBack => (TransactionState::RolledBack, &[][..]),
        };
        let draft = Draft {
            sys_flag: prepared.sys_flag().with_transaction_state(state),
            prepared_offset: log_offset,
            body,
            ..prepared.to_draft()
        };
        // Writing properties again can add a final separator, for which the longest have no room.
        let undelayed = properties::without(prepared.properties, &[DELAY]);
        let properties = if undelayed.len() < prepared.properties.len() {
            &undelayed
        } else {
            prepared.properties
        };
        self.appender.stage(&mut batch, &draft, properties)?;
        self.appender.append(term, &mut batch)?;
        if decision == Decision::Commit {
            self.stats
                .count_put(&prepared.topic_name(), prepared.bytes().len());
        }
        Ok(())
    }

    /// Reads the whole log for transactions that a Java broker left open, so that they are listed
    /// too.
    pub fn search_inherited(&self) -> io::Result<()> {
        self.store.search_transactions(LogOffset::ZERO)
    }

    /// How long the oldest undecided transaction has been open, or zero if none can be read.
    pub fn oldest_age(&self) -> Duration {
        let mut buffer = Vec::new();
        let prepared_at = |log_offset| {
            let record = self.store.record_at(log_offset, &mut buffer).ok()??;
            Some(record.store_time())
        };
        let from = self.store.log().start();
        let oldest = self.store.transactions().open(from, 1).pop();
        let now = self.store.config().clock.wall_time();
        now.duration_since(oldest.and_then(prepared_at).unwrap_or(now))
    }

    /// The oldest undecided transactions.
    pub fn list_open(&self) -> io::Result<Vec<OpenTransaction>> {
        let mut listed = Vec::new();
        let mut buffer = Vec::new();
        for log_offset in self.store.transactions().open(LogOffset::ZERO, MAX_LISTED) {
            let Some(record) = self.store.record_at(log_offset, &mut buffer)? else {
                self.store.transactions().forget(log_offset);
                continue;
            };
            let property = |name: &[u8]| {
                let value = properties::get_str(record.properties, name).unwrap_or_default();
                value.chars().take(MAX_LISTED_CHARS).collect()
            };
            listed.push(OpenTransaction {
                id: MessageId {
                    host: self.appender.host,
                    log_offset,
                },
                topic: record.topic_name().into(),
                producer_group: property(PRODUCER_GROUP),
                keys: property(KEYS),
                store_time: record.store_time(),
            });
        }
        Ok(listed)
    }
}

fn check_claim(prepared: &Record<'_>, claim: Claim<'_>, term: &Term) -> Result<(), DecideError> {
    if let Some(id) = claim.transaction_id
        && transaction_id::is_of_lost_message(id, prepared, term)
    {
        return Err(DecideError::Lost);
    }
    if properties::get_str(prepared.properties, PRODUCER_GROUP).unwrap_or_default()
        != claim.producer_group
    {
        return Err(DecideError::OtherGroup);
    }
    if claim
        .topic
        .is_some_and(|topic| topic.as_bytes() != prepared.topic)
    {
        return Err(DecideError::NotPrepared);
    }
    if Some(prepared.queue_offset()) != claim.queue_offset {
        return Err(DecideError::OtherQueueOffset);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Promotion;
    use crate::testing::{GROUP, TOPIC, TestCore};

    const CLAIM: Claim<'_> = Claim {
        producer_group: GROUP,
        topic: None,
        queue_offset: Some(QueueOffset::ZERO),
        transaction_id: None,
    };

    #[test]
    fn the_first_decision_wins() {
        let core = TestCore::master("");
        let prepared = core.prepare("paid").log_offset;
        let decide = |decision| {
            core.transactions
                .decide_for_producer(&core.term(), prepared, decision, CLAIM)
        };
        assert!(core.bodies(TOPIC).is_empty());
        decide(Decision::Commit).unwrap();
        assert!(matches!(
            decide(Decision::Commit),
            Err(DecideError::Append(AppendError::Decided))
        ));
        assert_eq!(core.bodies(TOPIC), ["paid"]);
    }

    #[test]
    fn another_group_decides_nothing() {
        let core = TestCore::master("");
        let prepared = core.prepare("paid").log_offset;
        let claim = Claim {
            producer_group: "other",
            ..CLAIM
        };
        let refusal =
            core.transactions
                .decide_for_producer(&core.term(), prepared, Decision::Commit, claim);
        assert!(matches!(refusal, Err(DecideError::OtherGroup)));
        assert_eq!(core.transactions.list_open().unwrap().len(), 1);
    }

    #[test]
    fn a_receipt_from_another_epoch_does_not_decide_what_lies_at_its_offset_now() {
        let core = TestCore::follower("");
        core.elect(Promotion::Election);
        let receipt = core.prepare("paid");
        let decide = |transaction_id| {
            let claim = Claim {
                transaction_id,
                ..CLAIM
            };
            core.transactions.decide_for_producer(
                &core.term(),
                receipt.log_offset,
                Decision::Commit,
                claim,
            )
        };
        assert!(matches!(decide(Some("epoch-0")), Err(DecideError::Lost)));
        assert!(matches!(
            decide(Some("ANOTHER-KEY")),
            Err(DecideError::Lost)
        ));
        decide(receipt.transaction_id.as_deref()).unwrap();
    }

    #[test]
    fn each_transaction_of_an_epoch_has_an_id_of_its_own() {
        let core = TestCore::follower("");
        core.elect(Promotion::Election);
        let first = core.prepare("same").transaction_id.unwrap();
        assert_ne!(first, core.prepare("same").transaction_id.unwrap());
    }
}
