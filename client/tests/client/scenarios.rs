//! What the client does on any broker. `compat-tests` runs these on the original too.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use retrorocket_client::admin::{Group, Topic, TopicSelection};
use retrorocket_client::*;

pub(crate) const SETTINGS: &str = "messageDelayLevel=1s 1s 1s 1s 1s";
const PATIENCE: Duration = Duration::from_secs(120);

macro_rules! for_each {
    ($run:ident) => {
        $run! { pipelined_sends_keep_their_order a_failed_send_gives_the_message_back an_offset_never_passes_a_held_message
        failures_are_retried_and_end_as_dead_letters an_orderly_queue_waits_for_its_failed_message
        broadcast_offsets_are_kept_in_a_file a_cursor_seeks_and_commits only_committed_transactions_are_delivered
        admin_calls_round_trip }
    };
}
pub(crate) use for_each;

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll)
        .await
        .expect("waited in vain");
}

pub(crate) async fn next(consumer: &mut Consumer) -> Delivery {
    tokio::time::timeout(PATIENCE, consumer.recv())
        .await
        .expect("no message came")
}

async fn broker(client: &Client) -> admin::BrokerAdmin {
    client
        .admin()
        .at(client.admin().brokers().await.unwrap()[0].master().unwrap())
}

pub(crate) async fn create_topic(client: &Client, topic: &str, queues: i32) {
    broker(client)
        .await
        .put_topic(&Topic::new(topic, queues))
        .await
        .unwrap();
    eventually(async || client.queues(topic).await.is_ok()).await;
}

