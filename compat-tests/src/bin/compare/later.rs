//! What SQL92 filters, timed messages and gRPC cost a server.

use std::fs;
use std::time::Duration;

use retrorocket_compat_tests::{Broker, Kind, Process, Wire, request};
use retrorocket_message::UnixMillis;
use serde_json::json;

use crate::table::Unit;
use crate::trial::{Figure, Trial, anonymous_megabytes, time_millis};

const QUEUES: i32 = 16;
const MILLION: u64 = 1_000_000;
const TURNS: usize = 5;

/// Unlike a sum over the living threads, this counts those that have ended too.
fn total_cpu_micros(broker: &Broker) -> f64 {
    // The user's time and the kernel's follow the process's name by this many fields.
    const FIRST_FIELD: usize = 11;
    let statistics = fs::read_to_string(format!("/proc/{}/stat", broker.process.id())).unwrap();
    let fields = statistics.rsplit_once(") ").unwrap().1.split(' ');
    let ticks: f64 = fields
        .skip(FIRST_FIELD)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    ticks * 1e6 / rustix::param::clock_ticks_per_second() as f64
}

pub(crate) fn sql(trial: &mut Trial<'_>) {
    let broker = trial.broker("enablePropertyFilter=true");
    let fill = format!("send --tags 10 --no-check --seconds 120 --messages {MILLION}");
    trial.run(&broker.address, &fill);
    let load = "pull --tags 10 --sql";
    trial.warm_up(&broker.address, load);
    for _ in 0..TURNS {
        let before = total_cpu_micros(&broker);
        let report = trial.run(&broker.address, load);
        let micros = total_cpu_micros(&broker) - before;
        let each = report["count"].as_f64().map(|count| micros / count);
        trial.add(
            "Server CPU for a delivered message, when SQL92 passes one in ten",
            Unit::Micros,
            each,
        );
    }
}

fn stored_count(wire: &mut Wire, topic: &str) -> u64 {
    let end_of = |queue_id| {
        let fields = json!({"topic": topic, "queueId": queue_id});
        wire.call(request::GET_MAX_OFFSET, fields, b"")
            .ok()
            .number("offset") as u64
    };
    (0..QUEUES).map(end_of).sum()
}

/// Sends timers that are due within a stretch of time, and returns how many were stored.
fn send_timers(
    trial: &mut Trial<'_>,
    broker: &Broker,
    prefix: &str,
    count: u64,
    due: [UnixMillis; 2],
) -> u64 {
    let [first, last] = due;
    let load = format!(
        "send --topic-prefix {prefix} --no-check --seconds 600 --messages {count} --due-between {first} {last}"
    );
    trial.run(&broker.address, &load)["count"].as_u64().unwrap()
}

