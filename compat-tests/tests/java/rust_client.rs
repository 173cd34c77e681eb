//! The Rust client on the original servers, and beside the Java client.

#[path = "../../../client/tests/client/scenarios.rs"]
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use retrorocket_client::{Client, Consumer, Decision, Message, Position};
use retrorocket_compat_tests::{Driver, Kind, Process, Site, wait_until};
use tokio::sync::oneshot;

#[tokio::test(flavor = "multi_thread")]
async fn scenarios_on_the_original() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Java, scenarios::SETTINGS);
    let client = Client::connect(&name_server.address).await.unwrap();
    macro_rules! run {
        ($($name:ident)*) => { tokio::join!($(scenarios::$name(&client)),*) };
    }
    scenarios::for_each!(run);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_client_reads_what_the_other_writes() {
    for kind in [Kind::Ours, Kind::Java] {
        let site = Site::default();
        let (name_server, _broker) = site.single(kind, scenarios::SETTINGS);
        let (client, mut java) = (
            Client::connect(&name_server.address).await.unwrap(),
            Driver::start_eager(&site, &name_server.address),
        );
        for topic in ["FromJava", "FromRust"] {
            scenarios::create_topic(&client, topic, 7).await;
        }
        java.run("send topic=FromJava prefix=键 count=20 byKey=true size=9000 tag=标签");
        java.run("send topic=FromJava prefix=delayed delay=1 tag=标签");
        java.run("send topic=FromJava prefix=dropped transaction=ROLLBACK_MESSAGE tag=标签");
        java.run("send topic=FromJava prefix=filtered tag=B");
        java.run("send topic=FromJava prefix=committed transaction=COMMIT_MESSAGE tag=标签");
        let mut consumer = client
            .consumer("rust")
            .subscribe("FromJava", "标签")
            .start_from(Position::First)
            .start()
            .await
            .unwrap();
        let (producer, mut bodies) = (client.producer("rust").unwrap(), BTreeSet::new());
        let transactions = client
            .transactional_producer("rust-transactions", |_| async { Decision::Unknown })
            .unwrap();
        while bodies.len() < 22 {
            let got = scenarios::next(&mut consumer).await;
            let body = std::str::from_utf8(got.body()).unwrap().trim().to_owned();
            assert_eq!(got.keys().collect::<Vec<_>>(), [&body]);
            let echo = Message::new("FromRust", got.body().clone())
                .tag("标签")
                .key(&body)
                .property("SequenceId", got.property("SequenceId").unwrap());
            match &*body {
                "delayed0" => drop(producer.send(echo.delay_level(1)).await.unwrap()),
                "committed0" => transactions
                    .prepare(echo)
                    .await
                    .unwrap()
                    .commit()
                    .await
                    .unwrap(),
                _ => assert_eq!(
                    producer
                        .send(echo.ordered_by(&body))
                        .await
                        .unwrap()
                        .queue
                        .queue_id,
                    got.queue().queue_id,
                    "{body}"
                ),
            }
            bodies.insert(body);
            got.ack();
        }
        assert!(
            bodies
                .iter()
                .all(|body| body.starts_with('键') || body == "delayed0" || body == "committed0")
        );
        java.run("consume group=java topic=FromRust tags=标签 retryLevel=1");
        java.run("consume group=everyone topic=FromRust broadcast=true");
        java.wait_to_receive("everyone", &bodies);
        wait_until("each twice", || java.received("java").len() == 44);
        for got in java
            .events("GOT")
            .iter()
            .filter(|got| got["body"].starts_with('键'))
        {
            assert_eq!(
                [&got["size"], &got["keys"], &got["sequence"]],
                [&(9000 + 2).to_string(), &got["body"], &got["body"][3..]]
            );
        }

        let stock = |line: &str| {
            let mut tool = site.java(
                "original",
                &["com.alibaba.rocketmq.tools.command.MQAdminStartup"],
            );
            Process::run(
                tool.args(line.split(' '))
                    .args(["-n", &name_server.address]),
            )
            .1
        };
        assert!(stock("consumerStatus -g rust").contains("Rebalance OK"));
        // It is refused until the group has an offset in every queue.
        wait_until("the reset", || {
            stock("resetOffsetByTime -g rust -t FromJava -s 1").contains("broker-a")
        });
        assert_eq!(scenarios::next(&mut consumer).await.topic(), "FromJava");
    }
}

