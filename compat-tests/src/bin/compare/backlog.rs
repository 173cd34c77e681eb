//! Reading backlogs from disk beside paced sends. Each server in turn opens the same store, whose
//! log has been evicted, and reads each backlog once.

use std::fs;
use std::path::PathBuf;

use retrorocket_compat_tests::{Broker, Kind, Process, Site, binary};
use serde_json::Value;

use crate::disk;
use crate::headline::RECORD_OVERHEAD_BYTES;
use crate::table::{Column, Table, Unit};
use crate::trial::{Figure, Trial, site_for};

const TURNS: usize = 3;
const SECONDS: u32 = 2;
const BODY_BYTES: usize = 1024;
const RECORD_BYTES: usize = BODY_BYTES + RECORD_OVERHEAD_BYTES;
const BACKLOG_MESSAGES: usize = 1_100_000;
const FILE_BYTES: usize = 128 << 20;
/// A Java broker maps the last three files as it starts, so no backlog may lie in those.
const WARM_MESSAGES: usize = 4 * FILE_BYTES / RECORD_BYTES;
/// The filter passes one tag of this many.
const TAGS: usize = 10;
const PACED_SENDS: &str = "latency --topic-prefix Live";

const RATE_ROW: &str = "A backlog from disk, beside 2,000 sends/s";
const FILTER_ROW: &str = "The same, filtered to a tenth";

fn fill(trial: &mut Trial<'_>, broker: &Broker, topic: &str, messages: usize) {
    let load = format!(
        "send --topic-prefix {topic} --body-bytes {BODY_BYTES} --messages {messages} --tags {TAGS} \
         --seconds 600"
    );
    trial.run(&broker.address, &load);
}

fn log_files(broker: &Broker) -> Vec<PathBuf> {
    disk::files_in(&broker.root.join("commitlog"))
}

fn bytes_from_disk(broker: &Broker) -> f64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", broker.process.id())).unwrap();
    let value = counters
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "));
    value.unwrap().parse().unwrap()
}

/// Reads a backlog to its end or until the time is up, with a filter that passes one of `tags`.
/// Returns the megabytes of backlog that went by in a second, and the report of the sends.
fn read(trial: &mut Trial<'_>, broker: &Broker, topic: &str, tags: usize) -> (f64, Value) {
    // The reader gets only idle CPU time, since a real consumer does not use the broker's cores.
    let mut command = trial.site.command("chrt");
    let load = format!(
        "bench pull --json --once --topic-prefix {topic} --tags {tags} --seconds {SECONDS} -b {}",
        broker.address
    );
    command
        .args(["--idle", "0"])
        .arg(binary())
        .args(load.split(' '));
    disk::recycle_memory(&broker.root, disk::LARGE_TURN_BYTES);
    let bytes_before = bytes_from_disk(broker);
    let mut reader = Process::spawn("reader", &mut command);
    let sends = trial.run(&broker.address, &format!("{PACED_SENDS} --seconds 1"));
    trial.run(&broker.address, &format!("{PACED_SENDS} --seconds 1"));
    assert!(reader.wait().success(), "{}", reader.stderr());

    let report: Value = serde_json::from_str(&reader.stdout()[0]).unwrap();
    let served_bytes = report["count"].as_f64().unwrap() * RECORD_BYTES as f64;
    if bytes_from_disk(broker) - bytes_before < 0.9 * served_bytes {
        let note = format!("a part of the backlog {topic} was in memory");
        trial.table.note(trial.column, &note);
    }
    let passed = Figure::RATE.read(&report).unwrap() * tags as f64;
    (passed * RECORD_BYTES as f64 / 1e6, sends)
}

fn measure(trial: &mut Trial<'_>, broker: &mut Broker) {
    disk::evict(&log_files(broker));
    broker.restart(trial.site, trial.kind);
    trial.warm_up(&broker.address, "pull --topic-prefix Warm");
    trial.warm_up(&broker.address, PACED_SENDS);
    for turn in 0..TURNS {
        let (rate, sends) = read(trial, broker, &format!("Whole{turn}-"), 1);
        trial.add(RATE_ROW, Unit::MegabytesPerSecond, [rate]);
        trial.add_figure(
            "Sends' p99 beside the whole backlog",
            Figure::ANSWER_P99,
            &sends,
        );
        let (rate, _) = read(trial, broker, &format!("Filtered{turn}-"), TAGS);
        trial.add(FILTER_ROW, Unit::MegabytesPerSecond, [rate]);
    }
    broker.process.stop();
}

/// Reads as much as a backlog in each turn.
fn measure_disk(table: &mut Table, broker: &Broker) {
    let files = log_files(broker);
    disk::evict(&files);
    let files_per_turn = BACKLOG_MESSAGES * RECORD_BYTES / FILE_BYTES;
    for files in files.chunks(files_per_turn).take(TURNS) {
        disk::recycle_memory(&broker.root, disk::LARGE_TURN_BYTES);
        let rate = disk::read_bytes_per_second(files) / 1e6;
        table.add(Column::Floor, RATE_ROW, Unit::MegabytesPerSecond, [rate]);
        table.add(Column::Floor, FILTER_ROW, Unit::MegabytesPerSecond, [rate]);
    }
}

/// `kinds` must be in an order in which each can open the store of the one before it.
pub(crate) fn compare(table: &mut Table, kinds: &[Kind]) {
    let site = Site::default();
    let mut trial = Trial::new(&site, Kind::Ours, table);
    let mut broker = trial.broker(&format!("mapedFileSizeCommitLog={FILE_BYTES}"));
    for turn in 0..TURNS {
        fill(
            &mut trial,
            &broker,
            &format!("Whole{turn}-"),
            BACKLOG_MESSAGES,
        );
        fill(
            &mut trial,
            &broker,
            &format!("Filtered{turn}-"),
            BACKLOG_MESSAGES,
        );
    }
    fill(&mut trial, &broker, "Warm", WARM_MESSAGES);
    broker.process.stop();

    // This is the later versions' name for the setting.
    broker.add_settings(&format!("mappedFileSizeCommitLog={FILE_BYTES}"));
    measure_disk(table, &broker);
    for &kind in kinds {
        measure(&mut Trial::new(&site_for(kind), kind, table), &mut broker);
    }
}
