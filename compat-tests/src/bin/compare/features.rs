//! What is measured of filters, failover, metrics and everyday operations.

use std::io::Write;
use std::time::{Duration, Instant};

use retrorocket_client::{Client, Position};
use retrorocket_compat_tests::{
    Broker, Driver, Kind, NameServer, Output, Replicas, SLAVE, Wire, assert_contains, http,
    repository, response, wait_until,
};
use rustix::process::Signal;

use crate::table::Unit;
use crate::trial::{Figure, Trial, time_millis, time_repeats};

const FILTERED_MESSAGES: i64 = 200_000;
const FILTER_READERS: i64 = 4;
const SHORT_SENDS: &str = "send --seconds 2";

/// Stores the messages for the filter, each with its number in the property `SequenceId`.
fn send_numbered_messages(broker: &Broker) {
    const SENDS_PER_WRITE: i64 = 100;
    let mut wire = broker.wire();
    for first in (0..FILTERED_MESSAGES).step_by(SENDS_PER_WRITE as usize) {
        let mut frames = Vec::new();
        for number in first..first + SENDS_PER_WRITE {
            frames.extend(wire.send_frame("T", &format!("SequenceId={number}"), &[7; 128]));
        }
        wire.stream.write_all(&frames).unwrap();
        for _ in 0..SENDS_PER_WRITE {
            wire.read_frame().unwrap().ok();
        }
    }
}

fn read_all_through_filter(address: &str) {
    let mut wire = Wire::connect(address);
    let mut next_offset = 0;
    let mut matches = 0;
    while next_offset < FILTERED_MESSAGES {
        let pulled = wire.pull_through_filter("T", next_offset);
        next_offset = pulled.number("nextBeginOffset");
        matches += pulled.records().len() as i64;
    }
    assert!(
        matches.abs_diff(FILTERED_MESSAGES / 3) < 10,
        "{matches} messages matched"
    );
}

/// Several consumers pull at once through the filter that keeps every third message.
pub(crate) fn filter(trial: &mut Trial<'_>) {
    const WARM_UP_ROUNDS: usize = 2;
    const MEASURED_ROUNDS: usize = 3;
    let site = trial.site;
    let name_server = site.name_server(trial.kind);
    // Our broker filters by itself, and the original needs its filter server.
    let settings = if trial.kind == Kind::Ours {
        "filterServerNums=1"
    } else {
        ""
    };
    let broker = site.full_size_broker(trial.kind, &name_server.address, settings);
    send_numbered_messages(&broker);
    let filter_server =
        (trial.kind == Kind::Java).then(|| site.start_filter_server(&name_server, &broker));
    let address = match &filter_server {
        Some(server) => &server.address,
        None => &broker.address,
    };
    let source_path = repository().join("compat-tests/java/filters/EveryThird.java");
    let source = std::fs::read_to_string(source_path).unwrap();
    Wire::connect(address)
        .upload_filter("T", "filters.EveryThird", &source)
        .ok();

    let rounds = time_repeats(WARM_UP_ROUNDS + MEASURED_ROUNDS, || {
        std::thread::scope(|scope| {
            for _ in 0..FILTER_READERS {
                scope.spawn(|| read_all_through_filter(address));
            }
        });
    });
    let messages = (FILTER_READERS * FILTERED_MESSAGES) as f64;
    let rates = rounds[WARM_UP_ROUNDS..]
        .iter()
        .map(|millis| 1e3 * messages / millis);
    trial.add("Messages through a filter class", Unit::PerSecond, rates);
}

pub(crate) fn add_replica(trial: &Trial<'_>, replicas: &mut Replicas) {
    let list = &replicas.name_server_list;
    let broker = trial
        .site
        .full_size_broker(trial.kind, list, "enableControllerMode=true");
    replicas.brokers.push(broker);
}

/// Measures two replicas in turns with a plain master and slave, since the machine's speed drifts.
fn compare_pairs(trial: &mut Trial<'_>, replicas: &Replicas) {
    let plain_master = trial.broker("brokerRole=SYNC_MASTER");
    let _plain_slave = trial.slave_of(&plain_master);
    let elected_master = &replicas.brokers[replicas.await_in_sync(2)];
    plain_master.wire().await_send_ok();
    elected_master.wire().await_send_ok();
    for _ in 0..5 {
        let report = trial.run(&plain_master.address, SHORT_SENDS);
        trial.add_figure("Pipelined, a SYNC_MASTER pair", Figure::RATE, &report);
        let report = trial.run(&elected_master.address, SHORT_SENDS);
        trial.add_figure("Pipelined, a failover pair", Figure::RATE, &report);
    }
}

pub(crate) fn failover(trial: &mut Trial<'_>) {
    let mut replicas = Replicas::controllers(trial.site, 3);
    add_replica(trial, &mut replicas);
    add_replica(trial, &mut replicas);
    compare_pairs(trial, &replicas);

    add_replica(trial, &mut replicas);
    let master = &replicas.brokers[replicas.await_in_sync(3)];
    trial.measure_rate(
        "Pipelined, three failover replicas",
        &master.address,
        SHORT_SENDS,
    );
}

