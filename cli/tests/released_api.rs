//! The Rust API as it was released. This file compiles only while every released function, field,
//! variant and trait implementation is there with its types, so programs that were written against
//! a release still compile. Lines are added here with each release, and are never changed.
#![allow(
    dead_code,
    reason = "the compiler makes the check, and nothing has to run"
)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::net::SocketAddrV4;
use std::ops::{Deref, Range};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures_util::Stream;
use retrorocket::Embedded;
use retrorocket_client::admin::*;
use retrorocket_client::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Calls each function with arguments of the listed types, and expects the listed result.
macro_rules! functions {
    ($owner:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        const _: () = {$(
            fn $name($($argument: $type),*) -> $result {
                <$owner>::$name($($argument),*)
            }
        )*};
    };
}

/// Does the same for async functions, whose futures must also stay `Send`.
macro_rules! async_functions {
    ($owner:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        functions! { $owner: $(
            fn $name($($argument: $type),*) -> impl Future<Output = $result> + Send;
        )* }
    };
}

macro_rules! fields {
    ($owner:ty: $($field:ident: $type:ty,)*) => {
        $(const _: fn(&$owner) -> &$type = |value| &value.$field;)*
    };
}

/// Lists variants without data, and the constructors of those with data.
macro_rules! values {
    ($($value:path: $type:ty,)*) => {
        $(const _: $type = $value;)*
    };
}

macro_rules! implements {
    ($owner:ty: $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            check::<$owner>();
        };
    };
}

/// What the compiler implements for a type that is plain data.
trait PlainData: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> PlainData for T {}

functions! { Embedded:
    fn start() -> io::Result<Embedded>;
    fn start_with(properties: &str) -> io::Result<Embedded>;
    fn name_server(this: &Embedded) -> &str;
}
implements!(Embedded: Debug + Send + Sync + Unpin);

fields! { MessageQueue:
    topic: String,
    broker_name: String,
    queue_id: i32,
}
functions! { MessageQueue:
    fn new(topic: impl Into<String>, broker: impl Into<String>, id: i32) -> MessageQueue;
}
implements!(MessageQueue: PlainData + Clone + Debug + Default + Ord + Hash);
implements!(MessageQueue: Serialize + DeserializeOwned);

async_functions! { BrokerAdmin:
    fn topics(this: &BrokerAdmin) -> Result<Vec<Topic>, Error>;
    fn put_topic(this: &BrokerAdmin, topic: &Topic) -> Result<(), Error>;
    fn delete_topic(this: &BrokerAdmin, topic: &str) -> Result<(), Error>;
    fn groups(this: &BrokerAdmin) -> Result<Vec<Group>, Error>;
    fn put_group(this: &BrokerAdmin, group: &Group) -> Result<(), Error>;
    fn delete_group(this: &BrokerAdmin, group: &str) -> Result<(), Error>;
    fn settings(this: &BrokerAdmin) -> Result<String, Error>;
    fn update_setting(this: &BrokerAdmin, key: &str, value: &str) -> Result<(), Error>;
    fn status(this: &BrokerAdmin) -> Result<BTreeMap<String, String>, Error>;
    fn counter(this: &BrokerAdmin, name: &str, key: &str) -> Result<Option<[Window; 3]>, Error>;
    fn findings(this: &BrokerAdmin) -> Result<Vec<String>, Error>;
    fn hand_over(this: &BrokerAdmin, to: Option<&str>) -> Result<(), Error>;
    fn take_over(this: &BrokerAdmin) -> Result<(), Error>;
    fn clean_expired_queues(this: &BrokerAdmin) -> Result<(), Error>;
    fn queue_stats(this: &BrokerAdmin, topic: &str) -> Result<Vec<QueueStats>, Error>;
    fn time_spans(this: &BrokerAdmin, topic: &str, group: &str) -> Result<Vec<TimeSpan>, Error>;
    fn offset_near(this: &BrokerAdmin, topic: &str, queue_id: i32, time: SystemTime)
        -> Result<i64, Error>;
    fn find_by_key(this: &BrokerAdmin, topic: &str, key: &str) -> Result<Vec<Received>, Error>;
    fn resend_dead_letter(this: &BrokerAdmin, group: &str, message: &Received) -> Result<(), Error>;
    fn groups_of(this: &BrokerAdmin, topic: &str) -> Result<Vec<String>, Error>;
    fn progress(this: &BrokerAdmin, group: &str, topic: Option<&str>) -> Result<Progress, Error>;
    fn all_offsets(this: &BrokerAdmin) -> Result<BTreeMap<String, BTreeMap<i32, i64>>, Error>;
    fn delay_offsets(this: &BrokerAdmin) -> Result<BTreeMap<u32, u64>, Error>;
    fn lowest_offsets(this: &BrokerAdmin, topic: &str, compared_group: &str)
        -> Result<BTreeMap<i32, i64>, Error>;
    fn set_offset(this: &BrokerAdmin, group: &str, topic: &str, queue_id: i32, offset: i64)
        -> Result<(), Error>;
    fn clone_offsets(
        this: &BrokerAdmin, source: &str, destination: &str, topic: Option<&str>, offline: bool
    ) -> Result<(), Error>;
    fn reset_offsets(this: &BrokerAdmin, group: &str, topic: &str, time: SystemTime, force: bool)
        -> Result<Option<BTreeMap<MessageQueue, i64>>, Error>;
    fn members(this: &BrokerAdmin, group: &str) -> Result<Option<Members>, Error>;
    fn producers(this: &BrokerAdmin, group: &str) -> Result<Vec<Connection>, Error>;
    fn member_offsets(this: &BrokerAdmin, group: &str, topic: &str)
        -> Result<BTreeMap<String, BTreeMap<MessageQueue, i64>>, Error>;
    fn consumer_report(this: &BrokerAdmin, group: &str, client_id: &str, with_stacks: bool)
        -> Result<ConsumerReport, Error>;
    fn open_transactions(this: &BrokerAdmin, inherited: bool)
        -> Result<Vec<OpenTransaction>, Error>;
}
implements!(BrokerAdmin: Send + Sync + Unpin + Clone + Debug);

