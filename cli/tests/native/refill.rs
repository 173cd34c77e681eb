//! Replicas under failover whose stores were restored, moved, cloned, repaired or set differently.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use retrorocket_compat_tests::response::{MESSAGE_ILLEGAL, SERVICE_NOT_AVAILABLE, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    FIRST_FILE, Kind, Output, RECORD_BODY_START, Replicas, Site, assert_lacks, wait_until,
};

fn copy_folder(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    Output::of(Command::new("cp").arg("-a").arg(from).arg(to)).ok();
}

fn send(replicas: &Replicas, count: usize, body: &str) {
    let mut wire = replicas.brokers[replicas.await_in_sync(count)].wire();
    wire.await_send_ok();
    wire.send("T", "", body).ok();
}

/// The follower stops first, so that nobody is elected on the way.
fn stop_both(replicas: &mut Replicas) {
    let master = replicas.await_in_sync(2);
    replicas.brokers[1 - master].process.stop();
    replicas.await_in_sync(1);
    replicas.brokers[master].process.stop();
}

fn hand_over(site: &Site, replicas: &Replicas, to: usize) {
    let command = format!(
        "electMaster -b broker-a -a {}",
        replicas.brokers[to].address
    );
    site.retry_admin(&replicas.name_server_list, &command);
    assert_ne!(
        replicas.brokers[to].wire().send("Probe", "", "x").code,
        SERVICE_NOT_AVAILABLE
    );
    wait_until("the handover", || replicas.await_in_sync(2) == to);
}

fn doctor(site: &Site, replicas: &Replicas) -> String {
    site.run_admin(&replicas.name_server_list, "doctor").stdout
}

#[test]
fn moved_stores_go_on_by_themselves_but_old_backups_need_a_decision() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    send(&replicas, 2, "in the backup");
    stop_both(&mut replicas);
    let restore_both = |replicas: &mut Replicas| {
        for broker in &mut replicas.brokers {
            copy_folder(&broker.root.with_extension("backup"), &broker.root);
            broker.restart(&site, Kind::Ours);
        }
    };
    for broker in &replicas.brokers {
        fs::rename(&broker.root, broker.root.with_extension("backup")).unwrap();
    }
    restore_both(&mut replicas);
    send(&replicas, 2, "after the backup");
    stop_both(&mut replicas);

    restore_both(&mut replicas);
    let force = format!(
        "electMaster -b broker-a -a {} --force",
        replicas.brokers[0].address
    );
    wait_until("the cause and the command", || {
        let findings = doctor(&site, &replicas);
        findings.contains("restored from a backup") && findings.contains(&force)
    });
    site.retry_admin(&replicas.name_server_list, &force);
    let mut wire = replicas.brokers[replicas.await_in_sync(2)].wire();
    assert_eq!(wire.await_message("T", 0).bodies(), ["in the backup"]);
}

#[test]
fn a_clone_becomes_a_replica_of_its_own() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let master = replicas.await_in_sync(2);
    let clone = 1 - master;
    send(&replicas, 2, "first");
    replicas.brokers[clone].process.kill();
    replicas.await_in_sync(1);
    let epoch = replicas.brokers[master].wire().status("failoverEpoch");

    // The master is frozen so that none of its files changes under the copy.
    replicas.brokers[master]
        .process
        .signal(rustix::process::Signal::STOP);
    copy_folder(
        &replicas.brokers[master].root,
        &replicas.brokers[clone].root,
    );
    replicas.brokers[master]
        .process
        .signal(rustix::process::Signal::CONT);
    replicas.brokers[clone].restart(&site, Kind::Ours);
    replicas.brokers[clone]
        .process
        .wait_for_log("takes a new id");
    assert_eq!(replicas.await_in_sync(2), master);
    assert_eq!(
        replicas.brokers[master].wire().status("failoverEpoch"),
        epoch
    );
}

