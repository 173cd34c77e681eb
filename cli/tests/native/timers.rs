//! Timed messages on real processes: through kills, failover and retention, and in the tools.

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::response::{
    ILLEGAL_OPERATION, MESSAGE_ILLEGAL, NO_PERMISSION, SYSTEM_ERROR,
};
use retrorocket_compat_tests::{
    Answer, Broker, Kind, Output, Replicas, SLAVE, Site, Wire, assert_contains, http, request,
    wait_until,
};
use retrorocket_message::{UnixMillis, properties};
use serde_json::json;

const SMALL_FILES: &str = "mapedFileSizeCommitLog=65536\ncleanResourceInterval=20";
const FORCED_RETENTION: &str = "cleanFileForciblyEnable=true\ndiskSpaceCleanForciblyRatio=1";
const IN_AN_HOUR: &str = "TIMER_DELAY_SEC=3600";

fn waiting(broker: &Broker) -> Option<u64> {
    broker.wire().status("waitingTimers")
}

fn recall(wire: &mut Wire, topic: &str, handle: &str) -> Answer {
    let fields = json!({"topic": topic, "recallHandle": handle});
    wire.call(request::RECALL_MESSAGE, fields, b"")
}

/// Writes other messages until the log no longer starts in its first file.
fn push_out_first_file(wire: &mut Wire, broker: &Broker) {
    wait_until("retention", || {
        wire.send("Filler", "", &"x".repeat(20_000)).ok();
        broker.wire().status("commitLogMinOffset") > Some(0)
    });
}

#[test]
fn a_timer_outlives_a_kill_and_is_not_early() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let due = UnixMillis::now().get() + 2000;
    let sent = broker
        .wire()
        .send("T", &format!("TAGS=A;__STARTDELIVERTIME={due}"), "timed");
    sent.ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);

    let pulled = broker.wire().await_message("T", 0);
    let record = pulled.records()[0];
    assert!(record.store_time().get() >= due);
    let property = |name: &str| properties::get_str(record.properties, name.as_bytes());
    assert_eq!(property("TIMER_OUT_MS"), Some(&*due.to_string()));
    assert_eq!(property("REAL_TOPIC"), None);
    let by_tag = broker
        .wire()
        .pull_with("T", 0, json!({"subscription": "A"}));
    assert_eq!(by_tag.bodies(), ["timed"]);

    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    wait_until("the replay", || waiting(&broker) == Some(0));
    assert_eq!(broker.wire().read_all("T"), ["timed"]);
}

#[test]
fn refusals_have_apaches_codes() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let too_late = wire.send("T", "TIMER_DELAY_SEC=259201", "x");
    too_late.assert_refused(
        MESSAGE_ILLEGAL,
        "is over 259200 s ahead, which is timerMaxDelaySec",
    );
    wire.update_settings("timerMaxDelaySec=31622400").ok();
    let sent = wire
        .send("T", "UNIQ_KEY=K;TIMER_DELAY_SEC=31536000", "x")
        .ok();
    let handle = &sent.fields["recallHandle"];

    recall(&mut wire, "T", handle).assert_refused(NO_PERMISSION, "recallMessageEnable");
    wire.update_settings("recallMessageEnable=true\ntimerWheelEnable=false")
        .ok();
    recall(&mut wire, "U", handle).assert_refused(ILLEGAL_OPERATION, "for the topic T");
    recall(&mut wire, "T", "nonsense").assert_code(ILLEGAL_OPERATION);
    wire.send("T", IN_AN_HOUR, "x")
        .assert_refused(SYSTEM_ERROR, "timerWheelEnable");
    assert_eq!(waiting(&broker), Some(1));
    for _ in 0..2 {
        assert_eq!(recall(&mut wire, "T", handle).ok().fields["msgId"], "K");
    }
    assert_eq!(waiting(&broker), Some(0));
}

#[test]
fn a_new_master_delivers_what_waits_and_nothing_that_was_delivered_or_recalled() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "recallMessageEnable=true");
    let old = replicas.await_in_sync(2);
    let mut wire = replicas.brokers[old].wire();
    wire.await_send_ok();
    wire.send("T", "TIMER_DELAY_MS=1", "before").ok();
    wire.await_message("T", 0);
    let recalled = wire
        .send("T", &format!("UNIQ_KEY=K;{IN_AN_HOUR}"), "recalled")
        .ok();
    recall(&mut wire, "T", &recalled.fields["recallHandle"]).ok();
    wire.send("T", "TIMER_DELAY_SEC=2", "after").ok();
    replicas.brokers[old].process.kill();

    let new = &replicas.brokers[replicas.await_master_other_than(old)];
    new.wire().await_message("T", 1);
    assert_eq!(new.wire().read_all("T"), ["before", "after"]);
    assert_eq!(waiting(new), Some(0));
}

#[test]
fn a_sync_master_confirms_a_recall_only_once_its_slave_has_it() {
    let site = Site::default();
    let settings = "brokerRole=SYNC_MASTER\nrecallMessageEnable=true";
    let (name_server, master) = site.single(Kind::Ours, settings);
    let mut slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
    let mut wire = master.wire();
    wire.await_send_ok();
    let sent = wire
        .send("T", &format!("UNIQ_KEY=K;{IN_AN_HOUR}"), "x")
        .ok();
    let handle = &sent.fields["recallHandle"];

    slave.process.kill();
    recall(&mut wire, "T", handle).assert_refused(SYSTEM_ERROR, "did not confirm");
    slave.restart(&site, Kind::Ours);
    wire.await_send_ok();
    recall(&mut wire, "T", handle).ok();
}

