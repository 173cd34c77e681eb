//! What the client does on any broker. `compat-tests` runs these scenarios on the original too, all
//! at once on one server, so each has topics and groups of its own.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use retrorocket_client::admin::{BrokerAdmin, Group, Topic, TopicSelection};
use retrorocket_client::{
    Client, Consumer, ConsumerBuilder, Cursor, Decision, Delivery, Durability, ErrorKind, Message,
    Position, Received,
};
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_remoting::code;

/// The broker's settings. Short delays make retries come soon, and later versions take longer messages
/// by default.
pub(crate) const SETTINGS: &str = "messageDelayLevel=1s 1s 1s 1s 1s\nmaxMessageSize=524288";
pub(crate) const NO_STACKS: bool = false;
/// Only a test that fails waits this long.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The id of the one queue that `fill_topic` creates.
const ONLY_QUEUE: i32 = 0;

/// Calls the macro `$run` with the names of all scenarios.
macro_rules! for_each {
    ($run:ident) => {
        $run! {
            pipelined_sends_keep_their_order
            a_refused_send_gives_the_message_back
            an_invalid_message_is_not_sent
            an_absent_topic_has_no_queues
            an_offset_never_passes_a_held_message
            failures_are_retried_and_end_as_dead_letters
            an_orderly_queue_waits_for_its_failed_message
            broadcast_offsets_are_kept_in_a_file
            a_cursor_seeks_and_commits
            only_committed_transactions_are_delivered
            an_admin_finds_a_message_by_id_and_by_key
            an_admin_sees_a_groups_progress
            an_admin_has_a_message_consumed_directly
            an_admin_resets_a_running_consumer
            an_admin_keeps_values_in_the_name_servers
            an_admin_tells_system_topics_from_others
            an_admin_reads_a_brokers_settings
        }
    };
}
pub(crate) use for_each;

#[track_caller]
pub(crate) fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let place = std::panic::Location::caller();
    let poll = async move {
        while !holds().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    async move {
        let outcome = tokio::time::timeout(TIMEOUT, poll).await;
        assert!(outcome.is_ok(), "the condition at {place} never held");
    }
}

pub(crate) async fn next(consumer: &mut Consumer) -> Delivery {
    tokio::time::timeout(TIMEOUT, consumer.recv())
        .await
        .expect("no message came")
}

/// The master of the cluster's only broker.
pub(crate) async fn master(client: &Client) -> BrokerAdmin {
    let admin = client.admin();
    let brokers = admin.brokers().await.unwrap();
    admin.at(brokers[0].master().unwrap())
}

pub(crate) async fn create_topic(client: &Client, topic: &str, queues: i32) {
    let broker = master(client).await;
    broker.put_topic(&Topic::new(topic, queues)).await.unwrap();
    eventually(async || client.queues(topic).await.is_ok()).await;
}

/// Creates a topic of one queue that holds these messages. Each has its body as tag and as key.
pub(crate) async fn fill_topic(client: &Client, topic: &str, bodies: &[&'static str]) {
    create_topic(client, topic, 1).await;
    let producer = client.producer("filler").unwrap();
    for &body in bodies {
        let message = Message::new(topic, body).tag(body).key(body);
        producer.send(message).await.unwrap();
    }
}

/// A consumer that reads all of a topic, in a group with the topic's name.
pub(crate) fn member_of(client: &Client, topic: &str) -> ConsumerBuilder {
    client
        .consumer(topic)
        .subscribe(topic, "*")
        .start_from(Position::First)
}

pub(crate) async fn only_member_id(broker: &BrokerAdmin, group: &str) -> String {
    let members = broker.members(group).await.unwrap();
    let members = members.expect("the group is online");
    members.connections[0].client_id.clone()
}

pub(crate) async fn pipelined_sends_keep_their_order(client: &Client) {
    const PIPELINED: u64 = 3000;
    fill_topic(client, "Pipelined", &[]).await;
    let producer = client.producer("pipelined").unwrap();
    let mut pending = Vec::new();
    for number in 0..PIPELINED {
        let message = Message::new("Pipelined", number.to_string());
        pending.push(producer.enqueue(message).await.unwrap());
    }
    let mut offsets_by_number = Vec::new();
    for receipt in pending {
        let receipt = receipt.await.unwrap();
        assert_eq!(receipt.durability, Durability::AsConfigured);
        offsets_by_number.push(receipt.offset);
    }
    // The original stores one connection's sends on several threads, in any order.
    let status = master(client).await.status().await.unwrap();
    if status.contains_key("retrorocketVersion") {
        assert!(offsets_by_number.is_sorted());
    }

    let one_way = Message::new("Pipelined", "one way");
    producer.send_one_way(one_way).await.unwrap();
    producer.flush().await;

    let member = member_of(client, "Pipelined").prefetch_per_queue(50, 1 << 20);
    let mut consumer = member.start().await.unwrap();
    for offset in 0..PIPELINED {
        let number = offsets_by_number
            .iter()
            .position(|stored| *stored == offset);
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.offset(), offset);
        assert_eq!(delivery.body(), &number.unwrap().to_string());
        delivery.ack();
    }
    let last = next(&mut consumer).await;
    assert_eq!(last.offset(), PIPELINED);
    assert_eq!(last.body(), "one way");
    last.ack();
}