#[test]
fn a_repaired_follower_gets_the_dropped_message_back() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let bodies = ["before", "damaged", "after"];
    for body in bodies {
        send(&replicas, 2, body);
    }
    let index = 1 - replicas.await_in_sync(2);
    let follower = &mut replicas.brokers[index];
    follower.process.stop();
    let path = follower.root.join("commitlog/00000000000000000000");
    let mut log = fs::read(&path).unwrap();
    let at = log
        .windows(7)
        .position(|bytes| bytes == b"damaged")
        .unwrap();
    log[at] ^= 1;
    fs::write(path, log).unwrap();
    Output::of(
        site.retrorocket(&["store", "repair", "-c"])
            .arg(&follower.file),
    )
    .ok();

    follower.restart(&site, Kind::Ours);
    follower.process.wait_for_log("refilling from the master");
    hand_over(&site, &replicas, index);
    wait_until("all three messages", || {
        replicas.brokers[index].wire().read_all("T") == bodies
    });
}

#[test]
fn a_damaged_master_hands_over_and_is_a_sound_master_again_later() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    send(&replicas, 2, "before");
    let first = replicas.await_in_sync(2);
    let mut wire = replicas.brokers[first].wire();
    let damaged = wire.send("T", "", "damaged").ok().log_offset();
    wire.send("T", "", "after").ok();
    let path = replicas.brokers[first]
        .root
        .join("commitlog")
        .join(FIRST_FILE);
    let log = fs::File::options().write(true).open(path).unwrap();
    log.write_all_at(b"D", damaged as u64 + RECORD_BODY_START as u64)
        .unwrap();

    wire.pull("T", 1).assert_refused(SYSTEM_ERROR, "is damaged");
    let second = replicas.await_master_other_than(first);
    replicas.brokers[first]
        .process
        .wait_for_log("refilling from the master");
    hand_over(&site, &replicas, first);

    // The set changes only if the controller hears this master's proposals.
    replicas.brokers[second].process.kill();
    assert_eq!(replicas.await_in_sync(1), first);
    assert_eq!(
        replicas.brokers[first].wire().read_all("T"),
        ["before", "damaged", "after"]
    );
    let examined = site.run_admin(&replicas.name_server_list, "doctor");
    assert_lacks(&examined.stdout, "damaged");
}

#[test]
fn a_shared_setting_holds_whichever_replica_is_told_and_a_file_that_differs_is_named() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let follower = 1 - replicas.await_in_sync(2);
    send(&replicas, 2, "first");
    replicas.brokers[follower]
        .wire()
        .update_settings("maxMessageSize=1000")
        .ok();
    replicas.brokers[follower].process.stop();
    replicas.brokers[follower].add_settings("maxMessageSize=5000\nfileReservedTime=1");
    replicas.brokers[follower].restart(&site, Kind::Ours);
    replicas.brokers[follower]
        .process
        .wait_for_log("file disagrees with a setting");
    wait_until("a finding", || {
        doctor(&site, &replicas).contains("fileReservedTime is 1 here")
    });

    for master in [follower, 1 - follower] {
        hand_over(&site, &replicas, master);
        let mut wire = replicas.brokers[master].wire();
        wire.send("T", "", &"x".repeat(2000))
            .assert_code(MESSAGE_ILLEGAL);
    }
}

#[test]
fn a_replica_whose_log_alone_is_from_a_backup_catches_up() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "cleanResourceInterval=100");
    send(&replicas, 2, "old");
    let follower = 1 - replicas.await_in_sync(2);
    let log = replicas.brokers[follower].root.join("commitlog");
    let backup = site.path().join("backup");
    copy_folder(&log, &backup);
    send(&replicas, 2, "new");
    replicas.brokers[follower].process.stop();
    replicas.await_in_sync(1);
    copy_folder(&backup, &log);

    replicas.brokers[follower].restart(&site, Kind::Ours);
    hand_over(&site, &replicas, follower);
    assert_eq!(
        replicas.brokers[follower].wire().read_all("T"),
        ["old", "new"]
    );
}
