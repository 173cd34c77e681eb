//! The benchmark: the same loads on each server in turn, in one run. Each figure is the median of three.

mod features;
mod parts;
mod table;

use retrorocket_compat_tests::{Kind, Site};
use table::Table;

const ORIGINAL_FLAGS: &str = "-server -Xms4g -Xmx4g -Xmn2g -XX:+UseConcMarkSweepGC -XX:CMSInitiatingOccupancyFraction=70 \
    -XX:+CMSParallelRemarkEnabled -XX:SoftRefLRUPolicyMSPerMB=0 -XX:+CMSClassUnloadingEnabled -XX:SurvivorRatio=8 -XX:+DisableExplicitGC";
/// Its own flags, with the heap halved and not touched in advance.
const APACHE_FLAGS: &str = "-server -Xms4g -Xmx4g -XX:+UseG1GC -XX:G1HeapRegionSize=16m -XX:G1ReservePercent=25 \
    -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 -XX:MaxDirectMemorySize=15g -XX:-UseBiasedLocking";

type Part = fn(&mut Table, &Site, Kind);

fn main() {
    let servers = [("ours", Kind::Ours), ("java", Kind::Java), ("apache", Kind::Apache)];
    let parts: [(&str, Part); 11] = [
        ("load", parts::load),
        ("sync", parts::sync_flush),
        ("routes", parts::routes),
        ("replica", parts::replica),
        ("client", parts::clients),
        ("start", parts::start),
        ("scale", parts::scale),
        ("filter", features::filter),
        ("failover", features::failover),
        ("metrics", features::metrics),
        ("operations", features::operations),
    ];
    let (server_names, part_names) = (["ours", "java", "apache", "floor"], parts.map(|part| part.0));
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_given = |name: &&str| words.iter().any(|word| word == name);
    let is_chosen = |name: &str, among: &[&str]| is_given(&name) || !among.iter().any(is_given);
    if let Some(word) = words.iter().find(|word| !server_names.iter().chain(&part_names).any(|name| name == word)) {
        eprintln!("error: {word} is none of {server_names:?} and {part_names:?}");
        std::process::exit(2);
    }

    let mut table = Table::default();
    for (name, part) in parts.into_iter().filter(|part| is_chosen(part.0, &part_names)) {
        for (column, (_, kind)) in
            servers.into_iter().enumerate().filter(|(_, server)| is_chosen(server.0, &server_names))
        {
            let mut site = Site::default();
            site.server_options = if kind == Kind::Java { ORIGINAL_FLAGS } else { APACHE_FLAGS }
                .split_whitespace()
                .map(String::from)
                .collect();
            table.column = column;
            part(&mut table, &site, kind);
        }
        if name == "load" && is_chosen("floor", &server_names) {
            table.column = servers.len();
            parts::floor(&mut table, &Site::default());
        }
    }
    table.print();
}
