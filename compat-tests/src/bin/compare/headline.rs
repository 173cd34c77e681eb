//! The main figures. The machine's speed drifts, so the servers take turns at each load, and those
//! that wait are frozen.

use std::path::Path;
use std::time::Duration;

use retrorocket_compat_tests::{BOOT_LINE, Broker, Kind, Process, Site};
use rustix::process::Signal;

use crate::disk::{self, LARGE_TURN_BYTES, SMALL_TURN_BYTES, recycle_memory};
use crate::table::{Column, Table, Unit};
use crate::trial::{Figure, Trial, anonymous_megabytes, cpu_seconds, site_for};

const TURNS: usize = 5;
/// What a record of the load has beside its body.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 141;

const PULLED_SENDS: &str = "send --topic-prefix Pulled --messages 400000 --seconds 60";
const PULLS: &str = "pull --topic-prefix Pulled";
const PACED_SENDS: &str = "latency --topic-prefix Live";

const SMALL_SENDS: [(&str, &str); 3] = [
    ("Send, 4 connections x 64 in flight", "send"),
    (
        "Send, 32 connections x 1",
        "send --connections 32 --in-flight 1",
    ),
    ("Send, one at a time", "send --connections 1 --in-flight 1"),
];
const LARGE_SENDS: [(&str, usize); 2] = [
    ("Send, 4,000-byte bodies", 4000),
    ("Send, 64 KB bodies", 65_536),
];

pub(crate) struct Contender {
    column: Column,
    kind: Kind,
    broker: Broker,
    site: Site,
    peak_megabytes: f64,
}

impl Contender {
    pub(crate) fn of_kind(kind: Kind) -> Self {
        Self::start(site_for(kind), kind, Column::of(kind))
    }

    /// Another build of our broker.
    pub(crate) fn of_program(program: &Path) -> Self {
        Self::start(Site::running(program), Kind::Ours, Column::Earlier)
    }

    fn start(site: Site, kind: Kind, column: Column) -> Self {
        let broker = site.full_size_broker(kind, "", "");
        broker.process.signal(Signal::STOP);
        Self {
            column,
            kind,
            broker,
            site,
            peak_megabytes: 0.0,
        }
    }

    fn measure(&mut self, table: &mut Table, row: &str, figure: Figure, load: &str) {
        self.take_turn(table, |trial, broker| {
            let report = trial.run(&broker.address, load);
            trial.add_figure(row, figure, &report);
        });
    }

    /// Lets the broker run during `work`, and watches its memory.
    fn take_turn(&mut self, table: &mut Table, work: impl FnOnce(&mut Trial<'_>, &Broker) + Send) {
        let mut trial = Trial {
            site: &self.site,
            kind: self.kind,
            table,
            column: self.column,
        };
        let broker = &self.broker;
        broker.process.signal(Signal::CONT);
        std::thread::scope(|scope| {
            let work = scope.spawn(|| work(&mut trial, broker));
            while !work.is_finished() {
                self.peak_megabytes = anonymous_megabytes(broker).max(self.peak_megabytes);
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        broker.process.signal(Signal::STOP);
    }
}

struct Contest<'a> {
    contenders: Vec<Contender>,
    table: &'a mut Table,
}

impl Contest<'_> {
    fn warm_up(&mut self, load: &str) {
        for contender in &mut self.contenders {
            contender.take_turn(self.table, |trial, broker| {
                trial.warm_up(&broker.address, load);
            });
        }
    }

    fn round(&mut self, row: &str, figure: Figure, load: &str) {
        for contender in &mut self.contenders {
            contender.measure(self.table, row, figure, load);
        }
    }

    /// A turn writes fewer than `bytes`.
    fn round_of_sends(&mut self, row: &str, load: &str, bytes: u64) {
        for contender in &mut self.contenders {
            recycle_memory(contender.site.path(), bytes);
            contender.measure(self.table, row, Figure::RATE, load);
        }
    }

    fn small_sends(&mut self, site: &Site) {
        let address = site.address();
        let mut command = site.retrorocket(&["bench", "floor", "-b", &address]);
        let mut floor = Process::spawn("floor", &mut command);
        floor.wait_for_lines(BOOT_LINE, 1);
        self.warm_up("send");
        for (row, load) in SMALL_SENDS {
            let load = format!("{load} --seconds 2");
            for _ in 0..TURNS {
                self.round_of_sends(row, &load, SMALL_TURN_BYTES);
                let mut trial = Trial {
                    site,
                    kind: Kind::Ours,
                    table: self.table,
                    column: Column::Floor,
                };
                let report = trial.run(&address, &format!("{load} --no-check"));
                trial.add_figure(row, Figure::RATE, &report);
            }
        }
    }

    fn pulls(&mut self) {
        for contender in &mut self.contenders {
            contender.take_turn(self.table, |trial, broker| {
                trial.run(&broker.address, PULLED_SENDS);
            });
        }
        self.warm_up(PULLS);
        for _ in 0..TURNS {
            self.round(
                "Pull, 32 a request",
                Figure::RATE,
                &format!("{PULLS} --seconds 2"),
            );
        }
    }

    fn deliveries(&mut self) {
        self.warm_up(PACED_SENDS);
        let load = format!("{PACED_SENDS} --seconds 2");
        for _ in 0..TURNS {
            self.round(
                "Send to consumer at 2,000/s, p99",
                Figure::DELIVERY_P99,
                &load,
            );
        }
    }

    fn large_sends(&mut self, site: &Site) {
        for (row, body_bytes) in LARGE_SENDS {
            let load = format!("send --body-bytes {body_bytes} --in-flight 16 --seconds 1");
            for _ in 0..TURNS {
                self.round_of_sends(row, &load, LARGE_TURN_BYTES);
                recycle_memory(site.path(), LARGE_TURN_BYTES);
                let record_bytes = (body_bytes + RECORD_OVERHEAD_BYTES) as f64;
                let rate = disk::written_bytes_per_second(site.path()) / record_bytes;
                self.table.add(Column::Floor, row, Unit::PerSecond, [rate]);
            }
        }
    }

    /// With one connection no append waits for another, so their time is that of the serial section.
    fn serial_share(&mut self) {
        let is_this_build = |contender: &&mut Contender| contender.column == Column::Ours;
        for contender in self.contenders.iter_mut().filter(is_this_build) {
            contender.take_turn(self.table, |trial, broker| {
                let append_micros = || broker.wire().status("appendMicros").unwrap() as f64;
                for _ in 0..TURNS {
                    recycle_memory(trial.site.path(), SMALL_TURN_BYTES);
                    let appends_before = append_micros();
                    let cpu_before = cpu_seconds(&broker.process);
                    trial.run(&broker.address, "send --connections 1 --seconds 1");
                    let cpu_micros = (cpu_seconds(&broker.process) - cpu_before) * 1e6;
                    let percent = 100.0 * (append_micros() - appends_before) / cpu_micros;
                    trial.add("Serial share of a pipelined send", Unit::Percent, [percent]);
                }
            });
        }
    }
}

pub(crate) fn compare(table: &mut Table, contenders: Vec<Contender>) {
    let site = Site::default();
    let mut contest = Contest { contenders, table };
    contest.small_sends(&site);
    contest.pulls();
    contest.deliveries();
    contest.serial_share();
    contest.large_sends(&site);
    for contender in &contest.contenders {
        let row = "Anonymous memory, peak under those loads";
        let peak = [contender.peak_megabytes];
        contest
            .table
            .add(contender.column, row, Unit::Megabytes, peak);
    }
}
