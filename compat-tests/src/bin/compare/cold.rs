//! What the reading of a backlog from disk does to paced sends.

use std::fs::{self, File};

use retrorocket_compat_tests::{Broker, Kind, Process, Site, binary};
use rustix::fs::{Advice, fadvise};
use serde_json::Value;

use crate::table::Unit;
use crate::trial::{Figure, Trial};

const BACKLOG: &str = "send --topic-prefix Cold --body-bytes 1024 --messages 2000000 --seconds 600";
const PACED_SENDS: &str = "latency --topic-prefix Live";
const SECONDS: u32 = 3;
const REPEATS: usize = 7;

/// Drops the commit log from the page cache, as far as that is possible. A mapped page stays in
/// memory. A restart unmaps our broker's pages, but a Java broker would map them again.
fn evict_log(trial: &Trial<'_>, broker: &mut Broker) {
    if trial.kind == Kind::Ours {
        broker.process.stop();
        broker.restart(trial.site, trial.kind);
    }
    let files = fs::read_dir(broker.root.join("commitlog")).unwrap();
    for entry in files.flatten() {
        let file = File::open(entry.path()).unwrap();
        fadvise(file, 0, None, Advice::DontNeed).unwrap();
    }
    trial.run_unrecorded(&broker.address, &format!("{PACED_SENDS} --seconds 1"));
}

fn megabytes_from_disk(broker: &Broker) -> f64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", broker.process.id())).unwrap();
    let value = counters
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "));
    let bytes: f64 = value.unwrap().parse().unwrap();
    bytes / 1e6
}

fn start_reader(site: &Site, broker: &Broker) -> Process {
    // The reader gets only idle CPU time, since a real consumer does not use the broker's cores.
    let mut command = site.command("chrt");
    command
        .args(["--idle", "0"])
        .arg(binary())
        .args(["bench", "pull", "--json", "--topic-prefix", "Cold"])
        .args(["-b", &broker.address, "--seconds", &SECONDS.to_string()]);
    Process::spawn("reader", &mut command)
}

fn measure_paced_sends(trial: &mut Trial<'_>, broker: &Broker, row: &str) {
    let report = trial.run(
        &broker.address,
        &format!("{PACED_SENDS} --seconds {SECONDS}"),
    );
    trial.add_figure(row, Figure::ANSWER_P99, &report);
}

pub(crate) fn reads(trial: &mut Trial<'_>) {
    let mut broker = trial.broker("");
    trial.run(&broker.address, BACKLOG);
    trial.warm_up(&broker.address, PACED_SENDS);
    for _ in 0..REPEATS {
        evict_log(trial, &mut broker);
        measure_paced_sends(trial, &broker, "Producers' p99, alone");

        let megabytes_before = megabytes_from_disk(&broker);
        let mut reader = start_reader(trial.site, &broker);
        measure_paced_sends(trial, &broker, "Producers' p99, beside a backlog's reader");
        assert!(reader.wait().success(), "{}", reader.stderr());

        let report: Value = serde_json::from_str(&reader.stdout()[0]).unwrap();
        trial.add_figure("That reader, 1 KB bodies", Figure::RATE, &report);
        let disk_rate = (megabytes_from_disk(&broker) - megabytes_before) / f64::from(SECONDS);
        trial.add(
            "That reader, from disk",
            Unit::MegabytesPerSecond,
            [disk_rate],
        );
    }
}
