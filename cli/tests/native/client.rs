//! The Rust client while brokers are killed.

use std::collections::BTreeSet;
use std::time::Duration;

use retrorocket_client::{Client, Consumer, Delivery, Durability, ErrorKind, Message, Position};
use retrorocket_compat_tests::{
    Broker, Kind, NameServer, PATIENCE, Replicas, SLAVE, Site, wait_until,
};
use rustix::process::Signal;

async fn next_delivery(consumer: &mut Consumer) -> Delivery {
    let delivery = tokio::time::timeout(PATIENCE, consumer.recv()).await;
    delivery.expect("waited in vain for a delivery")
}

/// Acknowledges deliveries up to and including the one with this body.
async fn consume_until(consumer: &mut Consumer, body: &str) {
    loop {
        let delivery = next_delivery(consumer).await;
        let is_wanted = delivery.body() == body;
        delivery.ack();
        if is_wanted {
            return;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_master_fails_no_send_and_its_slave_is_read() {
    const SENDS: usize = 3000;
    let site = Site::default();
    let (name_server, mut master) = site.single(Kind::Ours, "brokerRole=SYNC_MASTER");
    let mut other_master = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    master.wire().create_topic("T", 1);
    other_master.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0", "broker-b:0"]);

    let client = Client::connect(&name_server.address).await.unwrap();
    let producer = client.producer("p").unwrap();
    let queues = client.queues("T").await.unwrap();
    let first_message = Message::new("T", "alone").queue(&queues[0]);
    let receipt = producer.send(first_message).await.unwrap();
    assert_eq!(receipt.durability, Durability::NoSlave);

    let slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
    master.wire().await_send_ok();
    slave.wire().await_message("T", 0);

    // The consumer fetches one batch and then waits, so the backlog is unread when the master dies.
    let mut consumer = client
        .consumer("g")
        .subscribe("T", "*")
        .start_from(Position::First)
        .prefetch_per_queue(1, 1)
        .start()
        .await
        .unwrap();
    let mut receipts = Vec::new();
    for number in 0..SENDS {
        let message = Message::new("T", number.to_string());
        receipts.push(producer.enqueue(message).await.unwrap());
        if number == SENDS / 2 {
            master.process.kill();
        }
    }
    for receipt in receipts {
        receipt.await.unwrap();
    }

    // The first message arrives too.
    let mut bodies = BTreeSet::new();
    while bodies.len() < SENDS + 1 {
        let delivery = next_delivery(&mut consumer).await;
        bodies.insert(delivery.body().clone());
        delivery.ack();
    }

    other_master.process.kill();
    name_server.await_route("T", &["broker-a:1"]);
    let failure = producer.send(Message::new("T", "x")).await.unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::NoMaster);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_enqueued_send_to_a_frozen_broker_times_out() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let client = Client::builder()
        .name_servers(&name_server.address)
        .timeout(Duration::from_secs(2))
        .connect()
        .await
        .unwrap();
    let producer = client.producer("p").unwrap();
    let answered = Message::new("BenchmarkTest", "answered");
    producer.send(answered).await.unwrap();

    broker.process.signal(Signal::STOP);
    let unanswered = Message::new("BenchmarkTest", "unanswered");
    let receipt = producer.enqueue(unanswered).await.unwrap();
    let failure = receipt.await.unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Timeout);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_send_after_a_failover_finds_the_new_master() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 3, "");
    let old = replicas.await_in_sync(3);
    replicas.brokers[old].wire().create_topic("T", 1);
    replicas.await_routes("T");
    let client = Client::connect(&replicas.name_server_list).await.unwrap();
    let producer = client.producer("p").unwrap();
    let mut consumer = client
        .consumer("g")
        .subscribe("T", "*")
        .start_from(Position::First)
        .orderly()
        .start()
        .await
        .unwrap();

    let receipt = producer.send(Message::new("T", "before")).await.unwrap();
    assert_eq!(receipt.offset, 0);
    consume_until(&mut consumer, "before").await;

    replicas.brokers[old].process.kill();
    replicas.await_master_other_than(old);

    let receipt = producer.send(Message::new("T", "after")).await.unwrap();
    assert_eq!(receipt.offset, 1);
    consume_until(&mut consumer, "after").await;
}

/// Starts a consumer that has acknowledged a message, whose commit the broker has but never saves.
async fn consumer_with_unsaved_commit(site: &Site) -> (NameServer, Broker, Consumer) {
    let (name_server, broker) = site.single(Kind::Ours, "flushConsumerOffsetInterval=3600000");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    wire.send("T", "", "only").ok();
    name_server.await_route("T", &["broker-a:0"]);
    let client = Client::connect(&name_server.address).await.unwrap();
    let builder = client.consumer("g").subscribe("T", "*");
    let mut consumer = builder.start_from(Position::First).start().await.unwrap();
    consume_until(&mut consumer, "only").await;
    wait_until("the commit", || wire.committed("g", "T") == 1);
    (name_server, broker, consumer)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_a_crash_has_lost_is_repeated() {
    let site = Site::default();
    let (_name_server, mut broker, _consumer) = consumer_with_unsaved_commit(&site).await;
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    wait_until("the commit", || broker.wire().committed("g", "T") == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_succeeds_only_if_the_broker_has_the_offset() {
    for is_restarted in [true, false] {
        let site = Site::default();
        let (_name_server, mut broker, consumer) = consumer_with_unsaved_commit(&site).await;
        broker.process.kill();
        if is_restarted {
            broker.restart(&site, Kind::Ours);
            consumer.drain().await.unwrap();
            assert_eq!(broker.wire().committed("g", "T"), 1);
        } else {
            consumer.drain().await.unwrap_err();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_says_that_no_broker_is_registered() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let client = Client::connect(&name_server.address).await.unwrap();
    let producer = client.producer("producer").unwrap();
    let error = producer.send(Message::new("T", "x")).await.unwrap_err();
    assert!(
        error.to_string().contains("no broker is registered"),
        "{error}"
    );
}
