//! Servers under a low limit on open files.

use std::net::TcpStream;

use retrorocket_compat_tests::{Kind, Process, Site, binary, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

#[test]
fn idle_connections_leave_the_store_its_descriptors() {
    let site = Site::default();
    let mut broker = site.broker(
        Kind::Ours,
        "",
        "flushDiskType=SYNC_FLUSH\nmapedFileSizeCommitLog=4096",
    );
    broker.process.stop();
    let mut command = site.command("sh");
    command
        .args(["-c", r#"ulimit -n 512 && exec "$1" broker -c "$2""#, "sh"])
        .arg(binary())
        .arg(&broker.file);
    broker.process = Process::spawn("broker", &mut command);
    broker.process.wait_for_lines("boot success", 1);

    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    let _idle: Vec<TcpStream> = (0..600)
        .map(|_| TcpStream::connect(&broker.address).unwrap())
        .collect();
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
    let mut broker = site.broker(
        Kind::Ours,
        "",
        "cleanResourceInterval=100\nflushIntervalConsumeQueue=50",
    );
    let mut wire = broker.wire();
    wire.send("T", "", "before").ok();
    let queue_file = broker.root.join("consumequeue/T/0/00000000000000000000");
    wait_until("the queue's file", || queue_file.exists());

    let pid = Pid::from_raw(broker.process.id() as i32);
    let usual = rustix::process::getrlimit(Resource::Nofile);
    let usual = prlimit(
        pid,
        Resource::Nofile,
        Rlimit {
            current: Some(3),
            ..usual
        },
    )
    .unwrap();
    wire.send("T", "", "during").ok();
    broker.process.wait_for_log("Too many open files");
    prlimit(pid, Resource::Nofile, usual).unwrap();

    wait_until("a send", || wire.send("T", "", "after").code == 0);
    assert!(broker.process.stop().success());
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["before", "during", "after"]);
}
