//! The console's actions and guards, over plain HTTP.

use std::io::Write;

use retrorocket_compat_tests::{
    DEAD_LETTER_LEVEL, Kind, Output, Process, Service, Site, assert_contains, assert_lacks,
    exit_status, http, request, response, wait_for, wait_until,
};
use retrorocket_message::UnixMillis;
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

/// Asks for a change, and returns the form that confirms it.
#[track_caller]
fn ask(console: &Service, action: &str) -> String {
    let secret = form_secret(console);
    let question = post_action(console, &[], &format!("secret={secret}&{action}"));
    assert_eq!(question.status, http::OK, "{}", question.body);
    let (_, rest) = question
        .body
        .split_once(r#"name="ticket" value=""#)
        .unwrap();
    format!("secret={secret}&ticket={}", &rest[..32])
}

/// Returns the page of the result.
fn confirm(console: &Service, form: &str) -> String {
    assert_eq!(
        http::post(&console.address, "/confirm", &[], form).status,
        http::SEE_OTHER
    );
    let (_, ticket) = form.split_once('&').unwrap();
    wait_for("the result", || {
        Some(page(console, &format!("/result?{ticket}"))).filter(|page| !page.contains("Working"))
    })
}

#[test]
fn a_confirmation_works_once_however_often_it_comes() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let mut wire = broker.wire();
    let sent = wire.send("T", "", "poison").ok();
    for _ in 0..200 {
        wire.send_back(sent.log_offset(), DEAD_LETTER_LEVEL).ok();
    }
    name_server.await_route("%DLQ%readers", &["broker-a:0"]);

    let [form, other_tab] = [(); 2].map(|()| ask(&console, "action=resend&group=readers"));
    assert_eq!(wire.max_offset("%RETRY%readers"), 0);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_contains(&confirm(&console, &form), "Resent: 200 dead letters"));
        }
    });
    assert_contains(&confirm(&console, &other_tab), "no dead letter is waiting");
    assert_eq!(wire.max_offset("%RETRY%readers"), 200);
}

#[test]
fn a_change_stops_if_the_cluster_has_changed_since_its_question() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut other = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    let console = site.start_console(&name_server.address, &[]);
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);

    let send = ask(&console, SEND_ACTION);
    site.admin(&name_server.address, "deleteTopic -c DefaultCluster -t T");
    assert_contains(&confirm(&console, &send), "nothing was done");
    assert_eq!(broker.wire().pull("T", 0).code, response::TOPIC_NOT_EXIST);

    let create = ask(
        &console,
        "action=createTopic&topic=T&queues=1&cluster=DefaultCluster",
    );
    other.process.stop();
    assert_contains(&confirm(&console, &create), "it would not reach broker-b");
    assert_eq!(broker.wire().pull("T", 0).code, response::TOPIC_NOT_EXIST);
}

#[test]
fn a_script_for_the_first_release_confirms_in_the_same_post() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    let form = format!(
        "secret={}&confirmed=yes&{SEND_ACTION}",
        form_secret(&console)
    );
    assert_contains(&post_action(&console, &[], &form).body, "<h1>Done");
    assert_eq!(broker.wire().read_all("T"), ["x"]);
}

#[test]
fn a_skip_of_an_online_group_is_done_only_once_its_members_have_committed() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    wire.send("T", "", "x").ok();
    let sent_by = UnixMillis::now();
    wire.join("client", "readers", "T", "*").ok();
    wire.commit("readers", "T", 0);
    name_server.await_route("T", &["broker-a:0"]);
    wait_until("a later millisecond", || UnixMillis::now() > sent_by);

    let skip = ask(&console, "action=reset&group=readers&topic=T");
    http::post(&console.address, "/confirm", &[], &skip);
    let (_, ticket) = skip.split_once('&').unwrap();
    assert_contains(&page(&console, &format!("/result?{ticket}")), "Working");
    wire.commit("readers", "T", 1);
    assert_contains(&confirm(&console, &skip), "is now 0.");
}

#[test]
fn a_reset_asks_again_if_the_group_has_moved() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let mut wire = broker.wire();
    wire.send("T", "", "x").ok();
    wire.commit("readers", "T", 0);
    name_server.await_route("T", &["broker-a:0"]);
    let reset = ask(
        &console,
        "action=reset&group=readers&topic=T&time=2001-02-03T04:05",
    );
    wire.commit("readers", "T", 1);
    assert_contains(&confirm(&console, &reset), "has moved since the question");
    assert_eq!(wire.committed("readers", "T"), 1);
}

#[test]
fn a_topic_is_created_on_the_brokers_that_lack_it() {
    let site = Site::default();
    let (name_server, first) = site.single(Kind::Ours, "");
    let _second = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    let console = site.start_console(&name_server.address, &[]);
    first.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    let create = ask(
        &console,
        "action=createTopic&topic=T&queues=4&cluster=DefaultCluster",
    );
    assert_contains(&confirm(&console, &create), "has 5 queues on 2 brokers");
}

#[test]
fn groups_are_listed_with_the_largest_backlog_first_and_a_misspelt_one_is_refused() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let console = site.start_console(&name_server.address, &[]);
    let mut wire = broker.wire();
    wire.send("T", "", "x").ok();
    // These groups have no retry topic.
    for (group, offset) in [("ahead", 1), ("behind", 0)] {
        wire.pull_with("T", 0, json!({"consumerGroup": group})).ok();
        wire.commit(group, "T", offset);
    }
    let is_behind_first = |path| {
        let page = page(&console, path);
        page.find("name=behind").unwrap() < page.find("name=ahead").unwrap()
    };
    assert!(is_behind_first("/groups"));
    assert!(!is_behind_first("/groups?sort=Group"));
    assert_contains(
        &page(&console, "/group?name=behidn"),
        "there is no consumer group behidn",
    );
}

#[test]
fn with_every_broker_down_no_figure_is_given() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    broker.process.stop();
    let console = site.start_console(&name_server.address, &[]);
    let overview = page(&console, "/");
    assert_contains(&overview, "0 of 1");
    assert_contains(&overview, "Backlog</span><strong>unknown");
}

#[test]
fn an_action_needs_the_same_site_and_the_secret() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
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
