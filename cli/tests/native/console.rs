//! The console's actions and guards, over plain HTTP.

use std::io::Write;

use retrorocket_compat_tests::{
    DEAD_LETTER_LEVEL, Kind, Output, Process, Service, Site, assert_contains, assert_lacks,
    exit_status, http, request, response, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

const SEND_ACTION: &str = "action=send&topic=T&body=x";

fn page(console: &Service, path: &str) -> String {
    http::get(&console.address, path).body
}

/// The value that the console puts into each of its forms, and wants back.
fn form_secret(console: &Service) -> String {
    let page = page(console, "/topics");
    let (_, rest) = page.split_once(r#"name="secret" value=""#).unwrap();
    rest[..32].into()
}

fn post_action(console: &Service, headers: &[&str], form: &str) -> http::Response {
    http::post(&console.address, "/action", headers, form)
}

/// Posts an action, which must not take effect until it is posted again with a confirmation.
#[track_caller]
fn confirm_action(console: &Service, action: &str, mut is_done: impl FnMut() -> bool) {
    let secret = form_secret(console);
    let question = post_action(console, &[], &format!("secret={secret}&{action}"));
    assert_eq!(question.status, http::OK, "{}", question.body);
    assert_contains(&question.body, "Are you sure?");
    assert!(!is_done(), "{action} was done without a confirmation");

    let result = post_action(
        console,
        &[],
        &format!("secret={secret}&confirmed=yes&{action}"),
    );
    assert_contains(&result.body, "<h1>Done");
    wait_until(action, is_done);
}

#[test]
fn each_action_is_asked_about_and_then_done() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let mut wire = broker.wire();

    let create = "action=createTopic&topic=T&queues=1&cluster=DefaultCluster";
    confirm_action(&console, create, || {
        !name_server.wire().routed("T").is_empty()
    });
    let send = "action=send&topic=T&tag=A&keys=k&body=--help+%E4%BD%A0";
    confirm_action(&console, send, || wire.read_all("T") == ["--help 你"]);

    wire.commit("readers", "T", 1);
    wire.send_back(0, DEAD_LETTER_LEVEL).ok();
    name_server.await_route("%DLQ%readers", &["broker-a:0"]);
    assert_contains(&page(&console, "/dead-letters?name=readers"), "--help 你");

    let reset = "action=reset&group=readers&topic=T&time=2001-02-03T04:05";
    confirm_action(&console, reset, || wire.committed("readers", "T") == 0);
    let resend = "action=resend&group=readers";
    confirm_action(&console, resend, || wire.max_offset("%RETRY%readers") == 1);
    let delete = "action=deleteTopic&topic=T";
    confirm_action(&console, delete, || {
        wire.pull("T", 0).code == response::TOPIC_NOT_EXIST
    });
}

#[test]
fn an_action_needs_the_same_site_and_the_secret() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let secret = form_secret(&console);
    let form = format!("secret={secret}&{SEND_ACTION}");
    assert_eq!(post_action(&console, &[], &form).status, http::OK);

    let cross_site = post_action(&console, &["Sec-Fetch-Site: cross-site"], &form);
    assert_eq!(cross_site.status, http::FORBIDDEN);
    let wrong_secret = post_action(&console, &[], &format!("secret=0{secret}&{SEND_ACTION}"));
    assert_eq!(wrong_secret.status, http::FORBIDDEN);
}

#[test]
fn without_a_token_only_local_host_names_are_served() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let status_with = |header| http::get_with(&console.address, "/", &[header]).status;
    assert_eq!(status_with("Host: 127.0.0.1.example"), http::FORBIDDEN);
    assert_eq!(status_with("Host: localhost:1"), http::OK);
}

#[test]
fn a_message_id_must_name_a_registered_broker() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let unused_port = site.port();
    let path = format!("/message?id=7F000001{unused_port:08X}0000000000000000");
    assert_contains(&page(&console, &path), "not a registered broker");
}

