//! What is measured of filters, failover, metrics and everyday operations.

use std::io::Write;
use std::time::{Duration, Instant};

use retrorocket_client::{Client, Position};
use retrorocket_compat_tests::{
    Broker, Driver, Kind, Process, Replicas, Site, Wire, http, repository, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

use crate::parts::{bench, measure, rate, warm_up};
use crate::table::Table;

const FILTERED_MESSAGES: i64 = 200_000;

fn millis(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

/// Four consumers pull through the filter that keeps every third message.
pub(crate) fn filter(table: &mut Table, site: &Site, kind: Kind) {
    if kind == Kind::Apache {
        return;
    }
    let name_server = site.name_server(kind);
    let broker = site.full_size_broker(
        kind,
        &name_server.address,
        if kind == Kind::Ours {
            "filterServerNums=1"
        } else {
            ""
        },
    );
    let mut wire = broker.wire();
    for first in (0..FILTERED_MESSAGES).step_by(100) {
        let mut frame = |number| {
            wire.frame(
                310,
                0,
                &Wire::send_fields("T", &format!("SequenceId={number}"), json!({})),
                &[7; 128],
            )
        };
        let frames: Vec<u8> = (first..first + 100).flat_map(&mut frame).collect();
        wire.stream.write_all(&frames).unwrap();
        (0..100).for_each(|_| drop(wire.read().unwrap().1.ok()));
    }
    let server = (kind == Kind::Java).then(|| site.filter_server(&name_server, &broker));
    let address = server.as_ref().map_or(&broker.address, |server| &server.1);
    let source =
        std::fs::read_to_string(repository().join("compat-tests/java/filters/EveryThird.java"))
            .unwrap();
    Wire::connect(address)
        .upload_filter("T", "filters.EveryThird", &source)
        .ok();
    let read_all = || {
        let (mut wire, mut next, mut matches) = (Wire::connect(address), 0, 0);
        while next < FILTERED_MESSAGES {
            let pulled = wire.call(11, Wire::pull_fields("T", next, json!({"sysFlag": 8})), b"");
            (next, matches) = (
                pulled.number("nextBeginOffset"),
                matches + pulled.records().len() as i64,
            );
        }
        assert!(matches.abs_diff(FILTERED_MESSAGES / 3) < 10, "{matches}");
    };
    let round = |_| {
        4e3 * FILTERED_MESSAGES as f64
            / millis(|| std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(read_all))))
    };
    table.add(
        "Messages through a filter class",
        "/s",
        Vec::from_iter((0..5).map(round)).split_off(2),
    );
}

fn await_send_ok(broker: &Broker) {
    let mut wire = broker.wire();
    wait_until("SEND_OK", || wire.send("Probe", "", "x").code == 0);
}

pub(crate) fn failover(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Ours {
        return;
    }
    let mut set = Replicas::controllers(site, 3);
    let replica = |list: &str| site.full_size_broker(kind, list, "enableControllerMode=true");
    set.brokers.extend([
        replica(&set.name_server_list),
        replica(&set.name_server_list),
    ]);
    let plain = site.full_size_broker(kind, "", "brokerRole=SYNC_MASTER");
    let slave = site.full_size_broker(
        kind,
        "",
        &format!(
            "brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=127.0.0.1:{}",
            plain.port + 1
        ),
    );
    let master = &set.brokers[set.await_in_sync(2)];
    [&plain, master].into_iter().for_each(await_send_ok);
    // In turns, since the machine's speed drifts.
    for (name, broker) in [
        ("Pipelined, a SYNC_MASTER pair", &plain),
        ("Pipelined, a failover pair", master),
    ]
    .repeat(5)
    {
        let run = bench(table, site, &broker.address, "send --seconds 2");
        table.add(name, "/s", run["perSecond"].as_f64());
    }
    drop((plain, slave));
    set.brokers.push(replica(&set.name_server_list));
    rate(
        table,
        site,
        &set.brokers[set.await_in_sync(3)].address,
        "Pipelined, three failover replicas",
        "send --seconds 2",
    );
    for (name, signal) in [("kill -9", Signal::KILL), ("a freeze", Signal::STOP)].repeat(3) {
        let old = set.await_in_sync(3);
        set.brokers[old].process.signal(signal);
        let took = millis(|| await_send_ok(&set.brokers[set.await_master_other_than(old)]));
        table.add(
            &format!("Failover: SEND_OK from a new master after {name}"),
            "ms",
            [took],
        );
        set.brokers[old].process.kill();
        set.brokers[old].restart(site, kind);
    }
}

