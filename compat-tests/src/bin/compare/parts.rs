//! What is measured.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use retrorocket_compat_tests::{Broker, Kind, Process, Site, Wire, binary, wait_until};
use serde_json::{Value, json};

use crate::table::Table;

const PIPELINED: &str = "Send, 4 connections x 64 in flight";

/// One run of `retrorocket bench`. Errors are noted under the table, and are not counted in a rate.
pub(crate) fn bench(table: &mut Table, site: &Site, address: &str, arguments: &str) -> Value {
    let (_, stdout, stderr) = Process::run(
        site.retrorocket(&["bench", "--json", "--seconds", "3", "-b", address]).args(arguments.split(' ')),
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
        table.add(name, unit, runs.iter().filter_map(|run| run.pointer(pointer)?.as_f64()))
    });
}

pub(crate) fn rate(table: &mut Table, site: &Site, address: &str, name: &str, arguments: &str) {
    measure(table, site, address, arguments, &[(name, "/s", "/perSecond")]);
}

pub(crate) fn warm_up(site: &Site, kind: Kind, address: &str, arguments: &str) {
    let seconds = if kind == Kind::Ours { 1 } else { 12 };
    bench(&mut Table::default(), site, address, &format!("{arguments} --seconds {seconds}"));
}

fn megabytes(broker: &Broker) -> f64 {
    broker.process.memory_kib("RssAnon") as f64 * 1.024e-3
}

fn cpu_seconds(process: &Process) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    let nanos = |path: std::path::PathBuf| {
        std::fs::read_to_string(path.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    threads.filter_map(|thread| nanos(thread.path())).sum::<f64>() / 1e9
}

fn small_sends(table: &mut Table, site: &Site, address: &str, options: &str) {
    rate(table, site, address, PIPELINED, &format!("send{options}"));
    rate(table, site, address, "Send, 32 connections x 1", &format!("send --connections 32 --in-flight 1{options}"));
    let alone = format!("send --connections 1 --in-flight 1{options}");
    measure(table, site, address, &alone, &[("Send, one at a time, p50", "µs", "/answerMicros/p50")]);
}

pub(crate) fn floor(table: &mut Table, site: &Site) {
    let address = format!("127.0.0.1:{}", site.port());
    let mut floor = Process::spawn("floor", &mut site.retrorocket(&["bench", "floor", "-b", &address]));
    floor.wait_for_lines("boot success", 1);
    small_sends(table, site, &address, " --no-check");
}

pub(crate) fn load(table: &mut Table, site: &Site, kind: Kind) {
    let broker = site.full_size_broker(kind, "", "");
    let address = &broker.address;
    let idle_since = cpu_seconds(&broker.process);
    std::thread::sleep(Duration::from_secs(5));
    table.add("Anonymous memory, idle and empty", "MB", [megabytes(&broker)]);
    table.add("CPU in the first 5 idle seconds", "ms", [(cpu_seconds(&broker.process) - idle_since) * 1e3]);
    let peak = std::thread::scope(|scope| {
        let loads = scope.spawn(|| {
            warm_up(site, kind, address, "send");
            small_sends(table, site, address, "");
            bench(table, site, address, "send --topic-prefix Backlog --messages 500000 --seconds 60");
            warm_up(site, kind, address, "pull --topic-prefix Backlog");
            rate(table, site, address, "Pull, 32 a request", "pull --topic-prefix Backlog");
            warm_up(site, kind, address, "latency --topic-prefix Live");
            let rows = [
                ("Send to consumer at 2,000/s, p50", "µs", "/deliveryMicros/p50"),
                ("Send to consumer at 2,000/s, p99", "µs", "/deliveryMicros/p99"),
            ];
            measure(table, site, address, "latency --topic-prefix Live", &rows);
            let wide = "send --topic-prefix Wide --topics 100 --queues 100";
            warm_up(site, kind, address, wide);
            rate(table, site, address, "Pipelined over 10,000 queues", wide);
            rate(table, site, address, "Pipelined, 1 KB bodies", "send --body-bytes 1024 --seconds 2");
            rate(table, site, address, "Pipelined, 64 KB bodies", "send --body-bytes 65536 --in-flight 8 --seconds 1");
        });
        let mut peak = 0.0;
        while !loads.is_finished() {
            peak = megabytes(&broker).max(peak);
            std::thread::sleep(Duration::from_millis(200));
        }
        peak
    });
    table.add("Anonymous memory, peak under those loads", "MB", [peak]);
    cold_reads(table, site, &broker);
}

/// Reads a backlog that has been pushed out of the page cache, beside paced sends.
fn cold_reads(table: &mut Table, site: &Site, broker: &Broker) {
    let (address, producers_p99) = (&broker.address, "/answerMicros/p99");
    measure(
        table,
        site,
        address,
        "latency --topic-prefix Live",
        &[("Producers' p99 at 2,000/s, alone", "µs", producers_p99)],
    );
    for round in 0..3 {
        bench(
            table,
            site,
            address,
            &format!("send --topic-prefix Cold{round}- --body-bytes 16384 --messages 30000 --seconds 60"),
        );
        // A mapped page stays, so only what nobody has read goes. The original writes through its maps.
        for file in std::fs::read_dir(broker.root.join("commitlog")).unwrap().flatten() {
            rustix::fs::fadvise(std::fs::File::open(file.path()).unwrap(), 0, None, rustix::fs::Advice::DontNeed)
                .unwrap();
        }
        let prefix = format!("Cold{round}-");
        let mut reader = Process::spawn(
            "reader",
            // A real consumer does not compete for the broker's cores.
            site.command("nice").arg("-n19").arg(binary()).args([
                "bench",
                "pull",
                "--seconds",
                "1",
                "-b",
                address,
                "--topic-prefix",
                &prefix,
            ]),
        );
        let live = bench(table, site, address, "latency --topic-prefix Live --seconds 1");
        assert!(reader.wait().success(), "{}", reader.stderr());
        table.add("Producers' p99 beside cold reads", "µs", live.pointer(producers_p99).and_then(Value::as_f64));
    }
}

pub(crate) fn sync_flush(table: &mut Table, site: &Site, kind: Kind) {
    let broker = site.full_size_broker(kind, "", "flushDiskType=SYNC_FLUSH");
    warm_up(site, kind, &broker.address, "send");
    rate(table, site, &broker.address, "Pipelined, SYNC_FLUSH", "send");
}

pub(crate) fn routes(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Apache {
        let name_server = site.name_server(kind);
        warm_up(site, kind, &name_server.address, "routes --topics 10000");
        rate(table, site, &name_server.address, "Route lookups among 10,000 topics", "routes --topics 10000");
    }
}

pub(crate) fn replica(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Apache {
        let master = site.full_size_broker(kind, "", "brokerRole=SYNC_MASTER");
        let _slave = site.full_size_broker(
            kind,
            "",
            &format!("brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=127.0.0.1:{}", master.port + 1),
        );
        wait_until("the slave", || master.wire().send("Probe", "", "").code == 0);
        warm_up(site, kind, &master.address, "send");
        rate(table, site, &master.address, "Pipelined, SYNC_MASTER with its slave", "send");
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
            table.add(&format!("{client} client, {step}"), "/s", result[step]["perSecond"].as_f64());
            if kind == Kind::Ours {
                table.add(
                    &format!("{client} client, {step}, per client core"),
                    "/s",
                    result[step]["perCpuSecond"].as_f64(),
                );
            }
        }
    };
    run("Java", site.jvm("original").args(["ClientLoad", &name_server.address, "600000"]));
    run("Rust", site.command(binary().with_file_name("client-load")).args([&name_server.address, "600000"]));
}

