//! Automatic failover on real processes.

use std::fs;

use retrorocket_compat_tests::{Answer, Kind, Replicas, Site, Wire, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

fn lock(wire: &mut Wire, client: &str) -> Answer {
    let queues = json!([{"topic": "T", "brokerName": "broker-a", "queueId": 0}]);
    wire.call(
        41,
        Value::Null,
        json!({"clientId": client, "consumerGroup": "g", "mqSet": queues})
            .to_string()
            .as_bytes(),
    )
}

fn is_granted(answer: Answer) -> bool {
    String::from_utf8(answer.ok().body)
        .unwrap()
        .contains("queueId")
}

/// Sends until the reply is `SEND_OK`.
fn send(wire: &mut Wire, properties: &str, body: &str) -> Answer {
    wait_for("SEND_OK", || {
        Some(wire.send("Probe", "", "x")).filter(|answer| answer.code == 0)
    });
    wire.send("T", properties, body).ok()
}

#[test]
fn a_new_master_has_messages_locks_offsets_delays_and_transactions() {
    let site = Site::default();
    let mut set = Replicas::start(
        &site,
        3,
        3,
        "messageDelayLevel=3s\ntransactionTimeOut=100\ntransactionCheckInterval=100",
    );
    let old = set.await_in_sync(3);
    let mut wire = set.brokers[old].wire();
    send(&mut wire, "", "first");
    wire.commit("g", "T", 1);
    wait_until("the offset", || {
        set.brokers
            .iter()
            .all(|broker| broker.wire().committed("g", "T") == 1)
    });
    assert!(is_granted(lock(&mut wire, "owner")));
    let prepared = wire.prepare("New", "prepared");
    wire.send("T", "DELAY=1", "delayed").ok();
    set.brokers[old].process.kill();

    let mut wire = set.brokers[set.await_master_other_than(old)].wire();
    assert_eq!(
        ["rival", "owner"]
            .map(
                |client| wait_for("a grant", || Some(lock(&mut wire, client))
                    .filter(|it| it.code == 0))
            )
            .map(is_granted),
        [false, true]
    );
    assert_eq!(
        (
            wire.await_message("T", 1).bodies()[0].as_str(),
            wire.committed("g", "T")
        ),
        ("delayed", 1)
    );
    wire.join("producer", "unused", "T", "*").ok();
    assert_eq!(
        wire.request_with(39).number("commitLogOffset"),
        prepared.log_offset()
    );
    let commit = |id: &str| json!({"producerGroup": "producers", "tranStateTableOffset": 0, "commitLogOffset": prepared.log_offset(), "commitOrRollback": 8, "transactionId": id});
    wire.call(37, commit("epoch-99"), b"")
        .assert_refused(1, "lost in a failover");
    wire.call(37, commit(&prepared.fields["transactionId"]), b"")
        .ok();
    assert_eq!(wire.await_message("New", 0).bodies(), ["prepared"]);

    fs::remove_dir_all(&set.brokers[old].root).unwrap();
    set.brokers[old].restart(&site, Kind::Ours);
    set.await_in_sync(3);
    wait_until("the refill", || {
        set.brokers[old].wire().read_all("T") == wire.read_all("T")
    });
    assert!(
        site.admin(&set.name_server_list, "getSyncStateSet")
            .matches("true")
            .count()
            == 3
    );
}

#[test]
fn what_only_a_deposed_master_has_is_never_seen_and_is_cut() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 1, 3, "syncFlushTimeout=100");
    let old = set.await_in_sync(3);
    let mut wire = set.brokers[old].wire();
    wait_until("SEND_OK", || wire.send("T", "", "kept").code == 0);
    let (kept, others) = (wire.offset(30, "T"), [1, 2].map(|step| (old + step) % 3));
    // Without the controller the others stay in the set.
    set.name_servers[0].process.kill();
    others
        .iter()
        .for_each(|other| _ = set.brokers[*other].process.stop());
    assert_eq!(wire.send("T", "KEYS=k", "withdrawn").code, 12);
    assert_eq!(
        (
            wire.pull("T", kept).code,
            wire.offset(30, "T"),
            wire.find("T", "k").code
        ),
        (19, kept, 22)
    );
    set.brokers[old].process.signal(Signal::STOP);

    set.name_servers[0].restart(&site, Kind::Ours);
    others
        .iter()
        .for_each(|other| set.brokers[*other].restart(&site, Kind::Ours));
    let mut new = set.brokers[set.await_master_other_than(old)].wire();
    assert_eq!(send(&mut new, "", "later").number("queueOffset"), kept);
    set.brokers[old].process.signal(Signal::CONT);
    set.await_in_sync(3);
    assert_eq!(wire.await_message("T", kept).bodies(), ["later"]);
    let dropped = fs::read_dir(set.brokers[old].root.join("retrorocket/dropped"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert!(String::from_utf8_lossy(&fs::read(dropped.path()).unwrap()).contains("withdrawn"));

    set.brokers[old].process.kill();
    set.brokers[old].restart(&site, Kind::Ours);
    wait_until("the same messages", || {
        set.brokers[old].wire().read_all("T") == new.read_all("T")
    });
}

#[test]
fn a_handover_relays_and_a_master_outlives_its_controllers() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 3, 2, "");
    let old = set.await_in_sync(2);
    let mut wire = set.brokers[old].wire();
    let first = send(&mut wire, "", "0").number("queueOffset");
    let new = &set.brokers[1 - old];
    assert!(is_granted(lock(&mut wire, "relayed")));
    let queues = json!([{"topic": "T", "brokerName": "broker-a", "queueId": 0}]);
    new.wire().call(
        42,
        Value::Null,
        json!({"clientId": "relayed", "consumerGroup": "g", "mqSet": queues})
            .to_string()
            .as_bytes(),
    );
    new.wire()
        .put_topic("Stray", 1, Value::Null)
        .assert_refused(1, "is a slave");
    assert_eq!(new.wire().pull("Stray", 0).code, 17);
    new.wire().commit("late", "T", 1);
    wire.commit("other", "T", 1);
    let mut sent = 1;
    std::thread::scope(|scope| {
        let admin = scope.spawn(|| {
            wait_until("the handover", || {
                site.try_admin(
                    &set.name_server_list,
                    &format!("electMaster -b broker-a -a {}", new.address),
                )
                .0 == Some(0)
            })
        });
        while !admin.is_finished() || sent < 100 {
            assert_eq!(
                wire.send("T", "", &sent.to_string())
                    .ok()
                    .number("queueOffset"),
                first + sent
            );
            sent += 1;
        }
    });
    assert_eq!(set.await_master_other_than(old), 1 - old);
    assert!(!is_granted(lock(&mut new.wire(), "direct")) && is_granted(lock(&mut wire, "relayed")));
    set.name_servers
        .iter_mut()
        .for_each(|name_server| name_server.process.kill());
    assert_eq!(
        new.wire().send("T", "", "last").ok().number("queueOffset"),
        first + sent
    );
}

