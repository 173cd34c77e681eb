//! Metrics as `promtool` reads them, and the console as Chromium shows it.

use std::fs;

use regex::Regex;
use retrorocket_compat_tests::{
    DEAD_LETTER_LEVEL, Driver, Kind, Output, Site, Wire, assert_contains, assert_lacks, http,
    repository, wait_until,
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
    for name in metric_name.find_iter(&rules) {
        assert_contains(metrics, &format!("\n{}{{", name.as_str()));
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

/// The document once its scripts have run. The browser can reach nothing but loopback.
fn browse(site: &Site, url: &str) -> String {
    let program = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find(|name| site.command(name).arg("--version").output().is_ok())
        .expect("install chromium");
    let mut browser = site.command(program);
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--user-data-dir=browser",
    ]);
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    browser.args(["--virtual-time-budget=3000", "--dump-dom", url]);
    let output = Output::of(&mut browser).ok();
    assert_lacks(&output.stderr, "Content Security Policy");
    output.stdout
}

#[test]
fn the_console_shows_a_java_cluster_and_text_stays_text() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Java, "");
    let mut wire = broker.wire();
    // The original cannot read the time of its first record (D10).
    wire.send("BenchmarkTest", "", "first").ok();
    wire.create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    let body = "<script>document.body.remove()</script>你好";
    let escaped_body = "&lt;script&gt;document.body.remove()&lt;/script&gt;你好";
    let sent = wire.send("T", "KEYS=<b>键", body).ok();

    let mut app = Driver::start(&site, &name_server.address);
    app.run("consume group=live topic=T");
    name_server.await_route("%RETRY%live", &["broker-a:0"]);
    wait_until("the commit", || wire.committed("live", "T") == 1);
    wait_until("the index", || wire.find("T", "<b>键").is_ok());
    wait_until("the broker's status", || {
        wire.status("brokerVersion").is_some()
    });

    let console = site.start_console(&name_server.address, &[]);
    let assert_shows = |path: &str, texts: &[&str]| {
        let page = browse(&site, &format!("http://{}{path}", console.address));
        for text in texts {
            assert!(page.contains(text), "{text:?} is not in {path}: {page}");
        }
    };
    let message = format!("/message?id={}", sent.fields["msgId"]);
    assert_shows("/", &["Java V3_2_6", "<svg", "1 of 1"]);
    assert_shows("/group?name=live", &["V3_2_6", "</td><td><code>"]);
    assert_shows(
        "/messages?topic=T&key=%3Cb%3E键",
        &[escaped_body, "&lt;b&gt;键"],
    );
    assert_shows("/messages?topic=T&time=2001-01-01T00:00", &[escaped_body]);
    assert_shows(&message, &[escaped_body, ">consumed<"]);
    assert_shows(&format!("{message}&view=hex"), &["3c 73 63 72"]);
}
