//! The controllers in the name servers: their disks, and their connections.

use std::fs;
use std::io::ErrorKind;

use retrorocket_compat_tests::{
    BOOT_LINE, Kind, Process, Replicas, Runbook, Site, assert_contains, binary, exit_status,
    request, response, wait_until,
};
use serde_json::Value;

#[test]
fn controllers_with_peers_hang_up_on_quiet_applications_only() {
    let site = Site::default();
    let replicas = Replicas::controllers(&site, 2);
    let controller = &replicas.name_servers[0];
    let plain_name_server = site.name_server(Kind::Ours);

    // An application is a peer that asks for routes and for nothing else.
    let mut application_elsewhere = plain_name_server.wire();
    let mut tool = controller.wire();
    let mut silent_peer = controller.wire();
    tool.call(request::GET_BROKER_CLUSTER_INFO, Value::Null, b"")
        .ok();
    application_elsewhere.get_route("T");
    tool.get_route("T");

    // After two hang-ups in a row, the other connections have been quiet for longer than the limit.
    for _ in 0..2 {
        let mut application = controller.wire();
        application.get_route("T");
        let error = application.read_frame().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    }

    // Each of these calls would panic on a closed connection.
    assert!(application_elsewhere.routed("T").is_empty());
    assert!(tool.routed("T").is_empty());
    assert!(silent_peer.routed("T").is_empty());
}

#[test]
fn an_emptied_controller_does_not_help_a_stale_replica_to_win() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 3, 3, "");
    // Each of three hosts has a replica and a controller. The harness asks the first name server.
    let first_master = replicas.await_in_sync(3);
    let emptied_replica = (first_master + 1) % 3;
    let stale_replica = (first_master + 2) % 3;
    let stale_controller = 0;
    let emptied_controller = 1;
    let intact_controller = 2;

    let mut wire = replicas.brokers[first_master].wire();
    wire.await_send_ok();
    wire.send("T", "", "on all three").ok();
    replicas.brokers[stale_replica].process.stop();
    replicas.name_servers[stale_controller].process.stop();
    wire.await_send_ok();
    wire.send("T", "", "on two").ok();

    // The other two hosts die, and one of them loses its disk.
    replicas.name_servers[emptied_controller].process.kill();
    replicas.name_servers[intact_controller].process.kill();
    replicas.brokers[first_master].process.kill();
    replicas.brokers[emptied_replica].process.kill();
    fs::remove_dir_all(&replicas.brokers[emptied_replica].root).unwrap();
    fs::remove_dir_all(replicas.controller_folder(&site, emptied_controller)).unwrap();

    // The stale host and the emptied host return. They are a majority, but must elect nobody.
    replicas.name_servers[stale_controller].restart(&site, Kind::Ours);
    replicas.name_servers[emptied_controller].restart(&site, Kind::Ours);
    replicas.brokers[emptied_replica].restart(&site, Kind::Ours);
    replicas.brokers[stale_replica].restart(&site, Kind::Ours);
    replicas.name_servers[emptied_controller]
        .process
        .wait_for_log("does not vote");
    replicas.name_servers[stale_controller]
        .process
        .wait_for_log("its folder is empty");
    let too_early = replicas.brokers[stale_replica]
        .wire()
        .send("T", "", "too early");
    too_early.assert_code(response::SERVICE_NOT_AVAILABLE);
    wait_until("doctor to name the cause", || {
        let examined = site.run_admin(&replicas.name_server_list, "doctor");
        examined.stdout.contains("no master can be elected")
    });

    replicas.name_servers[intact_controller].restart(&site, Kind::Ours);
    replicas.brokers[first_master].restart(&site, Kind::Ours);
    let master = replicas.await_in_sync(3);
    wait_until("both messages", || {
        replicas.brokers[master].wire().read_all("T") == ["on all three", "on two"]
    });
}

#[test]
fn a_running_cluster_changes_its_only_controller_for_another() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let old_name = replicas.name_servers[0].address.replace("127.0.0.1:", "n");
    let master = replicas.await_in_sync(2);
    let mut wire = replicas.brokers[master].wire();
    wire.await_send_ok();
    wire.send("T", "", "kept").ok();

    let name = replicas.start_new_controller(&site);
    let list = replicas.name_server_list.clone();
    let add = format!(
        "addController -i {name} -a {}",
        replicas.name_servers[1].address
    );
    site.run_admin(&list, &add)
        .assert_failed(1, "add that to its namesrvAddr");
    drop(wire);
    for broker in &mut replicas.brokers {
        broker.process.kill();
        broker.add_settings(&format!("namesrvAddr={list}"));
        broker.restart(&site, Kind::Ours);
    }
    replicas.await_in_sync(2);
    site.retry_admin(&list, &add);
    assert_eq!(
        site.admin(&list, "listControllers").matches("true").count(),
        2
    );

    site.admin(&list, &format!("removeController -i {old_name}"));
    replicas.name_servers.remove(0).process.kill();
    site.retry_admin(&list, "listControllers");
    let remove_last = format!("removeController -i {name}");
    site.run_admin(&list, &remove_last)
        .assert_failed(1, "too few controllers");

    // The new controller alone now elects.
    let old = replicas.await_in_sync(2);
    replicas.brokers[old].process.kill();
    let new = replicas.await_master_other_than(old);
    assert_eq!(
        replicas.brokers[new].wire().await_message("T", 0).bodies(),
        ["kept"]
    );
}