#[test]
fn losing_the_only_copy_sends_consumers_back_to_the_cut() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 1, 2, "");
    let old = set.await_in_sync(2);
    let mut wire = set.brokers[old].wire();
    let cut = send(&mut wire, "", "two copies").number("queueOffset") + 1;
    set.brokers[1 - old].process.stop();
    set.await_in_sync(1);
    wait_until("one copy", || wire.send("T", "", "one copy").code == 11);
    let read_to = wire.await_message("T", cut).number("nextBeginOffset");
    set.brokers[old].process.kill();
    set.brokers[1 - old].restart(&site, Kind::Ours);
    wait_until("a refusal", || {
        site.try_admin(&set.name_server_list, "electMaster -b broker-a")
            .2
            .contains("has no master")
    });

    fs::remove_dir_all(&set.brokers[old].root).unwrap();
    set.brokers[old].restart(&site, Kind::Ours);
    assert_eq!(set.await_in_sync(2), 1 - old);
    let mut wire = set.brokers[1 - old].wire();
    (cut..=read_to).for_each(|_| drop(send(&mut wire, "", "new")));
    wire.commit("readers", "T", read_to);
    let moved = wire.pull("T", read_to);
    assert_eq!((moved.code, moved.number("nextBeginOffset")), (21, cut));
    assert_eq!(wire.pull("T", read_to).ok().bodies(), ["new"]);
    // Each member is corrected for itself, except one that has asked this master where to start.
    let [mut other, mut newcomer] = [(); 2].map(|()| set.brokers[1 - old].wire());
    assert_eq!(newcomer.committed("readers", "T"), cut);
    assert_eq!(
        [
            other.pull("T", read_to).code,
            newcomer.pull("T", read_to).code
        ],
        [21, 0]
    );
}

