//! TLS on every port, with our own clients and tools. This needs `openssl` and `curl`, and no Java.

use std::fs;
use std::io::Write;
use std::process::Command;

use retrorocket_client::{Client, ClientBuilder, ErrorKind, Message, Position, Tls};
use retrorocket_compat_tests::{
    Account, Kind, Output, SLAVE, Site, assert_contains, assert_lacks, exit_status, http,
    wait_until,
};

/// Runs `mqadmin topicList` with these lines as its file of TLS settings.
fn list_topics(site: &Site, name_server: &str, tls: &str) -> Output {
    fs::write(site.path().join("tool.properties"), tls).unwrap();
    site.run_admin(name_server, "topicList --tls-config tool.properties")
}

fn openssl(site: &Site, line: &str) {
    Output::of(site.command("openssl").args(line.split(' '))).ok();
}

fn curl(site: &Site, url: &str) -> Command {
    let mut command = site.command("curl");
    command.args("-sSf --noproxy * --cacert ca.pem --cert client.pem --key client.key".split(' '));
    command.arg(url);
    command
}

#[test]
fn a_server_takes_tls_with_no_set_up_but_tools_verify_by_default() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    list_topics(&site, &name_server.address, "")
        .assert_failed(exit_status::FAILURE, "no trusted authority");
    let listed = list_topics(&site, &name_server.address, "tls.client.authServer=false");
    assert_contains(&listed.ok().stdout, "TBW102");
}

#[test]
fn a_disabled_server_closes_tls_and_says_so() {
    let site = Site::default();
    let name_server = site.name_server_with(Kind::Ours, "tls.server.mode=disabled");
    list_topics(&site, &name_server.address, "tls.client.authServer=false")
        .assert_failed(exit_status::FAILURE, "may not offer TLS");
    name_server.process.wait_for_log("speaks TLS");
}

#[test]
fn an_enforcing_cluster_replicates_and_serves_only_tls() {
    let site = Site::default();
    let tls = site.with_mutual_tls();
    let name_server = site.name_server_with(Kind::Ours, tls);
    let metrics = site.port();
    let settings = format!("{tls}brokerRole=SYNC_MASTER\nmetricsPromExporterPort={metrics}");
    let master = site.broker(Kind::Ours, &name_server.address, &settings);
    let slave = site.broker(Kind::Ours, &name_server.address, &format!("{tls}{SLAVE}"));

    let mut plain = master.wire();
    let frame = plain.send_frame("Plain", "", b"x");
    plain.stream.write_all(&frame).unwrap();
    plain.assert_closed();
    list_topics(
        &site,
        &name_server.address,
        "tls.client.trustCertPath=ca.pem",
    )
    .assert_status(exit_status::FAILURE);

    slave.process.wait_for_log("replicating");
    for load in [
        "send --body-bytes 300000 --messages 64",
        "send --messages 5000",
        "pull",
        "latency",
    ] {
        let line = format!(
            "bench {load} --seconds 1 --tls-config tls.properties -b {}",
            master.address
        );
        wait_until(load, || {
            Output::of(&mut site.retrorocket(&Vec::from_iter(line.split(' ')))).is_ok()
        });
    }
    let topics = site.admin(
        &name_server.address,
        "topicList --tls-config tls.properties",
    );
    assert_lacks(&topics, "Plain");
    site.retry_admin(
        &name_server.address,
        "compareReplicas -b broker-a --tls-config tls.properties",
    );

    let address = format!("127.0.0.1:{metrics}");
    assert_eq!(http::get(&address, "/healthz").status, http::OK);
    assert_eq!(http::get(&address, "/metrics").status, http::FORBIDDEN);
    let page = Output::of(&mut curl(&site, &format!("https://{address}/metrics"))).ok();
    assert_contains(&page.stdout, "rocketmq_");
    Output::of(&mut site.retrorocket(&["health"])).ok();
}

#[test]
fn a_certificate_must_name_the_host_unless_that_is_waived() {
    let site = Site::default();
    site.authority("ca").issue("server", "elsewhere.test");
    let settings = "tls.server.certPath=server.pem\ntls.server.keyPath=server.key";
    let name_server = site.name_server_with(Kind::Ours, settings);
    let trust = "tls.client.trustCertPath=ca.pem\n";
    list_topics(&site, &name_server.address, trust)
        .assert_failed(exit_status::FAILURE, "not valid for name");
    let waived = format!("{trust}tls.client.verifyHostName=false");
    list_topics(&site, &name_server.address, &waived).ok();
}

