//! Whether a send costs our broker more when it holds ten times as much.

use std::io::Write;
use std::time::{Duration, Instant};

use retrorocket_compat_tests::{
    Broker, NameServer, Process, Wire, pull_flag, raise_open_file_limit,
};
use serde_json::json;

use crate::table::Unit;
use crate::trial::{Figure, Trial, cpu_seconds};

/// Two brokers are measured in turns, since the machine's speed drifts.
const TURNS: usize = 9;

/// How many of the last creations of a topic are measured.
const MEASURED_CREATIONS: usize = 500;

/// Adds one repeat to the broker's row for the rate of sends, and one to its row for their cost.
fn measure_sends(trial: &mut Trial<'_>, label: &str, broker: &Broker) {
    let cpu_before = cpu_seconds(&broker.process);
    let report = trial.run(&broker.address, "send --messages 500000 --seconds 60");
    let cpu_micros = (cpu_seconds(&broker.process) - cpu_before) * 1e6;
    trial.add_figure(&format!("Pipelined, {label}"), Figure::RATE, &report);
    let micros_per_send = report["count"].as_f64().map(|count| cpu_micros / count);
    trial.add(
        &format!("CPU for a send, {label}"),
        Unit::Micros,
        micros_per_send,
    );
}

/// Starts a broker, and stores this many messages of 4 KiB in it.
fn filled_broker(trial: &mut Trial<'_>, messages: usize) -> Broker {
    let broker = trial.broker("");
    let load = format!("send --body-bytes 4096 --messages {messages} --seconds 600");
    trial.run(&broker.address, &load);
    broker
}

/// Measures what the size of the store costs.
pub(crate) fn stored(trial: &mut Trial<'_>) {
    // The turns add 1 GB to each store.
    let small = filled_broker(trial, 120_000);
    let mut large = filled_broker(trial, 2_400_000);
    for _ in 0..TURNS {
        measure_sends(trial, "1 GB stored", &small);
        measure_sends(trial, "10 GB stored", &large);
    }

    for seconds in 1..=3 {
        let arguments = ["bench", "send", "--seconds", "60", "-b", &large.address];
        let mut load = Process::spawn("load", &mut trial.site.retrorocket(&arguments));
        std::thread::sleep(Duration::from_secs(seconds));
        large.process.kill();
        load.kill();
        let millis = trial.millis_to_first_reply(&mut large);
        trial.add(
            "Start after kill -9 under load, over 10 GB stored",
            Unit::Millis,
            [millis],
        );
    }
}

/// A broker with equally many topics, groups, connections and held pulls.
struct CrowdedBroker {
    broker: Broker,
    _name_server: NameServer,
    /// Each of these connections has one held pull.
    idle_connections: Vec<Wire>,
}

/// Also measures how long the creation of a topic takes towards the end.
fn crowded_broker(trial: &mut Trial<'_>, count: usize) -> CrowdedBroker {
    let name_server = trial.site.name_server(trial.kind);
    let broker = trial
        .site
        .full_size_broker(trial.kind, &name_server.address, "");
    let mut admin = broker.wire();
    let mut idle_connections = Vec::new();
    let mut creation_micros = Vec::new();
    for number in 0..count {
        let name = format!("idle{number}");
        let mut wire = broker.wire();
        let started = Instant::now();
        admin.create_topic(&name, 4);
        creation_micros.push(started.elapsed().as_secs_f64() * 1e6);

        let flags = pull_flag::SUSPEND | pull_flag::SUBSCRIPTION;
        let pull = wire.pull_frame(&name, 0, json!({"consumerGroup": name, "sysFlag": flags}));
        wire.stream.write_all(&pull).unwrap();
        // The answer to a later request shows that the broker has read the pull.
        wire.max_offset(&name);
        idle_connections.push(wire);
    }

    let last_creations = &mut creation_micros[count - MEASURED_CREATIONS..];
    last_creations.sort_by(f64::total_cmp);
    let median = last_creations[MEASURED_CREATIONS / 2];
    trial.add(
        &format!("Create a topic, among {count}"),
        Unit::Micros,
        [median],
    );
    CrowdedBroker {
        broker,
        _name_server: name_server,
        idle_connections,
    }
}

/// Measures what the number of topics, groups, connections and held pulls costs.
pub(crate) fn scale(trial: &mut Trial<'_>) {
    // If the limit cannot be raised, it may still be high enough.
    _ = raise_open_file_limit();
    let mut small = crowded_broker(trial, 1000);
    let large = crowded_broker(trial, 10_000);
    for _ in 0..TURNS {
        measure_sends(trial, "1000 of each", &small.broker);
        measure_sends(trial, "10000 of each", &large.broker);
    }

    let oldest = &mut small.idle_connections[0];
    oldest.max_offset("idle0");
    assert_eq!(
        oldest.unclaimed(),
        0,
        "the held pulls expired before the turns were over"
    );
}
