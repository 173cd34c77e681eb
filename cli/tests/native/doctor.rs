//! What `doctor` finds, and what the other commands say about a cluster that is partly down.

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::{
    BOOT_LINE, Broker, Kind, NameServer, Process, Replicas, SLAVE, Site, assert_contains,
    assert_lacks, http, request, wait_for, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

#[track_caller]
fn await_findings(site: &Site, name_servers: &str, findings: &[&str]) {
    wait_until(&findings.join(", "), || {
        let output = site.run_admin(name_servers, "doctor");
        output.status == Some(FAILURE) && findings.iter().all(|text| output.stdout.contains(text))
    });
}

#[track_caller]
fn await_health(site: &Site, name_servers: &str) {
    wait_until("health", || {
        site.run_admin(name_servers, "doctor").stdout == "No problems found.\n"
    });
}

/// Each broker has one message of the topic `T`, which the group `readers` has not consumed.
fn two_brokers(site: &Site) -> (NameServer, [Broker; 2]) {
    let (name_server, first) = site.single(Kind::Ours, "");
    let brokers = [
        first,
        site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b"),
    ];
    site.admin(
        &name_server.address,
        "updateSubGroup -c DefaultCluster -g readers",
    );
    for broker in &brokers {
        let mut wire = broker.wire();
        wire.create_topic("T", 1);
        wire.send("T", "", "x").ok();
        wire.commit("readers", "T", 0);
    }
    name_server.await_route("T", &["broker-a:0", "broker-b:0"]);
    (name_server, brokers)
}

#[test]
fn the_doctor_names_each_fault() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    await_health(&site, &name_server.address);

    let mut first = broker.wire();
    first.send("T", "", "x").ok();
    first.join("same", "readers", "T", "A").ok();
    let mut second = broker.wire();
    second.join("same", "readers", "T", "B").ok();
    second
        .join("same", "filters", "T", "com.acme.MyFilter")
        .ok();
    second.join("other", &"g".repeat(121), "T", "*");

    let start_broker = |settings: &str| site.broker(Kind::Ours, &name_server.address, settings);
    let _stuck_slave = start_broker(&format!("{SLAVE}\nhaMasterAddress={}", site.address()));
    let _unreachable = start_broker("brokerName=hidden\nbrokerIP1=127.0.0.9");
    let _slave_without_master = start_broker(&format!("brokerName=orphan\n{SLAVE}"));
    let _alone = start_broker("brokerName=alone\nbrokerRole=SYNC_MASTER\nmaxMessageSize=9999");

    let findings = [
        "client id same",
        "subscribe differently",
        "looks like a filter class",
        "too long for its retry topic",
        "behind its master and not replicating",
        "check brokerIP1",
        "orphan: it has no master",
        "alone: it is a SYNC_MASTER without a slave",
        "maxMessageSize differs between the brokers of DefaultCluster: 524288 on broker-a, but 9999 on alone",
    ];
    await_findings(&site, &name_server.address, &findings);
}

#[test]
fn a_dead_slave_is_missed_across_a_restart_and_until_it_is_forgotten() {
    let site = Site::default();
    let metrics = format!("127.0.0.1:{}", site.port());
    let port = metrics.split_once(':').unwrap().1;
    let mut name_server =
        site.name_server_with(Kind::Ours, &format!("metricsPromExporterPort={port}"));
    let list = name_server.address.clone();
    let _master = site.broker(Kind::Ours, &list, "");
    let mut slave = site.broker(Kind::Ours, &list, SLAVE);
    await_health(&site, &list);
    let forget = format!("forgetBroker -b broker-a -a {}", slave.address);
    site.run_admin(&list, &forget)
        .assert_failed(FAILURE, "stop it first");

    slave.process.kill();
    name_server.process.stop();
    name_server.restart(&site, Kind::Ours);
    name_server.await_route("TBW102", &["broker-a:0"]);
    await_findings(&site, &list, &["is no longer registered", &forget]);
    let departed =
        r#"retrorocket_namesrv_departed_servers{cluster="DefaultCluster",broker="broker-a"}"#;
    assert_contains(
        &http::get(&metrics, "/metrics").body,
        &format!("{departed} 1"),
    );

    site.admin(&list, &forget);
    await_health(&site, &list);
    assert_contains(
        &http::get(&metrics, "/metrics").body,
        &format!("{departed} 0"),
    );
}

