//! The Rust client on the original's and Apache's servers, and beside the Java client.

#[path = "../../../client/tests/client/later_scenarios.rs"]
mod later_scenarios;
#[path = "../../../client/tests/client/scenarios.rs"]
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use retrorocket_client::{Client, Consumer, Decision, Error, Message, Position, Received};
use retrorocket_compat_tests::{Driver, Kind, Site, assert_contains, wait_until};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

async fn run_scenarios_on(servers: Kind) {
    let site = Site::default();
    let settings = [scenarios::SETTINGS, later_scenarios::SETTINGS].join("\n");
    let (name_server, _broker) = site.single(servers, &settings);
    // A 5.x broker registers only after its boot line.
    name_server.await_route("TBW102", &["broker-a:0"]);
    let client = Client::connect(&name_server.address).await.unwrap();
    macro_rules! run {
        ($($name:ident)*) => { tokio::join!($(scenarios::$name(&client)),*) };
    }
    scenarios::for_each!(run);
    macro_rules! run_later {
        ($($name:ident)*) => { tokio::join!($(later_scenarios::$name(&client)),*) };
    }
    if servers == Kind::Apache {
        later_scenarios::for_each!(run_later);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scenarios_on_the_original() {
    run_scenarios_on(Kind::Java).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scenarios_on_apache_4_9() {
    run_scenarios_on(Kind::Apache4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scenarios_on_apache_5_5() {
    run_scenarios_on(Kind::Apache).await;
}

/// The prefix of the bodies that Java sends to a queue chosen by key.
const KEYED: char = '键';

/// Java sends 20 keyed messages, a delayed one and a committed one that must all arrive.
const EXPECTED_FROM_JAVA: usize = 22;

fn send_from_java(java: &mut Driver) {
    java.run(&format!(
        "send topic=FromJava prefix={KEYED} count=20 byKey=true size=9000 tag=标签"
    ));
    java.run("send topic=FromJava prefix=delayed delay=1 tag=标签");
    java.run("send topic=FromJava prefix=dropped transaction=ROLLBACK_MESSAGE tag=标签");
    java.run("send topic=FromJava prefix=filtered tag=B");
    java.run("send topic=FromJava prefix=committed transaction=COMMIT_MESSAGE tag=标签");
}

/// Reads each of Java's messages, and sends it to `FromRust` in the way that Java sent it. Returns
/// the bodies.
async fn echo_in_rust(client: &Client, consumer: &mut Consumer) -> BTreeSet<String> {
    let producer = client.producer("rust").unwrap();
    let transactions = client
        .transactional_producer("rust-transactions", |_| async { Decision::Unknown })
        .unwrap();
    let mut bodies = BTreeSet::new();
    while bodies.len() < EXPECTED_FROM_JAVA {
        let delivery = scenarios::next(consumer).await;
        let body = std::str::from_utf8(delivery.body())
            .unwrap()
            .trim()
            .to_owned();
        assert_eq!(Vec::from_iter(delivery.keys()), [&body]);
        let echo = Message::new("FromRust", delivery.body().clone())
            .tag("标签")
            .key(&body)
            .property("SequenceId", delivery.property("SequenceId").unwrap());
        match body.as_str() {
            "delayed0" => {
                producer.send(echo.delay_level(1)).await.unwrap();
            }
            "committed0" => {
                let transaction = transactions.prepare(echo).await.unwrap();
                transaction.commit().await.unwrap();
            }
            _ => {
                assert!(
                    body.starts_with(KEYED),
                    "{body} should not have been delivered"
                );
                // Both clients must choose the same queue for a key.
                let receipt = producer.send(echo.ordered_by(&body)).await.unwrap();
                assert_eq!(receipt.queue.queue_id, delivery.queue().queue_id, "{body}");
            }
        }
        bodies.insert(body);
        delivery.ack();
    }
    bodies
}

fn check_java_reads_echoes(java: &mut Driver, bodies: &BTreeSet<String>) {
    java.run("consume group=java topic=FromRust tags=标签 retryLevel=1");
    java.run("consume group=everyone topic=FromRust broadcast=true");
    java.wait_to_receive("everyone", bodies);
    wait_until("each message twice", || {
        java.received("java").len() == 2 * EXPECTED_FROM_JAVA
    });
    for got in java.events("GOT") {
        let Some(number) = got["body"].strip_prefix(KEYED) else {
            continue;
        };
        // The body has 9000 characters, and its first takes three bytes.
        assert_eq!(got["size"], "9002");
        assert_eq!(got["keys"], got["body"]);
        assert_eq!(got["sequence"], number);
    }
}

async fn check_each_client_reads_what_the_other_writes(servers: Kind) {
    let site = Site::default();
    let (name_server, _broker) = site.single(servers, scenarios::SETTINGS);
    let client = Client::connect(&name_server.address).await.unwrap();
    let mut java = Driver::start_eager(&site, &name_server.address);
    scenarios::create_topic(&client, "FromJava", 7).await;
    scenarios::create_topic(&client, "FromRust", 7).await;

    send_from_java(&mut java);
    let mut consumer = client
        .consumer("rust")
        .subscribe("FromJava", "标签")
        .start_from(Position::First)
        .start()
        .await
        .unwrap();
    let bodies = echo_in_rust(&client, &mut consumer).await;
    check_java_reads_echoes(&mut java, &bodies);

    // The original's mqadmin can inspect and rewind the Rust consumer.
    let java_admin = |line| site.run_java_admin(&name_server.address, line).stdout;
    assert_contains(&java_admin("consumerStatus -g rust"), "Rebalance OK");
    // The reset is refused until the group has an offset in every queue.
    wait_until("the reset", || {
        java_admin("resetOffsetByTime -g rust -t FromJava -s 1").contains("broker-a")
    });
    assert_eq!(scenarios::next(&mut consumer).await.topic(), "FromJava");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_client_reads_what_the_other_writes_on_ours() {
    check_each_client_reads_what_the_other_writes(Kind::Ours).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_client_reads_what_the_other_writes_on_the_original() {
    check_each_client_reads_what_the_other_writes(Kind::Java).await;
}

/// A message that one of the clients has consumed.
#[derive(Clone)]
struct Consumed {
    queue_id: i32,
    offset: u64,
    body: String,
}

type SharedList = Arc<Mutex<Vec<Consumed>>>;

/// A Rust consumer that adds each message to a list until it is stopped.
struct RustMember {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), Error>>,
}

impl RustMember {
    fn start(consumer: Consumer, list: SharedList) -> Self {
        let handler = move |message: Received| {
            list.lock().unwrap().push(Consumed {
                queue_id: message.queue().queue_id,
                offset: message.offset(),
                body: String::from_utf8_lossy(message.body()).into(),
            });
            async { Ok::<_, String>(()) }
        };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(consumer.handle_until(stopped, 4, handler));
        Self { stop, task }
    }

    async fn stop(self) {
        self.stop.send(()).unwrap();
        self.task.await.unwrap().unwrap();
    }
}

/// A Java application that sends without end, and what it and the Rust client have consumed.
struct MixedGroup {
    java: Driver,
    rust_list: SharedList,
}

/// How many of the four queues each client consumes.
#[derive(Debug, PartialEq)]
struct Split {
    rust: usize,
    java: usize,
}

fn queue_ids(messages: &[Consumed]) -> BTreeSet<i32> {
    messages.iter().map(|message| message.queue_id).collect()
}

impl MixedGroup {
    fn consumed_by_rust(&self) -> Vec<Consumed> {
        self.rust_list.lock().unwrap().clone()
    }

    fn consumed_by_java(&self) -> Vec<Consumed> {
        let events = self.java.events("GOT");
        let parsed = events.iter().map(|got| Consumed {
            queue_id: got["queue"].parse().unwrap(),
            offset: got["offset"].parse().unwrap(),
            body: got["body"].clone(),
        });
        parsed.collect()
    }

    /// Waits for 60 sends during which the clients split the queues in this way and share none.
    #[track_caller]
    fn await_split(&self, expected: Split) {
        wait_until(&format!("{expected:?}"), || {
            let rust_before = self.consumed_by_rust().len();
            let java_before = self.consumed_by_java().len();
            self.java.wait_for_more_sends(60);
            let rust_queues = queue_ids(&self.consumed_by_rust()[rust_before..]);
            let java_queues = queue_ids(&self.consumed_by_java()[java_before..]);
            let split = Split {
                rust: rust_queues.len(),
                java: java_queues.len(),
            };
            split == expected && rust_queues.is_disjoint(&java_queues)
        });
    }

    fn await_every_message(&self) {
        wait_until("every message", || {
            let consumed = [self.consumed_by_rust(), self.consumed_by_java()].concat();
            let bodies = consumed.into_iter().map(|message| message.body).collect();
            self.java.acknowledged().is_subset(&bodies)
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Consumption {
    Concurrent,
    Orderly,
}

/// Has each client join and leave one group, and returns what the Rust client consumed.
async fn share_a_group(servers: Kind, consumption: Consumption) -> Vec<Consumed> {
    let site = Site::default();
    let (name_server, _broker) = site.single(servers, "");
    let client = Client::connect(&name_server.address).await.unwrap();
    let mut group = MixedGroup {
        java: Driver::start(&site, &name_server.address),
        rust_list: SharedList::default(),
    };
    scenarios::create_topic(&client, "T", 4).await;
    let mut builder = client
        .consumer("g")
        .subscribe("T", "*")
        .start_from(Position::First);
    let mut java_join = "consume group=g topic=T".to_owned();
    if consumption == Consumption::Orderly {
        builder = builder.orderly();
        java_join += " orderly=true";
    }
    group.java.run("stream topic=T prefix=m");

    let consumer = builder.clone().start().await.unwrap();
    let first_member = RustMember::start(consumer, group.rust_list.clone());
    group.await_split(Split { rust: 4, java: 0 });
    group.java.run(&java_join);
    group.await_split(Split { rust: 2, java: 2 });
    first_member.stop().await;
    group.await_split(Split { rust: 0, java: 4 });

    let consumer = builder.start().await.unwrap();
    let _second_member = RustMember::start(consumer, group.rust_list.clone());
    group.await_split(Split { rust: 2, java: 2 });
    group.java.run("leave group=g");
    group.await_split(Split { rust: 4, java: 0 });

    group.java.run("pause");
    group.await_every_message();
    group.consumed_by_rust()
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_and_java_share_a_group_on_ours() {
    share_a_group(Kind::Ours, Consumption::Concurrent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_and_java_share_a_group_on_the_original() {
    share_a_group(Kind::Java, Consumption::Concurrent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_and_java_share_an_orderly_group() {
    let mut last_offsets = BTreeMap::new();
    for Consumed {
        queue_id, offset, ..
    } in share_a_group(Kind::Ours, Consumption::Orderly).await
    {
        if let Some(previous) = last_offsets.insert(queue_id, offset) {
            assert!(
                previous < offset,
                "queue {queue_id} gave {offset} after {previous}"
            );
        }
    }
}