pub(crate) async fn a_refused_send_gives_the_message_back(client: &Client) {
    const MORE_THAN_A_BROKER_TAKES: usize = 600_000;
    create_topic(client, "Refusing", 1).await;
    // Random bytes stay as large when they are compressed.
    let mut body = vec![0; MORE_THAN_A_BROKER_TAKES];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let message = Message::new("Refusing", body);

    let producer = client.producer("refused").unwrap();
    let failure = producer.send(message.clone()).await.unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Refused);
    assert_eq!(failure.error().code(), Some(code::MESSAGE_ILLEGAL));
    assert_eq!(failure.into_message(), message);
}

pub(crate) async fn an_invalid_message_is_not_sent(client: &Client) {
    let producer = client.producer("invalid").unwrap();
    let space_in_topic = Message::new("a b", "x");
    let empty_body = Message::new("Invalid", "");
    let reserved_property = Message::new("Invalid", "x").property("DELAY", "1");
    let separator_in_tag = Message::new("Invalid", "x").tag("\u{2}");
    for message in [
        space_in_topic,
        empty_body,
        reserved_property,
        separator_in_tag,
    ] {
        let failure = producer.send(message).await.unwrap_err();
        assert_eq!(failure.error().kind(), ErrorKind::InvalidInput, "{failure}");
    }
}

pub(crate) async fn an_absent_topic_has_no_queues(client: &Client) {
    let error = client.queues("Absent").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
}

pub(crate) async fn an_offset_never_passes_a_held_message(client: &Client) {
    fill_topic(client, "Held", &["a", "b", "c"]).await;
    let mut consumer = member_of(client, "Held").start().await.unwrap();
    next(&mut consumer).await.ack();
    drop(next(&mut consumer).await);
    next(&mut consumer).await.ack();
    assert_eq!(next(&mut consumer).await.body(), "b");
    consumer.drain().await.unwrap();
    assert_eq!(master(client).await.members("Held").await.unwrap(), None);

    let mut successor = member_of(client, "Held").start().await.unwrap();
    assert_eq!(next(&mut successor).await.body(), "b");
}

pub(crate) async fn failures_are_retried_and_end_as_dead_letters(client: &Client) {
    const MAX_RETRIES: u32 = 2;
    const CONCURRENCY: usize = 4;
    let broker = master(client).await;
    let mut group = Group::new("Retried");
    group.max_retries = MAX_RETRIES as i32;
    broker.put_group(&group).await.unwrap();
    fill_topic(client, "Retried", &["poison"]).await;
    let consumer = member_of(client, "Retried").start().await.unwrap();

    // A failed assertion in a handler would only be a retry, so the handler just takes notes.
    let attempts = Mutex::new(Vec::new());
    let handler = |message: Received| {
        attempts.lock().unwrap().push(message.clone());
        async move {
            if message.retries() == 0 {
                panic!("a handler's panic, which this test expects");
            }
            Err("refused")
        }
    };
    let is_dead_letter = eventually(async || {
        let queues = broker.queue_stats("%DLQ%Retried").await;
        queues.is_ok_and(|queues| queues[0].max_offset == 1)
    });
    consumer
        .handle_until(is_dead_letter, CONCURRENCY, handler)
        .await
        .unwrap();

    let attempts = attempts.into_inner().unwrap();
    let mut retries: Vec<u32> = attempts.iter().map(Received::retries).collect();
    // A message is delivered once more if a busy broker fails its send-back.
    retries.dedup();
    assert_eq!(retries, Vec::from_iter(0..=MAX_RETRIES));
    for message in attempts {
        assert_eq!(message.topic(), "Retried");
    }
}