pub(crate) fn metrics(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Ours {
        return;
    }
    let port = site.port();
    let broker = site.full_size_broker(kind, "", &format!("metricsPromExporterPort={port}"));
    let (wide, mut wire) = (
        "--topic-prefix Wide --topics 100 --queues 100",
        broker.wire(),
    );
    warm_up(site, kind, &broker.address, &format!("send {wide}"));
    (0..100).for_each(|topic| wire.commit("readers", &format!("Wide{topic}"), 1));
    let scrape = || {
        assert_eq!(
            http(&format!("127.0.0.1:{port}"), "/metrics", &[], None).0,
            200
        )
    };
    table.add(
        "A scrape of 10,000 queues with a backlog",
        "ms",
        [(); 3].map(|()| millis(scrape)),
    );
    for (name, is_scraped) in [("never scraped", false), ("scraped every 2 s", true)].repeat(3) {
        std::thread::scope(|scope| {
            let loads = scope.spawn(|| {
                rate(
                    table,
                    site,
                    &broker.address,
                    &format!("Pipelined beside 10,000 queues, {name}"),
                    "send --seconds 2",
                );
                let p99 = format!("Producers' p99 at 2,000/s, {name}");
                measure(
                    table,
                    site,
                    &broker.address,
                    "latency --seconds 2",
                    &[(&p99, "µs", "/answerMicros/p99")],
                );
            });
            while is_scraped && !loads.is_finished() {
                scrape();
                std::thread::sleep(Duration::from_secs(2));
            }
        });
    }
}

pub(crate) fn operations(table: &mut Table, site: &Site, kind: Kind) {
    if kind == Kind::Apache {
        return;
    }
    let (name_server, mut broker) = site.single(kind, "");
    let (list, mut routes) = (&name_server.address, name_server.wire());
    broker.wire().create_topic("T", 1);
    routes.await_route("T", &["broker-a:0"]);
    let mut tool = match kind {
        Kind::Ours => site.retrorocket(&["admin"]),
        _ => site.java(
            "original",
            &["com.alibaba.rocketmq.tools.command.MQAdminStartup"],
        ),
    };
    tool.args(["topicStatus", "-t", "T", "-n", list]);
    table.add(
        "mqadmin topicStatus",
        "ms",
        [(); 3].map(|()| millis(|| assert!(Process::run(&mut tool).1.contains("broker-a")))),
    );

    let mut app = Driver::start(site, list);
    app.run("consume group=g topic=T");
    let deliver = |broker: &Broker, body: &str| {
        broker.wire().send("T", "", body).ok();
        app.wait_to_receive("g", &[body.into()].into());
    };
    deliver(&broker, "before");
    table.add("Stop", "ms", [millis(|| _ = broker.process.stop())]);
    broker.restart(site, kind);
    table.add(
        "From a restart's boot line to the next delivery",
        "ms",
        [millis(|| deliver(&broker, "after"))],
    );

    let slave = site.broker(kind, list, "brokerRole=SLAVE\nbrokerId=1");
    let await_topic = |topic: &str| {
        broker.wire().create_topic(topic, 1);
        wait_until("the topic", || slave.wire().pull(topic, 0).code == 19);
    };
    if kind == Kind::Ours {
        await_topic("First");
        table.add(
            "A new topic reaches the slave",
            "ms",
            ["A", "B", "C"].map(|topic| millis(|| await_topic(topic))),
        );
        broker.process.signal(Signal::STOP);
        table.add(
            "A frozen master leaves the routes",
            "ms",
            [millis(|| routes.await_route("T", &["broker-a:1"]))],
        );
        broker.process.signal(Signal::CONT);
        routes.await_route("T", &["broker-a:0", "broker-a:1"]);
        table.add(
            "The Rust client reads from the slave of a killed master",
            "ms",
            [slave_failover(list, &mut broker, &slave)],
        );
    }
}

/// With a backlog larger than a consumer fetches ahead.
fn slave_failover(list: &str, master: &mut Broker, slave: &Broker) -> f64 {
    let mut wire = master.wire();
    (0..5000).for_each(|_| drop(wire.send("A", "", "x").ok()));
    wait_until("the slave", || slave.wire().offset(30, "A") == 5000);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(list).await.unwrap();
        let mut consumer = client
            .consumer("rust")
            .subscribe("A", "*")
            .start_from(Position::First)
            .start()
            .await
            .unwrap();
        consumer.recv().await.ack();
        master.process.kill();
        let started = Instant::now();
        for _ in 1..5000 {
            consumer.recv().await.ack();
        }
        started.elapsed().as_secs_f64() * 1e3
    })
}
