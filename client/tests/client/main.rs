//! The client on an embedded server.

mod scenarios;

use std::time::SystemTime;

use retrorocket::Embedded;
use retrorocket_client::*;
use scenarios::{eventually, filled, next};

async fn start(settings: &str) -> (Embedded, Client) {
    let server = Embedded::start_with(settings).unwrap();
    let client = Client::connect(server.name_server()).await.unwrap();
    (server, client)
}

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

#[tokio::test]
async fn a_successor_is_asked_about_what_was_left_undecided() {
    let (_server, client) = start("transactionTimeOut=0\ntransactionCheckInterval=100").await;
    let member = filled(&client, "T", &[]).await;
    let crashed = client
        .transactional_producer("payments", |_| async { Decision::Unknown })
        .unwrap();
    for body in ["unpaid", "paid"] {
        drop(crashed.prepare(Message::new("T", body)).await.unwrap());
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
    assert_eq!(
        next(&mut member.start().await.unwrap()).await.body(),
        "paid"
    );
}

#[tokio::test]
async fn a_new_group_starts_where_it_is_told() {
    let (_server, client) = start("").await;
    drop(filled(&client, "T", &["old"]).await);
    let (producer, stored) = (
        client.producer("p").unwrap(),
        retrorocket_message::now_millis(),
    );
    eventually(async || retrorocket_message::now_millis() > stored).await;
    let between = SystemTime::now();
    producer.send(Message::new("T", "middle")).await.unwrap();
    let mut consumers = Vec::new();
    for (group, position) in [
        ("old", Position::First),
        ("middle", Position::Time(between)),
        ("new", Position::Last),
    ] {
        consumers.push((
            group,
            client
                .consumer(group)
                .subscribe("T", "*")
                .start_from(position)
                .start()
                .await
                .unwrap(),
        ));
    }
    producer.send(Message::new("T", "new")).await.unwrap();
    for (body, mut consumer) in consumers {
        assert_eq!(next(&mut consumer).await.body(), body);
    }
}

#[tokio::test]
async fn an_idle_application_holds_back_the_pulls() {
    let (_server, client) = start("").await;
    drop(filled(&client, "T", &["x"; 200]).await);
    let broker = client
        .admin()
        .at(client.admin().brokers().await.unwrap()[0].master().unwrap());
    for (group, messages, bytes) in [("by-count", 1, usize::MAX), ("by-bytes", usize::MAX, 1)] {
        let _consumer = client
            .consumer(group)
            .subscribe("T", "*")
            .start_from(Position::First)
            .prefetch_per_queue(messages, bytes)
            .start()
            .await
            .unwrap();
        let id = broker
            .members(group)
            .await
            .unwrap()
            .unwrap()
            .connections
            .remove(0)
            .client_id;
        let mut cached = 0;
        eventually(async || {
            cached = broker
                .consumer_report(group, &id, false)
                .await
                .unwrap()
                .queues
                .iter()
                .map(|queue| queue.figures["cachedMsgCount"])
                .sum();
            cached > 0
        })
        .await;
        assert_eq!(cached, 32, "{group}");
    }
}

#[tokio::test]
async fn a_dead_name_server_is_passed_over_or_named() {
    let (server, _) = start("").await;
    // Bound and not listening, so it refuses, and no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = socket.local_addr().unwrap().to_string();
    let error = Client::connect(&dead).await.unwrap_err();
    assert!(error.kind() == ErrorKind::NameServerUnreachable && error.to_string().contains(&dead));
    for _ in 0..8 {
        Client::connect(format!("{dead};{}", server.name_server()))
            .await
            .unwrap()
            .queues("TBW102")
            .await
            .unwrap();
    }
}
