//! Admin calls about single messages: finding them, delivering them again, and ending their
//! transactions. A call that takes a message id is on [`Admin`], since the id names the broker.

use retrorocket_fastjson::Text;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::later_form;
use retrorocket_message::names::{self, TEMPLATE_TOPIC};
use retrorocket_message::properties;
use retrorocket_remoting::bodies::WaitingTimers;
use retrorocket_remoting::requests::{
    ConsumeDirectly, DecideTransaction, FindByKey, ListOpenTransactions, ListTimers, SendMessage,
    ViewMessage, WAITING_TIMERS,
};
use retrorocket_remoting::{bodies, code};

use super::broker::BrokerAdmin;
use super::cluster::Admin;
use super::types::{DirectResult, OpenTransaction};
use crate::decode::{self, UNKNOWN_BROKER};
use crate::error::{Error, ErrorKind, none_on_code};
use crate::received::Received;

const MAX_MESSAGES_PER_KEY: i32 = 64;

/// Where a message id says that its message is stored.
struct Location {
    broker: BrokerAdmin,
    log_offset: i64,
}

impl Admin {
    /// The message with an id, from the broker whose address is in the id.
    pub async fn message(&self, id: &str) -> Result<Received, Error> {
        let Location { broker, log_offset } = self.locate(id)?;
        let reply = broker.call(ViewMessage { log_offset }).await?;
        let message = broker.decode_messages(reply)?.pop();
        message.ok_or_else(|| Error::new(ErrorKind::Corrupt, "the reply is empty"))
    }

    /// Has one member of a group handle a message once. Offsets are untouched.
    pub async fn consume_directly(
        &self,
        id: &str,
        group: &str,
        client_id: &str,
    ) -> Result<DirectResult, Error> {
        let broker = self.locate(id)?.broker;
        let request = ConsumeDirectly {
            group: group.into(),
            client_id: client_id.into(),
            message_id: id.into(),
            ..ConsumeDirectly::default()
        };
        let answer: bodies::DirectResult = broker.call_consumer(request).await?;
        Ok(DirectResult {
            result: answer.consume_result,
            is_orderly: answer.order,
            auto_commit: answer.auto_commit,
            remark: answer.remark,
            spent_millis: answer.spent_time_mills,
        })
    }

    /// Commits or rolls back an open transaction. Only Retrorocket brokers can.
    pub async fn settle_transaction(&self, id: &str, commit: bool) -> Result<(), Error> {
        let Location { broker, log_offset } = self.locate(id)?;
        broker.require_retrorocket().await?;
        let request = DecideTransaction { log_offset, commit };
        broker.call_with_log_scan(request).await
    }

    fn locate(&self, id: &str) -> Result<Location, Error> {
        let (host, log_offset) = later_form::split_id(id).map_err(Error::invalid)?;
        Ok(Location {
            broker: self.at(&host.to_string()),
            log_offset: log_offset.to_wire(),
        })
    }
}

impl BrokerAdmin {
    /// The newest messages with a key, up to 64, oldest first.
    pub async fn find_by_key(&self, topic: &str, key: &str) -> Result<Vec<Received>, Error> {
        let request = FindByKey {
            topic: topic.into(),
            key: key.into(),
            max_messages: MAX_MESSAGES_PER_KEY,
            begin_time: 0,
            end_time: i64::MAX,
        };
        let found = none_on_code(self.call(request).await, code::QUERY_NOT_FOUND)?;
        let mut messages = self.decode_messages(found.unwrap_or_default().body)?;
        // A Java broker compares only hashes, so it may find messages of other topics and keys.
        messages
            .retain(|message| message.record().topic == topic.as_bytes() && has_key(message, key));
        Ok(messages)
    }

    /// Puts a dead letter into its group's retry queue, with its retries counted afresh. No other
    /// group gets it.
    pub async fn resend_dead_letter(&self, group: &str, message: &Received) -> Result<(), Error> {
        let record = message.record();
        let undelayed = properties::without(record.properties, &[properties::DELAY]);
        let new_properties = properties::with(&undelayed, &[(properties::WAIT, b"true")]);
        let request = SendMessage {
            producer_group: Some(Text::plain(group.as_bytes())),
            topic: names::retry_topic(group).into(),
            template_topic: Some(Text::plain(TEMPLATE_TOPIC.as_bytes())),
            template_queues: 1.into(),
            sys_flag: (record.sys_flag() & RecordFlags::COMPRESSED).bits(),
            born_time: record.born_time().get(),
            flag: record.flag(),
            properties: Some(Text::plain(&new_properties)),
            reconsume_times: 0.into(),
            unit_mode: Some(false),
            body: record.body,
            ..SendMessage::default()
        };
        self.call(request).await?;
        Ok(())
    }

    /// This is for the command line. A server that knows no timers has none, and a Java one would never
    /// answer the request.
    #[doc(hidden)]
    pub async fn waiting_timers(&self) -> Result<WaitingTimers, Error> {
        let status = self.status().await?;
        if status.get(WAITING_TIMERS).is_none_or(|count| count == "0") {
            return Ok(WaitingTimers::default());
        }
        self.call(ListTimers {}).await
    }

    /// The oldest 2000 open transactions. With `inherited` the log is first read for those that a
    /// Java broker left, which takes a while the first time. Only Retrorocket brokers can.
    pub async fn open_transactions(&self, inherited: bool) -> Result<Vec<OpenTransaction>, Error> {
        self.require_retrorocket().await?;
        let request = ListOpenTransactions { inherited };
        let reply = self.call_with_log_scan(request).await?;
        let mut transactions = Vec::new();
        for transaction in reply.transactions {
            transactions.push(OpenTransaction {
                message_id: transaction.message_id,
                topic: transaction.topic,
                producer_group: transaction.producer_group,
                keys: transaction.keys,
                stored_millis: transaction.store_time,
            });
        }
        Ok(transactions)
    }

    fn decode_messages(&self, reply: Vec<u8>) -> Result<Vec<Received>, Error> {
        decode::all_intact(&self.connections.project, UNKNOWN_BROKER, reply)
    }
}

/// Newer Java producers give each message a unique key, which brokers index like its other keys.
fn has_key(message: &Received, wanted: &str) -> bool {
    message.keys().any(|key| key == wanted) || message.property("UNIQ_KEY") == Some(wanted)
}