#[test]
fn a_dead_replica_is_missed() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 3, "");
    let master = replicas.await_in_sync(3);
    await_health(&site, &replicas.name_server_list);
    let dead = &mut replicas.brokers[(master + 1) % 3];
    dead.process.kill();
    let absence = format!("{} is no longer registered", dead.address);
    await_findings(&site, &replicas.name_server_list, &[&absence]);
}

#[test]
fn a_name_server_that_is_frozen_dead_or_empty_is_named() {
    let site = Site::default();
    let mut name_servers = [(); 3].map(|()| site.name_server(Kind::Ours));
    let known = NameServer::list(&name_servers[..2]);
    let _broker = site.broker(Kind::Ours, &known, "");
    await_health(&site, &known);
    let partly = site.run_admin(&name_servers[0].address, "doctor").ok();
    assert_contains(&partly.stderr, "only those given with -n were examined");

    let all = NameServer::list(&name_servers);
    let empty = format!("the name server {} lacks broker-a", name_servers[2].address);
    await_findings(&site, &all, &[&empty]);
    assert_contains(&site.admin(&all, "topicList"), "TBW102");

    let silent = format!(
        "the name server {} does not answer",
        name_servers[1].address
    );
    name_servers[1].process.signal(Signal::STOP);
    await_findings(&site, &known, &[&silent]);
    name_servers[1].process.kill();
    await_findings(&site, &known, &[&silent]);
    assert_contains(&site.run_admin(&known, "topicList").ok().stderr, &silent);
    let deletion = site.run_admin(&known, "deleteTopic -c DefaultCluster -t T");
    deletion.assert_failed(FAILURE, "did not reach the name server");
}

#[test]
fn a_controller_that_has_lost_its_majority_says_that_it_has_no_leader() {
    let site = Site::default();
    let ports = [(); 3].map(|()| site.port());
    let peers: Vec<String> = (0..3)
        .map(|index| format!("n{index}-127.0.0.1:{}", ports[index]))
        .collect();
    let mut controllers = [0, 1, 2].map(|index| {
        let metrics_port = site.port();
        let settings = format!(
            "listenPort={}\nmetricsPromExporterPort={metrics_port}\nenableControllerInNamesrv=true\n\
             controllerStorePath=c{index}\ncontrollerDLegerSelfId=n{index}\ncontrollerDLegerPeers={}\n\
             bindAddress=127.0.0.1",
            ports[index],
            peers.join(";")
        );
        let words: Vec<&str> = ["namesrv"].into_iter().chain(settings.lines()).collect();
        let mut process = Process::spawn("controller", &mut site.retrorocket(&words));
        process.wait_for_lines(BOOT_LINE, 1);
        (process, format!("127.0.0.1:{metrics_port}"))
    });
    let has = |address: &str, line: &str| http::get(address, "/metrics").body.contains(line);
    let leads = |address: &str| has(address, "controller_leader 1") && has(address, "has_leader 1");
    let leader = wait_for("a leader", || {
        controllers.iter().position(|(_, address)| leads(address))
    });
    for other in [1, 2] {
        controllers[(leader + other) % 3].0.kill();
    }
    wait_until("it to notice", || {
        has(&controllers[leader].1, "has_leader 0")
    });
}

#[test]
fn a_group_that_cannot_read_its_backlog_is_named() {
    let site = Site::default();
    let (name_server, [first, _second]) = two_brokers(&site);
    let list = &name_server.address;
    await_health(&site, list);
    site.admin(
        list,
        &format!("updateSubGroup -b {} -g readers -s false", first.address),
    );
    await_findings(
        &site,
        list,
        &[
            "backlog of 1 in T on broker-a, since the group is disabled",
            "the group readers differs",
        ],
    );

    let enabling = site
        .run_admin(list, "updateSubGroup -c DefaultCluster -g readers")
        .ok();
    assert_contains(
        &enabling.stderr,
        "from -s false -d false -q 1 -r 16 -i 0 -w 1 to -s true",
    );
    await_health(&site, list);
    site.admin(list, "updateTopic -c DefaultCluster -t T -r 1 -w 1 -p 2");
    await_findings(&site, list, &["since that is not readable"]);
}

