//! Metrics as `promtool` reads them, alerts, and the doctor on Java servers.

use std::fs;

use regex::{Match, Regex};
use retrorocket_compat_tests::{
    DEAD_LETTER_LEVEL, Driver, Kind, Output, SLAVE, Site, Wire, assert_contains, http, repository,
    wait_until,
};

/// `promtool` exits with this status when it can read the metrics but has advice on their names.
const PROMTOOL_HAS_ADVICE: i32 = 3;

/// Leaves three messages, of which a group has read one, a retry and a dead letter.
fn make_traffic(wire: &mut Wire) {
    let first = wire.send("T", "", "x").ok();
    wire.send("T", "", "x").ok();
    wire.send("T", "", "x").ok();
    wire.commit("readers", "T", 1);
    wire.send_back(first.log_offset(), DEAD_LETTER_LEVEL).ok();
    wire.send_back(first.log_offset(), 1).ok();
    wire.await_message("%RETRY%readers", 0);
    // This client id needs escaping in a label.
    wire.join("a \"quoted\"\n\\ 名", "odd", "T", "*").ok();
}

fn check_values(metrics: &str) {
    let broker = r#"cluster="DefaultCluster",broker="broker-a""#;
    let group = r#"group="readers",topic="T",countOfOnlineConsumers="0",msgModel="1""#;
    for expected in [
        format!(r#"rocketmq_producer_offset{{{broker},topic="T"}} 3"#),
        format!(r#"rocketmq_consumer_offset{{{broker},topic="T",group="readers"}} 1"#),
        format!(r#"rocketmq_topic_dlq_offset{{{broker},group="readers"}} 1"#),
        format!(r#"rocketmq_topic_retry_offset{{{broker},topic="%RETRY%readers"}} 1"#),
        format!("rocketmq_group_diff{{{group}}} 2"),
        format!("retrorocket_broker_failover_in_sync{{{broker}}} 2"),
        format!("retrorocket_namesrv_has_master{{{broker}}} 1"),
    ] {
        assert!(
            metrics.lines().any(|line| line == expected),
            "{expected} is not in {metrics}"
        );
    }
}

/// The shipped alert rules must be valid, and must use only metrics that exist.
fn check_alert_rules(site: &Site, metrics: &str) {
    let path = repository().join("conf/alerts.yml");
    let rules = fs::read_to_string(&path).unwrap();
    let metric_name = Regex::new(r"(rocketmq|retrorocket)_\w+").unwrap();
    assert!(metric_name.is_match(&rules), "the rules use no metric");
    // That one needs a disk that is nearly full, so the test of retention looks for it.
    let is_always_there = |name: &Match<'_>| !name.as_str().ends_with("unread_messages_at_risk");
    for name in metric_name.find_iter(&rules).filter(is_always_there) {
        let is_its_series = |line: &str| line.split(['{', ' ']).next() == Some(name.as_str());
        assert!(
            metrics.lines().any(is_its_series),
            "{} is not in {metrics}",
            name.as_str()
        );
    }
    Output::of(site.command("promtool").args(["check", "rules"]).arg(path)).ok();
}

/// The names that we take from `rocketmq-exporter` break Prometheus's conventions. Ours must not.
fn check_names(site: &Site, metrics: &str) {
    fs::write(site.path().join("metrics"), metrics).unwrap();
    let output = Output::of(
        site.command("sh")
            .args(["-c", "promtool check metrics <metrics"]),
    );
    output.assert_status(PROMTOOL_HAS_ADVICE);
    for advice in output.stderr.lines() {
        assert!(advice.starts_with("rocketmq_"), "{advice}");
    }
}

#[test]
fn metrics_have_the_exporters_names_and_satisfy_promtool() {
    let site = Site::default();
    let port = site.port();
    let name_server_http = format!("127.0.0.1:{port}");
    let settings = format!("metricsPromExporterPort={port}\nenableControllerInNamesrv=true");
    let mut name_server = site.name_server_with(Kind::Ours, &settings);
    let port = site.port();
    let broker_http = format!("127.0.0.1:{port}");
    let settings = format!("metricsPromExporterPort={port}\nenableControllerMode=true");
    let broker = site.broker(Kind::Ours, &name_server.address, &settings);
    for address in [&name_server_http, &broker_http] {
        wait_until("readiness", || {
            http::get(address, "/readyz").status == http::OK
        });
    }

    let _follower = site.broker(
        Kind::Ours,
        &name_server.address,
        "enableControllerMode=true",
    );
    let mut wire = broker.wire();
    wire.await_send_ok();
    make_traffic(&mut wire);
    site.retry_admin(
        &name_server.address,
        "updateTopicQuota -t T --messages 1000",
    );
    let mut app = Driver::start(&site, &name_server.address);
    app.run("consume group=live topic=T");
    let scrape = |address| http::get(address, "/metrics").body;
    wait_until("the consumer's own figures", || {
        scrape(&broker_http).contains("rocketmq_client_consume_rt{")
    });

    let metrics = scrape(&name_server_http) + &scrape(&broker_http);
    check_values(&metrics);
    check_alert_rules(&site, &metrics);
    check_names(&site, &metrics);

    name_server.process.kill();
    wait_until("the broker to miss its name server", || {
        http::get(&broker_http, "/readyz")
            .body
            .contains("no name server")
    });
    assert_eq!(http::get(&broker_http, "/healthz").status, http::OK);
}

#[test]
fn every_alert_fires_and_resolves() {
    let site = Site::default();
    let tests = repository().join("compat-tests/alerts.test.yml");
    let tested = fs::read_to_string(&tests).unwrap();
    let rules = fs::read_to_string(repository().join("conf/alerts.yml")).unwrap();
    for (_, name) in rules
        .lines()
        .filter_map(|line| line.split_once("- alert: "))
    {
        assert_contains(&tested, &format!("- alertname: {name}\n"));
    }
    Output::of(site.command("promtool").args(["test", "rules"]).arg(tests)).ok();
}

#[test]
fn the_doctor_finds_nothing_in_a_healthy_java_cluster() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Java, "");
    let _slave = site.broker(Kind::Java, &name_server.address, SLAVE);
    let _ours = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    // A Java broker gives no status in its first second.
    site.retry_admin(&name_server.address, "clusterList");
    let examined = site.run_admin(&name_server.address, "doctor").ok();
    assert_contains(&examined.stderr, "forget a server that stops");

    master.wire().send("T", "", "x").ok();
    let mut app = Driver::start(&site, &name_server.address);
    app.run("consume group=live topic=T");
    site.retry_admin(&name_server.address, "doctor");
}
