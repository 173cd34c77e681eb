//! Whether sends and handovers under failover cost more when the tables beside the log are large.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use retrorocket_compat_tests::{Replicas, Wire, request};
use serde_json::{Value, json};

use crate::features::add_replica;
use crate::table::Unit;
use crate::trial::{Figure, Trial, time_millis};

const TOPICS: usize = 20_000;
const QUEUES_PER_TOPIC: i32 = 4;
const OFFSETS: usize = 1_000_000;
const LOCKS: usize = 250_000;
const LOCKS_PER_REQUEST: usize = 1000;
const REPLICAS: usize = 3;

/// The two clusters are measured in turns, since the machine's speed drifts.
const TURNS: usize = 9;
/// It lasts longer than the interval at which the tables are saved.
const PACED_SENDS: &str = "latency --seconds 6";

/// The group, the topic and the queue of the offset or the lock with this number.
fn place(number: usize) -> (String, String, i32) {
    let queue_id = number % QUEUES_PER_TOPIC as usize;
    let subscription = number / QUEUES_PER_TOPIC as usize;
    let group = format!("group{}", subscription / TOPICS);
    let topic = format!("Idle{}", subscription % TOPICS);
    (group, topic, queue_id as i32)
}

fn start_cluster(trial: &Trial<'_>) -> Replicas {
    let mut replicas = Replicas::controllers(trial.site, 1);
    for _ in 0..REPLICAS {
        add_replica(trial, &mut replicas);
    }
    masters_wire(&replicas).await_send_ok();
    replicas
}

fn masters_wire(replicas: &Replicas) -> Wire {
    replicas.brokers[replicas.await_in_sync(REPLICAS)].wire()
}

/// Makes the topics, each with one message, and the offsets.
fn fill(wire: &mut Wire) {
    let topics = || (0..TOPICS).map(|number| format!("Idle{number}"));
    wire.call_for_each(
        request::UPDATE_AND_CREATE_TOPIC,
        topics().map(|topic| Wire::topic_fields(&topic, QUEUES_PER_TOPIC)),
    );
    for topic in topics() {
        wire.send(&topic, "", "x").ok();
    }
    let commits = (0..OFFSETS)
        .map(place)
        .map(|(group, topic, queue_id)| Wire::commit_fields(&group, &topic, queue_id, 0));
    wire.call_for_each(request::UPDATE_CONSUMER_OFFSET, commits);
}

/// A lock lasts a minute, so each turn begins with this.
fn take_or_renew_locks(wire: &mut Wire) {
    for first in (0..LOCKS).step_by(LOCKS_PER_REQUEST) {
        let queues: Vec<Value> = (first..first + LOCKS_PER_REQUEST)
            .map(place)
            .map(|(_, topic, id)| json!({"topic": topic, "brokerName": "broker-a", "queueId": id}))
            .collect();
        let (group, _, _) = place(first);
        let body = json!({"clientId": "owner", "consumerGroup": group, "mqSet": queues});
        assert!(
            wire.call_with_json(request::LOCK_BATCH_MQ, body)
                .grants_lock()
        );
    }
}

/// Measures paced sends while one consumer commits a hundred times a second.
fn measure_sends(trial: &mut Trial<'_>, replicas: &Replicas, row: &str) {
    let master = &replicas.brokers[replicas.await_in_sync(REPLICAS)];
    let is_done = AtomicBool::new(false);
    let report = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut wire = Wire::connect(&master.address);
            for offset in (0..).take_while(|_| !is_done.load(SeqCst)) {
                wire.commit("busy", "Probe", offset % 2);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let report = trial.run(&master.address, PACED_SENDS);
        is_done.store(true, SeqCst);
        report
    });
    trial.add_figure(row, Figure::ANSWER_P99, &report);
}

/// Times a handover from the operator's command to the successor's first `SEND_OK`.
fn time_handover(trial: &Trial<'_>, replicas: &Replicas) -> f64 {
    let successor = &replicas.brokers[(replicas.await_in_sync(REPLICAS) + 1) % REPLICAS];
    let command = format!("electMaster -b broker-a -a {}", successor.address);
    let mut wire = successor.wire();
    time_millis(|| {
        trial.site.admin(&replicas.name_server_list, &command);
        while !wire.takes_sends() {
            std::thread::sleep(Duration::from_millis(1));
        }
    })
}

fn take_turn(trial: &mut Trial<'_>, replicas: &Replicas, label: &str) {
    measure_sends(trial, replicas, &format!("Failover: send p99, {label}"));
    let millis = time_handover(trial, replicas);
    trial.add(
        &format!("Failover: a handover, {label}"),
        Unit::Millis,
        [millis],
    );
    let row = format!("Failover: send p99 just after a handover, {label}");
    measure_sends(trial, replicas, &row);
}

pub(crate) fn compare(trial: &mut Trial<'_>) {
    let empty = start_cluster(trial);
    let large = start_cluster(trial);
    fill(&mut masters_wire(&large));
    for _ in 0..TURNS {
        take_or_renew_locks(&mut masters_wire(&large));
        take_turn(trial, &empty, "empty tables");
        take_turn(trial, &large, "large tables");
    }
}