#[test]
fn a_master_and_its_slave_switch_to_failover_and_back() {
    let site = Site::default();
    let name_server = site.name_server_with(Kind::Ours, "enableControllerInNamesrv=true");
    let list = name_server.address.clone();
    let brokers = ["brokerRole=SYNC_MASTER", "brokerRole=SLAVE\nbrokerId=1"]
        .map(|role| site.broker(Kind::Ours, &list, role));
    let mut set = Replicas {
        name_servers: vec![name_server],
        brokers: brokers.into(),
        name_server_list: list,
    };
    let stages = ["off", "on", "off", "on"];
    for (stage, mode) in stages.into_iter().enumerate() {
        let master = if mode == "on" {
            set.await_in_sync(2)
        } else {
            0
        };
        send(&mut set.brokers[master].wire(), "", &stage.to_string());
        let expected = Vec::from_iter((0..=stage).map(|stage| stage.to_string()));
        wait_until("both copies", || {
            set.brokers
                .iter()
                .all(|it| it.wire().pull("T", 0).bodies() == expected)
        });
        for index in [1 - master, master] {
            assert!(set.brokers[index].process.stop().success());
            set.brokers[index].add_settings(&format!("enableControllerMode={}", mode == "off"));
        }
        set.brokers
            .iter_mut()
            .rev()
            .for_each(|broker| broker.restart(&site, Kind::Ours));
    }
}

#[test]
fn an_operator_can_force_an_election_and_controllers_can_lose_their_disks() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 1, 2, "");
    let old = set.await_in_sync(2);
    send(&mut set.brokers[old].wire(), "", "kept");
    set.name_servers[0].process.kill();
    fs::remove_dir_all(site.path().join(format!(
        "controller-{}",
        set.name_server_list.replace(':', "-")
    )))
    .unwrap();
    set.name_servers[0].restart(&site, Kind::Ours);
    wait_until("a later epoch", || {
        set.brokers[old].wire().status("failoverEpoch") > Some(1)
    });
    let old = set.await_in_sync(2);

    set.brokers[1 - old].process.kill();
    set.await_in_sync(1);
    set.brokers[old].process.kill();
    set.brokers[1 - old].restart(&site, Kind::Ours);
    let force = format!(
        "electMaster -b broker-a -a {} --force",
        set.brokers[1 - old].address
    );
    wait_until("the election", || {
        site.try_admin(&set.name_server_list, &force).0 == Some(0)
    });
    assert_eq!(
        set.brokers[set.await_master_other_than(old)]
            .wire()
            .await_message("T", 0)
            .bodies(),
        ["kept"]
    );
}

#[test]
fn controllers_with_peers_hang_up_on_quiet_applications_only() {
    let site = Site::default();
    let (set, plain) = (
        Replicas::controllers(&site, 2),
        site.name_server(Kind::Ours),
    );
    let [mut elsewhere, mut tool, mut silent] = [
        plain.wire(),
        set.name_servers[0].wire(),
        set.name_servers[0].wire(),
    ];
    tool.call(106, Value::Null, b"").ok();
    [&mut elsewhere, &mut tool]
        .into_iter()
        .for_each(|wire| drop(wire.routed("T")));
    // Twice, so that the others have been quiet for longer.
    for _ in 0..2 {
        let mut application = set.name_servers[0].wire();
        application.routed("T");
        assert_eq!(
            application.read().err().map(|error| error.kind()),
            Some(std::io::ErrorKind::UnexpectedEof)
        );
    }
    [&mut elsewhere, &mut tool, &mut silent]
        .into_iter()
        .for_each(|wire| assert!(wire.routed("T").is_empty()));
}