/// The next delivery, which must have this body.
async fn expect_next(consumer: &mut Consumer, body: &str) -> Delivery {
    let delivery = next(consumer).await;
    assert_eq!(delivery.body(), body);
    delivery
}

pub(crate) async fn an_orderly_queue_waits_for_its_failed_message(client: &Client) {
    fill_topic(client, "Orderly", &["a", "b", "c"]).await;
    let member = member_of(client, "Orderly").orderly();
    let mut consumer = member.start().await.unwrap();
    expect_next(&mut consumer, "a").await.ack();
    expect_next(&mut consumer, "b").await.retry();
    expect_next(&mut consumer, "b").await.ack();
    expect_next(&mut consumer, "c").await.ack();
}

pub(crate) async fn broadcast_offsets_are_kept_in_a_file(client: &Client) {
    fill_topic(client, "Broadcast", &["a", "b"]).await;
    let folder = tempfile::tempdir().unwrap();
    for (file, expected_body) in [("first", "a"), ("second", "a"), ("first", "b")] {
        let member = member_of(client, "Broadcast").broadcast(folder.path().join(file));
        let mut consumer = member.start().await.unwrap();
        expect_next(&mut consumer, expected_body).await.ack();
        consumer.drain().await.unwrap();
    }
}

async fn pull_offsets(cursor: &mut Cursor) -> Vec<u64> {
    let batch = cursor.pull(TIMEOUT).await.unwrap();
    batch.iter().map(Received::offset).collect()
}

pub(crate) async fn a_cursor_seeks_and_commits(client: &Client) {
    // The tags BB and Aa have the same hash, so the broker cannot tell them apart.
    fill_topic(client, "Cursor", &["first", "Aa", "BB", "Aa"]).await;
    let queue = &client.queues("Cursor").await.unwrap()[0];
    let mut cursor = client.cursor("audit", queue, "Aa").await.unwrap();
    eventually(async || cursor.range().await.unwrap() == (0..4)).await;
    assert_eq!(pull_offsets(&mut cursor).await, [1, 3]);
    assert!(cursor.pull(Duration::ZERO).await.unwrap().is_empty());

    cursor.seek(Position::Offset(2)).await.unwrap();
    cursor.commit().await.unwrap();
    let mut successor = client.cursor("audit", queue, "*").await.unwrap();
    assert_eq!(pull_offsets(&mut successor).await, [2, 3]);

    let long_ago = Position::Time(SystemTime::UNIX_EPOCH);
    cursor.seek(long_ago).await.unwrap();
    assert_eq!(cursor.offset(), 0);
}

pub(crate) async fn only_committed_transactions_are_delivered(client: &Client) {
    fill_topic(client, "Transactions", &[]).await;
    let producer = client
        .transactional_producer("payments", |_| async { Decision::Unknown })
        .unwrap();
    let dropped = producer.prepare(Message::new("Transactions", "dropped"));
    dropped.await.unwrap().rollback().await.unwrap();
    let kept = producer.prepare(Message::new("Transactions", "kept"));
    kept.await.unwrap().commit().await.unwrap();

    let mut consumer = member_of(client, "Transactions").start().await.unwrap();
    assert_eq!(next(&mut consumer).await.body(), "kept");
}

/// A running consumer that has acknowledged and committed the messages "a" and "b".
struct CaughtUp {
    consumer: Consumer,
    id_of_a: String,
}

impl CaughtUp {
    const OFFSET: i64 = 2;

