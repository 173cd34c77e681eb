//! What is measured.

use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use retrorocket_compat_tests::{Broker, Kind, Process, Site, Wire, binary, wait_until};
use serde_json::Value;

use crate::table::{FLOOR_COLUMN, Table};

/// One run of `retrorocket bench`. Errors are noted under the table, and are not counted in a rate.
pub(crate) fn bench(table: &mut Table, site: &Site, address: &str, arguments: &str) -> Value {
    let (_, stdout, stderr) = Process::run(
        site.retrorocket(&["bench", "--json", "--seconds", "3", "-b", address])
            .args(arguments.split(' ')),
    );
    if !stderr.is_empty() {
        table.note(format!("`{arguments}`: {:.200}", stderr.trim()));
    }
    // What one run left unwritten must not slow the next.
    rustix::fs::sync();
    serde_json::from_str(&stdout).unwrap_or_default()
}

/// Three runs, giving a row for each name, unit and JSON pointer.
pub(crate) fn measure(
    table: &mut Table,
    site: &Site,
    address: &str,
    arguments: &str,
    rows: &[(&str, &'static str, &str)],
) {
    let runs = [(); 3].map(|()| bench(table, site, address, arguments));
    rows.iter().for_each(|(name, unit, pointer)| {
        table.add(
            name,
            unit,
            runs.iter().filter_map(|run| run.pointer(pointer)?.as_f64()),
        )
    });
}

pub(crate) fn rate(table: &mut Table, site: &Site, address: &str, name: &str, arguments: &str) {
    measure(
        table,
        site,
        address,
        arguments,
        &[(name, "/s", "/perSecond")],
    );
}

pub(crate) fn warm_up(site: &Site, kind: Kind, address: &str, arguments: &str) {
    let seconds = if kind == Kind::Ours { 1 } else { 12 };
    bench(
        &mut Table::default(),
        site,
        address,
        &format!("{arguments} --seconds {seconds}"),
    );
}

fn megabytes(broker: &Broker) -> f64 {
    broker.process.memory_kib("RssAnon") as f64 * 1.024e-3
}

pub(crate) fn cpu_seconds(process: &Process) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id()))
        .unwrap()
        .flatten();
    let nanos = |path: std::path::PathBuf| {
        std::fs::read_to_string(path.join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    threads
        .filter_map(|thread| nanos(thread.path()))
        .sum::<f64>()
        / 1e9
}

/// The floor takes turns with our broker.
fn small_sends(table: &mut Table, site: &Site, kind: Kind, address: &str) {
    let (floor_address, column) = (format!("127.0.0.1:{}", site.port()), table.column);
    let mut floor = Process::spawn(
        "floor",
        &mut site.retrorocket(&["bench", "floor", "-b", &floor_address]),
    );
    floor.wait_for_lines("boot success", 1);
    for (name, unit, pointer, arguments) in [
        (
            "Send, 4 connections x 64 in flight",
            "/s",
            "/perSecond",
            "send",
        ),
        (
            "Send, 32 connections x 1",
            "/s",
            "/perSecond",
            "send --connections 32 --in-flight 1",
        ),
        (
            "Send, one at a time, p50",
            "µs",
            "/answerMicros/p50",
            "send --connections 1 --in-flight 1",
        ),
    ] {
        let servers = [
            (FLOOR_COLUMN, &*floor_address, " --no-check"),
            (column, address, ""),
        ];
        for (column, address, options) in servers[usize::from(kind != Kind::Ours)..].repeat(5) {
            table.column = column;
            let run = bench(
                table,
                site,
                address,
                &format!("{arguments} --seconds 2{options}"),
            );
            table.add(name, unit, run.pointer(pointer).and_then(Value::as_f64));
        }
    }
}

pub(crate) fn load(table: &mut Table, site: &Site, kind: Kind) {
    let broker = site.full_size_broker(kind, "", "");
    let address = &broker.address;
    let idle_since = cpu_seconds(&broker.process);
    std::thread::sleep(Duration::from_secs(5));
    table.add(
        "Anonymous memory, idle and empty",
        "MB",
        [megabytes(&broker)],
    );
    table.add(
        "CPU in the first 5 idle seconds",
        "ms",
        [(cpu_seconds(&broker.process) - idle_since) * 1e3],
    );
    let peak = std::thread::scope(|scope| {
        let loads = scope.spawn(|| {
            warm_up(site, kind, address, "send");
            small_sends(table, site, kind, address);
            bench(
                table,
                site,
                address,
                "send --topic-prefix Backlog --messages 500000 --seconds 60",
            );
            warm_up(site, kind, address, "pull --topic-prefix Backlog");
            rate(
                table,
                site,
                address,
                "Pull, 32 a request",
                "pull --topic-prefix Backlog",
            );
            warm_up(site, kind, address, "latency --topic-prefix Live");
            let rows = [
                (
                    "Send to consumer at 2,000/s, p50",
                    "µs",
                    "/deliveryMicros/p50",
                ),
                (
                    "Send to consumer at 2,000/s, p99",
                    "µs",
                    "/deliveryMicros/p99",
                ),
            ];
            measure(table, site, address, "latency --topic-prefix Live", &rows);
            let wide = "send --topic-prefix Wide --topics 100 --queues 100";
            warm_up(site, kind, address, wide);
            rate(table, site, address, "Pipelined over 10,000 queues", wide);
            rate(
                table,
                site,
                address,
                "Pipelined, 1 KB bodies",
                "send --body-bytes 1024 --seconds 2",
            );
            rate(
                table,
                site,
                address,
                "Pipelined, 64 KB bodies",
                "send --body-bytes 65536 --in-flight 8 --seconds 1",
            );
        });
        let mut peak = 0.0;
        while !loads.is_finished() {
            peak = megabytes(&broker).max(peak);
            std::thread::sleep(Duration::from_millis(200));
        }
        peak
    });
    table.add("Anonymous memory, peak under those loads", "MB", [peak]);
}

pub(crate) fn sync_flush(table: &mut Table, site: &Site, kind: Kind) {
    let broker = site.full_size_broker(kind, "", "flushDiskType=SYNC_FLUSH");
    warm_up(site, kind, &broker.address, "send");
    rate(
        table,
        site,
        &broker.address,
        "Pipelined, SYNC_FLUSH",
        "send",
    );
}

pub(crate) fn routes(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Apache {
        let name_server = site.name_server(kind);
        warm_up(site, kind, &name_server.address, "routes --topics 10000");
        rate(
            table,
            site,
            &name_server.address,
            "Route lookups among 10,000 topics",
            "routes --topics 10000",
        );
    }
}

pub(crate) fn replica(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Apache {
        let master = site.full_size_broker(kind, "", "brokerRole=SYNC_MASTER");
        let _slave = site.full_size_broker(
            kind,
            "",
            &format!(
                "brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=127.0.0.1:{}",
                master.port + 1
            ),
        );
        wait_until("the slave", || {
            master.wire().send("Probe", "", "").code == 0
        });
        warm_up(site, kind, &master.address, "send");
        rate(
            table,
            site,
            &master.address,
            "Pipelined, SYNC_MASTER with its slave",
            "send",
        );
    }
}

pub(crate) fn clients(table: &mut Table, site: &Site, kind: Kind) {
    if kind == Kind::Apache {
        return;
    }
    let name_server = site.name_server(Kind::Ours);
    let broker = site.full_size_broker(kind, &name_server.address, "");
    warm_up(site, kind, &broker.address, "send");
    let mut run = |client: &str, command: &mut Command| {
        let (status, stdout, stderr) = Process::run(command);
        assert_eq!(status, Some(0), "{stderr}");
        let result: Value = serde_json::from_str(stdout.lines().last().unwrap()).unwrap();
        for step in ["send", "consume"] {
            table.add(
                &format!("{client} client, {step}"),
                "/s",
                result[step]["perSecond"].as_f64(),
            );
            if kind == Kind::Ours {
                table.add(
                    &format!("{client} client, {step}, per client core"),
                    "/s",
                    result[step]["perCpuSecond"].as_f64(),
                );
            }
        }
    };
    run(
        "Java",
        site.jvm("original")
            .args(["ClientLoad", &name_server.address, "600000"]),
    );
    run(
        "Rust",
        site.command(binary().with_file_name("client-load"))
            .args([&name_server.address, "600000"]),
    );
}

pub(crate) fn millis_to_first_reply(site: &Site, kind: Kind, broker: &mut Broker) -> f64 {
    let started = Instant::now();
    broker.process = site.launch(kind, "broker", &broker.file);
    loop {
        if let Ok(stream) = TcpStream::connect(&broker.address) {
            Wire::over(stream).offset(30, "Bench0");
            return started.elapsed().as_secs_f64() * 1e3;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) fn start(table: &mut Table, site: &Site, kind: Kind) {
    let mut broker = site.full_size_broker(kind, "", "");
    for _ in 0..3 {
        broker.process.kill();
        std::fs::remove_dir_all(&broker.root).unwrap();
        table.add(
            "Start to first reply, empty",
            "ms",
            [millis_to_first_reply(site, kind, &mut broker)],
        );
    }
}
