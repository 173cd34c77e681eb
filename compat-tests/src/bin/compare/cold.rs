//! What the reading of a backlog from disk does to paced sends.

use std::fs::{self, File};

use retrorocket_compat_tests::{Broker, Kind, Process, Site, binary};
use rustix::fs::{Advice, fadvise};
use serde_json::Value;

use crate::parts::{bench, warm_up};
use crate::table::Table;

const LIVE: &str = "latency --topic-prefix Live";
/// About 100 MB a second, which fills a gigabit link.
const PACED: &[&str] = &["--rate", "80000"];
const READ_SECONDS: u32 = 3;

/// A mapped page stays in memory. Ours lets go of them in a restart, but a Java broker maps them again as it starts.
fn evict_log(site: &Site, kind: Kind, broker: &mut Broker) {
    if kind == Kind::Ours {
        broker.process.stop();
        broker.restart(site, kind);
    }
    for file in fs::read_dir(broker.root.join("commitlog")).unwrap().flatten() {
        fadvise(File::open(file.path()).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
    bench(&mut Table::default(), site, &broker.address, &format!("{LIVE} --seconds 1"));
}

fn megabytes_from_disk(broker: &Broker) -> f64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", broker.process.id())).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("read_bytes: ")).unwrap().parse::<f64>().unwrap() / 1e6
}

fn start_reader(site: &Site, broker: &Broker, options: &[&str]) -> Process {
    // A real consumer does not compete for the broker's cores.
    let mut command = site.command("chrt");
    command.args(["--idle", "0"]).arg(binary()).args(["bench", "pull", "--topic-prefix", "Cold"]).args(options);
    Process::spawn("reader", command.args(["-b", &broker.address, "--seconds", &READ_SECONDS.to_string()]))
}

fn measure_live(table: &mut Table, site: &Site, broker: &Broker, case: &str, reader: Option<Process>) {
    let live = bench(table, site, &broker.address, &format!("{LIVE} --seconds 2"));
    table.add(&format!("Producers' p99, {case}"), "µs", live.pointer("/answerMicros/p99").and_then(Value::as_f64));
    if let Some(mut reader) = reader {
        assert!(reader.wait().success(), "{}", reader.stderr());
    }
}

pub(crate) fn reads(table: &mut Table, site: &Site, kind: Kind) {
    let mut broker = site.full_size_broker(kind, "", "");
    bench(table, site, &broker.address, "send --topic-prefix Cold --body-bytes 1024 --messages 2000000 --seconds 600");
    warm_up(site, kind, &broker.address, LIVE);
    // It shares only the machine with the reads, and so shows what no broker can avoid here.
    let neighbour = (kind == Kind::Ours).then(|| site.full_size_broker(kind, "", ""));
    for _ in 0..5 {
        measure_live(table, site, &broker, "no backlog reads", None);
        for (case, options) in [("backlog read at 100 MB/s", PACED), ("backlog read flat out", &[])] {
            evict_log(site, kind, &mut broker);
            let before = megabytes_from_disk(&broker);
            measure_live(table, site, &broker, case, Some(start_reader(site, &broker, options)));
            let rate = (megabytes_from_disk(&broker) - before) / f64::from(READ_SECONDS);
            table.add(&format!("From disk, {case}"), "MB/s", [rate]);
            if let Some(neighbour) = &neighbour {
                evict_log(site, kind, &mut broker);
                let reader = start_reader(site, &broker, options);
                measure_live(table, site, neighbour, &format!("another broker's {case}"), Some(reader));
            }
        }
    }
}
