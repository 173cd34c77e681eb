//! Metrics as `promtool` reads them, and the console as Chromium shows it.

use retrorocket_compat_tests::{Driver, Kind, Process, Site, http, repository, wait_until};

#[test]
fn metrics_have_the_exporters_names_and_satisfy_promtool() {
    let site = Site::default();
    let ports = [site.port(), site.port()];
    let [own, brokers] = ports.map(|port| format!("127.0.0.1:{port}"));
    let mut name_server = site.name_server_with(
        Kind::Ours,
        &format!(
            "metricsPromExporterPort={}\nenableControllerInNamesrv=true",
            ports[0]
        ),
    );
    let broker = site.broker(
        Kind::Ours,
        &name_server.address,
        &format!(
            "metricsPromExporterPort={}\nenableControllerMode=true",
            ports[1]
        ),
    );
    wait_until("readiness", || {
        [&own, &brokers].map(|address| http(address, "/readyz", &[], None).0) == [200, 200]
    });
    let _slave = site.broker(
        Kind::Ours,
        &name_server.address,
        "enableControllerMode=true",
    );
    let mut wire = broker.wire();
    wait_until("the slave", || wire.send("Probe", "", "x").code == 0);
    let sent = [(); 3].map(|()| wire.send("T", "", "x").ok());
    wire.commit("readers", "T", 1);
    [-1, 1]
        .iter()
        .for_each(|level| drop(wire.send_back(sent[0].log_offset(), *level).ok()));
    wire.await_message("%RETRY%readers", 0);
    wire.join("a \"quoted\"\n\\ 名", "odd", "T", "*").ok();
    let mut app = Driver::start(&site, &name_server.address);
    app.run("consume group=live topic=T");
    wait_until("the consumer's own figures", || {
        http(&brokers, "/metrics", &[], None)
            .1
            .contains("rocketmq_client_consume_rt{")
    });

    let text = [&own, &brokers]
        .map(|address| {
            http(address, "/metrics", &[], None)
                .1
                .split_once("\r\n\r\n")
                .unwrap()
                .1
                .to_owned()
        })
        .concat();
    let of = r#"cluster="DefaultCluster",broker="broker-a""#;
    for line in [
        format!(r#"rocketmq_producer_offset{{{of},topic="T"}} 3"#),
        format!(r#"rocketmq_consumer_offset{{{of},topic="T",group="readers"}} 1"#),
        format!(r#"rocketmq_topic_dlq_offset{{{of},group="readers"}} 1"#),
        format!(r#"rocketmq_topic_retry_offset{{{of},topic="%RETRY%readers"}} 1"#),
        r#"rocketmq_group_diff{group="readers",topic="T",countOfOnlineConsumers="0",msgModel="1"} 2"#.into(),
        format!("retrorocket_broker_failover_in_sync{{{of}}} 2"),
        format!("retrorocket_namesrv_has_master{{{of}}} 1"),
    ] {
        assert!(text.lines().any(|known| known == line), "{line} is not in {text}");
    }
    let rules = repository().join("conf/alerts.yml");
    let alerts = std::fs::read_to_string(&rules).unwrap();
    for name in regex::Regex::new(r"(rocketmq|retrorocket)_\w+")
        .unwrap()
        .find_iter(&alerts)
    {
        assert!(text.contains(&format!("\n{}{{", name.as_str())), "{name:?}");
    }
    assert_eq!(
        Process::run(site.command("promtool").args(["check", "rules"]).arg(rules)).0,
        Some(0)
    );
    std::fs::write(site.path().join("metrics"), text).unwrap();
    // Status 3 is advice on names, which the exporter's do not follow and ours must.
    let (status, _, advice) = Process::run(
        site.command("sh")
            .args(["-c", "promtool check metrics <metrics"]),
    );
    assert!(
        status == Some(3) && advice.lines().all(|line| line.starts_with("rocketmq_")),
        "{status:?}: {advice}"
    );

    name_server.process.kill();
    wait_until("unreadiness", || {
        http(&brokers, "/readyz", &[], None)
            .1
            .contains("no name server")
    });
    assert_eq!(http(&brokers, "/healthz", &[], None).0, 200);
}

/// The document once its scripts have run.
fn browse(site: &Site, url: &str) -> String {
    let is_installed = |name: &&str| site.command(name).arg("--version").output().is_ok();
    let mut browser = site.command(
        ["chromium", "chromium-browser", "google-chrome"]
            .into_iter()
            .find(is_installed)
            .expect("install chromium"),
    );
    browser.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
            .split(' '),
    );
    browser.args([
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--user-data-dir=browser",
    ]);
    browser.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let (status, stdout, stderr) =
        Process::run(browser.args(["--virtual-time-budget=3000", "--dump-dom", url]));
    assert!(
        status == Some(0) && !stderr.contains("Content Security Policy"),
        "{stderr}"
    );
    stdout
}

#[test]
fn the_console_shows_a_java_cluster_and_text_stays_text() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Java, "");
    let mut wire = broker.wire();
    wire.send(
        "BenchmarkTest",
        "",
        "the original cannot read the time of its first record",
    )
    .ok();
    wire.create_topic("T", 1);
    name_server.wire().await_route("T", &["broker-a:0"]);
    let sent = wire
        .send(
            "T",
            "KEYS=<b>键",
            "<script>document.body.remove()</script>你好",
        )
        .ok();
    let mut app = Driver::start(&site, &name_server.address);
    app.run("consume group=live topic=T");
    name_server
        .wire()
        .await_route("%RETRY%live", &["broker-a:0"]);
    wait_until("the commit and the index", || {
        wire.committed("live", "T") == 1
            && wire.find("T", "<b>键").code == 0
            && wire.status("brokerVersion").is_some()
    });
    let (_console, address) = site.console(&name_server.address, &[]);
    let escaped = "&lt;script&gt;document.body.remove()&lt;/script&gt;你好";
    for (path, texts) in [
        ("/", &["Java V3_2_6", "<svg", "1 of 1"][..]),
        ("/group?name=live", &["V3_2_6", "</td><td><code>"]),
        ("/messages?topic=T&key=%3Cb%3E键", &[escaped, "&lt;b&gt;键"]),
        ("/messages?topic=T&time=2001-01-01T00:00", &[escaped]),
        (
            &format!("/message?id={}", sent.fields["msgId"]),
            &[escaped, ">consumed<"],
        ),
        (
            &format!("/message?id={}&view=hex", sent.fields["msgId"]),
            &["3c 73 63 72"],
        ),
    ] {
        let page = browse(&site, &format!("http://{address}{path}"));
        assert!(
            texts.iter().all(|text| page.contains(text)),
            "{path}: {page}"
        );
    }
}