#[test]
fn one_read_only_master_is_no_fault_but_a_cluster_of_them_is() {
    let site = Site::default();
    let (name_server, _brokers) = two_brokers(&site);
    let list = &name_server.address;
    site.admin(list, "wipeWritePerm -b broker-a");
    await_health(&site, list);
    site.admin(list, "wipeWritePerm -b broker-b");
    await_findings(&site, list, &["no master of DefaultCluster is writable"]);
}

#[test]
fn waiting_delays_and_transactions_are_shown_and_are_no_fault() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    for _ in 0..4 {
        wire.send("T", "DELAY=18", "later").ok();
    }
    wire.prepare("T", "undecided").ok();
    assert_eq!(
        wire.runtime_info().unwrap()["scheduleMessageOffset_18"],
        "0,4"
    );
    wait_until("its age", || {
        wire.status("oldestTransactionMillis") > Some(0)
    });
    let examined = site.run_admin(&name_server.address, "doctor").ok();
    assert_contains(
        &examined.stderr,
        "4 delayed, 0 timed, and 1 in open transactions",
    );
}

#[test]
fn with_a_broker_away_queries_warn_and_changes_fail() {
    let site = Site::default();
    let (name_server, [first, mut second]) = two_brokers(&site);
    let list = &name_server.address;
    second.process.stop();
    let absence = format!(
        "warning: broker-b at {} is no longer registered",
        second.address
    );
    for query in [
        "clusterList",
        "consumerProgress",
        "consumerProgress -g readers",
        "consumeMessage -t T",
        "listDeadLetters -g readers",
        "statsAll",
        "topicList",
        "topicStatus -t T",
    ] {
        assert_contains(&site.run_admin(list, query).ok().stderr, &absence);
    }
    site.run_admin(list, "resetOffsetByTime -g readers -t T -s now")
        .assert_failed(FAILURE, "did not reach broker-b");
    assert_eq!(first.wire().committed("readers", "T"), 1);
    site.run_admin(list, "updateTopic -c DefaultCluster -t Keyed -o true")
        .assert_failed(FAILURE, "nothing was done");
    for change in [
        "cloneGroupOffset -s readers -d copy -t T",
        "resendDeadLetters -g readers",
        "updateBrokerConfig -c DefaultCluster -k fileReservedTime -v 99",
        "updateSubGroup -c DefaultCluster -g new",
        "updateTopic -c DefaultCluster -t New",
        "deleteSubGroup -c DefaultCluster -g readers",
        "deleteTopic -c DefaultCluster -t T",
    ] {
        site.run_admin(list, change)
            .assert_failed(FAILURE, "did not reach broker-b");
    }
}

#[test]
fn a_query_fails_if_it_leaves_out_a_broker_that_clients_still_use() {
    let site = Site::default();
    let (name_server, [_first, second]) = two_brokers(&site);
    // The test registers the broker as a Java broker would, so that it gets a long lease.
    second.process.signal(Signal::STOP);
    let fields = json!({
        "clusterName": "DefaultCluster",
        "brokerName": "broker-b",
        "brokerId": 0,
        "brokerAddr": second.address,
    });
    let mut registration = name_server.wire();
    registration
        .call(request::REGISTER_BROKER, fields, b"")
        .ok();
    let progress = site.run_admin(&name_server.address, "consumerProgress -g readers");
    progress.assert_failed(FAILURE, "the result leaves out broker-b");
    assert_lacks(&progress.stdout, "broker-b");
}

#[test]
fn queues_and_groups_that_consumers_cannot_reach_are_named() {
    let site = Site::default();
    let strict = "autoCreateSubscriptionGroup=false";
    let (name_server, first) = site.single(Kind::Ours, strict);
    let list = &name_server.address;
    let _second = site.broker(Kind::Ours, list, &format!("{strict}\nbrokerName=broker-b"));
    site.admin(
        list,
        &format!("updateSubGroup -b {} -g readers", first.address),
    );
    site.admin(list, "updateTopic -c DefaultCluster -t T -r 2 -w 4");
    await_findings(
        &site,
        list,
        &[
            "absent on broker-b",
            "4 queues that are written, but only 2",
        ],
    );
}
