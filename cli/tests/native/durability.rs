//! Killed processes, full disks, and the store tools.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use retrorocket_compat_tests::{Broker, Kind, Process, Site, Wire, binary, wait_until};
use serde_json::Value;

fn store_tool(site: &Site, broker: &Broker, tool: &str) -> (Option<i32>, String, String) {
    Process::run(site.retrorocket(&["store", tool, "-c"]).arg(&broker.file))
}

#[test]
fn a_kill_under_load_loses_nothing_acknowledged() {
    for flush in ["ASYNC_FLUSH", "SYNC_FLUSH"] {
        let site = Site::default();
        let mut broker = site.broker(
            Kind::Ours,
            "",
            &format!("flushDiskType={flush}\nmapedFileSizeCommitLog=65536"),
        );
        let acknowledged = Mutex::new(BTreeSet::new());
        for round in 1..=4 {
            std::thread::scope(|scope| {
                for sender in 0..3 {
                    let (mut wire, acknowledged) = (broker.wire(), &acknowledged);
                    scope.spawn(move || {
                        for body in (0..100_000).map(|number| format!("{round}-{sender}-{number}"))
                        {
                            let send = wire.frame(
                                310,
                                0,
                                &Wire::send_fields("T", &format!("KEYS={body}"), Value::Null),
                                body.as_bytes(),
                            );
                            let Ok((_, answer)) =
                                wire.stream.write_all(&send).and_then(|()| wire.read())
                            else {
                                break;
                            };
                            acknowledged
                                .lock()
                                .unwrap()
                                .insert((answer.ok().number("queueOffset"), body));
                        }
                    });
                }
                wait_until("load", || acknowledged.lock().unwrap().len() > 700 * round);
                broker.process.kill();
            });
            broker.restart(&site, Kind::Ours);
            let (mut wire, acknowledged) = (broker.wire(), acknowledged.lock().unwrap());
            assert!(
                acknowledged.is_subset(&(0..).zip(wire.read_all("T")).collect()),
                "{flush}, round {round}"
            );
            let (_, last) = acknowledged.last().unwrap();
            assert_eq!(wire.find("T", last).bodies(), [last.as_str()]);
        }
        broker.process.stop();
        assert_eq!(store_tool(&site, &broker, "check").0, Some(0));
    }
}

#[test]
fn a_full_disk_refuses_sends_serves_reads_and_recovers() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "cleanResourceInterval=100");
    broker.process.kill();
    // A mount of the broker's own, which needs no privilege and goes with the process.
    let script = r#"mount -t tmpfs -o size=8m small "$1" && exec "$2" broker -c "$3""#;
    let mut command = site.command("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script, "sh"])
        .args([&broker.root, &binary(), &broker.file]);
    broker.process = Process::spawn("broker in a mount namespace", &mut command);
    broker.process.wait_for_lines("boot success", 1);
    let ballast = format!(
        "/proc/{}/root{}/ballast",
        broker.process.id(),
        broker.root.display()
    );
    std::fs::write(&ballast, vec![1; 5 << 20]).unwrap();

    let (mut wire, body) = (broker.wire(), "x".repeat(3000));
    let refusal = (0..5000)
        .map(|_| wire.send("T", "KEYS=k", &body))
        .enumerate()
        .find(|(_, answer)| answer.code != 0);
    let (stored, refusal) = refusal.unwrap();
    refusal.assert_refused(14, &broker.root.display().to_string());
    assert_eq!(wire.read_all("T").len(), stored);

    wire.call(25, Value::Null, b"diskSpaceWarningLevelRatio=90")
        .ok();
    wire.send("T", "", "x")
        .assert_refused(14, "of 8388608 bytes free");
    std::fs::remove_file(ballast).unwrap();
    wait_until("writes to resume", || wire.send("T", "", "again").code == 0);
    assert_eq!(wire.read_all("T")[stored - 1..], [&body, "again"]);
}

#[test]
fn a_second_broker_and_a_wrong_file_size_are_refused() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("T", "", "kept").ok();
    let start =
        |word: String| Process::run(site.retrorocket(&["broker", &word, "-c"]).arg(&broker.file));
    let (status, _, stderr) = start(format!("listenPort={}", site.port()));
    assert!(
        status == Some(253) && stderr.contains("in use by another broker"),
        "{stderr}"
    );
    assert_eq!(start("brokerName=twin".into()).0, Some(255));
    broker.process.stop();
    let (status, _, stderr) = start("mapedFileSizeCommitLog=4096".into());
    assert!(
        status == Some(253)
            && stderr.contains("8388608 bytes long, but mapedFileSizeCommitLog is 4096"),
        "{stderr}"
    );
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["kept"]);
}

#[test]
fn damage_is_reported_dumped_around_and_repaired() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let [_, victim, _] =
        ["one", "two", "three"].map(|body| broker.wire().send("T", "", body).log_offset());
    broker.process.stop();
    let log = std::fs::File::options()
        .write(true)
        .open(broker.root.join("commitlog/00000000000000000000"))
        .unwrap();
    log.write_all_at(b"TWO", victim as u64 + 88).unwrap();

    let (status, stdout, _) = store_tool(&site, &broker, "check");
    assert!(
        status == Some(1) && stdout.contains(&format!("log offset {victim}")),
        "{stdout}"
    );
    let (_, dump, warning) = store_tool(&site, &broker, "dump");
    assert!(
        warning.contains(&format!("from log offset {victim} to")),
        "{warning}"
    );
    assert_eq!(
        Vec::from_iter(
            dump.lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()["body"].take())
        ),
        ["one", "three"]
    );
    assert_eq!(
        ["repair", "check"].map(|tool| store_tool(&site, &broker, tool).0),
        [Some(0); 2]
    );
    let copy = std::fs::read_dir(broker.root.join("retrorocket/dropped"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert_eq!(&std::fs::read(copy).unwrap()[88..91], b"TWO");
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["one", "three"]);
}
