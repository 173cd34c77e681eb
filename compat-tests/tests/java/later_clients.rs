//! Later clients beside 3.2.6 ones, later tools, Spring Boot and Go.

use std::collections::BTreeSet;
use std::process::Command;

use retrorocket_compat_tests::{
    Account, Driver, Kind, Output, PATIENT_CLIENTS, Process, Site, repository, wait_until,
};

/// Starts an application on the 5.5.0 client that compresses large bodies with this codec.
fn start_with_codec(site: &Site, name_server: &str, codec: &str) -> Driver {
    let option = format!("-Drocketmq.message.compressType={codec}");
    Driver::start_with(
        site,
        "apache-5.5.0",
        &[&option, PATIENT_CLIENTS],
        name_server,
    )
}

#[test]
fn one_group_mixes_3_2_6_and_5_x_and_java_reopens_the_store() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 4);
    name_server.await_route("T", &["broker-a:0"]);
    let mut old = Driver::start(&site, &name_server.address);
    let mut lz4 = start_with_codec(&site, &name_server.address, "LZ4");
    let mut zstd = start_with_codec(&site, &name_server.address, "ZSTD");
    old.run("consume group=mixed topic=T");
    lz4.run("consume group=mixed topic=T");
    old.run("consume group=old topic=T");

    old.run("send topic=T prefix=zlib count=8 size=9000");
    lz4.run("send topic=T prefix=lz4- count=8 size=9000");
    zstd.run("send topic=T prefix=zstd count=8 size=9000");
    let mut sent = old.acknowledged();
    sent.extend(lz4.acknowledged());
    sent.extend(zstd.acknowledged());
    assert_eq!(sent.len(), 24);

    old.wait_to_receive("old", &sent);
    wait_until("the mixed group", || {
        let received = [old.received("mixed"), lz4.received("mixed")].concat();
        BTreeSet::from_iter(received) == sent
    });
    for got in old.events("GOT") {
        assert_eq!(got["size"], "9000", "{got:?}");
    }
    let members = site
        .run_java_admin(&name_server.address, "consumerConnection -g mixed")
        .stdout;
    assert_eq!(members.matches("JAVA").count(), 2, "{members}");

    // The later applications end here, and the original broker takes the store.
    drop(lz4);
    drop(zstd);
    broker.process.stop();
    broker.restart(&site, Kind::Java);
    name_server.await_route("T", &["broker-a:0"]);
    old.run("consume group=after topic=T");
    old.wait_to_receive("after", &sent);
}

/// `Tools.java`, which runs the commands of a later `mqadmin` one after another in one JVM.
pub(crate) struct LaterAdmin {
    process: Process,
    commands_run: usize,
}

impl LaterAdmin {
    fn start(site: &Site, profile: &str) -> Self {
        Self {
            process: Process::spawn("mqadmin", &mut site.java(profile, &["Tools"])),
            commands_run: 0,
        }
    }

    /// This one has the site as its home, and so signs with the site's `conf/tools.yml`.
    pub(crate) fn start_at_home(site: &Site, profile: &str) -> Self {
        let logging = "conf/logback_tools.xml";
        let shipped = repository().join("compat-tests/java/home").join(logging);
        std::fs::copy(shipped, site.path().join(logging)).unwrap();
        let mut command = site.java(profile, &["Tools"]);
        Self {
            process: Process::spawn("mqadmin", command.env("ROCKETMQ_HOME", site.path())),
            commands_run: 0,
        }
    }

    /// Returns what the command printed, without the lines of the logging library.
    pub(crate) fn run(&mut self, line: &str) -> String {
        let lines_before = self.process.stdout().len();
        self.process.write_line(line);
        self.commands_run += 1;
        self.process.wait_for_lines("DONE", self.commands_run);
        let mut printed = self.process.stdout().split_off(lines_before);
        printed.retain(|line| !line.contains("logback"));
        printed.join("\n")
    }
}

