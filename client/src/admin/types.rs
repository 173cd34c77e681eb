//! What admin calls take and give. Times are Unix milliseconds.

use std::collections::BTreeMap;

use retrorocket_fastjson as json;
use retrorocket_message::flags::Permission;
use retrorocket_remoting::bodies::{
    self, FilterType, GroupConfig, MessageQueue, TopicConfig, enum_name,
};
use retrorocket_remoting::frame::version_name;

/// Declares public structs with public fields, which serialize with camelCase names and can gain
/// fields in a later release.
macro_rules! plain_data {
    ($(
        $(#[$meta:meta])*
        $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
    )*) => {$(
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
        /// Its configuration by broker name, as far as name servers know it.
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
        /// The broker stores this setting, but it has no effect.
        consume_from_min: bool,
        /// Queues of its retry topic.
        retry_queues: i32,
        /// Retries before a message is a dead letter.
        max_retries: i32,
        /// The id of the server that it should read from.
        broker_id: i64,
        /// The id of the server that it should read from when it is far behind.
        slow_broker_id: i64,
        /// Its consumers on the 5.x SDKs get each queue's messages in order.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        fifo: bool,
    }
    /// What a queue holds.
    QueueStats {
        /// The queue that this is about.
        queue: MessageQueue,
        /// The oldest message's offset.
        min_offset: i64,
        /// The offset that the next message will get.
        max_offset: i64,
        /// When the newest message was stored.
        last_stored_millis: Option<i64>,
    }
    /// A group's progress on one broker.
    Progress {
        /// Its progress in each queue, sorted by queue.
        queues: Vec<QueueProgress>,
        /// Messages a second over the last minute.
        rate: i64,
    }
    /// A group's progress in one queue.
    QueueProgress {
        /// The queue that this is about.
        queue: MessageQueue,
        /// The queue's end.
        max_offset: i64,
        /// The group's offset.
        committed: i64,
        /// How many of the messages after that offset a group that pops is done with.
        done_ahead: i64,
        /// When the last message it consumed was stored.
        last_consumed_millis: Option<i64>,
    }
    /// When a queue's messages were stored.
    TimeSpan {
        /// The queue that this is about.
        queue: MessageQueue,
        /// When the oldest message was stored.
        first_millis: Option<i64>,
        /// When the newest message was stored.
        last_millis: Option<i64>,
        /// When the message that the group will consume next was stored.
        next_millis: Option<i64>,
    }
    /// A connected client.
    Connection {
        /// The id it states.
        client_id: String,
        /// Its socket's address.
        address: String,
        /// The language it states, such as `JAVA`.
        language: String,
        /// The version it states, such as `V3_2_6`.
        version: String,
    }
    /// A group that is online.
    Members {
        /// Its members, one for each connection.
        connections: Vec<Connection>,
        /// Its subscriptions, sorted by topic.
        subscriptions: Vec<Subscription>,
        /// `CONSUME_PASSIVELY` for push consumers, `CONSUME_ACTIVELY` for pull consumers.
        consume_type: String,
        /// `CLUSTERING` or `BROADCASTING`.
        model: String,
        /// Where it starts without an offset, such as `CONSUME_FROM_LAST_OFFSET`.
        start: String,
    }
    /// What is wanted from a topic.
    Subscription {
        /// The topic that is subscribed to.
        topic: String,
        /// Tags, an SQL92 expression, or a filter class's name.
        expression: String,
        /// It is a filter class.
        is_class: bool,
        /// It is an SQL92 expression.
        is_sql: bool,
    }
    /// What a consumer says of itself.
    ConsumerReport {
        /// Its settings.
        properties: BTreeMap<String, String>,
        /// Its subscriptions, sorted by topic.
        subscriptions: Vec<Subscription>,
        /// The queues it reads.
        queues: Vec<QueueReport>,
        /// Its rates by topic, then under the original's names, such as `consumeOKTPS`.
        rates: BTreeMap<String, BTreeMap<String, f64>>,
        /// Its threads' stacks, if they were asked for.
        stacks: Option<String>,
    }
    /// A consumer's state in one queue.
    QueueReport {
        /// The queue that this is about.
        queue: MessageQueue,
        /// The state under the original's names, such as `commitOffset`. True is 1.
        figures: BTreeMap<String, i64>,
    }
    /// How a consumer handled a message that it was handed directly.
    DirectResult {
        /// The consumer's verdict, such as `CR_SUCCESS`.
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
        /// How much the counter grew.
        sum: i64,
        /// Its growth per second.
        per_second: f64,
        /// Its growth per request.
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
    /// Every topic.
    All,
    /// The topics of a cluster.
    Cluster(&'a str),
    /// The topics that brokers make by themselves.
    System,
    /// Unit topics.
    Unit,
    /// Topics with a unit subscriber.
    UnitSubscribed,
    /// Topics with a unit subscriber that are not unit topics.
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

    pub(super) fn from_wire(data: bodies::BrokerData) -> Self {
        Self {
            name: data.broker_name,
            cluster: data.cluster,
            addresses: data.broker_addrs,
        }
    }
}

impl Topic {
    /// A topic that is readable and writable, with this many queues.
    pub fn new(name: &str, queues: i32) -> Self {
        Self::from_wire(TopicConfig::new(name, queues, Permission::READ_WRITE))
    }

    pub(super) fn from_wire(config: TopicConfig) -> Self {
        Self {
            name: config.topic_name,
            read_queues: config.read_queue_nums,
            write_queues: config.write_queue_nums,
            perm: config.perm.bits(),
            unit_flags: config.topic_sys_flag.bits(),
            order: config.order,
            multi_tag: config.topic_filter_type == FilterType::MultiTag,
        }
    }
}

impl Group {
    /// A group as a broker would create it by itself.
    pub fn new(name: &str) -> Self {
        Self::from_wire(GroupConfig::new(name))
    }

    pub(super) fn from_wire(config: GroupConfig) -> Self {
        Self {
            name: config.group_name,
            consume: config.consume_enable,
            broadcast: config.consume_broadcast_enable,
            consume_from_min: config.consume_from_min_enable,
            retry_queues: config.retry_queue_nums,
            max_retries: config.retry_max_times,
            broker_id: config.broker_id,
            slow_broker_id: config.which_broker_when_consume_slowly,
            fifo: config.consume_message_orderly,
        }
    }

    pub(super) fn to_wire(&self) -> GroupConfig {
        GroupConfig {
            group_name: self.name.clone(),
            consume_enable: self.consume,
            consume_broadcast_enable: self.broadcast,
            consume_from_min_enable: self.consume_from_min,
            retry_queue_nums: self.retry_queues,
            retry_max_times: self.max_retries,
            broker_id: self.broker_id,
            which_broker_when_consume_slowly: self.slow_broker_id,
            consume_message_orderly: self.fifo,
        }
    }
}

impl Connection {
    pub(super) fn from_wire(connection: bodies::Connection) -> Self {
        Self {
            client_id: connection.client_id,
            address: connection.client_addr,
            language: enum_name(connection.language),
            version: version_name(connection.version),
        }
    }
}

impl Subscription {
    fn from_wire(subscription: bodies::Subscription) -> Self {
        Self {
            is_sql: subscription.is_sql(),
            topic: subscription.topic,
            expression: subscription.sub_string,
            is_class: subscription.class_filter_mode,
        }
    }

    pub(super) fn sorted_from_wire(
        subscriptions: impl IntoIterator<Item = bodies::Subscription>,
    ) -> Vec<Self> {
        let mut sorted: Vec<Self> = subscriptions.into_iter().map(Self::from_wire).collect();
        sorted.sort_by(|left, right| left.topic.cmp(&right.topic));
        sorted
    }
}

impl ConsumerReport {
    pub(super) fn from_wire(info: bodies::RunningInfo) -> Self {
        let mut queues = Vec::new();
        for (queue, state) in info.mq_table {
            let figures = fields_by_wire_name(&state, parse_integer_or_boolean);
            queues.push(QueueReport { queue, figures });
        }
        let mut rates = BTreeMap::new();
        for (topic, status) in info.status_table {
            rates.insert(topic, fields_by_wire_name(&status, parse_rate));
        }
        Self {
            properties: info.properties,
            subscriptions: Subscription::sorted_from_wire(info.subscription_set),
            queues,
            rates,
            stacks: info.jstack,
        }
    }
}

/// The fields of a flat body. Only its serialization knows their wire names, so the body is
/// serialized and read back as a map.
fn fields_by_wire_name<T>(
    body: &impl serde::Serialize,
    parse: fn(&str) -> T,
) -> BTreeMap<String, T> {
    let fields: BTreeMap<String, String> =
        json::from_slice(&json::to_vec(body)).unwrap_or_default();
    fields
        .into_iter()
        .map(|(name, text)| (name, parse(&text)))
        .collect()
}

fn parse_integer_or_boolean(text: &str) -> i64 {
    match text {
        "true" => 1,
        _ => text.parse().unwrap_or(0),
    }
}

fn parse_rate(text: &str) -> f64 {
    text.parse().unwrap_or(0.0)
}

/// Brokers send 0 or -1 for a time that they do not know.
pub(super) fn known_time(millis: i64) -> Option<i64> {
    (millis > 0).then_some(millis)
}
