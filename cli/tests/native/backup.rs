//! Backups of running brokers, and restores from them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::{
    Broker, FIRST_FILE, Kind, Load, RECORD_BODY_START, Replicas, Runbook, Site, assert_contains,
    wait_until,
};
use serde_json::Value;

const SMALL_FILES: &str = "mapedFileSizeCommitLog=4096";

fn back_up(site: &Site, broker: &Broker) -> PathBuf {
    let output = site
        .run_store_tool(broker, "backup --to backups --json")
        .ok();
    let result: Value = serde_json::from_str(&output.stdout).unwrap();
    site.path().join(result["backup"].as_str().unwrap())
}

fn remove_store(broker: &mut Broker) {
    broker.process.kill();
    fs::remove_dir_all(&broker.root).unwrap();
}

fn restore(site: &Site, broker: &mut Broker) {
    remove_store(broker);
    site.run_store_tool(broker, "restore --from backups").ok();
    broker.restart(site, Kind::Ours);
}

fn fill_files(broker: &Broker, topic: &str) {
    let mut wire = broker.wire();
    for _ in 0..10 {
        wire.send(topic, "", &"x".repeat(1000)).ok();
    }
}

fn spoil_first_record(store: &Path) {
    let path = store.join("commitlog").join(FIRST_FILE);
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(b"!", RECORD_BODY_START as u64).unwrap();
}

#[test]
fn a_restore_has_keys_deletions_quotas_and_open_transactions() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, SMALL_FILES);
    let mut wire = broker.wire();
    fill_files(&broker, "Deleted");
    wire.delete_topic("Deleted");
    wire.send("Deleted", "", "second life").ok();
    wire.send("T", "KEYS=order-1", "keyed").ok();
    let open = wire.prepare("T", "undecided").log_offset();
    let decided = wire.prepare("T", "committed").log_offset();
    wire.commit_transaction(decided).ok();
    site.retry_admin(&name_server.address, "updateTopicQuota -t T --messages 70");
    back_up(&site, &broker);
    wire.send("T", "", "after the backup").ok();

    restore(&site, &mut broker);
    let mut wire = broker.wire();
    assert_eq!(wire.read_all("Deleted"), ["second life"]);
    assert_eq!(wire.find("T", "order-1").bodies(), ["keyed"]);
    assert_eq!(wire.status("openTransactions"), Some(1));
    wire.commit_transaction(open).ok();
    assert_eq!(wire.read_all("T"), ["keyed", "committed", "undecided"]);
    assert_contains(&site.admin(&name_server.address, "listTopicQuotas"), " 70 ");
}

#[test]
fn a_later_backup_shares_full_files_and_outlives_the_earlier_one() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", SMALL_FILES);
    fill_files(&broker, "T");
    let earlier = back_up(&site, &broker);
    fill_files(&broker, "T");
    let later = back_up(&site, &broker);
    let inode = |backup: &Path| {
        backup
            .join("commitlog")
            .join(FIRST_FILE)
            .metadata()
            .unwrap()
            .ino()
    };
    assert_eq!(inode(&earlier), inode(&later));

    fs::remove_dir_all(earlier).unwrap();
    restore(&site, &mut broker);
    assert_eq!(broker.wire().read_all("T").len(), 20);
}

#[test]
fn a_damaged_backup_never_serves_and_another_can_be_restored_over_it() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("T", "", "first").ok();
    let sound = back_up(&site, &broker);
    broker.wire().send("T", "", "second").ok();
    spoil_first_record(&back_up(&site, &broker));
    remove_store(&mut broker);

    let failed = site.run_store_tool(&broker, "restore --from backups");
    failed.assert_failed(FAILURE, "not as it was backed up");
    broker.restart_without_waiting(&site, Kind::Ours);
    assert!(!broker.process.wait().success());
    assert_contains(&broker.process.stderr(), "has not finished");

    site.run_store_tool(&broker, &format!("restore --from {}", sound.display()))
        .ok();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["first"]);
}

#[test]
fn damage_in_one_backup_is_not_passed_on_to_the_next() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", SMALL_FILES);
    fill_files(&broker, "T");
    spoil_first_record(&back_up(&site, &broker));
    back_up(&site, &broker);
    restore(&site, &mut broker);
    assert_eq!(broker.wire().read_all("T").len(), 10);
}

