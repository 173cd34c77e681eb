//! Servers under a low limit on open files.

use std::net::TcpStream;

use retrorocket_compat_tests::{FIRST_FILE, Kind, Site, wait_until};
use rustix::process::{Pid, Resource, getrlimit, prlimit};

#[test]
fn idle_connections_leave_the_store_its_descriptors() {
    let site = Site::default();
    let settings = "flushDiskType=SYNC_FLUSH\nmapedFileSizeCommitLog=4096";
    let mut broker = site.broker(Kind::Ours, "", settings);
    broker.restart_through(&site, &["prlimit", "--nofile=512"]);
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    let mut idle_connections = Vec::new();
    for _ in 0..600 {
        idle_connections.push(TcpStream::connect(&broker.address).unwrap());
    }
    broker.process.wait_for_log("raise `ulimit -n`");
    // Each of these sends starts a new log file.
    for _ in 0..5 {
        wire.send("T", "", &"x".repeat(3000)).ok();
    }
    assert!(broker.process.stop().success());
}

#[test]
fn a_sync_that_found_no_descriptor_is_tried_again() {
    let site = Site::default();
    let settings = "cleanResourceInterval=100\nflushIntervalConsumeQueue=50";
    let mut broker = site.broker(Kind::Ours, "", settings);
    let mut wire = broker.wire();
    wire.send("T", "", "before").ok();
    let queue_file = broker.root.join("consumequeue/T/0").join(FIRST_FILE);
    wait_until("the queue's file", || queue_file.exists());

    // Stdin, stdout and stderr use up a limit of three, so the broker can open nothing.
    let pid = Pid::from_raw(broker.process.id() as i32);
    let mut low_limit = getrlimit(Resource::Nofile);
    low_limit.current = Some(3);
    let usual_limit = prlimit(pid, Resource::Nofile, low_limit).unwrap();
    wire.send("T", "", "during").ok();
    broker.process.wait_for_log("Too many open files");
    prlimit(pid, Resource::Nofile, usual_limit).unwrap();

    wait_until("a send", || wire.send("T", "", "after").is_ok());
    assert!(broker.process.stop().success());
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["before", "during", "after"]);
}