#[test]
fn a_renewed_certificate_is_taken_up_and_half_a_renewal_is_not() {
    let site = Site::default();
    site.authority("old").issue("server", "127.0.0.1");
    site.authority("new").issue("renewed", "127.0.0.1");
    let settings = "tls.server.certPath=server.pem\ntls.server.keyPath=server.key";
    let name_server = site.name_server_with(Kind::Ours, settings);
    let is_issued_by = |authority: &str| {
        let trust = format!("tls.client.trustCertPath={authority}.pem");
        list_topics(&site, &name_server.address, &trust).is_ok()
    };
    let install = |from, to| fs::rename(site.path().join(from), site.path().join(to)).unwrap();

    install("renewed.pem", "server.pem");
    wait_until("the warning", || {
        assert!(is_issued_by("old"));
        name_server.process.stderr().contains("the old ones stay")
    });
    install("renewed.key", "server.key");
    wait_until("the new certificate", || is_issued_by("new"));
}

#[test]
fn a_bad_file_or_value_stops_the_start_and_names_itself() {
    let site = Site::default();
    site.with_mutual_tls();
    openssl(
        &site,
        "pkcs8 -topk8 -v2 aes-256-cbc -in server.key -out locked.key -passout pass:sesame",
    );
    openssl(
        &site,
        "pkcs8 -topk8 -v1 PBE-SHA1-3DES -in server.key -out old.key -passout pass:sesame",
    );
    let start = |words: &str| {
        let mut command = site.retrorocket(&["namesrv", "-p", "tls.config.file=tls.properties"]);
        Output::of(command.args(words.split(' ')))
    };
    let opened = start("tls.server.keyPath=locked.key tls.server.keyPassword=sesame").ok();
    assert_lacks(&(opened.stdout + &opened.stderr), "sesame");
    for (words, cause) in [
        (
            "tls.server.need.client.auth=required",
            "tls.server.need.client.auth",
        ),
        ("tls.server.trustCertPath=", "cannot be verified"),
        ("tls.server.certPath=missing.pem", "missing.pem"),
        (
            "tls.server.certPath=server.key",
            "server.key: this is not a certificate",
        ),
        (
            "tls.server.keyPath=client.key",
            "client.key: this is not the key",
        ),
        ("tls.server.keyPath=locked.key", "needs its password"),
        (
            "tls.server.keyPath=locked.key tls.server.keyPassword=x",
            "does not open",
        ),
        (
            "tls.server.keyPath=old.key tls.server.keyPassword=sesame",
            "openssl pkcs8",
        ),
        ("tls.config.file=missing.properties", "missing.properties"),
    ] {
        start(words).assert_failed(exit_status::CANNOT_LOAD, cause);
    }
}

#[test]
fn the_console_serves_https_and_calls_with_each_logins_account() {
    let site = Site::default();
    let settings = format!("{}{}", site.with_mutual_tls(), site.with_accounts());
    let name_server = site.name_server_with(Kind::Ours, &settings);
    let _broker = site.broker(Kind::Ours, &name_server.address, &settings);
    let options = ["--accounts", "--tls-config", "tls.properties"];
    let console = site.start_console(&name_server.address, &options);

    let overview = |login: &str| {
        let mut command = curl(&site, &format!("https://{}/", console.address));
        Output::of(command.args(["-u", login]))
    };
    assert_contains(
        &overview("operator:secret-of-the-operator").ok().stdout,
        "broker-a",
    );
    assert_contains(&overview("operator:a-guess").stderr, "401");
    assert_eq!(http::get(&console.address, "/").status, http::FORBIDDEN);
}

#[tokio::test]
async fn the_rust_client_signs_and_speaks_tls() {
    let site = Site::default();
    let settings = format!("{}{}", site.with_mutual_tls(), site.with_accounts());
    let name_server = site.name_server_with(Kind::Ours, &settings);
    let _broker = site.broker(Kind::Ours, &name_server.address, &settings);
    let file = |name| site.path().join(name);
    let tls = Tls::default().identity(file("client.pem"), file("client.key"), None);
    let builder = |account: Account| -> ClientBuilder {
        Client::builder()
            .name_servers(&name_server.address)
            .credentials(account.key, account.secret)
            .tls(tls.clone().trust(file("ca.pem")))
    };
    assert_lacks(
        &format!("{:?}", builder(Account::ADMIN)),
        Account::ADMIN.secret,
    );
    let untrusting = builder(Account::ADMIN).tls(tls.clone()).connect().await;
    assert_eq!(
        untrusting.unwrap_err().kind(),
        ErrorKind::NameServerUnreachable
    );

    let client = builder(Account::APPLICATION).connect().await.unwrap();
    let producer = client.producer("writers").unwrap();
    let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(400_000)
        .collect();
    producer
        .send(Message::new("T", body.clone()).key("中"))
        .await
        .unwrap();
    let refused = producer.send(Message::new("Own", "x")).await.unwrap_err();
    assert_contains(&refused.to_string(), "No default permission for topic:Own");

    let consumer = client.consumer("readers").subscribe("T", "*");
    let mut consumer = consumer.start_from(Position::First).start().await.unwrap();
    assert_eq!(consumer.recv().await.body()[..], body);
}
