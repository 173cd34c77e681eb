//! What admin calls take and give. Times are Unix milliseconds.

use std::collections::BTreeMap;

use retrorocket_remoting::bodies::{self, FilterType, GroupConfig, TopicConfig, enum_name, perm};
use retrorocket_remoting::frame::version_name;

use crate::MessageQueue;

macro_rules! plain_data {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }
    )*};
}

plain_data! {
    /// A master and its slaves.
    Broker {
        /// The name they share.
        name: String,
        /// Their cluster, where the reply tells.
        cluster: Option<String>,
        /// Addresses by id. The master's is 0.
        addresses: BTreeMap<i64, String>,
    }
    /// Where a topic is.
    Route {
        /// Its brokers, sorted by name.
        brokers: Vec<Broker>,
        /// By broker name, as far as name servers know it.
        topics: BTreeMap<String, Topic>,
        /// Filter servers by broker address.
        filter_servers: BTreeMap<String, Vec<String>>,
        /// For an order topic, its fixed queues, as `broker-a:4;broker-b:4`.
        order: Option<String>,
    }
    /// A topic's configuration on one broker. Start from [`Topic::new`].
    Topic {
        /// Its name.
        name: String,
        /// Queues that consumers read.
        read_queues: i32,
        /// Queues that producers write.
        write_queues: i32,
        /// The sum of 4 for read, 2 for write and 1 for "may serve as a template".
        perm: i32,
        /// The sum of 1 for a unit topic and 2 for "has a unit subscriber".
        unit_flags: i32,
        /// It is an order topic.
        order: bool,
        /// Its filter type is `MULTI_TAG`.
        multi_tag: bool,
    }
    /// A consumer group's configuration on one broker. Start from [`Group::new`].
    Group {
        /// Its name.
        name: String,
        /// It may consume.
        consume: bool,
        /// It may broadcast.
        broadcast: bool,
        /// Stored, with no effect.
        consume_from_min: bool,
        /// Queues of its retry topic.
        retry_queues: i32,
        /// Retries before a message is a dead letter.
        max_retries: i32,
        /// The id of the server that it should read from.
        broker_id: i64,
        /// The same, for when it is far behind.
        slow_broker_id: i64,
    }
    /// What a queue holds.
    QueueStats {
        /// Which.
        queue: MessageQueue,
        /// The oldest message's offset.
        min_offset: i64,
        /// The next message's.
        max_offset: i64,
        /// When the newest was stored.
        last_stored_millis: Option<i64>,
    }
    /// A group's progress on one broker.
    Progress {
        /// Sorted by queue.
        queues: Vec<QueueProgress>,
        /// Messages a second over the last minute.
        rate: i64,
    }
    /// A group's progress in one queue.
    QueueProgress {
        /// Which.
        queue: MessageQueue,
        /// The queue's end.
        max_offset: i64,
        /// The group's offset.
        committed: i64,
        /// When the last message it consumed was stored.
        last_consumed_millis: Option<i64>,
    }
    /// When a queue's messages were stored.
    TimeSpan {
        /// Which.
        queue: MessageQueue,
        /// The oldest.
        first_millis: Option<i64>,
        /// The newest.
        last_millis: Option<i64>,
        /// The next that the group will consume.
        next_millis: Option<i64>,
    }
    /// A connected client.
    Connection {
        /// The id it states.
        client_id: String,
        /// Its socket's address.
        address: String,
        /// Such as `JAVA`.
        language: String,
        /// Such as `V3_2_6`.
        version: String,
    }
    /// A group that is online.
    Members {
        /// One for each connection.
        connections: Vec<Connection>,
        /// Sorted by topic.
        subscriptions: Vec<Subscription>,
        /// `CONSUME_PASSIVELY` for push consumers, `CONSUME_ACTIVELY` for pull consumers.
        consume_type: String,
        /// `CLUSTERING` or `BROADCASTING`.
        model: String,
        /// Such as `CONSUME_FROM_LAST_OFFSET`.
        start: String,
    }
    /// What is wanted from a topic.
    Subscription {
        /// Which.
        topic: String,
        /// Tags, or a filter class's name.
        expression: String,
        /// It is a filter class.
        is_class: bool,
    }
    /// What a consumer says of itself.
    ConsumerReport {
        /// Its settings.
        properties: BTreeMap<String, String>,
        /// Sorted by topic.
        subscriptions: Vec<Subscription>,
        /// The queues it reads.
        queues: Vec<QueueReport>,
        /// By topic, then under the original's names, such as `consumeOKTPS`.
        rates: BTreeMap<String, BTreeMap<String, f64>>,
        /// Its threads' stacks, if they were asked for.
        stacks: Option<String>,
    }
    /// A consumer's state in one queue.
    QueueReport {
        /// Which.
        queue: MessageQueue,
        /// Under the original's names, such as `commitOffset`. True is 1.
        figures: BTreeMap<String, i64>,
    }
    /// How a consumer handled a message that it was handed directly.
    DirectResult {
        /// Such as `CR_SUCCESS`.
        result: String,
        /// It is an orderly consumer.
        is_orderly: bool,
        /// It would have committed by itself.
        auto_commit: bool,
        /// The text of an exception.
        remark: Option<String>,
        /// How long it took.
        spent_millis: i64,
    }
    /// A counter over a window of time.
    Window {
        /// Its growth.
        sum: i64,
        /// Per second.
        per_second: f64,
        /// Per request.
        per_call: f64,
    }
    /// A prepared message that is neither committed nor rolled back.
    OpenTransaction {
        /// The id to settle it by.
        message_id: String,
        /// Its topic.
        topic: String,
        /// Its producer's group.
        producer_group: String,
        /// Its keys, joined by spaces.
        keys: String,
        /// When it was prepared.
        stored_millis: i64,
    }
}