fn millis_to_first_reply(site: &Site, kind: Kind, broker: &mut Broker) -> f64 {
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
        table.add("Start to first reply, empty", "ms", [millis_to_first_reply(site, kind, &mut broker)]);
    }
    if kind != Kind::Ours {
        return;
    }
    bench(table, site, &broker.address, "send --body-bytes 4096 --messages 2400000 --seconds 600");
    for seconds in 1..=3 {
        let load =
            Process::spawn("load", &mut site.retrorocket(&["bench", "send", "--seconds", "60", "-b", &broker.address]));
        std::thread::sleep(Duration::from_secs(seconds));
        broker.process.kill();
        drop(load);
        table.add(
            "Start after kill -9 under load, over 10 GB stored",
            "ms",
            [millis_to_first_reply(site, kind, &mut broker)],
        );
    }
    rate(table, site, &broker.address, "Pipelined, over 10 GB stored", "send");
}

/// The same load beside ten times the topics, groups, connections and held pulls.
pub(crate) fn scale(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Ours {
        return;
    }
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    );
    let name_server = site.name_server(kind);
    let broker = site.full_size_broker(kind, &name_server.address, "");
    let (mut admin, mut idle) = (broker.wire(), Vec::new());
    for count in [1000, 10_000] {
        let mut creations = Vec::new();
        while idle.len() < count {
            let (name, mut wire, started) = (format!("idle{}", idle.len()), broker.wire(), Instant::now());
            admin.create_topic(&name, 4);
            creations.push(started.elapsed().as_secs_f64() * 1e6);
            let held =
                wire.frame(11, 0, &Wire::pull_fields(&name, 0, json!({"consumerGroup": name, "sysFlag": 6})), b"");
            wire.stream.write_all(&held).unwrap();
            wire.offset(30, &name);
            idle.push(wire);
        }
        let mut last = creations.split_off(creations.len() - 500);
        last.sort_by(f64::total_cmp);
        table.add(&format!("Create a topic, among {count}"), "µs", [last[250]]);
        rate(table, site, &broker.address, &format!("Pipelined, beside {count} of each"), "send --seconds 2");
    }
}