fn measure_beside_queues(trial: &mut Trial<'_>, broker: &Broker, label: &str) {
    let row = format!("Pipelined beside 10,000 queues, {label}");
    trial.measure_rate(&row, &broker.address, SHORT_SENDS);
    let row = format!("Producers' p99 at 2,000/s, {label}");
    trial.measure(
        &broker.address,
        "latency --seconds 2",
        &[(&row, Figure::ANSWER_P99)],
    );
}

pub(crate) fn metrics(trial: &mut Trial<'_>) {
    let port = trial.site.port();
    let broker = trial.broker(&format!("metricsPromExporterPort={port}"));
    let mut wire = broker.wire();
    trial.warm_up(
        &broker.address,
        "send --topic-prefix Wide --topics 100 --queues 100",
    );
    for number in 0..100 {
        wire.commit("readers", &format!("Wide{number}"), 1);
    }

    let address = format!("127.0.0.1:{port}");
    let scrape = || assert_eq!(http::get(&address, "/metrics").status, http::OK);
    trial.add(
        "A scrape of 10,000 queues with a backlog",
        Unit::Millis,
        time_repeats(3, scrape),
    );
    for _ in 0..3 {
        measure_beside_queues(trial, &broker, "never scraped");
        std::thread::scope(|scope| {
            let loads = scope.spawn(|| measure_beside_queues(trial, &broker, "scraped every 2 s"));
            while !loads.is_finished() {
                scrape();
                std::thread::sleep(Duration::from_secs(2));
            }
        });
    }
}

pub(crate) fn operations(trial: &mut Trial<'_>) {
    let site = trial.site;
    let (name_server, mut broker) = site.single(trial.kind, "");
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);

    let mut tool = site.admin_command(trial.kind, &name_server.address, "topicStatus -t T");
    let runs = time_repeats(3, || {
        assert_contains(&Output::of(&mut tool).stdout, "broker-a")
    });
    trial.add("mqadmin topicStatus", Unit::Millis, runs);

    let mut app = Driver::start(site, &name_server.address);
    app.run("consume group=g topic=T");
    measure_restart(trial, &mut broker, &app);

    if trial.kind == Kind::Ours {
        let slave = site.broker(trial.kind, &name_server.address, SLAVE);
        measure_topic_replication(trial, &broker, &slave);
        measure_route_expiry(trial, &name_server, &broker);
        let millis = time_reading_from_slave(&name_server, &mut broker, &slave);
        let row = "The Rust client reads from the slave of a killed master";
        trial.add(row, Unit::Millis, [millis]);
    }
}

/// `app` consumes the topic `T` in the group `g`.
fn measure_restart(trial: &mut Trial<'_>, broker: &mut Broker, app: &Driver) {
    let deliver = |broker: &Broker, body: &str| {
        broker.wire().send("T", "", body).ok();
        app.wait_to_receive("g", &[body.into()].into());
    };
    deliver(broker, "before");
    let millis = time_millis(|| {
        broker.process.stop();
    });
    trial.add("Stop", Unit::Millis, [millis]);

    broker.restart(trial.site, trial.kind);
    let millis = time_millis(|| deliver(broker, "after"));
    trial.add(
        "From a restart's boot line to the next delivery",
        Unit::Millis,
        [millis],
    );
}

/// Creates the topics `First`, `A`, `B` and `C`.
fn measure_topic_replication(trial: &mut Trial<'_>, master: &Broker, slave: &Broker) {
    let replicate = |topic: &str| {
        master.wire().create_topic(topic, 1);
        wait_until("the topic", || {
            slave.wire().pull(topic, 0).code == response::PULL_NOT_FOUND
        });
    };
    // The first topic is not timed, since the slave may still be connecting.
    replicate("First");
    let mut repeats = Vec::new();
    for topic in ["A", "B", "C"] {
        repeats.push(time_millis(|| replicate(topic)));
    }
    trial.add("A new topic reaches the slave", Unit::Millis, repeats);
}

fn measure_route_expiry(trial: &mut Trial<'_>, name_server: &NameServer, master: &Broker) {
    let mut routes = name_server.wire();
    master.process.signal(Signal::STOP);
    let millis = time_millis(|| routes.await_route("T", &["broker-a:1"]));
    trial.add("A frozen master leaves the routes", Unit::Millis, [millis]);
    master.process.signal(Signal::CONT);
    routes.await_route("T", &["broker-a:0", "broker-a:1"]);
}

/// Kills the master after a consumer's first message from the topic `A`, and returns the
/// milliseconds until the consumer has read the rest.
fn time_reading_from_slave(name_server: &NameServer, master: &mut Broker, slave: &Broker) -> f64 {
    /// This is more than a consumer fetches ahead.
    const BACKLOG: i64 = 5000;
    let mut wire = master.wire();
    for _ in 0..BACKLOG {
        wire.send("A", "", "x").ok();
    }
    wait_until("the slave", || slave.wire().max_offset("A") == BACKLOG);

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(&name_server.address).await.unwrap();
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
        for _ in 1..BACKLOG {
            consumer.recv().await.ack();
        }
        started.elapsed().as_secs_f64() * 1e3
    })
}