#[test]
fn later_mqadmins_run_their_everyday_commands() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    // From 5.x on, a query by message id must name the topic too.
    for (profile, topic_option) in [("client-4.9.8", ""), ("apache-5.5.0", " -t T")] {
        wire.create_topic("T", 1);
        let id = wire.send("T", "KEYS=k", "stored").ok().fields["msgId"].clone();
        wire.join("member", "g", "T", "*").ok();
        let first_offset = wire.min_offset("T");
        wire.commit("g", "T", first_offset);

        let mut admin = LaterAdmin::start(&site, profile);
        let mut check = |line: &str, expected: &str| {
            // The heartbeat keeps the member in its group however long the commands take.
            wire.join("member", "g", "T", "*").ok();
            let printed = admin.run(&format!("{line} -n {}", name_server.address));
            let context = format!("{profile} {line}: {printed:.3000}");
            assert!(printed.contains(expected), "{context}");
            assert!(!printed.contains("Exception"), "{context}");
        };
        let address = &broker.address;
        check("updateTopic -t U -c DefaultCluster", "success");
        check("updateSubGroup -g h -c DefaultCluster", "success");
        check("clusterList", address);
        check("topicList", "%RETRY%g");
        check("topicRoute -t U", "broker-a");
        check("topicStatus -t T", "broker-a");
        check(&format!("brokerStatus -b {address}"), "commitLogMaxOffset");
        check(&format!("getBrokerConfig -b {address}"), "flushDiskType");
        check("getNamesrvConfig", "kvConfigPath");
        check(&format!("producer -b {address}"), "member");
        check(
            &format!("queryCq -b {address} -t T -q 0 -i {first_offset}"),
            "physicOffset",
        );
        check(&format!("deleteExpiredCommitLog -b {address}"), "success");
        check("sendMessage -t T -p hello", "SEND_OK");
        check("consumeMessage -t T", "hello");
        check("consumerProgress -g g", "Diff Total: 2");
        check("consumerConnection -g g", "member");
        check("queryMsgByKey -t T -k k", &id);
        check(
            &format!("queryMsgById -i {id}{topic_option}"),
            "Queue Offset",
        );
        check("resetOffsetByTime -g g -t T -s now", "broker-a");
        check("deleteSubGroup -g h -c DefaultCluster", "success");
        check("deleteTopic -t T -c DefaultCluster", "success");
    }
}

/// Runs a program that takes a name server's address, and prints `PASS NAME` for each scenario.
/// Each scenario uses a topic of its own name. `scenarios` has blanks between the names.
fn run_scenarios(site: &Site, mut program: Command, scenarios: &str, more_settings: &str) {
    let scenarios: BTreeSet<&str> = scenarios.split(' ').collect();
    let settings = format!(
        "messageDelayLevel=1s 1s 1s 1s\ntraceTopicEnable=true\nenablePropertyFilter=true\n{more_settings}"
    );
    let (name_server, broker) = site.single(Kind::Ours, &settings);
    for topic in &scenarios {
        broker.wire_of(Account::ADMIN).create_topic(topic, 2);
        name_server.await_route(topic, &["broker-a:0"]);
    }

    let output = Output::of(program.arg(&name_server.address));
    let passed: BTreeSet<&str> = output
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("PASS "))
        .collect();
    assert_eq!(passed, scenarios, "{}", output.stderr);
    assert!(output.is_ok(), "{}", output.stderr);
}

#[test]
fn spring_boot_starter_2_3_6() {
    let site = Site::default();
    let program = site.java("spring-2.3.6", &["scenarios.SpringScenarios"]);
    let scenarios =
        "sendModes pull orderly broadcast retry delay transactions lookup timer sql request";
    run_scenarios(&site, program, scenarios, "");
}

#[test]
fn go_client_2_1_2() {
    let site = Site::default();
    let program = site.command(repository().join("target/compat/go-scenarios"));
    let scenarios =
        "sendModes batch pull orderly broadcast retry delay trace transactions timer sql request";
    run_scenarios(&site, program, scenarios, "");
}

#[test]
fn go_client_2_1_2_signs() {
    let site = Site::default();
    let mut program = site.command(repository().join("target/compat/go-scenarios"));
    Account::ADMIN.give_to(&mut program);
    let scenarios =
        "sendModes batch pull orderly broadcast retry delay trace transactions timer sql request";
    run_scenarios(&site, program, scenarios, site.with_accounts());
}
