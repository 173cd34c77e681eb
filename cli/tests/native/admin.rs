//! What our `mqadmin` does beyond the original's. The rest is compared with the Java tool in
//! `compat-tests`.

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::{
    DEAD_LETTER_LEVEL, Kind, Output, Process, SLAVE, Site, assert_contains, wait_until,
};
use serde_json::Value;

#[track_caller]
fn assert_ends_with(text: &str, end: &str) {
    assert!(text.ends_with(end), "{end:?} is not the end of:\n{text}");
}

#[test]
fn mistakes_get_one_line_and_a_status() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    for (line, cause) in [
        ("topicRoute -t Absent", "No topic route"),
        ("updateTopic -t T -c Typo", "DefaultCluster"),
        ("queryMsgById -i 12", "32 hex"),
    ] {
        let output = site.run_admin(&name_server.address, line);
        output.assert_failed(FAILURE, cause);
        assert_eq!(
            output.stderr.lines().count(),
            1,
            "{line}: {}",
            output.stderr
        );
    }
}

#[test]
fn a_misspelled_command_gets_a_suggestion() {
    let site = Site::default();
    let output = site.run_admin(&site.address(), "topicLst");
    assert_contains(&output.stderr, "topicList");
}

#[test]
fn typographic_dashes_are_read_as_hyphens() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let line = "updateTopic –t T —clusterName DefaultCluster";
    let output = site.run_admin(&name_server.address, line).ok();
    assert_contains(&output.stderr, "read –t as -t");
}

#[test]
fn shell_completions_have_the_admin_commands() {
    let site = Site::default();
    let output = Output::of(&mut site.retrorocket(&["completions", "bash"]));
    assert_contains(&output.stdout, "updateTopic");
}

#[test]
fn messages_are_sent_printed_and_followed() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let admin = |line| site.admin(&name_server.address, line);

    assert_contains(&admin("sendMessage -t T -p 你好 -c A -k k1"), "SEND_OK");
    name_server.await_route("T", &["broker-a:0"]);
    assert_ends_with(&admin("consumeMessage -t T"), "[A] [k1]  你好\n");

    let follow = "consumeMessage -t T --follow";
    let mut command = site.admin_command(Kind::Ours, &name_server.address, follow);
    let mut follower = Process::spawn(follow, &mut command);
    follower.wait_for_lines("你好", 1);
    broker.wire().send("T", "", "later").ok();
    follower.wait_for_lines("later", 1);
}

#[test]
fn every_query_can_print_json() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.send("T", "TAGS=A;KEYS=k1", "你好").ok();
    let sent = wire.send("T", "", "later").ok();
    wire.join("client", "readers", "T", "*").ok();
    name_server.await_route("T", &["broker-a:0"]);
    name_server.await_route("%RETRY%readers", &["broker-a:0"]);

    for query in [
        "clusterList",
        "topicList",
        "topicList -c",
        "topicRoute -t T",
        "topicStatus -t T",
        &format!("brokerStatus -b {}", broker.address),
        "statsAll",
        "consumerProgress",
        "consumerProgress -g readers",
        "consumerConnection -g readers",
        "producerConnection -g producers -t T",
        "queryMsgByKey -t T -k k1",
        &format!("queryMsgById -i {}", sent.fields["msgId"]),
        "printMsg -t T -s A",
        "doctor",
    ] {
        let printed = site.admin(&name_server.address, &format!("{query} --json"));
        let json: Value = serde_json::from_str(&printed).unwrap();
        assert!(json.is_array() || json.is_object(), "{query}: {printed}");
    }
}

#[test]
fn dead_letters_are_resent_once_and_to_their_group() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let admin = |line| site.admin(&name_server.address, line);
    let mut wire = broker.wire();
    let sent = wire.send("T", "", "poison").ok();
    wire.send_back(sent.log_offset(), DEAD_LETTER_LEVEL).ok();
    name_server.await_route("%DLQ%readers", &["broker-a:0"]);

    assert_ends_with(
        &admin("listDeadLetters -g readers"),
        "poison\nDead letters: 1\n",
    );
    assert_ends_with(&admin("resendDeadLetters -g readers"), "resent: 1\n");
    assert_ends_with(&admin("resendDeadLetters -g readers"), "resent: 0\n");
    assert_eq!(wire.read_all("%RETRY%readers"), ["poison"]);
    assert_eq!(wire.read_all("T"), ["poison"]);
}

#[test]
fn the_doctor_names_each_fault() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    assert_eq!(
        site.admin(&name_server.address, "doctor"),
        "No problems found.\n"
    );

    let mut first = broker.wire();
    first.send("T", "", "x").ok();
    first.join("same", "readers", "T", "A").ok();
    let mut second = broker.wire();
    second.join("same", "readers", "T", "B").ok();
    second
        .join("same", "filters", "T", "com.acme.MyFilter")
        .ok();

    let start_broker = |settings: &str| site.broker(Kind::Ours, &name_server.address, settings);
    let _stuck_slave = start_broker(&format!("{SLAVE}\nhaMasterAddress={}", site.address()));
    let _unreachable = start_broker("brokerName=hidden\nbrokerIP1=127.0.0.9");
    let _slave_without_master = start_broker(&format!("brokerName=orphan\n{SLAVE}"));

    let faults = [
        "client id same",
        "subscribe differently",
        "looks like a filter class",
        "behind its master and not replicating",
        "check brokerIP1",
        "orphan: it has no master",
    ];
    wait_until("every finding", || {
        let output = site.run_admin(&name_server.address, "doctor");
        output.status == Some(FAILURE) && faults.iter().all(|fault| output.stdout.contains(fault))
    });
}