/// A topic of one queue that holds these messages, and a member of a group of the same name.
pub(crate) async fn filled(
    client: &Client,
    topic: &str,
    bodies: &[&'static str],
) -> ConsumerBuilder {
    create_topic(client, topic, 1).await;
    let producer = client.producer("filler").unwrap();
    for body in bodies {
        producer
            .send(Message::new(topic, *body).tag(*body).key(*body))
            .await
            .unwrap();
    }
    client
        .consumer(topic)
        .subscribe(topic, "*")
        .start_from(Position::First)
}

pub(crate) async fn pipelined_sends_keep_their_order(client: &Client) {
    let (member, producer) = (
        filled(client, "Pipelined", &[]).await,
        client.producer("pipelined").unwrap(),
    );
    let mut pending = Vec::new();
    for number in 0..3000 {
        pending.push(
            producer
                .enqueue(Message::new("Pipelined", number.to_string()))
                .await
                .unwrap(),
        );
    }
    let mut offsets = Vec::new();
    for receipt in pending {
        let receipt = receipt.await.unwrap();
        assert_eq!(receipt.durability, Durability::AsConfigured);
        offsets.push(receipt.offset);
    }
    producer
        .send_one_way(Message::new("Pipelined", "3000"))
        .await
        .unwrap();
    producer.flush().await;
    // The original stores one connection's sends on several threads, in any order.
    let is_ours = broker(client)
        .await
        .status()
        .await
        .unwrap()
        .contains_key("retrorocketVersion");
    assert!(!is_ours || offsets.is_sorted());
    let mut consumer = member
        .prefetch_per_queue(50, 1 << 20)
        .start()
        .await
        .unwrap();
    for offset in 0..=3000 {
        let delivery = next(&mut consumer).await;
        let number = offsets
            .iter()
            .position(|known| *known == offset)
            .unwrap_or(3000);
        assert_eq!(
            (delivery.offset(), &**delivery.body()),
            (offset, number.to_string().as_bytes())
        );
        delivery.ack();
    }
}

pub(crate) async fn a_failed_send_gives_the_message_back(client: &Client) {
    create_topic(client, "Failing", 1).await;
    let (producer, mut rng) = (
        client.producer("failing").unwrap(),
        fastrand::Rng::with_seed(1),
    );
    let large = Message::new("Failing", Vec::from_iter((0..600_000).map(|_| rng.u8(..))));
    let failure = producer.send(large.clone()).await.unwrap_err();
    assert_eq!(
        (failure.error().kind(), failure.error().code()),
        (ErrorKind::Refused, Some(13))
    );
    assert_eq!(failure.into_message(), large);
    for bad in [
        Message::new("a b", "x"),
        Message::new("Failing", ""),
        Message::new("Failing", "x").property("DELAY", "1"),
        Message::new("Failing", "x").tag("\u{2}"),
    ] {
        assert_eq!(
            producer.send(bad).await.unwrap_err().error().kind(),
            ErrorKind::InvalidInput
        );
    }
    assert_eq!(
        client.queues("Absent").await.unwrap_err().kind(),
        ErrorKind::UnknownTopic
    );
}

pub(crate) async fn an_offset_never_passes_a_held_message(client: &Client) {
    let member = filled(client, "Held", &["a", "b", "c"]).await;
    let mut consumer = member.clone().start().await.unwrap();
    next(&mut consumer).await.ack();
    drop(next(&mut consumer).await);
    next(&mut consumer).await.ack();
    assert_eq!(next(&mut consumer).await.body(), "b");
    consumer.drain().await.unwrap();
    assert_eq!(broker(client).await.members("Held").await.unwrap(), None);
    assert_eq!(next(&mut member.start().await.unwrap()).await.body(), "b");
}

pub(crate) async fn failures_are_retried_and_end_as_dead_letters(client: &Client) {
    let mut group = Group::new("Retried");
    group.max_retries = 2;
    broker(client).await.put_group(&group).await.unwrap();
    let (consumer, attempts) = (
        filled(client, "Retried", &["poison"])
            .await
            .start()
            .await
            .unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let handler = |message: Received| {
        assert_eq!(
            (message.topic(), message.retries() as usize),
            ("Retried", attempts.fetch_add(1, SeqCst))
        );
        async move {
            if message.retries() == 0 {
                panic!("a handler's panic, which this test expects")
            } else {
                Err("refused")
            }
        }
    };
    let is_dead = eventually(async || {
        broker(client)
            .await
            .queue_stats("%DLQ%Retried")
            .await
            .is_ok_and(|queues| queues[0].max_offset == 1)
    });
    consumer.handle_until(is_dead, 4, handler).await.unwrap();
    assert_eq!(attempts.load(SeqCst), 3);
}

pub(crate) async fn an_orderly_queue_waits_for_its_failed_message(client: &Client) {
    let mut consumer = filled(client, "Orderly", &["a", "b", "c"])
        .await
        .orderly()
        .start()
        .await
        .unwrap();
    for (body, succeeds) in [("a", true), ("b", false), ("b", true), ("c", true)] {
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.body(), body);
        if succeeds {
            delivery.ack()
        } else {
            delivery.retry()
        }
    }
}

pub(crate) async fn broadcast_offsets_are_kept_in_a_file(client: &Client) {
    let (member, folder) = (
        filled(client, "Broadcast", &["a", "b"]).await,
        tempfile::tempdir().unwrap(),
    );
    for (file, body) in [("first", "a"), ("second", "a"), ("first", "b")] {
        let mut consumer = member
            .clone()
            .broadcast(folder.path().join(file))
            .start()
            .await
            .unwrap();
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.body(), body);
        delivery.ack();
        consumer.drain().await.unwrap();
    }
}