#[test]
fn a_slave_whose_retention_comes_first_has_its_master_write_timers_forward() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Ours, SMALL_FILES);
    let settings = format!("{SLAVE}\n{SMALL_FILES}\n{FORCED_RETENTION}");
    let slave = site.broker(Kind::Ours, &name_server.address, &settings);
    let mut wire = master.wire();
    wire.send("T", &format!("KEYS=kept;{IN_AN_HOUR}"), "x").ok();
    push_out_first_file(&mut wire, &slave);

    assert_eq!(wire.status("commitLogMinOffset"), Some(0));
    for broker in [&master, &slave] {
        let listed = site.admin(
            &name_server.address,
            &format!("listTimers -b {}", broker.address),
        );
        assert_contains(&listed, "kept\n1 timed messages wait");
    }
}

#[test]
fn timers_outlive_forced_retention_and_the_loss_of_all_but_the_log() {
    let site = Site::default();
    let settings = format!("{SMALL_FILES}\n{FORCED_RETENTION}\nrecallMessageEnable=true");
    let mut broker = site.broker(Kind::Ours, "", &settings);
    let mut wire = broker.wire();
    let handles = ["A", "B"].map(|key| {
        let sent = wire.send("T", &format!("UNIQ_KEY={key};{IN_AN_HOUR}"), key);
        sent.ok().fields["recallHandle"].clone()
    });
    push_out_first_file(&mut wire, &broker);
    recall(&mut wire, "T", &handles[0]).ok();
    broker.process.stop();
    for folder in ["retrorocket", "consumequeue", "index"] {
        std::fs::remove_dir_all(broker.root.join(folder)).unwrap();
    }
    broker.restart(&site, Kind::Ours);

    wait_until("the replay", || waiting(&broker) == Some(1));
    recall(&mut broker.wire(), "T", &handles[1]).ok();
    assert_eq!(waiting(&broker), Some(0));
}

#[test]
fn a_start_without_the_timers_queue_is_refused_until_a_repair() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "mapedFileSizeCommitLog=65536");
    let mut wire = broker.wire();
    wire.send("T", IN_AN_HOUR, "x").ok();
    for _ in 0..20 {
        wire.send("Filler", "", &"x".repeat(20_000)).ok();
    }
    // A listing brings the replay up to date, which the stop then saves.
    site.admin(
        &name_server.address,
        &format!("listTimers -b {}", broker.address),
    );
    broker.process.stop();
    std::fs::remove_dir_all(broker.root.join("consumequeue/retrorocket.timers")).unwrap();

    let start = Output::of(site.retrorocket(&["broker", "-c"]).arg(&broker.file));
    assert_contains(&start.stderr, "retrorocket store repair");
    site.run_store_tool(&broker, "repair").ok();
    broker.restart(&site, Kind::Ours);
    assert_eq!(waiting(&broker), Some(1));
}

#[test]
fn the_tools_show_what_waits_and_the_way_back_leaves_the_choice_to_the_operator() {
    let site = Site::default();
    let metrics_port = site.port();
    let (name_server, mut broker) = site.single(
        Kind::Ours,
        &format!("metricsPromExporterPort={metrics_port}"),
    );
    let list = &name_server.address;
    let mut wire = broker.wire();
    wire.send("T", &format!("KEYS=<order-1>;{IN_AN_HOUR}"), "x")
        .ok();

    let metrics = http::get(&format!("127.0.0.1:{metrics_port}"), "/metrics").body;
    let series = metrics
        .lines()
        .find(|line| line.starts_with("retrorocket_broker_timed_messages"));
    assert!(series.unwrap().ends_with("} 1"), "{series:?}");
    let console = site.start_console(list, &[]);
    assert_contains(
        &http::get(&console.address, "/waiting").body,
        "&lt;order-1&gt;",
    );
    assert_contains(&site.run_admin(list, "doctor").ok().stderr, "1 timed");

    let refused = site.run_admin(list, "prepareRollback -b broker-a --timeout 1");
    refused.assert_failed(FAILURE, "give them up with --abandonTimers");
    assert_contains(&refused.stderr, "The soonest are for T");
    wire.send("T", IN_AN_HOUR, "x")
        .assert_refused(NO_PERMISSION, "go back to Java");
    site.admin(list, "prepareRollback -b broker-a --abandonTimers");
    let drain = site.run_admin(list, "drainBroker -b broker-a --force --timeout 1");
    drain.assert_failed(FAILURE, "1 timed messages");

    broker.process.stop();
    let check = |flags: &[&str]| {
        let mut command = site.retrorocket(&["store", "check", "--forJava", "-c"]);
        Output::of(command.arg(&broker.file).args(flags))
    };
    check(&[]).assert_failed(FAILURE, "Java will not deliver the 1 timed messages");
    assert_contains(&check(&["--abandonTimers"]).ok().stdout, "ready for Java");
}
