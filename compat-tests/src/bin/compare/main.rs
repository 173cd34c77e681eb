//! The benchmark: the same loads on each server in turn, in one run. Each figure is a median of repeats.

mod cold;
mod features;
mod growth;
mod parts;
mod table;

use std::time::Instant;

use retrorocket_compat_tests::{Kind, Site};
use table::Table;

const ORIGINAL_FLAGS: &str = "-server -Xms4g -Xmx4g -Xmn2g -XX:+UseConcMarkSweepGC -XX:CMSInitiatingOccupancyFraction=70 \
    -XX:+CMSParallelRemarkEnabled -XX:SoftRefLRUPolicyMSPerMB=0 -XX:+CMSClassUnloadingEnabled -XX:SurvivorRatio=8 -XX:+DisableExplicitGC";
/// Its own flags, with the heap halved and not touched in advance.
const APACHE_FLAGS: &str = "-server -Xms4g -Xmx4g -XX:+UseG1GC -XX:G1HeapRegionSize=16m -XX:G1ReservePercent=25 \
    -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 -XX:MaxDirectMemorySize=15g -XX:-UseBiasedLocking";

type Part = fn(&mut Table, &Site, Kind);

fn stolen_seconds() -> f64 {
    let ticks = std::fs::read_to_string("/proc/stat")
        .unwrap()
        .split_whitespace()
        .nth(8)
        .unwrap()
        .parse::<f64>();
    ticks.unwrap() / rustix::param::clock_ticks_per_second() as f64
}

fn main() {
    let servers = [
        ("ours", Kind::Ours),
        ("java", Kind::Java),
        ("apache", Kind::Apache),
    ];
    let parts: [(&str, Part); 13] = [
        ("load", parts::load),
        ("cold", cold::reads),
        ("sync", parts::sync_flush),
        ("routes", parts::routes),
        ("replica", parts::replica),
        ("client", parts::clients),
        ("start", parts::start),
        ("stored", growth::stored),
        ("scale", growth::scale),
        ("filter", features::filter),
        ("failover", features::failover),
        ("metrics", features::metrics),
        ("operations", features::operations),
    ];
    let (server_names, part_names) = (servers.map(|server| server.0), parts.map(|part| part.0));
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_given = |name: &&str| words.iter().any(|word| word == name);
    let is_chosen = |name: &str, among: &[&str]| is_given(&name) || !among.iter().any(is_given);
    if let Some(word) = words.iter().find(|word| {
        !server_names
            .iter()
            .chain(&part_names)
            .any(|name| name == word)
    }) {
        eprintln!("error: {word} is none of {server_names:?} and {part_names:?}");
        std::process::exit(2);
    }

    let mut table = Table::default();
    for (name, part) in parts
        .into_iter()
        .filter(|part| is_chosen(part.0, &part_names))
    {
        for (column, (_, kind)) in servers
            .into_iter()
            .enumerate()
            .filter(|(_, server)| is_chosen(server.0, &server_names))
        {
            let mut site = Site::default();
            site.server_options = if kind == Kind::Java {
                ORIGINAL_FLAGS
            } else {
                APACHE_FLAGS
            }
            .split_whitespace()
            .map(String::from)
            .collect();
            table.column = column;
            let (started, stolen_before) = (Instant::now(), stolen_seconds());
            part(&mut table, &site, kind);
            let (took, cores) = (
                started.elapsed().as_secs_f64(),
                std::thread::available_parallelism().unwrap().get(),
            );
            let percent = 100.0 * (stolen_seconds() - stolen_before) / took / cores as f64;
            if took > 1.0 && percent >= 5.0 {
                table.note(format!(
                    "the VM's host withheld {percent:.0}% of the CPU time during `{name}`"
                ));
            }
        }
    }
    table.print();
}
