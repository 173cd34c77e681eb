//! The Rust client while brokers are killed.

use std::collections::BTreeSet;

use retrorocket_client::{Client, Durability, ErrorKind, Message, Position};
use retrorocket_compat_tests::{Kind, PATIENCE, Replicas, Site, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_master_fails_no_send_and_its_slave_is_read() {
    let site = Site::default();
    let (name_server, mut master) = site.single(Kind::Ours, "brokerRole=SYNC_MASTER");
    let mut other = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    [&master, &other]
        .iter()
        .for_each(|broker| broker.wire().create_topic("T", 1));
    name_server
        .wire()
        .await_route("T", &["broker-a:0", "broker-b:0"]);
    let client = Client::connect(&name_server.address).await.unwrap();
    let (producer, queues) = (
        client.producer("p").unwrap(),
        client.queues("T").await.unwrap(),
    );
    assert_eq!(
        producer
            .send(Message::new("T", "alone").queue(&queues[0]))
            .await
            .unwrap()
            .durability,
        Durability::NoSlave
    );
    let slave = site.broker(
        Kind::Ours,
        &name_server.address,
        "brokerRole=SLAVE\nbrokerId=1",
    );
    wait_until("the slave", || {
        master.wire().send("Probe", "", "x").code == 0 && slave.wire().pull("T", 0).code == 0
    });

    // It reads one batch and waits, so the backlog is still on the master when that dies.
    let member = client
        .consumer("g")
        .subscribe("T", "*")
        .start_from(Position::First)
        .prefetch_per_queue(1, 1);
    let mut consumer = member.start().await.unwrap();
    let mut pending = Vec::new();
    for number in 0..3000 {
        pending.push(
            producer
                .enqueue(Message::new("T", number.to_string()))
                .await
                .unwrap(),
        );
        if number == 1500 {
            master.process.kill();
        }
    }
    for receipt in pending {
        receipt.await.unwrap();
    }
    let mut bodies = BTreeSet::new();
    while bodies.len() < 3001 {
        let delivery = tokio::time::timeout(PATIENCE, consumer.recv())
            .await
            .unwrap();
        bodies.insert(delivery.body().clone());
        delivery.ack();
    }

    other.process.kill();
    name_server.wire().await_route("T", &["broker-a:1"]);
    assert_eq!(
        producer
            .send(Message::new("T", "x"))
            .await
            .unwrap_err()
            .error()
            .kind(),
        ErrorKind::NoMaster
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_enqueued_send_to_a_frozen_broker_times_out() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let builder = Client::builder()
        .name_servers(&name_server.address)
        .timeout(std::time::Duration::from_secs(2));
    let producer = builder.connect().await.unwrap().producer("p").unwrap();
    producer
        .send(Message::new("BenchmarkTest", "answered"))
        .await
        .unwrap();
    broker.process.signal(rustix::process::Signal::STOP);
    let failure = producer
        .enqueue(Message::new("BenchmarkTest", "unanswered"))
        .await
        .unwrap()
        .await
        .unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Timeout);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_send_after_a_failover_finds_the_new_master() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 1, 3, "");
    let old = set.await_in_sync(3);
    set.brokers[old].wire().create_topic("T", 1);
    wait_until("the route", || {
        set.name_servers[0].wire().routed("T").len() == 3
    });
    let client = Client::connect(&set.name_server_list).await.unwrap();
    let producer = client.producer("p").unwrap();
    let mut consumer = client
        .consumer("g")
        .subscribe("T", "*")
        .start_from(Position::First)
        .orderly()
        .start()
        .await
        .unwrap();
    for (offset, body) in [(0, "before"), (1, "after")] {
        assert_eq!(
            producer.send(Message::new("T", body)).await.unwrap().offset,
            offset
        );
        loop {
            let delivery = tokio::time::timeout(PATIENCE, consumer.recv())
                .await
                .unwrap();
            let is_it = delivery.body() == body;
            delivery.ack();
            if is_it {
                break;
            }
        }
        set.brokers[old].process.kill();
        set.await_master_other_than(old);
    }
}
