//! The rates, latencies, memory and start-up time of plain messaging.

use std::process::Command;
use std::time::Duration;

use retrorocket_compat_tests::{Kind, Output, binary};
use serde_json::Value;

use crate::table::Unit;
use crate::trial::{Trial, anonymous_megabytes, cpu_seconds};

const CLIENT_MESSAGES: &str = "600000";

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

    let address = &broker.address;
    let wide = "send --topic-prefix Wide --topics 100 --queues 100";
    trial.warm_up(address, wide);
    trial.measure_rate("Pipelined over 10,000 queues", address, wide);

    let medium = "send --body-bytes 1024 --seconds 2";
    trial.measure_rate("Pipelined, 1 KB bodies", address, medium);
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
