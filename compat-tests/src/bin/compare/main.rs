//! The benchmark: the same loads on each server in turn, in one run. Each figure is a median of
//! repeats.

mod backlog;
mod chart;
mod disk;
mod features;
mod growth;
mod headline;
mod large_tables;
mod later;
mod outage;
mod parts;
mod peers;
mod security;
mod table;
mod trial;

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use headline::Contender;
use retrorocket_compat_tests::{Kind, repository};
use table::Table;
use trial::{Trial, site_for};

const USAGE_ERROR: u8 = 2;

const SERVERS: [(&str, Kind); 3] = [
    ("ours", Kind::Ours),
    ("java", Kind::Java),
    ("apache", Kind::Apache),
];

const ALL_SERVERS: &[Kind] = &[Kind::Ours, Kind::Java, Kind::Apache];
const OURS_AND_JAVA: &[Kind] = &[Kind::Ours, Kind::Java];
const OURS_AND_APACHE: &[Kind] = &[Kind::Ours, Kind::Apache];
const OURS_ONLY: &[Kind] = &[Kind::Ours];

/// These parts measure all chosen servers together. They run unless others are named.
const CONTESTS: [&str; 2] = ["headline", "backlog"];

struct Part {
    name: &'static str,
    /// The servers that this part can measure.
    servers: &'static [Kind],
    measure: fn(&mut Trial<'_>),
}

impl Part {
    const fn new(
        name: &'static str,
        servers: &'static [Kind],
        measure: fn(&mut Trial<'_>),
    ) -> Self {
        Self {
            name,
            servers,
            measure,
        }
    }
}

const PARTS: [Part; 23] = [
    Part::new("load", ALL_SERVERS, parts::load),
    Part::new("sync", ALL_SERVERS, parts::sync_flush),
    Part::new("security", OURS_AND_APACHE, security::cost),
    Part::new("sql", OURS_AND_APACHE, later::sql),
    Part::new("timers", OURS_AND_APACHE, later::timers),
    Part::new("grpc", OURS_AND_APACHE, later::grpc),
    Part::new("many-timers", OURS_ONLY, later::many_timers),
    Part::new("routes", OURS_AND_JAVA, parts::routes),
    Part::new("replica", OURS_AND_JAVA, parts::replica),
    Part::new("client", OURS_AND_JAVA, parts::clients),
    Part::new("start", ALL_SERVERS, parts::start),
    Part::new("stored", OURS_ONLY, growth::stored),
    Part::new("scale", OURS_ONLY, growth::scale),
    Part::new("filter", OURS_AND_JAVA, features::filter),
    Part::new("failover", OURS_ONLY, features::failover),
    Part::new("outage", OURS_ONLY, outage::pauses),
    Part::new("swap", OURS_ONLY, outage::swaps),
    Part::new("lost-pulls", OURS_ONLY, outage::cost),
    Part::new("tables", OURS_ONLY, large_tables::compare),
    Part::new("crowd", OURS_ONLY, peers::crowd),
    Part::new("churn", OURS_ONLY, peers::growth),
    Part::new("metrics", OURS_ONLY, features::metrics),
    Part::new("operations", OURS_AND_JAVA, features::operations),
];

/// The CPU time that the host of this virtual machine has given to others since the boot.
fn stolen_seconds() -> f64 {
    const STEAL_FIELD: usize = 8;
    let statistics = std::fs::read_to_string("/proc/stat").unwrap();
    let field = statistics.split_whitespace().nth(STEAL_FIELD).unwrap();
    let ticks: f64 = field.parse().unwrap();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// Notes under the table if the host disturbed the work.
fn watch_host(table: &mut Table, name: &str, work: impl FnOnce(&mut Table)) {
    let started = Instant::now();
    let stolen_before = stolen_seconds();
    work(table);
    let seconds = started.elapsed().as_secs_f64();

    let cores = std::thread::available_parallelism().unwrap().get();
    let percent = 100.0 * (stolen_seconds() - stolen_before) / seconds / cores as f64;
    if seconds > 1.0 && percent >= 5.0 {
        table.remark(format!(
            "The VM's host withheld {percent:.0}% of the CPU time during `{name}`"
        ));
    }
}

fn run(table: &mut Table, name: &str, kinds: &[Kind]) {
    if let Some(part) = PARTS.iter().find(|part| part.name == name) {
        for &kind in kinds.iter().filter(|kind| part.servers.contains(kind)) {
            (part.measure)(&mut Trial::new(&site_for(kind), kind, table));
        }
    } else if name == "backlog" {
        backlog::compare(table, kinds);
    } else {
        headline::compare(
            table,
            kinds.iter().copied().map(Contender::of_kind).collect(),
        );
    }
}

fn compare_builds(earlier: &Path) -> Table {
    let mut table = Table::default();
    let builds = vec![
        Contender::of_kind(Kind::Ours),
        Contender::of_program(earlier),
    ];
    watch_host(&mut table, "headline", |table| {
        headline::compare(table, builds)
    });
    table
}

fn compare_servers(arguments: &[&str]) -> Result<Table, String> {
    let servers = SERVERS.map(|(name, _)| name);
    let mut parts = Vec::from(CONTESTS);
    parts.extend(PARTS.map(|part| part.name));
    let is_known = |word: &&str| servers.contains(word) || parts.contains(word);
    if let Some(word) = arguments.iter().find(|word| !is_known(word)) {
        return Err(format!("{word} is none of {servers:?} and {parts:?}"));
    }
    parts.retain(|name| arguments.contains(name));
    if parts.is_empty() {
        parts.extend(CONTESTS);
    }
    let names_a_server = servers.iter().any(|name| arguments.contains(name));
    let chosen = SERVERS
        .iter()
        .filter(|(name, _)| !names_a_server || arguments.contains(name));
    let kinds: Vec<Kind> = chosen.map(|(_, kind)| *kind).collect();

    let mut table = Table::default();
    for name in parts {
        watch_host(&mut table, name, |table| run(table, name, &kinds));
    }
    Ok(table)
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let table = match arguments[..] {
        ["against", earlier] => Ok(compare_builds(Path::new(earlier))),
        _ => compare_servers(&arguments),
    };
    match table {
        Ok(table) => {
            table.print();
            let path = repository().join("target/performance.svg");
            std::fs::write(path, chart::svg(&table.rates())).unwrap();
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(USAGE_ERROR)
        }
    }
}
