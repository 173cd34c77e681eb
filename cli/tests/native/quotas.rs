//! Quotas, and the warnings before retention deletes unread messages.

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::response::SYSTEM_BUSY;
use retrorocket_compat_tests::{
    Answer, Kind, Load, Replicas, Runbook, Site, Volume, Wire, assert_contains, assert_lacks, http,
    request, wait_until,
};
use serde_json::{Value, json};

/// Sends without waiting for answers, and returns the requests' ids.
fn flood(wire: &mut Wire, topic: &str, count: usize) -> Vec<i32> {
    let fields = Wire::send_fields(topic, "", Value::Null);
    let send = |_| wire.start_call(request::SEND_MESSAGE_V2, fields.clone(), b"flood");
    (0..count).map(send).collect()
}

fn answers_to_flood(wire: &mut Wire, topic: &str, count: usize) -> Vec<Answer> {
    let ids = flood(wire, topic, count);
    ids.into_iter().map(|id| wire.answer_to(id)).collect()
}

#[test]
fn a_flood_is_paced_and_then_refused_while_another_topic_goes_on() {
    let site = Site::default();
    let metrics = site.port();
    let (name_server, broker) =
        site.single(Kind::Ours, &format!("metricsPromExporterPort={metrics}"));
    let mut wire = broker.wire();
    wire.create_topic("Logs", 1);
    name_server.await_route("Logs", &["broker-a:0"]);
    let other_tenant = Load::start(&broker, "Orders");
    let mut runbook = Runbook::open(&site, "quotas.md", "Limiting a topic", &name_server.address);
    runbook.run(1);

    let answers = answers_to_flood(&mut wire, "Logs", 2000);
    let (stored, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.is_ok());
    refused[0].assert_refused(
        SYSTEM_BUSY,
        "Logs is over its quota of 100 messages and 1000000 bytes a second",
    );
    assert_eq!(wire.max_offset("Logs"), stored.len() as i64);
    assert_contains(&runbook.run(2), &format!(" {}\n", refused.len()));
    let page = http::get(&format!("127.0.0.1:{metrics}"), "/metrics").body;
    let labels = r#"{cluster="DefaultCluster",broker="broker-a",topic="Logs"}"#;
    assert_contains(
        &page,
        &format!("quota_refused_sends_total{labels} {}\n", refused.len()),
    );
    other_tenant.await_confirmed(100);

    runbook.run(3);
    assert!(
        answers_to_flood(&mut wire, "Logs", 2000)
            .iter()
            .all(Answer::is_ok)
    );
}

#[test]
fn a_sender_who_waits_for_each_answer_is_slowed_and_never_refused() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("Logs", 1);
    site.retry_admin(
        &name_server.address,
        "updateTopicQuota -t Logs --messages 5",
    );
    let _load = Load::start(&broker, "Logs");
    wait_until("paced sends", || {
        let listed = site.admin(&name_server.address, "listTopicQuotas --json");
        serde_json::from_str::<Value>(&listed).unwrap()[0]["pacedSends"].as_u64() > Some(5)
    });
}

#[test]
fn a_quota_holds_on_the_next_master() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 3, "");
    let old = replicas.await_in_sync(3);
    replicas.brokers[old].wire().create_topic("Logs", 1);
    site.retry_admin(
        &replicas.name_server_list,
        "updateTopicQuota -t Logs --bytes 500",
    );
    replicas.brokers[old].process.kill();
    let mut wire = replicas.brokers[replicas.await_master_other_than(old)].wire();
    wire.await_send_ok();
    let answers = answers_to_flood(&mut wire, "Logs", 2000);
    assert!(answers.iter().any(|answer| answer.code == SYSTEM_BUSY));
}

#[test]
fn a_retry_topic_gets_no_quota() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("%RETRY%g", 1);
    name_server.await_route("%RETRY%g", &["broker-a:0"]);
    let output = site.run_admin(
        &name_server.address,
        "updateTopicQuota -t %RETRY%g --messages 1",
    );
    output.assert_failed(FAILURE, "can have no quota");
}

#[test]
fn forced_retention_names_the_group_before_and_after() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=16m");
    let name_server = site.name_server(Kind::Ours);
    let list = &name_server.address;
    let metrics = site.address();
    let settings = format!(
        "namesrvAddr={list}\nmapedFileSizeCommitLog=262144\ncleanFileForciblyEnable=true\n\
         cleanResourceInterval=100\nmetricsPromExporterPort={}",
        metrics.rsplit(':').next().unwrap()
    );
    let broker = volume.broker(&site, &settings);
    let mut wire = broker.wire();
    for group in ["billing", "audit"] {
        wire.call_with_json(
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
            json!({"groupName": group}),
        )
        .ok();
    }
    for _ in 0..3 {
        wire.send("Orders", "", "order").ok();
    }
    wire.commit("billing", "Orders", 1);
    wire.commit("audit", "Orders", 3);
    let is_fuller_than = |wire: &mut Wire, ratio: f64| {
        wire.runtime_info().unwrap()["commitLogDiskRatio"]
            .parse::<f64>()
            .unwrap()
            > ratio
    };
    let chunk = "x".repeat(60_000);
    let mut fill_to = |ratio| {
        while !is_fuller_than(&mut wire, ratio) && wire.status("commitLogMinOffset") == Some(0) {
            wire.send("Flood", "", &chunk).ok();
        }
    };

    fill_to(0.70);
    assert_lacks(&site.run_admin(list, "doctor").stdout, "unread");
    fill_to(0.77);
    let findings = site.run_admin(list, "doctor").stdout;
    assert_contains(
        &findings,
        "it deletes unread messages: 2 of billing in Orders;",
    );
    assert_contains(&findings, "limit Flood");
    let metric = "retrorocket_broker_unread_messages_at_risk";
    let labels = r#"{cluster="DefaultCluster",broker="broker-a",group="billing",topic="Orders"}"#;
    assert_contains(
        &http::get(&metrics, "/metrics").body,
        &format!("{metric}{labels} 2\n"),
    );
    assert_contains(
        include_str!("../../../conf/alerts.yml"),
        &format!("({metric})"),
    );

    fill_to(0.86);
    broker.process.wait_for_log(
        r#"retention has deleted unread messages topic=Orders group="billing" messages=2 forced=true"#,
    );
    assert_lacks(&broker.process.stderr(), r#"group="audit""#);
}
