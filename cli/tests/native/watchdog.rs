//! Having a frozen server killed, so that its clients move on and it is restarted.

use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;

use retrorocket_compat_tests::{Kind, Output, PATIENCE, Process, Site, exit_status};
use rustix::process::Signal;

#[test]
fn a_server_keeps_telling_systemd_that_it_runs() {
    let site = Site::default();
    let path = site.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();

    // systemd names the process that is to report, which the shell becomes.
    let mut command = site.command("sh");
    command
        .args(["-c", r#"WATCHDOG_PID=$$ exec "$@""#, "sh"])
        .arg(retrorocket_compat_tests::binary())
        .args(["namesrv", "bindAddress=127.0.0.1"])
        .arg(format!("listenPort={}", site.port()))
        .env("NOTIFY_SOCKET", &path)
        .env("WATCHDOG_USEC", "1000000");
    let _server = Process::spawn("name server", &mut command);

    for _ in 0..3 {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(message[..length].trim_ascii(), b"WATCHDOG=1");
    }
}

#[test]
fn the_health_check_kills_a_frozen_server_only_when_asked_to() {
    let site = Site::default();
    let mut server = site.name_server(Kind::Ours);
    Output::of(&mut site.retrorocket(&["health", "--kill-after", "60"])).ok();

    server.process.signal(Signal::STOP);
    Output::of(&mut site.retrorocket(&["health"])).assert_failed(exit_status::FAILURE, "no answer");
    Output::of(&mut site.retrorocket(&["health", "--kill-after", "1"]))
        .assert_failed(exit_status::FAILURE, "SIGKILL");
    assert_eq!(server.process.wait().signal(), Some(Signal::KILL.as_raw()));
}
