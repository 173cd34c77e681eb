//! Runs loads on one kind of server, and puts the results into that server's column.
//!
//! A `load` argument holds the arguments of `retrorocket bench`, with blanks between them.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use retrorocket_compat_tests::{Broker, Kind, Output, Process, SLAVE, Site, Wire, binary};
use serde_json::Value;

use crate::table::{Column, Table, Unit};

const ORIGINAL_FLAGS: &str = "-server -Xms4g -Xmx4g -Xmn2g -XX:+UseConcMarkSweepGC \
    -XX:CMSInitiatingOccupancyFraction=70 -XX:+CMSParallelRemarkEnabled \
    -XX:SoftRefLRUPolicyMSPerMB=0 -XX:+CMSClassUnloadingEnabled -XX:SurvivorRatio=8 \
    -XX:+DisableExplicitGC";

/// These are Apache's own flags, except that the heap is halved and not touched in advance.
const APACHE_FLAGS: &str = "-server -Xms4g -Xmx4g -XX:+UseG1GC -XX:G1HeapRegionSize=16m \
    -XX:G1ReservePercent=25 -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 \
    -XX:MaxDirectMemorySize=15g -XX:-UseBiasedLocking";

/// A site whose Java servers have the options of a real one.
pub(crate) fn site_for(kind: Kind) -> Site {
    let flags = if kind == Kind::Java {
        ORIGINAL_FLAGS
    } else {
        APACHE_FLAGS
    };
    let mut site = Site::default();
    site.server_options = flags.split_whitespace().map(String::from).collect();
    site
}

/// A number in the JSON report of `retrorocket bench`.
#[derive(Clone, Copy)]
pub(crate) struct Figure {
    pointer: &'static str,
    pub(crate) unit: Unit,
}

impl Figure {
    pub(crate) const RATE: Self = Self {
        pointer: "/perSecond",
        unit: Unit::PerSecond,
    };
    pub(crate) const ANSWER_P99: Self = Self::micros("/answerMicros/p99");
    pub(crate) const DELIVERY_P99: Self = Self::micros("/deliveryMicros/p99");

    const fn micros(pointer: &'static str) -> Self {
        Self {
            pointer,
            unit: Unit::Micros,
        }
    }

    pub(crate) fn read(self, report: &Value) -> Option<f64> {
        report.pointer(self.pointer)?.as_f64()
    }
}

/// One part of the benchmark on one kind of server.
pub(crate) struct Trial<'a> {
    pub(crate) site: &'a Site,
    pub(crate) kind: Kind,
    pub(crate) table: &'a mut Table,
    pub(crate) column: Column,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(site: &'a Site, kind: Kind, table: &'a mut Table) -> Self {
        Self {
            site,
            kind,
            table,
            column: Column::of(kind),
        }
    }

    /// Starts a broker that has no name server.
    pub(crate) fn broker(&self, settings: &str) -> Broker {
        self.site.full_size_broker(self.kind, "", settings)
    }

    pub(crate) fn slave_of(&self, master: &Broker) -> Broker {
        self.broker(&format!(
            "{SLAVE}\nhaMasterAddress={}",
            master.replication_address()
        ))
    }

    pub(crate) fn add(&mut self, row: &str, unit: Unit, values: impl IntoIterator<Item = f64>) {
        self.table.add(self.column, row, unit, values);
    }

    pub(crate) fn add_figure(&mut self, row: &str, figure: Figure, report: &Value) {
        self.add(row, figure.unit, figure.read(report));
    }

    /// Runs a load for three seconds, unless it states another time, and records nothing.
    pub(crate) fn run_unrecorded(&self, address: &str, load: &str) -> Output {
        // The generator is this build's, whatever build the site's servers are.
        let mut command = self.site.command(binary());
        command.args(["bench", "--json", "--seconds", "3"]);
        command.args(["-b", address]).args(load.split(' '));
        let output = Output::of(&mut command);
        // What one run left unwritten must not slow the next.
        rustix::fs::sync();
        output
    }

    /// Runs a load once, and returns its report. Errors are noted under the table, and are not
    /// counted in a rate.
    pub(crate) fn run(&mut self, address: &str, load: &str) -> Value {
        let output = self.run_unrecorded(address, load);
        if !output.stderr.is_empty() {
            let note = format!("`{load}`: {:.200}", output.stderr.trim());
            self.table.note(self.column, &note);
        }
        serde_json::from_str(&output.stdout).unwrap_or_default()
    }

    /// Runs a load three times, and fills each of these rows with its figure.
    pub(crate) fn measure(&mut self, address: &str, load: &str, rows: &[(&str, Figure)]) {
        let mut reports = Vec::new();
        for _ in 0..3 {
            reports.push(self.run(address, load));
        }
        for (row, figure) in rows {
            self.add(
                row,
                figure.unit,
                reports.iter().filter_map(|report| figure.read(report)),
            );
        }
    }

    pub(crate) fn measure_rate(&mut self, row: &str, address: &str, load: &str) {
        self.measure(address, load, &[(row, Figure::RATE)]);
    }

    /// A JVM gets longer, so that it has compiled the code that the load uses.
    pub(crate) fn warm_up(&self, address: &str, load: &str) {
        let seconds = if self.kind == Kind::Ours { 1 } else { 12 };
        self.run_unrecorded(address, &format!("{load} --seconds {seconds}"));
    }

    /// Starts a broker that has stopped, and times it until it has answered a request.
    pub(crate) fn millis_to_first_reply(&self, broker: &mut Broker) -> f64 {
        time_millis(|| {
            broker.restart_without_waiting(self.site, self.kind);
            // The harness's own waits poll too seldom for this measurement.
            let stream = loop {
                if let Ok(stream) = TcpStream::connect(&broker.address) {
                    break stream;
                }
                std::thread::sleep(Duration::from_millis(1));
            };
            Wire::over(stream).max_offset("Bench0");
        })
    }
}

pub(crate) fn time_millis(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

/// Does the work this many times, and times each.
pub(crate) fn time_repeats(count: usize, mut work: impl FnMut()) -> Vec<f64> {
    let mut millis = Vec::new();
    for _ in 0..count {
        millis.push(time_millis(&mut work));
    }
    millis
}

fn cpu_nanos(thread: &Path) -> Option<f64> {
    let statistics = fs::read_to_string(thread.join("schedstat")).ok()?;
    statistics.split(' ').next()?.parse().ok()
}

/// The CPU time that the process's living threads have used.
pub(crate) fn cpu_seconds(process: &Process) -> f64 {
    let nanos: f64 = process
        .threads()
        .iter()
        .filter_map(|thread| cpu_nanos(thread))
        .sum();
    nanos / 1e9
}

pub(crate) fn anonymous_megabytes(broker: &Broker) -> f64 {
    broker.process.memory_kib("RssAnon") as f64 * 1024.0 / 1e6
}