#[test]
fn a_read_only_console_neither_offers_nor_takes_actions() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let writable = site.start_console(&name_server.address, &[]);
    let read_only = site.start_console(&name_server.address, &["--read-only"]);
    assert_contains(&page(&writable, "/topics"), "/action");
    assert_contains(&page(&read_only, "/topics"), "BenchmarkTest");
    assert_lacks(&page(&read_only, "/topics"), "/action");

    let form = format!("secret={}&{SEND_ACTION}", form_secret(&writable));
    assert_contains(&post_action(&read_only, &[], &form).body, "read-only");
}

#[test]
fn listening_beyond_loopback_needs_a_token() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let mut command = site.retrorocket(&["console", "-n", &name_server.address]);
    let output = Output::of(command.args(["--listen", "0.0.0.0:0"]));
    output.assert_failed(exit_status::FAILURE, "RETROROCKET_CONSOLE_TOKEN");
}

#[test]
fn with_a_token_every_request_needs_it_as_the_password() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let address = site.address();
    let mut command = site.retrorocket(&["console", "-n", &name_server.address]);
    command.args(["--listen", &address]);
    command.env("RETROROCKET_CONSOLE_TOKEN", "a long password");
    let mut console = Process::spawn("console", &mut command);
    console.wait_for_lines("console is at", 1);

    // In Base64, these logins are `x:wrong` and `x:a long password`.
    let wrong_login = "Authorization: Basic eDp3cm9uZw==";
    let right_login = "Authorization: Basic eDphIGxvbmcgcGFzc3dvcmQ=";
    let status_with =
        |header| http::get_with(&address, "/", &[header, "Host: console.example"]).status;
    assert_eq!(status_with("Accept: */*"), http::UNAUTHORIZED);
    assert_eq!(status_with(wrong_login), http::UNAUTHORIZED);
    assert_eq!(status_with(right_login), http::OK);
}

#[test]
fn topics_are_searched_and_paged() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    for number in 100..160 {
        wire.create_topic(&format!("Many{number}"), 1);
    }
    name_server.await_route("Many159", &["broker-a:0"]);
    let console = site.start_console(&name_server.address, &[]);

    let topics_on = |path| page(&console, path).matches("name=Many").count();
    assert_eq!(topics_on("/topics?search=many"), 50);
    assert_eq!(topics_on("/topics?search=many&page=2"), 10);
    assert_eq!(topics_on("/topics?search=y15"), 10);
}

/// The path to which the page's link named "Later" leads.
fn later_link(page: &str) -> Option<String> {
    let (before, _) = page.split_once("\">Later<")?;
    let (_, path) = before.rsplit_once('"').unwrap();
    Some(path.replace("&amp;", "&"))
}

#[test]
fn messages_are_paged() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    // The sends go in one write, so that many of the messages have the same store time.
    let mut sends = Vec::new();
    for _ in 0..120 {
        sends.extend(wire.send_frame("T", "", b"x"));
    }
    wire.stream.write_all(&sends).unwrap();
    assert_eq!(wire.max_offset("T"), 120);

    let mut page_sizes = Vec::new();
    let mut next = Some("/messages?topic=T&time=0".to_owned());
    while let Some(path) = next {
        let page = page(&console, &path);
        page_sizes.push(page.matches("/message?id=").count());
        next = later_link(&page);
    }
    assert_eq!(page_sizes, [50, 50, 20]);
}

#[test]
fn a_dead_broker_blanks_no_page() {
    let site = Site::default();
    let (name_server, healthy) = site.single(Kind::Ours, "");
    let mut frozen = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    let console = site.start_console(&name_server.address, &[]);

    // The test registers the frozen broker as a Java broker would, so that it gets a long lease.
    let mut registration = name_server.wire();
    frozen.process.signal(Signal::STOP);
    let fields = json!({
        "clusterName": "c",
        "brokerName": "broker-b",
        "brokerId": 0,
        "brokerAddr": frozen.address,
    });
    registration
        .call(request::REGISTER_BROKER, fields, b"")
        .ok();

    let overview = http::get(&console.address, "/");
    assert_eq!(overview.status, http::OK);
    assert_contains(&overview.body, "unreachable");
    assert_contains(&overview.body, "1 of 2");
    assert_contains(&overview.body, &healthy.address);

    // A registration ends with its connection.
    frozen.process.kill();
    drop(registration);
    wait_until("the broker to be shown as gone", || {
        page(&console, "/").contains("no longer registered")
    });
}
