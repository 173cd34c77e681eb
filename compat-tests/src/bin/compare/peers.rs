//! What many, slow or greedy peers cost a broker.

use std::io::Write;

use retrorocket_compat_tests::{
    Broker, Crowd, Wire, pull_flag, raise_open_file_limit, request, wait_until,
};
use serde_json::{Value, json};

use crate::table::Unit;
use crate::trial::{Trial, cpu_seconds};

/// Makes this many of one thing, and has them removed again.
type Churn = fn(&Broker, usize);

const CHURNS: [(&str, usize, Churn); 5] = [
    ("member of one group", 500, join_and_leave),
    ("group in a heartbeat", 500, name_groups),
    ("held pull", 10_000, hold_and_hang_up),
    ("queue lock", 40_000, lock_and_unlock),
    ("topic made and deleted", 500, make_and_delete_topics),
];

pub(crate) fn crowd(trial: &mut Trial<'_>) {
    raise_open_file_limit().unwrap();
    for _ in 0..3 {
        let mut broker = trial.broker(Crowd::SETTINGS);
        broker.restart_with_memory(trial.site, 512);
        let served = Crowd::FULL.visit(&broker.address);
        let waits = &served.neighbours_waits;
        for (row, time) in [
            ("a small neighbour's p99", waits[waits.len() * 99 / 100]),
            ("until all producers are served", served.producers_time),
            (
                "until a large message's reader is served",
                served.readers_time,
            ),
        ] {
            trial.add(
                &format!("A crowd in 512 MiB: {row}"),
                Unit::Millis,
                [time.as_secs_f64() * 1e3],
            );
        }
        broker.process.kill();
        std::fs::remove_dir_all(&broker.root).unwrap();
    }
}

/// The CPU time for each thing stays the same at ten times as many, unless some work is quadratic.
pub(crate) fn growth(trial: &mut Trial<'_>) {
    raise_open_file_limit().unwrap();
    for (thing, usual, churn) in CHURNS {
        for count in [usual, 10 * usual].repeat(3) {
            let broker = trial.broker("");
            broker.wire().create_topic("T", 1);
            let before = cpu_seconds(&broker.process);
            churn(&broker, count);
            let micros = (cpu_seconds(&broker.process) - before) * 1e6 / count as f64;
            trial.add(
                &format!("CPU for each {thing}, of {count}"),
                Unit::Micros,
                [micros],
            );
        }
    }
}

fn join_and_leave(broker: &Broker, count: usize) {
    let mut members = Vec::new();
    for number in 0..count {
        let mut wire = broker.wire();
        wire.join(&format!("member{number}"), "readers", "T", "*")
            .ok();
        members.push(wire);
    }
    members.truncate(1);
    wait_until("the others to leave", || {
        members[0].members("readers").len() == 1
    });
}

fn name_groups(broker: &Broker, count: usize) {
    let groups: Vec<Value> = (0..count)
        .map(|number| json!({"groupName": format!("group{number}")}))
        .collect();
    let heartbeat = json!({"clientID": "client", "consumerDataSet": groups});
    broker
        .wire()
        .call_with_json(request::HEART_BEAT, heartbeat)
        .ok();
}

fn hold_and_hang_up(broker: &Broker, count: usize) {
    const CONNECTIONS: usize = 4;
    let mut consumers = Vec::new();
    for _ in 0..CONNECTIONS {
        let mut wire = broker.wire();
        let may_be_held = json!({"sysFlag": pull_flag::SUSPEND | pull_flag::SUBSCRIPTION});
        let pulls = wire
            .pull_frame("T", 0, may_be_held)
            .repeat(count / CONNECTIONS);
        wire.stream.write_all(&pulls).unwrap();
        wire.max_offset("T");
        consumers.push(wire);
    }
    drop(consumers);
    wait_until("the pulls to go", || {
        broker.wire().status("heldPulls") == Some(0)
    });
}

fn lock_and_unlock(broker: &Broker, count: usize) {
    let mut wire = broker.wire();
    for code in [request::LOCK_BATCH_MQ, request::UNLOCK_BATCH_MQ] {
        for group in 0..count / 1000 {
            wire.call_with_json(code, Wire::locks_body(&format!("group{group}"), 1000))
                .ok();
        }
    }
}

fn make_and_delete_topics(broker: &Broker, count: usize) {
    let mut wire = broker.wire();
    for number in 0..count {
        let topic = format!("Brief{number}");
        wire.send(&topic, "", "x").ok();
        wire.delete_topic(&topic);
    }
}