fn await_deliveries(broker: &Broker, topic: &str, count: u64) {
    let mut wire = broker.wire();
    while stored_count(&mut wire, topic) < count {
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn after(seconds: u64) -> UnixMillis {
    UnixMillis::now() + Duration::from_secs(seconds)
}

fn sleep_until(time: UnixMillis) {
    std::thread::sleep(time.duration_since(UnixMillis::now()));
}

/// The time in which a server only waits is not counted.
pub(crate) fn timers(trial: &mut Trial<'_>) {
    let broker = trial.broker("");
    let lead_seconds = if trial.kind == Kind::Ours { 10 } else { 75 };
    let count = send_timers(trial, &broker, "Warm", MILLION / 5, [after(15), after(20)]);
    await_deliveries(&broker, "Warm0", count);

    let due = [after(lead_seconds), after(lead_seconds + 10)];
    let before = total_cpu_micros(&broker);
    let count = send_timers(trial, &broker, "Timed", MILLION, due);
    assert!(
        UnixMillis::now() < due[0],
        "some messages were not timed, since the sends took too long"
    );
    // Apache enters timers into its wheel after their sends.
    sleep_until(after(5).min(due[0]));
    let storing = total_cpu_micros(&broker) - before;
    sleep_until(due[0]);
    let before = total_cpu_micros(&broker);
    await_deliveries(&broker, "Timed0", count);
    let each = (storing + total_cpu_micros(&broker) - before) / count as f64;
    trial.add(
        "Server CPU for a timer of a million, stored and delivered",
        Unit::Micros,
        [each],
    );
}

/// Ten million wait all along, at random times within a day.
pub(crate) fn many_timers(trial: &mut Trial<'_>) {
    let mut broker = trial.broker("");
    send_timers(
        trial,
        &broker,
        "Far",
        10 * MILLION,
        [after(3600), after(90_000)],
    );
    for signal in ["a kill", "a stop"] {
        if signal == "a kill" {
            broker.process.kill();
        } else {
            broker.process.stop();
        }
        let started = time_millis(|| {
            trial.millis_to_first_reply(&mut broker);
            let mut wire = broker.wire();
            let end = wire.max_offset("Probe");
            wire.send("Probe", "TIMER_DELAY_MS=1", "x").ok();
            wire.await_message("Probe", end);
        });
        trial.add(
            &format!("Start to first delivery after {signal}, ten million waiting"),
            Unit::Millis,
            [started],
        );
    }
    trial.add(
        "Anonymous memory, ten million waiting",
        Unit::Megabytes,
        [anonymous_megabytes(&broker)],
    );
    trial.add(
        "A timer's lateness, ten million waiting",
        Unit::Millis,
        lateness_millis(&broker),
    );

    let due = after(10);
    let count = send_timers(trial, &broker, "Burst", MILLION, [due, due]);
    sleep_until(due);
    let report = trial.run(&broker.address, "latency --topic-prefix Live --seconds 2");
    trial.add_figure(
        "Send to consumer beside a million due at once, p99",
        Figure::DELIVERY_P99,
        &report,
    );
    await_deliveries(&broker, "Burst0", count);
    let mut wire = broker.wire();
    let last_offset = wire.max_offset("Burst0") - 1;
    let last_stored = wire.pull("Burst0", last_offset).records()[0].store_time();
    let millis = last_stored.duration_since(due).as_millis() as f64;
    trial.add("Delivery of a million due at once", Unit::Millis, [millis]);
}

/// How long after its time each of some timers reaches a waiting consumer.
fn lateness_millis(broker: &Broker) -> Vec<f64> {
    let mut wire = broker.wire();
    let mut lateness = Vec::new();
    for _ in 0..50 {
        let end = wire.max_offset("Probe");
        let due = UnixMillis::now() + Duration::from_millis(fastrand::u64(5..200));
        wire.send("Probe", &format!("TIMER_DELIVER_MS={due}"), "x")
            .ok();
        let held = wire.start_held_pull("Probe", end, 0);
        wire.answer_to(held).ok();
        lateness.push((UnixMillis::now().get() - due.get()) as f64);
    }
    lateness
}

/// Apache's proxy runs with its broker in one JVM, which is its cheapest form.
pub(crate) fn grpc(trial: &mut Trial<'_>) {
    const WARM_UP_TURNS: usize = 4;
    const LOADS: [(&str, u64, u32); 2] = [
        ("32 calls open", 50_000, 32),
        ("one call at a time", 15_000, 1),
    ];
    let site = trial.site;
    let name_server = site.name_server(trial.kind);
    let broker = site.full_size_grpc_broker(
        trial.kind,
        &name_server.address,
        "brokerFastFailureEnable=false",
    );
    broker.create_typed_topic("T", 8, "NORMAL");
    broker.create_group("load", json!({}));
    name_server.await_route("T", &["broker-a:0"]);
    let mut client = Process::spawn(
        "load",
        site.jvm("sdk-5.2")
            .args(["SdkLoad", &broker.grpc_address(), "T"]),
    );
    let mut turns = 0;
    let mut micros_for_each = |count: u64, open_calls: u32| {
        let before = total_cpu_micros(&broker);
        client.write_line(&format!("{count} {open_calls}"));
        turns += 1;
        client.wait_for_lines("DONE", turns);
        (total_cpu_micros(&broker) - before) / count as f64
    };
    for _ in 0..WARM_UP_TURNS {
        micros_for_each(50_000, 32);
    }
    for (name, count, open_calls) in LOADS {
        let figures = [(); 3].map(|()| micros_for_each(count, open_calls));
        trial.add(
            &format!("Server CPU for a message through the Java SDK, {name}"),
            Unit::Micros,
            figures,
        );
    }
}
