//! The scripts in `bin/`, boot lines and logs.

use std::fs;
use std::process::Command;

use retrorocket_compat_tests::{Kind, Process, Site, Wire, binary, repository};
use serde_json::Value;

/// `sh bin/SCRIPT ...` in a copy of the release layout, whose path has a blank.
fn script(site: &Site, line: &str) -> Command {
    let bin = site.path().join("rocket mq/bin");
    if !bin.exists() {
        fs::create_dir_all(&bin).unwrap();
        for entry in fs::read_dir(repository().join("bin"))
            .unwrap()
            .map(Result::unwrap)
        {
            fs::copy(entry.path(), bin.join(entry.file_name())).unwrap();
        }
        std::os::unix::fs::symlink(binary(), bin.join("retrorocket")).unwrap();
    }
    let (mut command, mut words) = (site.command("sh"), line.split(' '));
    command.arg(bin.join(words.next().unwrap())).args(words);
    command
}

#[test]
fn servers_start_log_and_stop_by_their_scripts() {
    let site = Site::default();
    let port = site.port();
    fs::write(
        site.path().join("n"),
        format!("listenPort={port}\nbindAddress=127.0.0.1\nlogFormat=json"),
    )
    .unwrap();
    let mut name_server = Process::spawn("mqnamesrv", &mut script(&site, "mqnamesrv -c n"));
    name_server.wait_for_lines("boot success", 1);
    assert_eq!(
        name_server.stdout(),
        [
            "load config properties file OK, n",
            "The Name Server boot success."
        ]
    );

    let [mut a, mut b] =
        [("mqbroker", "a"), ("mqbroker.numanode1", "b")].map(|(launcher, name)| {
            let mut broker = site.broker(Kind::Ours, "", &format!("brokerName={name}"));
            broker.process.stop();
            broker.process = Process::spawn(
                launcher,
                script(&site, &format!("{launcher} -n 127.0.0.1:{port} -c")).arg(&broker.file),
            );
            broker.process.wait_for_lines(
                &format!(
                    "The broker[{name}, {}] boot success. and name server is 127.0.0.1:{port}",
                    broker.address
                ),
                1,
            );
            broker
        });
    let listed = Process::run(
        script(&site, "mqadmin CLUSTERLIST").env("NAMESRV_ADDR", format!("127.0.0.1:{port}")),
    )
    .1;
    assert!(
        listed.contains(&a.address) && listed.contains(&b.address),
        "{listed}"
    );

    // Our script signals only the holders of pid files under this test's home.
    assert_eq!(
        Process::run(&mut script(&site, &format!("mqshutdown broker {}", a.port))).0,
        Some(0)
    );
    assert!(!a.root.join("abort").exists() && a.process.wait().success());
    b.wire().send("T", "", "still here").ok();
    for (server, status) in [("broker", 0), ("namesrv", 0), ("broker", 255)] {
        assert_eq!(
            Process::run(&mut script(&site, &format!("mqshutdown {server}"))).0,
            Some(status)
        );
    }
    assert!(b.process.wait().success() && name_server.wait().success());

    let log =
        |name: &str| fs::read_to_string(site.path().join("logs/rocketmqlogs").join(name)).unwrap();
    assert!(log("broker.log").contains("boot success"));
    assert_eq!(
        serde_json::from_str::<Value>(log("namesrv.log").lines().next().unwrap()).unwrap()["level"],
        "INFO"
    );
    let (status, _, stderr) = Process::run(&mut script(&site, "mqfiltersrv"));
    assert!(status == Some(1) && stderr.contains("filterServerNums"));
}

#[test]
fn standalone_says_where_its_data_is() {
    let site = Site::default();
    let (name_server, port) = (
        format!("127.0.0.1:{}", site.port()),
        format!("listenPort={}", site.port()),
    );
    let mut server = Process::spawn(
        "standalone",
        &mut site.retrorocket(&["standalone", "-n", &name_server, &port]),
    );
    server.wait_for_lines("The broker[", 1);
    assert!(server.stdout().contains(&format!(
        "Data is in {}/.retrorocket/store",
        site.path().display()
    )));
    assert_eq!(Wire::connect(&name_server).routed("TBW102"), ["broker-a:0"]);
    assert!(server.stop().success());
}

#[test]
fn a_fatal_cause_reaches_stderr_with_the_originals_status() {
    let site = Site::default();
    for (arguments, expected, cause) in [
        ("broker -c absent", 255, "absent"),
        ("broker -n nonsense", 253, "illegal"),
        ("broker brokerRole=SLAVE", 253, "brokerId"),
    ] {
        let (status, _, stderr) = Process::run(site.retrorocket(&[]).args(arguments.split(' ')));
        assert!(
            status == Some(expected) && stderr.contains(cause),
            "{arguments}: {stderr}"
        );
    }
}