/// Which topics to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TopicSelection<'a> {
    /// Every one.
    All,
    /// Those of a cluster.
    Cluster(&'a str),
    /// The ones that brokers make by themselves.
    System,
    /// Unit topics.
    Unit,
    /// Those with a unit subscriber.
    UnitSubscribed,
    /// Those with a unit subscriber that are not unit topics.
    UnitSubscribedPlain,
}

impl Broker {
    /// The master's address, if it is registered.
    pub fn master(&self) -> Option<&str> {
        self.addresses.get(&bodies::MASTER_ID).map(String::as_str)
    }

    /// The master's address, or else a slave's.
    pub fn any(&self) -> Option<&str> {
        self.master()
            .or_else(|| self.addresses.values().next().map(String::as_str))
    }

    pub(super) fn of(data: bodies::BrokerData) -> Self {
        Self {
            name: data.broker_name,
            cluster: data.cluster,
            addresses: data.broker_addrs,
        }
    }
}

impl Topic {
    /// Readable and writable, with this many queues.
    pub fn new(name: &str, queues: i32) -> Self {
        Self::of(TopicConfig::new(name, queues, perm::READ_WRITE))
    }

    pub(super) fn of(config: TopicConfig) -> Self {
        Self {
            name: config.topic_name,
            read_queues: config.read_queue_nums,
            write_queues: config.write_queue_nums,
            perm: config.perm,
            unit_flags: config.topic_sys_flag,
            order: config.order,
            multi_tag: config.topic_filter_type == FilterType::MultiTag,
        }
    }
}

impl Group {
    /// As a broker would create it by itself.
    pub fn new(name: &str) -> Self {
        Self::of(GroupConfig::new(name))
    }

    pub(super) fn of(config: GroupConfig) -> Self {
        Self {
            name: config.group_name,
            consume: config.consume_enable,
            broadcast: config.consume_broadcast_enable,
            consume_from_min: config.consume_from_min_enable,
            retry_queues: config.retry_queue_nums,
            max_retries: config.retry_max_times,
            broker_id: config.broker_id,
            slow_broker_id: config.which_broker_when_consume_slowly,
        }
    }

    pub(super) fn to_config(&self) -> GroupConfig {
        GroupConfig {
            group_name: self.name.clone(),
            consume_enable: self.consume,
            consume_broadcast_enable: self.broadcast,
            consume_from_min_enable: self.consume_from_min,
            retry_queue_nums: self.retry_queues,
            retry_max_times: self.max_retries,
            broker_id: self.broker_id,
            which_broker_when_consume_slowly: self.slow_broker_id,
        }
    }
}

impl Connection {
    pub(super) fn all(connections: Vec<bodies::Connection>) -> Vec<Self> {
        let convert = |it: bodies::Connection| Self {
            client_id: it.client_id,
            address: it.client_addr,
            language: enum_name(it.language),
            version: version_name(it.version),
        };
        connections.into_iter().map(convert).collect()
    }
}

impl Subscription {
    pub(super) fn all(subscriptions: impl IntoIterator<Item = bodies::Subscription>) -> Vec<Self> {
        let mut all: Vec<_> = subscriptions
            .into_iter()
            .map(|it| Self {
                topic: it.topic,
                expression: it.sub_string,
                is_class: it.class_filter_mode,
            })
            .collect();
        all.sort_by(|a, b| a.topic.cmp(&b.topic));
        all
    }
}

impl ConsumerReport {
    pub(super) fn of(info: bodies::RunningInfo) -> Self {
        /// A flat body's fields under their wire names.
        fn figures<T>(
            body: &impl serde::Serialize,
            convert: impl Fn(&str) -> T,
        ) -> BTreeMap<String, T> {
            use retrorocket_fastjson::{from_slice, to_vec};
            let fields: BTreeMap<String, String> = from_slice(&to_vec(body)).unwrap_or_default();
            fields
                .into_iter()
                .map(|(name, text)| (name, convert(&text)))
                .collect()
        }
        let whole = |text: &str| text.parse().unwrap_or(i64::from(text == "true"));
        Self {
            properties: info.properties,
            subscriptions: Subscription::all(info.subscription_set),
            queues: info
                .mq_table
                .into_iter()
                .map(|(queue, state)| QueueReport {
                    queue,
                    figures: figures(&state, whole),
                })
                .collect(),
            rates: info
                .status_table
                .into_iter()
                .map(|(topic, rates)| (topic, figures(&rates, |text| text.parse().unwrap_or(0.0))))
                .collect(),
            stacks: info.jstack,
        }
    }
}
