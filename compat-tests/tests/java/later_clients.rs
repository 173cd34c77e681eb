//! Later clients beside 3.2.6 ones, later tools, Spring Boot and Go.

use std::collections::BTreeSet;
use std::process::Command;

use retrorocket_compat_tests::{Driver, Kind, Process, Site, repository, wait_until};

#[test]
fn one_group_mixes_3_2_6_and_5_x_and_java_reopens_the_store() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 4);
    name_server.wire().await_route("T", &["broker-a:0"]);
    let mut old = Driver::start(&site, &name_server.address);
    let [mut lz4, mut zstd] = ["LZ4", "ZSTD"].map(|codec| {
        Driver::start_with(
            &site,
            "apache-5.5.0",
            &[&format!("-Drocketmq.message.compressType={codec}")],
            &name_server.address,
        )
    });
    [&mut old, &mut lz4]
        .into_iter()
        .for_each(|member| member.run("consume group=mixed topic=T"));
    old.run("consume group=old topic=T");
    old.run("send topic=T prefix=zlib count=8 size=9000");
    lz4.run("send topic=T prefix=lz4- count=8 size=9000");
    zstd.run("send topic=T prefix=zstd count=8 size=9000");
    let sent: BTreeSet<String> = [&old, &lz4, &zstd]
        .iter()
        .flat_map(|driver| driver.acknowledged())
        .collect();
    assert_eq!(sent.len(), 24);
    old.wait_to_receive("old", &sent);
    wait_until("the mixed group", || {
        BTreeSet::from_iter([old.received("mixed"), lz4.received("mixed")].concat()) == sent
    });
    assert!(old.events("GOT").iter().all(|got| got["size"] == "9000"));
    let mut stock = site.java(
        "original",
        &[
            "com.alibaba.rocketmq.tools.command.MQAdminStartup",
            "consumerConnection",
            "-g",
            "mixed",
        ],
    );
    assert_eq!(
        Process::run(stock.args(["-n", &name_server.address]))
            .1
            .matches("JAVA")
            .count(),
        2
    );

    drop((lz4, zstd));
    broker.process.stop();
    broker.restart(&site, Kind::Java);
    name_server.wire().await_route("T", &["broker-a:0"]);
    old.run("consume group=after topic=T");
    old.wait_to_receive("after", &sent);
}

#[test]
fn later_mqadmins_everyday_commands() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    for profile in ["client-4.9.8", "apache-5.5.0"] {
        wire.create_topic("T", 1);
        let id = wire.send("T", "KEYS=k", "stored").ok().fields["msgId"].clone();
        wire.join("member", "g", "T", "*").ok();
        let first = wire.offset(31, "T");
        wire.commit("g", "T", first);
        let (mut tool, mut commands) = (
            Process::spawn("mqadmin", &mut site.java(profile, &["Tools"])),
            0,
        );
        for (line, expected) in [
            ("updateTopic -t U -c DefaultCluster", "success"),
            ("updateSubGroup -g h -c DefaultCluster", "success"),
            ("clusterList", &broker.address),
            ("topicList", "%RETRY%g"),
            ("topicRoute -t U", "broker-a"),
            ("topicStatus -t T", "broker-a"),
            (
                &format!("brokerStatus -b {}", broker.address),
                "commitLogMaxOffset",
            ),
            (
                &format!("getBrokerConfig -b {}", broker.address),
                "flushDiskType",
            ),
            ("sendMessage -t T -p hello", "SEND_OK"),
            ("consumeMessage -t T", "hello"),
            ("consumerProgress -g g", "Diff Total: 2"),
            ("consumerConnection -g g", "member"),
            ("queryMsgByKey -t T -k k", &id),
            (
                &format!(
                    "queryMsgById -i {id}{}",
                    if profile == "apache-5.5.0" {
                        " -t T"
                    } else {
                        ""
                    }
                ),
                "Queue Offset",
            ),
            ("resetOffsetByTime -g g -t T -s now", "broker-a"),
            ("deleteSubGroup -g h -c DefaultCluster", "success"),
            ("deleteTopic -t T -c DefaultCluster", "success"),
        ] {
            wire.join("member", "g", "T", "*").ok();
            let before = tool.stdout().len();
            tool.say(&format!("{line} -n {}", name_server.address));
            commands += 1;
            tool.wait_for_lines("DONE", commands);
            let printed = Vec::from_iter(
                tool.stdout()
                    .into_iter()
                    .skip(before)
                    .filter(|line| !line.contains("logback")),
            )
            .join("\n");
            assert!(
                printed.contains(expected) && !printed.contains("Exception"),
                "{profile} {line}: {printed:.3000}"
            );
        }
    }
}

/// Runs a program that takes a name server, and has a scenario for each of these topics.
fn run_scenarios(site: &Site, mut program: Command, topics: &str) {
    let (name_server, broker) = site.single(Kind::Ours, "messageDelayLevel=1s 1s 1s 1s");
    for topic in topics.split(' ') {
        broker.wire().create_topic(topic, 2);
        name_server.wire().await_route(topic, &["broker-a:0"]);
    }
    let (status, stdout, stderr) = Process::run(program.arg(&name_server.address));
    let passed: BTreeSet<_> = stdout
        .lines()
        .filter_map(|line| line.strip_prefix("PASS "))
        .collect();
    assert!(
        status == Some(0) && passed == topics.split(' ').collect(),
        "{passed:?}\n{stderr}"
    );
}

#[test]
fn spring_boot_starter_2_3_6() {
    let site = Site::default();
    run_scenarios(
        &site,
        site.java("spring-2.3.6", &["scenarios.SpringScenarios"]),
        "sendModes pull orderly broadcast retry delay transactions lookup",
    );
}

#[test]
fn go_client_2_1_2() {
    let site = Site::default();
    run_scenarios(
        &site,
        site.command(repository().join("target/compat/go-scenarios")),
        "sendModes batch pull orderly broadcast retry delay transactions",
    );
}