pub(crate) async fn a_cursor_seeks_and_commits(client: &Client) {
    // BB has the hash of Aa.
    drop(filled(client, "Cursor", &["first", "Aa", "BB", "Aa"]).await);
    let queue = &client.queues("Cursor").await.unwrap()[0];
    let mut cursor = client.cursor("audit", queue, "Aa").await.unwrap();
    eventually(async || cursor.range().await.unwrap() == (0..4)).await;
    let offsets = |batch: Vec<Received>| Vec::from_iter(batch.iter().map(Received::offset));
    assert_eq!(offsets(cursor.pull(PATIENCE).await.unwrap()), [1, 3]);
    assert!(cursor.pull(Duration::ZERO).await.unwrap().is_empty());
    cursor.seek(Position::Offset(2)).await.unwrap();
    cursor.commit().await.unwrap();
    assert_eq!(
        offsets(
            client
                .cursor("audit", queue, "*")
                .await
                .unwrap()
                .pull(PATIENCE)
                .await
                .unwrap()
        ),
        [2, 3]
    );
    cursor
        .seek(Position::Time(SystemTime::UNIX_EPOCH))
        .await
        .unwrap();
    assert_eq!(cursor.offset(), 0);
}

pub(crate) async fn only_committed_transactions_are_delivered(client: &Client) {
    let member = filled(client, "Transactions", &[]).await;
    let producer = client
        .transactional_producer("payments", |_| async { Decision::Unknown })
        .unwrap();
    producer
        .prepare(Message::new("Transactions", "dropped"))
        .await
        .unwrap()
        .rollback()
        .await
        .unwrap();
    producer
        .prepare(Message::new("Transactions", "kept"))
        .await
        .unwrap()
        .commit()
        .await
        .unwrap();
    assert_eq!(
        next(&mut member.start().await.unwrap()).await.body(),
        "kept"
    );
}

pub(crate) async fn admin_calls_round_trip(client: &Client) {
    let (admin, broker) = (client.admin(), broker(client).await);
    let mut consumer = filled(client, "Admin", &["a", "b"])
        .await
        .start()
        .await
        .unwrap();
    let first = next(&mut consumer).await;
    assert_eq!(admin.message(&first.id()).await.unwrap().body(), "a");
    let id = first.id();
    first.ack();
    next(&mut consumer).await.ack();
    eventually(async || {
        broker
            .progress("Admin", Some("Admin"))
            .await
            .unwrap()
            .queues[0]
            .committed
            == 2
    })
    .await;
    eventually(async || broker.find_by_key("Admin", "b").await.unwrap().len() == 1).await;
    assert_eq!(broker.groups_of("Admin").await.unwrap(), ["Admin"]);
    assert_eq!(
        broker.lowest_offsets("Admin", "Admin").await.unwrap()[&0],
        2
    );
    assert!(
        broker.time_spans("Admin", "Admin").await.unwrap()[0]
            .last_millis
            .is_some()
    );

    let member = broker
        .members("Admin")
        .await
        .unwrap()
        .unwrap()
        .connections
        .remove(0)
        .client_id;
    assert_eq!(
        Vec::from_iter(broker.member_offsets("Admin", "Admin").await.unwrap()[&member].values()),
        [&2]
    );
    assert_eq!(
        broker
            .consumer_report("Admin", &member, false)
            .await
            .unwrap()
            .subscriptions
            .len(),
        2
    );
    let (direct, ()) = tokio::join!(admin.consume_directly(&id, "Admin", &member), async {
        next(&mut consumer).await.ack()
    });
    assert_eq!(direct.unwrap().result, "CR_SUCCESS");
    broker
        .reset_offsets("Admin", "Admin", SystemTime::UNIX_EPOCH, true)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(next(&mut consumer).await.body(), "a");

    admin.put_kv("space", "key", "value").await.unwrap();
    assert_eq!(admin.kv_keys_with("space", "value").await.unwrap(), ["key"]);
    assert_eq!(admin.kv_namespace("space").await.unwrap()["key"], "value");
    admin.delete_kv_with("space", "value").await.unwrap();
    assert_eq!(admin.kv("space", "key").await.unwrap(), None);
    let system = BTreeSet::from_iter(admin.topics(TopicSelection::System).await.unwrap());
    assert!(system.contains("TBW102") && !system.contains("Admin"));
    assert!(
        broker
            .settings()
            .await
            .unwrap()
            .contains("brokerName=broker-a")
    );
}
