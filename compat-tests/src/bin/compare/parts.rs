//! The rates, latencies, memory and start-up time of plain messaging.

use std::process::Command;
use std::time::Duration;

use retrorocket_compat_tests::{BOOT_LINE, Broker, Kind, Output, Process, binary};
use serde_json::Value;

use crate::table::{Column, Unit};
use crate::trial::{Figure, Trial, cpu_seconds};

const CLIENT_MESSAGES: &str = "600000";

fn anonymous_megabytes(broker: &Broker) -> f64 {
    broker.process.memory_kib("RssAnon") as f64 * 1024.0 / 1e6
}

/// Our broker takes turns with the floor, since the machine's speed drifts.
fn small_sends(trial: &mut Trial<'_>, address: &str) {
    let floor_address = trial.site.address();
    let mut command = trial
        .site
        .retrorocket(&["bench", "floor", "-b", &floor_address]);
    let mut floor = Process::spawn("floor", &mut command);
    floor.wait_for_lines(BOOT_LINE, 1);

    let mut measure = |row: &str, figure: Figure, load: &str| {
        let load = format!("{load} --seconds 2");
        for _ in 0..5 {
            if trial.kind == Kind::Ours {
                trial.column = Column::Floor;
                let report = trial.run(&floor_address, &format!("{load} --no-check"));
                trial.add_figure(row, figure, &report);
                trial.column = Column::Ours;
            }
            let report = trial.run(address, &load);
            trial.add_figure(row, figure, &report);
        }
    };
    measure("Send, 4 connections x 64 in flight", Figure::RATE, "send");
    measure(
        "Send, 32 connections x 1",
        Figure::RATE,
        "send --connections 32 --in-flight 1",
    );
    measure(
        "Send, one at a time, p50",
        Figure::ANSWER_P50,
        "send --connections 1 --in-flight 1",
    );
}

fn run_loads(trial: &mut Trial<'_>, address: &str) {
    trial.warm_up(address, "send");
    small_sends(trial, address);

    trial.run(
        address,
        "send --topic-prefix Backlog --messages 500000 --seconds 60",
    );
    let pulls = "pull --topic-prefix Backlog";
    trial.warm_up(address, pulls);
    trial.measure_rate("Pull, 32 a request", address, pulls);

    let paced = "latency --topic-prefix Live";
    trial.warm_up(address, paced);
    let rows = [
        ("Send to consumer at 2,000/s, p50", Figure::DELIVERY_P50),
        ("Send to consumer at 2,000/s, p99", Figure::DELIVERY_P99),
    ];
    trial.measure(address, paced, &rows);

    let wide = "send --topic-prefix Wide --topics 100 --queues 100";
    trial.warm_up(address, wide);
    trial.measure_rate("Pipelined over 10,000 queues", address, wide);

    let medium = "send --body-bytes 1024 --seconds 2";
    trial.measure_rate("Pipelined, 1 KB bodies", address, medium);
    let large = "send --body-bytes 65536 --in-flight 8 --seconds 1";
    trial.measure_rate("Pipelined, 64 KB bodies", address, large);
}

pub(crate) fn load(trial: &mut Trial<'_>) {
    let broker = trial.broker("");
    let cpu_at_boot = cpu_seconds(&broker.process);
    std::thread::sleep(Duration::from_secs(5));
    trial.add(
        "Anonymous memory, idle and empty",
        Unit::Megabytes,
        [anonymous_megabytes(&broker)],
    );
    let idle_millis = (cpu_seconds(&broker.process) - cpu_at_boot) * 1e3;
    trial.add(
        "CPU in the first 5 idle seconds",
        Unit::Millis,
        [idle_millis],
    );

    let mut peak = 0.0;
    std::thread::scope(|scope| {
        let loads = scope.spawn(|| run_loads(trial, &broker.address));
        while !loads.is_finished() {
            peak = anonymous_megabytes(&broker).max(peak);
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    trial.add(
        "Anonymous memory, peak under those loads",
        Unit::Megabytes,
        [peak],
    );
}

pub(crate) fn sync_flush(trial: &mut Trial<'_>) {
    let broker = trial.broker("flushDiskType=SYNC_FLUSH");
    trial.warm_up(&broker.address, "send");
    trial.measure_rate("Pipelined, SYNC_FLUSH", &broker.address, "send");
}

pub(crate) fn routes(trial: &mut Trial<'_>) {
    let name_server = trial.site.name_server(trial.kind);
    let lookups = "routes --topics 10000";
    trial.warm_up(&name_server.address, lookups);
    trial.measure_rate(
        "Route lookups among 10,000 topics",
        &name_server.address,
        lookups,
    );
}

pub(crate) fn replica(trial: &mut Trial<'_>) {
    let master = trial.broker("brokerRole=SYNC_MASTER");
    let _slave = trial.slave_of(&master);
    master.wire().await_send_ok();
    trial.warm_up(&master.address, "send");
    trial.measure_rate(
        "Pipelined, SYNC_MASTER with its slave",
        &master.address,
        "send",
    );
}

/// Runs a program that sends and then consumes, and prints its rates as a last line of JSON.
pub(crate) fn run_client(command: &mut Command) -> Value {
    let output = Output::of(command).ok();
    serde_json::from_str(output.stdout.lines().last().unwrap()).unwrap()
}

fn measure_client(trial: &mut Trial<'_>, language: &str, command: &mut Command) {
    let report = run_client(command);
    for step in ["send", "consume"] {
        let row = format!("{language} client, {step}");
        trial.add(&row, Unit::PerSecond, report[step]["perSecond"].as_f64());
        if trial.kind == Kind::Ours {
            let row = format!("{row}, per client core");
            trial.add(&row, Unit::PerSecond, report[step]["perCpuSecond"].as_f64());
        }
    }
}

pub(crate) fn clients(trial: &mut Trial<'_>) {
    let site = trial.site;
    let name_server = site.name_server(Kind::Ours);
    let broker = site.full_size_broker(trial.kind, &name_server.address, "");
    trial.warm_up(&broker.address, "send");

    let mut java = site.jvm("original");
    java.args(["ClientLoad", &name_server.address, CLIENT_MESSAGES]);
    measure_client(trial, "Java", &mut java);

    let mut rust = site.command(binary().with_file_name("client-load"));
    rust.args([&name_server.address, CLIENT_MESSAGES]);
    measure_client(trial, "Rust", &mut rust);
}

pub(crate) fn start(trial: &mut Trial<'_>) {
    let mut broker = trial.broker("");
    for _ in 0..3 {
        broker.process.kill();
        std::fs::remove_dir_all(&broker.root).unwrap();
        let millis = trial.millis_to_first_reply(&mut broker);
        trial.add("Start to first reply, empty", Unit::Millis, [millis]);
    }
}