#[test]
fn a_second_restore_keeps_a_log_that_was_put_back_after_the_first_failed() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("T", "", "first").ok();
    spoil_first_record(&back_up(&site, &broker));
    let log = broker.root.join("commitlog");
    let moved = site.path().join("moved");
    broker.process.kill();
    fs::rename(&log, &moved).unwrap();
    fs::remove_dir_all(&broker.root).unwrap();
    let restore = || site.run_store_tool(&broker, "restore --from backups");
    restore().assert_failed(FAILURE, "not as it was backed up");

    fs::rename(moved.join(FIRST_FILE), log.join(FIRST_FILE)).unwrap();
    restore().assert_failed(FAILURE, "overwrites nothing");
    assert!(log.join(FIRST_FILE).exists());
}

#[test]
fn a_store_that_is_behind_does_not_become_the_newest_backup() {
    let site = Site::default();
    let ahead = site.broker(Kind::Ours, "", "");
    let behind = site.broker(Kind::Ours, "", "");
    ahead.wire().send("T", "", "first").ok();
    back_up(&site, &ahead);
    let refused = site.run_store_tool(&behind, "backup --to backups");
    refused.assert_failed(FAILURE, "has later messages than this store");
}

#[test]
fn a_damaged_log_makes_no_backup() {
    for settings in ["", SMALL_FILES] {
        let site = Site::default();
        let mut broker = site.broker(Kind::Ours, "", settings);
        fill_files(&broker, "T");
        broker.process.stop();
        spoil_first_record(&broker.root);
        let backup = site.run_store_tool(&broker, "backup --to backups");
        backup.assert_failed(FAILURE, "no sound record at");
        remove_store(&mut broker);
        let restore = site.run_store_tool(&broker, "restore --from backups");
        restore.assert_failed(FAILURE, "no complete backup");
    }
}

#[test]
fn a_restore_overwrites_no_store_and_fills_no_other_broker() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    back_up(&site, &broker);
    broker.process.stop();
    let over_a_store = site.run_store_tool(&broker, "restore --from backups");
    over_a_store.assert_failed(FAILURE, "overwrites nothing");

    remove_store(&mut broker);
    broker.add_settings("brokerName=broker-b");
    let as_another = site.run_store_tool(&broker, "restore --from backups");
    as_another.assert_failed(FAILURE, "the backup is of broker-a");
}

#[test]
fn backups_succeed_while_retention_deletes_the_first_files() {
    let site = Site::default();
    let forced =
        "cleanFileForciblyEnable=true\ndiskSpaceCleanForciblyRatio=1\ncleanResourceInterval=20";
    let mut broker = site.broker(Kind::Ours, "", &format!("{SMALL_FILES}\n{forced}"));
    let load = Load::start(&broker, "T");
    wait_until("retention", || {
        broker.wire().status("commitLogMinOffset") > Some(0)
    });
    for _ in 0..20 {
        back_up(&site, &broker);
    }
    drop(load);
    broker.add_settings("cleanFileForciblyEnable=false");
    restore(&site, &mut broker);
    broker.wire().send("T", "", "after the restore").ok();
}

fn check_restore_of_failover_cluster(are_controllers_lost: bool) {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 3, 3, "mapedFileSizeCommitLog=65536");
    let list = replicas.name_server_list.clone();
    let master = replicas.await_in_sync(3);
    let load = Load::start(&replicas.brokers[master], "T");
    let confirmed = load.await_confirmed(500);
    back_up(&site, &replicas.brokers[(master + 1) % 3]);
    load.await_confirmed(confirmed + 100);
    drop(load);
    replicas.brokers.iter_mut().for_each(remove_store);

    let mut runbook = Runbook::open(&site, "backup.md", "Restoring a failover cluster", &list);
    runbook.replace("/backups/broker-a", "backups");
    wait_until("the controllers to miss the replicas", || {
        !site.run_admin(&list, "getSyncStateSet").is_ok()
    });
    runbook.run(2);
    if are_controllers_lost {
        for index in 0..3 {
            replicas.name_servers[index].process.kill();
            fs::remove_dir_all(replicas.controller_folder(&site, index)).unwrap();
        }
        for name_server in &mut replicas.name_servers {
            name_server.restart(&site, Kind::Ours);
        }
    }
    for broker in &replicas.brokers {
        runbook.use_broker_file(&broker.file);
        runbook.run(3);
    }
    for broker in &mut replicas.brokers {
        broker.restart(&site, Kind::Ours);
    }
    let master = replicas.await_in_sync(3);
    runbook.run(4);

    let mut wire = replicas.brokers[master].wire();
    let bodies = wire.read_all("T");
    assert_eq!(bodies[..confirmed], Load::bodies(confirmed));
    wire.send("T", "", "after the restore").ok();
}

#[test]
fn a_failover_cluster_is_restored_from_one_followers_backup() {
    check_restore_of_failover_cluster(false);
}

#[test]
fn a_failover_cluster_is_restored_with_empty_controllers() {
    check_restore_of_failover_cluster(true);
}
