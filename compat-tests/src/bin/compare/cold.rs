//! What the reading of a backlog from disk does to paced sends.

use std::fs::{self, File};

use retrorocket_compat_tests::{Broker, Kind, Process, Site, binary};
use rustix::fs::{Advice, fadvise};
use serde_json::Value;

use crate::parts::{bench, warm_up};
use crate::table::Table;

const LIVE: &str = "latency --topic-prefix Live";
const SECONDS: u32 = 3;

/// A mapped page stays in memory. Ours lets go of them in a restart, but a Java broker maps them again as it starts.
fn evict_log(site: &Site, kind: Kind, broker: &mut Broker) {
    if kind == Kind::Ours {
        broker.process.stop();
        broker.restart(site, kind);
    }
    for file in fs::read_dir(broker.root.join("commitlog"))
        .unwrap()
        .flatten()
    {
        fadvise(File::open(file.path()).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
    bench(
        &mut Table::default(),
        site,
        &broker.address,
        &format!("{LIVE} --seconds 1"),
    );
}

fn megabytes_from_disk(broker: &Broker) -> f64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", broker.process.id())).unwrap();
    counters
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "))
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1e6
}

fn start_reader(site: &Site, broker: &Broker) -> Process {
    // A real consumer does not compete for the broker's cores.
    let mut command = site.command("chrt");
    command.args(["--idle", "0"]).arg(binary()).args([
        "bench",
        "pull",
        "--json",
        "--topic-prefix",
        "Cold",
    ]);
    Process::spawn(
        "reader",
        command.args(["-b", &broker.address, "--seconds", &SECONDS.to_string()]),
    )
}

fn measure_live(table: &mut Table, site: &Site, broker: &Broker, case: &str) {
    let live = bench(
        table,
        site,
        &broker.address,
        &format!("{LIVE} --seconds {SECONDS}"),
    );
    table.add(
        &format!("Producers' p99, {case}"),
        "µs",
        live.pointer("/answerMicros/p99").and_then(Value::as_f64),
    );
}

pub(crate) fn reads(table: &mut Table, site: &Site, kind: Kind) {
    let mut broker = site.full_size_broker(kind, "", "");
    bench(
        table,
        site,
        &broker.address,
        "send --topic-prefix Cold --body-bytes 1024 --messages 2000000 --seconds 600",
    );
    warm_up(site, kind, &broker.address, LIVE);
    for _ in 0..7 {
        evict_log(site, kind, &mut broker);
        measure_live(table, site, &broker, "alone");
        let (before, mut reader) = (megabytes_from_disk(&broker), start_reader(site, &broker));
        measure_live(table, site, &broker, "beside a backlog's reader");
        assert!(reader.wait().success(), "{}", reader.stderr());
        let read: Value = serde_json::from_str(&reader.stdout()[0]).unwrap();
        table.add("That reader, 1 KB bodies", "/s", read["perSecond"].as_f64());
        table.add(
            "That reader, from disk",
            "MB/s",
            [(megabytes_from_disk(&broker) - before) / f64::from(SECONDS)],
        );
    }
}
