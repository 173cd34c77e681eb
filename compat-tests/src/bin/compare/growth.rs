//! Whether a send costs our broker more when it holds ten times as much.

use std::io::Write;
use std::time::{Duration, Instant};

use retrorocket_compat_tests::{Broker, Kind, Process, Site, Wire};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::parts::{bench, cpu_seconds, millis_to_first_reply};
use crate::table::Table;

const TURNS: usize = 9;

/// Sends to each broker in turn, since the machine's speed drifts. Gives each a row for the rate and one for the cost.
fn in_turns(table: &mut Table, site: &Site, brokers: [(&str, &Broker); 2]) {
    for (name, broker) in brokers.repeat(TURNS) {
        let before = cpu_seconds(&broker.process);
        let run = bench(
            table,
            site,
            &broker.address,
            "send --messages 500000 --seconds 60",
        );
        let micros = (cpu_seconds(&broker.process) - before) * 1e6;
        table.add(
            &format!("Pipelined, {name}"),
            "/s",
            run["perSecond"].as_f64(),
        );
        table.add(
            &format!("CPU for a send, {name}"),
            "µs",
            run["count"].as_f64().map(|count| micros / count),
        );
    }
}

pub(crate) fn stored(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Ours {
        return;
    }
    // The turns add 1 GB to each.
    let [small, mut large] = [120_000, 2_400_000].map(|count| {
        let broker = site.full_size_broker(kind, "", "");
        bench(
            table,
            site,
            &broker.address,
            &format!("send --body-bytes 4096 --messages {count} --seconds 600"),
        );
        broker
    });
    in_turns(
        table,
        site,
        [("1 GB stored", &small), ("10 GB stored", &large)],
    );
    for seconds in 1..=3 {
        let load = Process::spawn(
            "load",
            &mut site.retrorocket(&["bench", "send", "--seconds", "60", "-b", &large.address]),
        );
        std::thread::sleep(Duration::from_secs(seconds));
        large.process.kill();
        drop(load);
        let took = millis_to_first_reply(site, kind, &mut large);
        table.add(
            "Start after kill -9 under load, over 10 GB stored",
            "ms",
            [took],
        );
    }
}

/// Of topics, groups, connections and held pulls.
pub(crate) fn scale(table: &mut Table, site: &Site, kind: Kind) {
    if kind != Kind::Ours {
        return;
    }
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
    let mut crowded = [1000, 10_000].map(|count| {
        let name_server = site.name_server(kind);
        let broker = site.full_size_broker(kind, &name_server.address, "");
        let (mut admin, mut idle, mut creations) = (broker.wire(), Vec::new(), Vec::new());
        for number in 0..count {
            let (name, mut wire, started) =
                (format!("idle{number}"), broker.wire(), Instant::now());
            admin.create_topic(&name, 4);
            creations.push(started.elapsed().as_secs_f64() * 1e6);
            let fields = json!({"consumerGroup": name, "sysFlag": 6});
            let held = wire.frame(11, 0, &Wire::pull_fields(&name, 0, fields), b"");
            wire.stream.write_all(&held).unwrap();
            wire.offset(30, &name);
            idle.push(wire);
        }
        let mut last = creations.split_off(count - 500);
        last.sort_by(f64::total_cmp);
        table.add(&format!("Create a topic, among {count}"), "µs", [last[250]]);
        (broker, name_server, idle)
    });
    in_turns(
        table,
        site,
        [
            ("1000 of each", &crowded[0].0),
            ("10000 of each", &crowded[1].0),
        ],
    );
    let oldest = &mut crowded[0].2[0];
    oldest.offset(30, "idle0");
    assert_eq!(
        oldest.unclaimed(),
        0,
        "the held pulls expired before the turns were over"
    );
}