functions! { Admin:
    fn at(this: &Admin, address: &str) -> BrokerAdmin;
}
async_functions! { Admin:
    fn brokers(this: &Admin) -> Result<Vec<Broker>, Error>;
    fn route(this: &Admin, topic: &str) -> Result<Route, Error>;
    fn topics(this: &Admin, selection: TopicSelection<'_>) -> Result<Vec<String>, Error>;
    fn delete_route(this: &Admin, topic: &str) -> Result<(), Error>;
    fn wipe_write_permission(this: &Admin, broker_name: &str)
        -> Result<BTreeMap<String, i32>, Error>;
    fn kv(this: &Admin, namespace: &str, key: &str) -> Result<Option<String>, Error>;
    fn kv_namespace(this: &Admin, namespace: &str) -> Result<BTreeMap<String, String>, Error>;
    fn kv_keys_with(this: &Admin, namespace: &str, value: &str) -> Result<Vec<String>, Error>;
    fn put_kv(this: &Admin, namespace: &str, key: &str, value: &str) -> Result<(), Error>;
    fn delete_kv(this: &Admin, namespace: &str, key: &str) -> Result<(), Error>;
    fn delete_kv_with(this: &Admin, namespace: &str, value: &str) -> Result<(), Error>;
    fn message(this: &Admin, id: &str) -> Result<Received, Error>;
    fn consume_directly(this: &Admin, id: &str, group: &str, client_id: &str)
        -> Result<DirectResult, Error>;
    fn settle_transaction(this: &Admin, id: &str, commit: bool) -> Result<(), Error>;
}
implements!(Admin: Send + Sync + Unpin + Clone + Debug);

fields! { Broker:
    name: String,
    cluster: Option<String>,
    addresses: BTreeMap<i64, String>,
}
functions! { Broker:
    fn master(this: &Broker) -> Option<&str>;
    fn any(this: &Broker) -> Option<&str>;
}
implements!(Broker: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Route:
    brokers: Vec<Broker>,
    topics: BTreeMap<String, Topic>,
    filter_servers: BTreeMap<String, Vec<String>>,
    order: Option<String>,
}
implements!(Route: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Topic:
    name: String,
    read_queues: i32,
    write_queues: i32,
    perm: i32,
    unit_flags: i32,
    order: bool,
    multi_tag: bool,
}
functions! { Topic:
    fn new(name: &str, queues: i32) -> Topic;
}
implements!(Topic: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Group:
    name: String,
    consume: bool,
    broadcast: bool,
    consume_from_min: bool,
    retry_queues: i32,
    max_retries: i32,
    broker_id: i64,
    slow_broker_id: i64,
}
functions! { Group:
    fn new(name: &str) -> Group;
}
implements!(Group: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { QueueStats:
    queue: MessageQueue,
    min_offset: i64,
    max_offset: i64,
    last_stored_millis: Option<i64>,
}
implements!(QueueStats: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Progress:
    queues: Vec<QueueProgress>,
    rate: i64,
}
implements!(Progress: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { QueueProgress:
    queue: MessageQueue,
    max_offset: i64,
    committed: i64,
    last_consumed_millis: Option<i64>,
}
implements!(QueueProgress: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { TimeSpan:
    queue: MessageQueue,
    first_millis: Option<i64>,
    last_millis: Option<i64>,
    next_millis: Option<i64>,
}
implements!(TimeSpan: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Connection:
    client_id: String,
    address: String,
    language: String,
    version: String,
}
implements!(Connection: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Members:
    connections: Vec<Connection>,
    subscriptions: Vec<Subscription>,
    consume_type: String,
    model: String,
    start: String,
}
implements!(Members: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Subscription:
    topic: String,
    expression: String,
    is_class: bool,
}
implements!(Subscription: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { ConsumerReport:
    properties: BTreeMap<String, String>,
    subscriptions: Vec<Subscription>,
    queues: Vec<QueueReport>,
    rates: BTreeMap<String, BTreeMap<String, f64>>,
    stacks: Option<String>,
}
implements!(ConsumerReport: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { QueueReport:
    queue: MessageQueue,
    figures: BTreeMap<String, i64>,
}
implements!(QueueReport: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { DirectResult:
    result: String,
    is_orderly: bool,
    auto_commit: bool,
    remark: Option<String>,
    spent_millis: i64,
}
implements!(DirectResult: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { Window:
    sum: i64,
    per_second: f64,
    per_call: f64,
}
implements!(Window: PlainData + Clone + Debug + PartialEq + Serialize);

fields! { OpenTransaction:
    message_id: String,
    topic: String,
    producer_group: String,
    keys: String,
    stored_millis: i64,
}
implements!(OpenTransaction: PlainData + Clone + Debug + PartialEq + Serialize);

values! {
    TopicSelection::All: TopicSelection<'static>,
    TopicSelection::Cluster: fn(&'static str) -> TopicSelection<'static>,
    TopicSelection::System: TopicSelection<'static>,
    TopicSelection::Unit: TopicSelection<'static>,
    TopicSelection::UnitSubscribed: TopicSelection<'static>,
    TopicSelection::UnitSubscribedPlain: TopicSelection<'static>,
}
implements!(TopicSelection<'static>: PlainData + Clone + Copy + Debug + PartialEq + Eq);

functions! { Client:
    fn admin(this: &Client) -> Admin;
    fn builder() -> ClientBuilder;
    fn consumer(this: &Client, group: impl Into<String>) -> ConsumerBuilder;
    fn producer(this: &Client, group: &str) -> Result<Producer, Error>;
}
async_functions! { Client:
    fn connect(name_servers: impl Into<String> + Send) -> Result<Client, Error>;
    fn queues(this: &Client, topic: &str) -> Result<Vec<MessageQueue>, Error>;
    fn cursor(this: &Client, group: &str, queue: &MessageQueue, tags: &str)
        -> Result<Cursor, Error>;
}
implements!(Client: Send + Sync + Unpin + Clone + Debug);

functions! { ClientBuilder:
    fn name_servers(this: ClientBuilder, list: impl Into<String>) -> ClientBuilder;
    fn client_id(this: ClientBuilder, id: impl Into<String>) -> ClientBuilder;
    fn timeout(this: ClientBuilder, timeout: Duration) -> ClientBuilder;
    fn max_in_flight(this: ClientBuilder, sends: u32) -> ClientBuilder;
}
async_functions! { ClientBuilder:
    fn connect(this: ClientBuilder) -> Result<Client, Error>;
}
implements!(ClientBuilder: PlainData + Clone + Debug);

values! {
    Allocation::Average: Allocation,
    Allocation::Circle: Allocation,
    Allocation::MachineRooms: fn(Vec<String>) -> Allocation,
    Allocation::Fixed: fn(Vec<MessageQueue>) -> Allocation,
}
implements!(Allocation: PlainData + Clone + Debug + PartialEq + Eq);

functions! { Consumer:
    fn events(this: &Consumer) -> Events;
    fn queues(this: &Consumer) -> Vec<MessageQueue>;
}
async_functions! { Consumer:
    fn recv(this: &mut Consumer) -> Delivery;
    fn drain(this: Consumer) -> Result<(), Error>;
}
implements!(Consumer: Send + Sync + Unpin + Stream<Item = Delivery> + Debug);

functions! { ConsumerBuilder:
    fn subscribe(this: ConsumerBuilder, topic: impl Into<String>, tags: impl Into<String>)
        -> ConsumerBuilder;
    fn start_from(this: ConsumerBuilder, position: Position) -> ConsumerBuilder;
    fn orderly(this: ConsumerBuilder) -> ConsumerBuilder;
    fn broadcast(this: ConsumerBuilder, offset_file: impl Into<PathBuf>) -> ConsumerBuilder;
    fn allocation(this: ConsumerBuilder, allocation: Allocation) -> ConsumerBuilder;
    fn prefetch_per_queue(this: ConsumerBuilder, messages: usize, bytes: usize) -> ConsumerBuilder;
}
async_functions! { ConsumerBuilder:
    fn start(this: ConsumerBuilder) -> Result<Consumer, Error>;
}
implements!(ConsumerBuilder: Send + Sync + Unpin + Clone + Debug);

functions! { Delivery:
    fn ack(this: Delivery) -> ();
    fn retry(this: Delivery) -> ();
    fn retry_after_level(this: Delivery, level: u32) -> ();
    fn dead_letter(this: Delivery) -> ();
}
implements!(Delivery: PlainData + Deref<Target = Received> + Debug);

values! {
    Event::Assigned: fn(MessageQueue) -> Event,
    Event::Released: fn(MessageQueue) -> Event,
    Event::Trouble: fn(Error) -> Event,
}
implements!(Event: Send + Sync + Unpin + Clone + Debug);

async_functions! { Events:
    fn recv(this: &mut Events) -> Option<Event>;
}
implements!(Events: PlainData + Debug);

functions! { Cursor:
    fn offset(this: &Cursor) -> u64;
}
async_functions! { Cursor:
    fn range(this: &Cursor) -> Result<Range<u64>, Error>;
    fn seek(this: &mut Cursor, position: Position) -> Result<(), Error>;
    fn pull(this: &mut Cursor, wait: Duration) -> Result<Vec<Received>, Error>;
    fn commit(this: &Cursor) -> Result<(), Error>;
}
implements!(Cursor: Send + Sync + Unpin + Debug);

functions! { Error:
    fn kind(this: &Error) -> ErrorKind;
    fn code(this: &Error) -> Option<i32>;
}
implements!(Error: Send + Sync + Unpin + Clone + std::error::Error + From<SendError>);

values! {
    ErrorKind::InvalidInput: ErrorKind,
    ErrorKind::NameServerUnreachable: ErrorKind,
    ErrorKind::UnknownTopic: ErrorKind,
    ErrorKind::NoMaster: ErrorKind,
    ErrorKind::Connection: ErrorKind,
    ErrorKind::Timeout: ErrorKind,
    ErrorKind::Refused: ErrorKind,
    ErrorKind::Corrupt: ErrorKind,
    ErrorKind::Storage: ErrorKind,
}
implements!(ErrorKind: PlainData + Clone + Copy + Debug + PartialEq + Eq + Hash);

functions! { SendError:
    fn error(this: &SendError) -> &Error;
    fn into_message(this: SendError) -> Message;
}
implements!(SendError: Send + Sync + Unpin + Debug + std::error::Error + Display);

functions! { Message:
    fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Message;
    fn tag(this: Message, tag: impl Into<String>) -> Message;
    fn key(this: Message, key: impl Into<String>) -> Message;
    fn property(this: Message, name: impl Into<String>, value: impl Into<String>) -> Message;
    fn flag(this: Message, flag: i32) -> Message;
    fn delay_level(this: Message, level: u32) -> Message;
    fn ordered_by(this: Message, key: impl AsRef<str>) -> Message;
    fn ordered_by_number(this: Message, key: i64) -> Message;
    fn queue(this: Message, queue: &MessageQueue) -> Message;
    fn topic(this: &Message) -> &str;
    fn body(this: &Message) -> &Bytes;
}
implements!(Message: PlainData + Clone + Debug + PartialEq + Eq);

values! {
    Durability::AsConfigured: Durability,
    Durability::DiskTimedOut: Durability,
    Durability::NoSlave: Durability,
    Durability::SlaveTimedOut: Durability,
}
implements!(Durability: PlainData + Clone + Copy + Debug + PartialEq + Eq);

implements!(PendingSend: Send + Sync + Unpin + Debug + Future<Output = Result<Receipt, SendError>>);

async_functions! { Producer:
    fn send(this: &Producer, message: Message) -> Result<Receipt, SendError>;
    fn enqueue(this: &Producer, message: Message) -> Result<PendingSend, SendError>;
    fn send_one_way(this: &Producer, message: Message) -> Result<(), SendError>;
    fn flush(this: &Producer) -> ();
}
implements!(Producer: Send + Sync + Unpin + Clone + Debug);

fields! { Receipt:
    id: String,
    queue: MessageQueue,
    offset: u64,
    durability: Durability,
}
implements!(Receipt: PlainData + Clone + Debug);

values! {
    Position::First: Position,
    Position::Last: Position,
    Position::Time: fn(SystemTime) -> Position,
    Position::Offset: fn(u64) -> Position,
}
implements!(Position: PlainData + Clone + Copy + Debug + PartialEq + Eq);

functions! { Received:
    fn topic(this: &Received) -> &str;
    fn body(this: &Received) -> &Bytes;
    fn tag(this: &Received) -> Option<&str>;
    fn keys(this: &Received) -> impl Iterator<Item = &str>;
    fn properties(this: &Received) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)>;
    fn flag(this: &Received) -> i32;
    fn id(this: &Received) -> String;
    fn queue(this: &Received) -> &MessageQueue;
    fn offset(this: &Received) -> u64;
    fn retries(this: &Received) -> u32;
    fn sent_at(this: &Received) -> SystemTime;
    fn stored_at(this: &Received) -> SystemTime;
    fn sender(this: &Received) -> SocketAddrV4;
}
implements!(Received: PlainData + Clone + Debug);

values! {
    Decision::Commit: Decision,
    Decision::Rollback: Decision,
    Decision::Unknown: Decision,
}
implements!(Decision: PlainData + Clone + Copy + Debug + PartialEq + Eq);

functions! { Prepared:
    fn receipt(this: &Prepared) -> &Receipt;
}
async_functions! { Prepared:
    fn commit(this: Prepared) -> Result<(), Error>;
    fn rollback(this: Prepared) -> Result<(), Error>;
}
implements!(Prepared: Send + Sync + Unpin + Debug);

async_functions! { TransactionalProducer:
    fn prepare(this: &TransactionalProducer, message: Message) -> Result<Prepared, SendError>;
    fn announce(this: &TransactionalProducer, topic: &str) -> Result<(), Error>;
}
implements!(TransactionalProducer: Send + Sync + Unpin + Clone + Debug);

// The rest is what the macros cannot express.

fn received_property<'a>(message: &'a Received, name: &str) -> Option<&'a str> {
    message.property(name)
}

fn transactional_producer<F: Future<Output = Decision> + Send + 'static>(
    client: &Client,
    group: &str,
    check: impl Fn(Received) -> F + Send + Sync + 'static,
) -> Result<TransactionalProducer, Error> {
    client.transactional_producer(group, check)
}

async fn handle_until<F: Future<Output = Result<(), E>> + Send + 'static, E: Display>(
    consumer: Consumer,
    stop: impl Future,
    concurrency: usize,
    handler: impl Fn(Received) -> F,
) -> Result<(), Error> {
    consumer.handle_until(stop, concurrency, handler).await
}

/// Programs may match a decision without a wildcard, so it can get no further variant.
fn match_decision(decision: Decision) {
    match decision {
        Decision::Commit | Decision::Rollback | Decision::Unknown => {}
    }
}
