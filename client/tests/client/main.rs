//! The client on an embedded server.

mod later_scenarios;
mod pop;
mod scenarios;

use std::time::SystemTime;

use retrorocket::Embedded;
use retrorocket_client::{Client, Consumer, Decision, ErrorKind, Message, Position, Received};
use retrorocket_message::UnixMillis;
use retrorocket_message::names::TEMPLATE_TOPIC;
use scenarios::{NO_STACKS, eventually, fill_topic, master, member_of, next, only_member_id};
use tokio::net::TcpSocket;

const DEFAULT_SETTINGS: &str = "";
const MESSAGES_PER_PULL: i64 = 32;

async fn start(settings: &str) -> (Embedded, Client) {
    let server = Embedded::start_with(settings).unwrap();
    let client = Client::connect(server.name_server()).await.unwrap();
    (server, client)
}

/// Makes a test of each scenario, with a server of its own.
macro_rules! tests {
    ($($name:ident)*) => {$(
        #[tokio::test]
        async fn $name() {
            let (_server, client) = start(scenarios::SETTINGS).await;
            scenarios::$name(&client).await;
        }
    )*};
}
scenarios::for_each!(tests);

macro_rules! later_tests {
    ($($name:ident)*) => {$(
        #[tokio::test]
        async fn $name() {
            let (_server, client) = start(later_scenarios::SETTINGS).await;
            later_scenarios::$name(&client).await;
        }
    )*};
}
later_scenarios::for_each!(later_tests);

#[tokio::test]
async fn an_uploaded_class_filters_and_a_bad_one_fails_the_start() {
    let (_server, client) = start("filterServerNums=1").await;
    fill_topic(&client, "T", &["a-1", "b-2"]).await;
    let member = |condition: &str| {
        let source = format!("class F {{ boolean match(MessageExt m) {{ return {condition}; }} }}");
        let member = client.consumer("g").subscribe_class("T", "F", source);
        member.start_from(Position::First)
    };
    let refusal = member("new Thread() == null").start().await.unwrap_err();
    assert!(refusal.to_string().contains("line 1, column"), "{refusal}");

    let second = member(r#"m.getTags().split("-")[1].matches("[2-9]")"#);
    assert_eq!(next(&mut second.start().await.unwrap()).await.body(), "b-2");
}

#[tokio::test]
async fn a_filter_that_the_broker_has_switched_off_fails_the_start_by_name() {
    let (_server, client) = start(DEFAULT_SETTINGS).await;
    fill_topic(&client, "T", &[]).await;
    for (member, setting) in [
        (
            client.consumer("g").subscribe_sql("T", "a = 1"),
            "enablePropertyFilter",
        ),
        (
            client.consumer("g").subscribe_class("T", "F", "class F {}"),
            "filterServerNums",
        ),
    ] {
        let refusal = member.start().await.unwrap_err();
        assert!(refusal.to_string().contains(setting), "{refusal}");
    }
}

#[tokio::test]
async fn a_successor_is_asked_about_what_was_left_undecided() {
    let (_server, client) = start("transactionTimeOut=0\ntransactionCheckInterval=100").await;
    fill_topic(&client, "T", &[]).await;
    let crashed = client
        .transactional_producer("payments", |_| async { Decision::Unknown })
        .unwrap();
    for body in ["unpaid", "paid"] {
        let undecided = crashed.prepare(Message::new("T", body)).await.unwrap();
        drop(undecided);
    }
    drop(crashed);

    let check = |message: Received| async move {
        if message.body() == "paid" {
            Decision::Commit
        } else {
            Decision::Rollback
        }
    };
    let successor = client.transactional_producer("payments", check).unwrap();
    successor.announce("T").await.unwrap();

    let mut consumer = member_of(&client, "T").start().await.unwrap();
    assert_eq!(next(&mut consumer).await.body(), "paid");
}

async fn start_new_group(client: &Client, group: &str, position: Position) -> Consumer {
    let member = client.consumer(group).subscribe("T", "*");
    member.start_from(position).start().await.unwrap()
}

#[tokio::test]
async fn a_new_group_starts_where_it_is_told() {
    let (_server, client) = start(DEFAULT_SETTINGS).await;
    fill_topic(&client, "T", &["old"]).await;
    let producer = client.producer("producer").unwrap();
    let old_stored_by_millis = UnixMillis::now().get();
    eventually(async || UnixMillis::now().get() > old_stored_by_millis).await;
    let after_old = SystemTime::now();
    producer.send(Message::new("T", "middle")).await.unwrap();

    let mut from_first = start_new_group(&client, "first", Position::First).await;
    let mut from_time = start_new_group(&client, "time", Position::Time(after_old)).await;
    let mut from_last = start_new_group(&client, "last", Position::Last).await;
    producer.send(Message::new("T", "new")).await.unwrap();

    assert_eq!(next(&mut from_first).await.body(), "old");
    assert_eq!(next(&mut from_time).await.body(), "middle");
    assert_eq!(next(&mut from_last).await.body(), "new");
}

/// How many of 200 messages a consumer with these limits pulls, if the application takes none.
async fn prefetched_while_idle(max_messages: usize, max_bytes: usize) -> i64 {
    let (_server, client) = start(DEFAULT_SETTINGS).await;
    fill_topic(&client, "T", &["x"; 200]).await;
    let member = member_of(&client, "T").prefetch_per_queue(max_messages, max_bytes);
    let _consumer = member.start().await.unwrap();

    let broker = master(&client).await;
    let member_id = only_member_id(&broker, "T").await;
    let mut prefetched = 0;
    eventually(async || {
        let report = broker.consumer_report("T", &member_id, NO_STACKS).await;
        let queues = report.unwrap().queues;
        prefetched = queues
            .iter()
            .map(|queue| queue.figures["cachedMsgCount"])
            .sum();
        prefetched > 0
    })
    .await;
    prefetched
}

#[tokio::test]
async fn the_limit_on_messages_holds_back_the_pulls() {
    assert_eq!(
        prefetched_while_idle(1, usize::MAX).await,
        MESSAGES_PER_PULL
    );
}

#[tokio::test]
async fn the_limit_on_bytes_holds_back_the_pulls() {
    assert_eq!(
        prefetched_while_idle(usize::MAX, 1).await,
        MESSAGES_PER_PULL
    );
}

/// A socket that is bound and does not listen. It refuses connections, and no other test can take
/// its port.
fn dead_server() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

#[tokio::test]
async fn a_dead_name_server_is_named_in_the_error() {
    let dead = dead_server();
    let address = dead.local_addr().unwrap().to_string();
    let error = Client::connect(&address).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NameServerUnreachable);
    assert!(error.to_string().contains(&address), "{error}");
}

#[tokio::test]
async fn a_dead_name_server_is_passed_over() {
    let server = Embedded::start_with(DEFAULT_SETTINGS).unwrap();
    let dead = dead_server();
    let name_servers = format!("{};{}", dead.local_addr().unwrap(), server.name_server());
    // Each client starts at a random name server, so it takes several to meet the dead one.
    for _ in 0..8 {
        let client = Client::connect(&name_servers).await.unwrap();
        client.queues(TEMPLATE_TOPIC).await.unwrap();
    }
}

#[tokio::test]
async fn a_send_to_a_missing_topic_says_that_auto_creation_is_off() {
    let (_server, client) = start("autoCreateTopicEnable=false").await;
    let producer = client.producer("producer").unwrap();
    let error = producer.send(Message::new("T", "x")).await.unwrap_err();
    assert!(
        error.to_string().contains("autoCreateTopicEnable"),
        "{error}"
    );
}
