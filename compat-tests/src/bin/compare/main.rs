//! The benchmark: the same loads on each server in turn, in one run. Each figure is a median of
//! repeats.

mod cold;
mod features;
mod growth;
mod large_tables;
mod outage;
mod parts;
mod peers;
mod table;
mod trial;

use std::process::ExitCode;
use std::time::Instant;

use retrorocket_compat_tests::{Kind, Site};
use table::{Column, Table};
use trial::Trial;

const ORIGINAL_FLAGS: &str = "-server -Xms4g -Xmx4g -Xmn2g -XX:+UseConcMarkSweepGC \
    -XX:CMSInitiatingOccupancyFraction=70 -XX:+CMSParallelRemarkEnabled \
    -XX:SoftRefLRUPolicyMSPerMB=0 -XX:+CMSClassUnloadingEnabled -XX:SurvivorRatio=8 \
    -XX:+DisableExplicitGC";

/// These are Apache's own flags, except that the heap is halved and not touched in advance.
const APACHE_FLAGS: &str = "-server -Xms4g -Xmx4g -XX:+UseG1GC -XX:G1HeapRegionSize=16m \
    -XX:G1ReservePercent=25 -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 \
    -XX:MaxDirectMemorySize=15g -XX:-UseBiasedLocking";

const USAGE_ERROR: u8 = 2;

const SERVERS: [(&str, Kind); 3] = [
    ("ours", Kind::Ours),
    ("java", Kind::Java),
    ("apache", Kind::Apache),
];

const ALL_SERVERS: &[Kind] = &[Kind::Ours, Kind::Java, Kind::Apache];
const OURS_AND_JAVA: &[Kind] = &[Kind::Ours, Kind::Java];
const OURS_ONLY: &[Kind] = &[Kind::Ours];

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

const PARTS: [Part; 19] = [
    Part::new("load", ALL_SERVERS, parts::load),
    Part::new("cold", ALL_SERVERS, cold::reads),
    Part::new("sync", ALL_SERVERS, parts::sync_flush),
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

fn run_part(table: &mut Table, part: &Part, kind: Kind) {
    let flags = if kind == Kind::Java {
        ORIGINAL_FLAGS
    } else {
        APACHE_FLAGS
    };
    let mut site = Site::default();
    site.server_options = flags.split_whitespace().map(String::from).collect();
    let column = Column::of(kind);

    let started = Instant::now();
    let stolen_before = stolen_seconds();
    (part.measure)(&mut Trial {
        site: &site,
        kind,
        table,
        column,
    });
    let seconds = started.elapsed().as_secs_f64();

    let cores = std::thread::available_parallelism().unwrap().get();
    let percent = 100.0 * (stolen_seconds() - stolen_before) / seconds / cores as f64;
    if seconds > 1.0 && percent >= 5.0 {
        let name = part.name;
        let note = format!("the VM's host withheld {percent:.0}% of the CPU time during `{name}`");
        table.note(column, &note);
    }
}

/// The names that are among the arguments, or all names if none is.
fn chosen<'a>(names: &[&'a str], arguments: &[String]) -> Vec<&'a str> {
    let mut given = names.to_vec();
    given.retain(|name| arguments.iter().any(|argument| argument == name));
    if given.is_empty() {
        names.to_vec()
    } else {
        given
    }
}

fn main() -> ExitCode {
    let server_names = SERVERS.map(|(name, _)| name);
    let part_names = PARTS.map(|part| part.name);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    for argument in &arguments {
        let word = argument.as_str();
        if !server_names.contains(&word) && !part_names.contains(&word) {
            eprintln!("error: {word} is none of {server_names:?} and {part_names:?}");
            return ExitCode::from(USAGE_ERROR);
        }
    }
    let chosen_servers = chosen(&server_names, &arguments);
    let chosen_parts = chosen(&part_names, &arguments);

    let mut table = Table::default();
    for part in PARTS
        .iter()
        .filter(|part| chosen_parts.contains(&part.name))
    {
        for (name, kind) in SERVERS {
            if chosen_servers.contains(&name) && part.servers.contains(&kind) {
                run_part(&mut table, part, kind);
            }
        }
    }
    table.print();
    ExitCode::SUCCESS
}
