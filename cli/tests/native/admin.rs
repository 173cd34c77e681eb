//! What our `mqadmin` does beyond the original's. The rest is compared with the Java tool in
//! `compat-tests`.

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::{
    DEAD_LETTER_LEVEL, Kind, Output, Process, Site, assert_contains, request, wait_until,
};
use retrorocket_message::UnixMillis;
use serde_json::{Value, json};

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
        (
            "consumerProgress -g typo",
            "there is no consumer group typo",
        ),
        ("listDeadLetters -g typo", "there is no consumer group typo"),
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
        "getBrokerConfig -c DefaultCluster",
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
fn deleting_what_is_not_there_succeeds_and_says_so() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    for (line, note) in [
        (
            "deleteTopic -c DefaultCluster -t Absent",
            "had a topic Absent",
        ),
        (
            "deleteSubGroup -c DefaultCluster -g absent",
            "had no group absent",
        ),
    ] {
        let output = site.run_admin(&name_server.address, line).ok();
        assert_contains(&output.stdout, "success");
        assert_contains(&output.stderr, note);
    }
}

#[test]
fn an_update_warns_of_the_queues_that_it_takes_away() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 16);
    name_server.await_route("T", &["broker-a:0"]);
    let output = site.run_admin(
        &name_server.address,
        "updateTopic -c DefaultCluster -t T -p 4",
    );
    assert_contains(&output.ok().stderr, "from -r 16 -w 16 to -r 8 -w 8");
}

#[test]
fn a_reset_goes_to_the_first_message_at_or_after_its_time() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    wire.send("T", "", "just before").ok();
    let time = UnixMillis::now().get() + 1;
    wait_until("a later time", || UnixMillis::now().get() > time + 200);
    wire.send("T", "", "long after").ok();
    wire.commit("readers", "T", 2);
    name_server.await_route("T", &["broker-a:0"]);
    let reset = format!("resetOffsetByTime -g readers -t T -s {time} --json");
    site.admin(&name_server.address, &reset);
    assert_eq!(wire.committed("readers", "T"), 1);

    wire.join("client", "readers", "T", "*").ok();
    assert_contains(&site.admin(&name_server.address, &reset), r#""offset":1"#);
}

#[test]
fn a_reset_that_would_move_nobody_is_refused() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.send("T", "", "x").ok();
    name_server.await_route("T", &["broker-a:0"]);
    wire.join("client", "new", "T", "*").ok();
    let unforced = site.run_admin(
        &name_server.address,
        "resetOffsetByTime -g new -t T -s 1 -f false",
    );
    unforced.assert_failed(FAILURE, "only a forced reset can move it");

    let puller = json!({"groupName": "pullers", "consumeType": "CONSUME_ACTIVELY"});
    let heartbeat = json!({"clientID": "client", "consumerDataSet": [puller]});
    wire.call_with_json(request::HEART_BEAT, heartbeat).ok();
    let of_pullers = site.run_admin(
        &name_server.address,
        "resetOffsetByTime -g pullers -t T -s 1",
    );
    of_pullers.assert_failed(FAILURE, "pull by themselves");
}

#[test]
fn the_cluster_list_names_retrorocket_and_fails_when_empty() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let list = || site.run_admin(&name_server.address, "clusterList");
    list().assert_failed(FAILURE, "no broker is registered");
    let broker = site.broker(Kind::Ours, &name_server.address, "");
    assert_contains(&list().ok().stderr, &format!("runs at {}", broker.address));
}

#[test]
fn a_bad_setting_on_the_command_line_is_said_to_be_there() {
    let site = Site::default();
    let output = Output::of(&mut site.retrorocket(&["broker", "-p", "listenPort=many"]));
    assert_contains(&output.stderr, "\"many\" on the command line is not");
}

#[test]
fn the_help_has_every_command_under_a_heading() {
    let site = Site::default();
    let help = Output::of(&mut site.retrorocket(&["admin", "--help"]))
        .ok()
        .stdout;
    assert_contains(&help, "\nHealth:\n  doctor ");
    assert_contains(&help, "\nAutomatic failover:\n  getSyncStateSet ");
    assert_eq!(
        help.lines().filter(|line| line.ends_with(':')).count(),
        9,
        "{help}"
    );
}

#[test]
fn two_resends_at_once_deliver_each_letter_once() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    let sent = wire.send("T", "", "poison").ok();
    for _ in 0..500 {
        wire.send_back(sent.log_offset(), DEAD_LETTER_LEVEL).ok();
    }
    name_server.await_route("%DLQ%readers", &["broker-a:0"]);
    let resend = || {
        site.admin_command(
            Kind::Ours,
            &name_server.address,
            "resendDeadLetters -g readers",
        )
    };
    for mut run in [(); 2].map(|()| Process::spawn("resend", &mut resend())) {
        run.wait();
    }
    assert_eq!(wire.max_offset("%RETRY%readers"), 500);
    let progress = site.admin(&name_server.address, "consumerProgress -g readers");
    assert_contains(&progress, "Diff Total: 500");
}