    async fn in_new_topic(client: &Client, topic: &str) -> Self {
        fill_topic(client, topic, &["a", "b"]).await;
        let mut consumer = member_of(client, topic).start().await.unwrap();
        let first = next(&mut consumer).await;
        let id_of_a = first.id();
        first.ack();
        next(&mut consumer).await.ack();

        let broker = master(client).await;
        eventually(async || {
            let progress = broker.progress(topic, Some(topic)).await.unwrap();
            progress.queues[0].committed == Self::OFFSET
        })
        .await;
        Self { consumer, id_of_a }
    }
}

pub(crate) async fn an_admin_finds_a_message_by_id_and_by_key(client: &Client) {
    let caught_up = CaughtUp::in_new_topic(client, "Found").await;
    let message = client.admin().message(&caught_up.id_of_a).await.unwrap();
    assert_eq!(message.body(), "a");

    let broker = master(client).await;
    eventually(async || broker.find_by_key("Found", "b").await.unwrap().len() == 1).await;
}

pub(crate) async fn an_admin_sees_a_groups_progress(client: &Client) {
    const NAME: &str = "Watched";
    let _caught_up = CaughtUp::in_new_topic(client, NAME).await;
    let broker = master(client).await;
    assert_eq!(broker.groups_of(NAME).await.unwrap(), [NAME]);

    let lowest = broker.lowest_offsets(NAME, NAME).await.unwrap();
    assert_eq!(lowest[&ONLY_QUEUE], CaughtUp::OFFSET);

    let spans = broker.time_spans(NAME, NAME).await.unwrap();
    assert!(spans[0].last_millis.is_some());

    let member_id = only_member_id(&broker, NAME).await;
    let by_member = broker.member_offsets(NAME, NAME).await.unwrap();
    let in_memory: Vec<i64> = by_member[&member_id].values().copied().collect();
    assert_eq!(in_memory, [CaughtUp::OFFSET]);

    let report = broker.consumer_report(NAME, &member_id, NO_STACKS).await;
    let subscriptions = report.unwrap().subscriptions;
    assert_eq!(subscriptions.len(), 2, "the topic and its retry topic");
}

pub(crate) async fn an_admin_has_a_message_consumed_directly(client: &Client) {
    let mut caught_up = CaughtUp::in_new_topic(client, "Direct").await;
    let member_id = only_member_id(&master(client).await, "Direct").await;
    let admin = client.admin();
    let request = admin.consume_directly(&caught_up.id_of_a, "Direct", &member_id);
    let application = async { next(&mut caught_up.consumer).await.ack() };
    let (answer, ()) = tokio::join!(request, application);
    assert_eq!(answer.unwrap().result, "CR_SUCCESS");
}

pub(crate) async fn an_admin_resets_a_running_consumer(client: &Client) {
    const FORCE: bool = true;
    let mut caught_up = CaughtUp::in_new_topic(client, "Reset").await;
    let broker = master(client).await;
    let reset = broker.reset_offsets("Reset", "Reset", SystemTime::UNIX_EPOCH, FORCE);
    reset.await.unwrap().expect("the group is online");
    assert_eq!(next(&mut caught_up.consumer).await.body(), "a");
}

pub(crate) async fn an_admin_keeps_values_in_the_name_servers(client: &Client) {
    let admin = client.admin();
    admin.put_kv("space", "key", "value").await.unwrap();
    assert_eq!(admin.kv_keys_with("space", "value").await.unwrap(), ["key"]);
    assert_eq!(admin.kv_namespace("space").await.unwrap()["key"], "value");
    admin.delete_kv_with("space", "value").await.unwrap();
    assert_eq!(admin.kv("space", "key").await.unwrap(), None);
}

pub(crate) async fn an_admin_tells_system_topics_from_others(client: &Client) {
    create_topic(client, "Ordinary", 1).await;
    let system = client.admin().topics(TopicSelection::System).await.unwrap();
    assert!(system.iter().any(|topic| topic == TEMPLATE_TOPIC));
    assert!(!system.iter().any(|topic| topic == "Ordinary"));
}

pub(crate) async fn an_admin_reads_a_brokers_settings(client: &Client) {
    let settings = master(client).await.settings().await.unwrap();
    assert!(settings.contains("brokerName=broker-a"), "{settings}");
}
