//! The C++-based Python client, `ons-client` and an early Java client. Each runs a small
//! application that sends, consumes and prints `GOT BODY RETRIES`.

use std::collections::BTreeSet;
use std::process::Command;

use retrorocket_compat_tests::{Kind, Process, Site, wait_until};

const BODIES: [&str; 3] = ["sync", "oneway", "poison"];

/// Waits until each body has come this often for the first time, and nothing else has.
#[track_caller]
fn await_deliveries(application: &mut Process, bodies: &[&str], times: usize) {
    for body in bodies {
        application.wait_for_lines(&format!("GOT {body} 0"), times);
    }
    application.wait_for_lines("GOT poison 1", 1);
    let lines = application.stdout();
    let got = lines
        .iter()
        .filter_map(|line| line.strip_prefix("GOT ")?.split(' ').next());
    assert_eq!(
        BTreeSet::from_iter(got),
        BTreeSet::from_iter(bodies.iter().copied())
    );
}

fn check_sends_retries_and_a_reset(site: &Site, mut program: Command, bodies: &[&str]) {
    let (name_server, broker) = site.single(Kind::Ours, "messageDelayLevel=1s 1s 1s");
    let mut wire = broker.wire();
    // A client would find a new retry topic only at its next poll for routes.
    for topic in ["T", "%RETRY%readers"] {
        wire.create_topic(topic, 1);
        name_server.await_route(topic, &["broker-a:0"]);
    }
    let mut application = Process::spawn("application", program.arg(&name_server.address));
    await_deliveries(&mut application, bodies, 1);

    let end = Some(bodies.len() as i64);
    wait_until("the commit", || wire.own_offset("readers", "T") == end);
    site.admin(
        &name_server.address,
        "resetOffsetByTime -g readers -t T -s 1",
    );
    await_deliveries(&mut application, bodies, 2);
}

/// The package has the C++ library only for this platform.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn python_client_0_5_on_the_cpp_client() {
    let repository = retrorocket_compat_tests::repository();
    let site = Site::default();
    let mut program = site.command(repository.join("target/compat/python/bin/python"));
    program.arg(repository.join("compat-tests/python/application.py"));
    let bodies = [&BODIES[..], &["batch-1", "batch-2"]].concat();
    check_sends_retries_and_a_reset(&site, program, &bodies);
}

#[test]
fn ons_client_1_8() {
    let site = Site::default();
    let program = site.java("ons-1.8", &["Application"]);
    let bodies = [&BODIES[..], &["timed"]].concat();
    check_sends_retries_and_a_reset(&site, program, &bodies);
}

#[test]
fn java_client_3_0_10() {
    let site = Site::default();
    let program = site.java("client-3.0.10", &["Application"]);
    check_sends_retries_and_a_reset(&site, program, &BODIES);
}
