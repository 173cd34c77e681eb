//! The scenarios of `Scenarios.java`. Their run against the original is what proves them right.

use retrorocket_compat_tests::{Kind, Process, Site};

const LATER_SETTINGS: &str = "maxMessageSize=5000000\ntraceTopicEnable=true";

fn run_suite(kind: Kind, profile: &str, options: &[&str], settings: &str, left_out: &[&str]) {
    let site = Site::default();
    let name_servers = [site.name_server(kind), site.name_server(kind)];
    let list = format!("{};{}", name_servers[0].address, name_servers[1].address);
    let _broker = site.broker(kind, &list, settings);
    let (status, stdout, stderr) = Process::run(
        site.java(profile, options)
            .args(["Suite", &list, "report.xml"])
            .args(left_out),
    );
    // Later clients log hundreds of lines to the same stream.
    let is_verdict = |line: &&str| line.starts_with("FAIL ") || line.starts_with("scenarios: ");
    let verdict: Vec<&str> = stdout.lines().filter(is_verdict).collect();
    assert!(
        !verdict.is_empty(),
        "the suite ended without a verdict: {stderr:.2000}"
    );
    assert_eq!(status, Some(0), "\n{}", verdict.join("\n"));
}

#[test]
fn client_3_2_6_on_ours() {
    run_suite(Kind::Ours, "original", &[], "", &[]);
}

#[test]
fn client_3_2_6_on_ours_with_sync_flush() {
    run_suite(Kind::Ours, "original", &[], "flushDiskType=SYNC_FLUSH", &[]);
}

#[test]
fn client_3_2_6_on_the_original() {
    run_suite(
        Kind::Java,
        "original",
        &["-DserverWakesPullsEarly=true"],
        "",
        &["-transactionCheckBack"],
    );
}

#[test]
fn client_3_5_8_with_binary_headers() {
    run_suite(
        Kind::Ours,
        "client-3.5.8",
        &["-Drocketmq.serialize.type=ROCKETMQ"],
        "",
        &[],
    );
}

#[test]
fn client_3_5_8() {
    run_suite(Kind::Ours, "client-3.5.8", &[], "", &[]);
}

#[test]
fn client_4_9_8() {
    run_suite(Kind::Ours, "client-4.9.8", &[], LATER_SETTINGS, &[]);
}

#[test]
fn client_5_5_0() {
    run_suite(Kind::Ours, "apache-5.5.0", &[], LATER_SETTINGS, &[]);
}
