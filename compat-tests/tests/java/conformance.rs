//! The scenarios of `Scenarios.java`. Their run against the original is what proves them right.

use retrorocket_compat_tests::{Kind, NameServer, Output, PATIENT_CLIENTS, Site};

/// The scenarios of clients from 4.x on need these settings.
const LATER_SETTINGS: &str = "maxMessageSize=5000000\ntraceTopicEnable=true\nenablePropertyFilter=true\nrecallMessageEnable=true\ndefaultMessageRequestMode=POP";

struct Suite {
    servers: Kind,
    broker_settings: &'static str,
    /// The profile that has the client's jars.
    client: &'static str,
    jvm_options: &'static [&'static str],
    skipped_scenarios: &'static [&'static str],
    /// If there are none, all are run.
    only_scenarios: &'static [&'static str],
}

impl Default for Suite {
    fn default() -> Self {
        Self {
            servers: Kind::Ours,
            broker_settings: "",
            client: "original",
            jvm_options: &[],
            skipped_scenarios: &[],
            only_scenarios: &[],
        }
    }
}

fn run(suite: Suite) {
    let site = Site::default();
    let name_servers = [
        site.name_server(suite.servers),
        site.name_server(suite.servers),
    ];
    let list = NameServer::list(&name_servers);
    let _broker = site.broker(suite.servers, &list, suite.broker_settings);
    let mut command = site.java(
        suite.client,
        &[suite.jvm_options, &[PATIENT_CLIENTS]].concat(),
    );
    command.args(["Suite", &list, "report.xml"]);
    command.args(suite.only_scenarios);
    for scenario in suite.skipped_scenarios {
        command.arg(format!("-{scenario}"));
    }
    let output = Output::of(&mut command);

    // Later clients log hundreds of lines to the same stream.
    let verdict: Vec<&str> = output
        .stdout
        .lines()
        .filter(|line| line.starts_with("FAIL ") || line.starts_with("scenarios: "))
        .collect();
    assert!(
        !verdict.is_empty(),
        "the suite ended without a verdict: {:.2000}",
        output.stderr
    );
    assert!(output.is_ok(), "\n{}", verdict.join("\n"));
}

#[test]
fn client_3_2_6_on_ours() {
    run(Suite::default());
}

#[test]
fn client_3_2_6_on_ours_with_sync_flush() {
    run(Suite {
        broker_settings: "flushDiskType=SYNC_FLUSH",
        ..Suite::default()
    });
}

#[test]
fn client_3_2_6_on_the_original() {
    run(Suite {
        servers: Kind::Java,
        jvm_options: &["-DserverWakesPullsEarly=true", "-DserverClockLags=true"],
        skipped_scenarios: &["transactionCheckBack", "timedMessage"],
        ..Suite::default()
    });
}

#[test]
fn client_3_5_8_with_binary_headers() {
    run(Suite {
        client: "client-3.5.8",
        jvm_options: &["-Drocketmq.serialize.type=ROCKETMQ"],
        ..Suite::default()
    });
}

#[test]
fn client_3_5_8() {
    run(Suite {
        client: "client-3.5.8",
        ..Suite::default()
    });
}

#[test]
fn client_4_9_8() {
    run(Suite {
        client: "client-4.9.8",
        skipped_scenarios: &["recall", "pop"],
        broker_settings: LATER_SETTINGS,
        ..Suite::default()
    });
}

#[test]
fn client_5_5_0() {
    run(Suite {
        client: "apache-5.5.0",
        broker_settings: LATER_SETTINGS,
        ..Suite::default()
    });
}

#[test]
fn client_5_5_0_pops_on_apache() {
    run(Suite {
        servers: Kind::Apache,
        client: "apache-5.5.0",
        broker_settings: "defaultMessageRequestMode=POP",
        only_scenarios: &["pop"],
        ..Suite::default()
    });
}