#[test]
fn a_stopping_master_leaves_two_in_sync_and_is_not_ready() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 1, 3, "");
    let old = set.await_in_sync(3);
    send(
        &mut set.brokers[old].wire(),
        "",
        "so that offsets wait for the set",
    );
    assert!(set.brokers[old].process.stop().success());
    let new = set.await_in_sync(2);
    let log = set.name_servers[0].process.stderr();
    assert!(
        log.lines()
            .filter(|line| line.contains("epoch 2"))
            .all(|line| line.contains("\", \"")),
        "{log}"
    );
    assert!(
        site.admin(&set.name_server_list, "getSyncStateSet")
            .contains("unreachable")
    );

    let port = site.port();
    set.brokers[old].add_settings(&format!("metricsPromExporterPort={port}"));
    set.brokers[old].restart(&site, Kind::Ours);
    let elect = format!("electMaster -b broker-a -a {}", set.brokers[old].address);
    wait_until("the handover", || {
        site.try_admin(&set.name_server_list, &elect).0 == Some(0)
    });
    let (_, mut client) = (set.await_master_other_than(new), set.brokers[old].wire());
    send(&mut client, "", "connected");
    set.brokers[old].process.signal(Signal::TERM);
    set.brokers[old].process.wait_for_log("relaying");
    assert_eq!(
        retrorocket_compat_tests::http(&format!("127.0.0.1:{port}"), "/readyz", &[], None).0,
        503
    );
    client.send("T", "", "relayed").ok();
}

#[test]
fn an_emptied_controller_does_not_help_a_stale_replica_to_win() {
    let site = Site::default();
    let mut set = Replicas::start(&site, 3, 3, "");
    let first = set.await_in_sync(3);
    let (emptied, stale) = ((first + 1) % 3, (first + 2) % 3);
    let mut wire = set.brokers[first].wire();
    send(&mut wire, "", "on all three");
    // The host of the stale replica also has the first name server, which the harness asks.
    set.brokers[stale].process.stop();
    set.name_servers[0].process.stop();
    send(&mut wire, "", "on two");

    for index in [1, 2] {
        set.name_servers[index].process.kill();
    }
    for index in [first, emptied] {
        set.brokers[index].process.kill();
    }
    fs::remove_dir_all(&set.brokers[emptied].root).unwrap();
    fs::remove_dir_all(site.path().join(format!(
        "controller-{}",
        set.name_servers[1].address.replace(':', "-")
    )))
    .unwrap();
    for index in [0, 1] {
        set.name_servers[index].restart(&site, Kind::Ours);
    }
    for index in [emptied, stale] {
        set.brokers[index].restart(&site, Kind::Ours);
    }
    set.name_servers[1].process.wait_for_log("does not vote");
    set.name_servers[0]
        .process
        .wait_for_log("its folder is empty");
    assert_eq!(
        set.brokers[stale].wire().send("T", "", "too early").code,
        14
    );

    set.name_servers[2].restart(&site, Kind::Ours);
    set.brokers[first].restart(&site, Kind::Ours);
    let master = set.await_in_sync(3);
    wait_until("both messages", || {
        set.brokers[master].wire().read_all("T") == ["on all three", "on two"]
    });
}

#[test]
fn a_controller_that_cannot_write_says_why_and_exits() {
    let site = Site::default();
    let (port, folder) = (site.port(), site.path().join("small"));
    fs::create_dir(&folder).unwrap();
    // A mount of the name server's own, which needs no privilege and goes with the process.
    let script = r#"mount -t tmpfs -o size=4m small small && exec "$@""#;
    let mut command = site.command("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script, "sh"])
        .arg(retrorocket_compat_tests::binary());
    command.args([
        "namesrv",
        "bindAddress=127.0.0.1",
        "enableControllerInNamesrv=true",
        "controllerStorePath=small",
    ]);
    let mut name_server = retrorocket_compat_tests::Process::spawn(
        "name server",
        command.arg(format!("listenPort={port}")),
    );
    name_server.wait_for_lines("boot success", 1);
    let ballast = format!(
        "/proc/{}/root{}/ballast",
        name_server.id(),
        folder.display()
    );
    assert_eq!(
        fs::write(ballast, vec![1; 4 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );

    // Each new broker name adds a roster, so the controller's file soon has to grow.
    let mut brokers = Vec::new();
    wait_until("the controller to give up", || {
        let settings = format!(
            "enableControllerMode=true\nbrokerName=broker-{}",
            brokers.len()
        );
        if brokers.len() < 8 {
            brokers.push(site.broker(Kind::Ours, &format!("127.0.0.1:{port}"), &settings));
        }
        name_server.stderr().contains("the controller has stopped")
    });
    assert_eq!(name_server.wait().code(), Some(74));
    assert!(
        name_server.stderr().contains("No space left"),
        "{}",
        name_server.stderr()
    );
}