#[test]
fn a_stopped_replica_and_then_its_broker_name_can_be_forgotten() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let list = replicas.name_server_list.clone();
    let master = replicas.await_in_sync(2);
    let gone = replicas.brokers[1 - master].address.clone();
    let forget_replica = format!("forgetBroker -b broker-a -a {gone}");
    site.run_admin(&list, &forget_replica)
        .assert_failed(1, "is running; stop it first");

    replicas.brokers[1 - master].process.kill();
    site.retry_admin(&list, &forget_replica);
    wait_until("the replica is no longer shown", || {
        !site.admin(&list, "getSyncStateSet").contains(&gone)
    });

    let forget_name = "forgetBroker -b broker-a";
    site.run_admin(&list, forget_name)
        .assert_failed(1, "is running; stop it first");
    replicas.brokers[master].process.kill();
    site.retry_admin(&list, forget_name);
    site.run_admin(&list, forget_name)
        .assert_failed(1, "know no broker named broker-a");
}

/// Starts a name server whose controller has a full disk. The disk is mounted in a namespace of the
/// name server's own, which needs no privilege and ends with the process.
fn start_on_full_disk(site: &Site, port: u16) -> Process {
    let folder = site.path().join("small");
    fs::create_dir(&folder).unwrap();
    let script = r#"mount -t tmpfs -o size=4m small small && exec "$@""#;
    let mut command = site.command("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script, "sh"])
        .arg(binary())
        .arg("namesrv")
        .arg("bindAddress=127.0.0.1")
        .arg("enableControllerInNamesrv=true")
        .arg("controllerStorePath=small")
        .arg(format!("listenPort={port}"));
    let mut name_server = Process::spawn("name server", &mut command);
    name_server.wait_for_lines(BOOT_LINE, 1);

    let filler = name_server.path_inside(&folder.join("filler"));
    let error = fs::write(filler, vec![1; 4 << 20]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    name_server
}

#[test]
fn a_controller_that_cannot_write_says_why_and_exits() {
    const MAX_BROKERS: usize = 8;
    let site = Site::default();
    let port = site.port();
    let mut name_server = start_on_full_disk(&site, port);

    // Each new broker name adds to the controller's state, so its file soon has to grow.
    let address = format!("127.0.0.1:{port}");
    let mut brokers = Vec::new();
    wait_until("the controller to give up", || {
        let number = brokers.len();
        if number < MAX_BROKERS {
            let settings = format!("enableControllerMode=true\nbrokerName=broker-{number}");
            brokers.push(site.broker(Kind::Ours, &address, &settings));
        }
        name_server.stderr().contains("the controller has stopped")
    });
    assert_eq!(name_server.wait().code(), Some(exit_status::IO_ERROR));
    assert_contains(&name_server.stderr(), "No space left");
}

#[test]
fn an_emptied_host_with_the_only_controller_gives_way_to_the_replica_that_has_the_messages() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let emptied = replicas.await_in_sync(2);
    let intact = 1 - emptied;
    let mut wire = replicas.brokers[emptied].wire();
    wire.await_send_ok();
    wire.send("T", "", "kept").ok();
    replicas.name_servers[0].process.kill();
    for broker in &mut replicas.brokers {
        broker.process.kill();
    }
    fs::remove_dir_all(&replicas.brokers[emptied].root).unwrap();
    fs::remove_dir_all(replicas.controller_folder(&site, 0)).unwrap();

    replicas.name_servers[0].restart(&site, Kind::Ours);
    replicas.brokers[emptied].restart(&site, Kind::Ours);
    assert_eq!(replicas.await_in_sync(1), emptied);
    let alone = replicas.brokers[emptied]
        .wire()
        .send("T", "", &"x".repeat(2000));
    alone.assert_code(response::SLAVE_NOT_AVAILABLE);
    replicas.brokers[intact].restart(&site, Kind::Ours);
    assert_eq!(replicas.await_in_sync(2), intact);
    for broker in &replicas.brokers {
        assert_eq!(broker.wire().await_message("T", 0).bodies(), ["kept"]);
    }
}

#[test]
fn any_one_name_server_leads_a_command_to_the_leading_controller() {
    let site = Site::default();
    let replicas = Replicas::controllers(&site, 3);
    for name_server in &replicas.name_servers {
        site.retry_admin(&name_server.address, "listControllers");
    }
}

#[test]
fn the_manuals_checks_of_a_new_cluster_pass() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 3, 3, "");
    let list = &replicas.name_server_list;
    let first_master = replicas.await_in_sync(3);
    site.retry_admin(list, "doctor");
    let mut runbook = Runbook::open(&site, "failover.md", "Setting up a new cluster", list);
    for step in [2, 4, 5] {
        runbook.run(step);
    }
    replicas.await_master_other_than(first_master);
}