/// Each delivery's queue and offset.
type Seen = Arc<Mutex<Vec<(i32, u64, String)>>>;

fn keep_deliveries(
    consumer: Consumer,
    seen: &Seen,
) -> (
    oneshot::Sender<()>,
    tokio::task::JoinHandle<Result<(), retrorocket_client::Error>>,
) {
    let ((stop, stopped), seen) = (oneshot::channel(), seen.clone());
    let handler = move |message: retrorocket_client::Received| {
        seen.lock().unwrap().push((
            message.queue().queue_id,
            message.offset(),
            String::from_utf8_lossy(message.body()).into(),
        ));
        async { Ok::<_, String>(()) }
    };
    (
        stop,
        tokio::spawn(consumer.handle_until(stopped, 4, handler)),
    )
}

async fn share_a_group(kind: Kind, is_orderly: bool) {
    let site = Site::default();
    let (name_server, _broker) = site.single(kind, "");
    let (client, mut java) = (
        Client::connect(&name_server.address).await.unwrap(),
        Driver::start(&site, &name_server.address),
    );
    scenarios::create_topic(&client, "T", 4).await;
    let (seen, join) = (
        Seen::default(),
        format!(
            "consume group=g topic=T{}",
            if is_orderly { " orderly=true" } else { "" }
        ),
    );
    let member = client
        .consumer("g")
        .subscribe("T", "*")
        .start_from(Position::First);
    let member = if is_orderly { member.orderly() } else { member };
    let rusts = || seen.lock().unwrap().clone();
    let javas = |java: &Driver| {
        Vec::from_iter(java.events("GOT").iter().map(|got| {
            (
                got["queue"].parse::<i32>().unwrap(),
                got["offset"].parse::<u64>().unwrap(),
                got["body"].clone(),
            )
        }))
    };
    let await_owners = |java: &Driver, counts: [usize; 2]| {
        wait_until(&format!("{counts:?} queues for Rust and Java"), || {
            let before = [rusts().len(), javas(java).len()];
            java.wait_for_more_sends(60);
            let owned = [&rusts()[before[0]..], &javas(java)[before[1]..]]
                .map(|new| BTreeSet::from_iter(new.iter().map(|got| got.0)));
            owned.each_ref().map(BTreeSet::len) == counts && owned[0].is_disjoint(&owned[1])
        });
    };

    java.run("stream topic=T prefix=m");
    let (stop, running) = keep_deliveries(member.clone().start().await.unwrap(), &seen);
    await_owners(&java, [4, 0]);
    java.run(&join);
    await_owners(&java, [2, 2]);
    drop(stop);
    running.await.unwrap().unwrap();
    await_owners(&java, [0, 4]);
    let _running = keep_deliveries(member.start().await.unwrap(), &seen);
    await_owners(&java, [2, 2]);
    java.run("leave group=g");
    await_owners(&java, [4, 0]);
    java.run("pause");
    wait_until("every message", || {
        java.acknowledged().is_subset(
            &rusts()
                .into_iter()
                .chain(javas(&java))
                .map(|got| got.2)
                .collect(),
        )
    });
    let mut last = BTreeMap::new();
    assert!(
        !is_orderly
            || rusts()
                .into_iter()
                .all(|(queue, offset, _)| last.insert(queue, offset) < Some(offset))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_and_java_share_a_group() {
    share_a_group(Kind::Ours, false).await;
    share_a_group(Kind::Java, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rust_and_java_share_an_orderly_group() {
    share_a_group(Kind::Ours, true).await;
}
