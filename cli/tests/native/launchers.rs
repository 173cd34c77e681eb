//! The scripts in `bin/`, boot lines and logs.

use std::fs;
use std::path::Path;
use std::process::Command;

use retrorocket_compat_tests::exit_status::{CANNOT_LOAD, CANNOT_START, FAILURE, NOT_RUNNING};
use retrorocket_compat_tests::{
    BOOT_LINE, Broker, Kind, Output, Process, Site, Wire, assert_contains, binary, repository,
};
use serde_json::Value;

/// Lays out `bin/` as a release has it.
fn install_scripts(bin: &Path) {
    fs::create_dir_all(bin).unwrap();
    for entry in fs::read_dir(repository().join("bin")).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), bin.join(entry.file_name())).unwrap();
    }
    std::os::unix::fs::symlink(binary(), bin.join("retrorocket")).unwrap();
}

/// The command `sh bin/SCRIPT ARGUMENTS`, in an installation whose path has a blank.
fn script(site: &Site, line: &str) -> Command {
    let bin = site.path().join("rocket mq/bin");
    if !bin.exists() {
        install_scripts(&bin);
    }
    let mut words = line.split(' ');
    let mut command = site.command("sh");
    command.arg(bin.join(words.next().unwrap())).args(words);
    command
}

fn run_script(site: &Site, line: &str) -> Output {
    Output::of(&mut script(site, line))
}

/// Starts a broker by one of the scripts, and waits for the original's boot line.
fn launch_broker(site: &Site, launcher: &str, name: &str, name_server: &str) -> Broker {
    let mut broker = site.broker(Kind::Ours, "", &format!("brokerName={name}"));
    broker.process.stop();
    let mut command = script(site, &format!("{launcher} -n {name_server} -c"));
    broker.process = Process::spawn(launcher, command.arg(&broker.file));
    let boot_line = format!(
        "The broker[{name}, {}] boot success. and name server is {name_server}",
        broker.address
    );
    broker.process.wait_for_lines(&boot_line, 1);
    broker
}

fn read_log(site: &Site, name: &str) -> String {
    fs::read_to_string(site.path().join("logs/rocketmqlogs").join(name)).unwrap()
}

#[test]
fn servers_start_log_and_stop_by_their_scripts() {
    let site = Site::default();
    let port = site.port();
    let address = format!("127.0.0.1:{port}");
    let settings = format!("listenPort={port}\nbindAddress=127.0.0.1\nlogFormat=json");
    fs::write(site.path().join("n"), settings).unwrap();
    let mut name_server = Process::spawn("mqnamesrv", &mut script(&site, "mqnamesrv -c n"));
    name_server.wait_for_lines(BOOT_LINE, 1);
    assert_eq!(
        name_server.stdout(),
        [
            "load config properties file OK, n",
            "The Name Server boot success."
        ]
    );

    let mut first = launch_broker(&site, "mqbroker", "a", &address);
    let mut second = launch_broker(&site, "mqbroker.numanode1", "b", &address);
    let listed = Output::of(script(&site, "mqadmin CLUSTERLIST").env("NAMESRV_ADDR", &address));
    assert_contains(&listed.stdout, &first.address);
    assert_contains(&listed.stdout, &second.address);

    // Our `mqshutdown` signals only the holders of the pid files under this test's home.
    let abort_file = first.root.join("abort");
    assert!(abort_file.exists());
    run_script(&site, &format!("mqshutdown broker {}", first.port)).ok();
    assert!(!abort_file.exists());
    assert!(first.process.wait().success());
    second.wire().send("T", "", "still here").ok();

    run_script(&site, "mqshutdown broker").ok();
    run_script(&site, "mqshutdown namesrv").ok();
    run_script(&site, "mqshutdown broker").assert_status(NOT_RUNNING);
    assert!(second.process.wait().success());
    assert!(name_server.wait().success());

    assert_contains(&read_log(&site, "broker.log"), BOOT_LINE);
    let json_log = read_log(&site, "namesrv.log");
    let first_entry: Value = serde_json::from_str(json_log.lines().next().unwrap()).unwrap();
    assert_eq!(first_entry["level"], "INFO");
}

#[test]
fn the_filter_servers_script_names_the_setting_that_replaces_it() {
    let site = Site::default();
    run_script(&site, "mqfiltersrv").assert_failed(FAILURE, "filterServerNums");
}

#[test]
fn standalone_says_where_its_data_is() {
    let site = Site::default();
    let name_server = site.address();
    let broker_port = format!("listenPort={}", site.port());
    let mut command = site.retrorocket(&["standalone", "-n", &name_server, &broker_port]);
    let mut server = Process::spawn("standalone", &mut command);
    server.wait_for_lines("The broker[", 1);

    let expected_line = format!("Data is in {}/.retrorocket/store", site.path().display());
    assert!(server.stdout().contains(&expected_line));
    assert_eq!(Wire::connect(&name_server).routed("TBW102"), ["broker-a:0"]);
    assert!(server.stop().success());
}

#[test]
fn a_fatal_cause_reaches_stderr_with_the_originals_status() {
    let site = Site::default();
    let run = |arguments: &[&str]| Output::of(&mut site.retrorocket(arguments));
    run(&["broker", "-c", "absent"]).assert_failed(CANNOT_START, "absent");
    run(&["broker", "-n", "nonsense"]).assert_failed(CANNOT_LOAD, "illegal");
    run(&["broker", "brokerRole=SLAVE"]).assert_failed(CANNOT_LOAD, "brokerId");
}
