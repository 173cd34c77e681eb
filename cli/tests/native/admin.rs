//! What our `mqadmin` does beyond the original's. The rest is compared with the Java tool in `compat-tests`.

use retrorocket_compat_tests::{Kind, Process, Site, wait_until};
use serde_json::Value;

#[test]
fn mistakes_get_one_line_and_a_status() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let run = |line| site.try_admin(&name_server.address, line);
    for (line, cause) in [
        ("topicRoute -t Absent", "No topic route"),
        ("updateTopic -t T -c Typo", "DefaultCluster"),
        ("queryMsgById -i 12", "32 hex"),
    ] {
        let (status, _, stderr) = run(line);
        assert!(
            status == Some(1) && stderr.lines().count() == 1 && stderr.contains(cause),
            "{line}: {stderr}"
        );
    }
    assert!(run("topicLst").2.contains("topicList"));
    let (status, _, stderr) = run("updateTopic –t T —clusterName DefaultCluster");
    assert!(
        status == Some(0) && stderr.contains("read –t as -t"),
        "{stderr}"
    );
    assert!(
        Process::run(&mut site.retrorocket(&["completions", "bash"]))
            .1
            .contains("updateTopic")
    );
}

#[test]
fn messages_are_sent_printed_and_followed() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let admin = |line: &str| site.admin(&name_server.address, line);
    assert!(admin("sendMessage -t T -p 你好 -c A -k k1").contains("SEND_OK"));
    name_server.wire().await_route("T", &["broker-a:0"]);
    assert!(admin("consumeMessage -t T").ends_with("[A] [k1]  你好\n"));
    let mut tail = Process::spawn(
        "tail",
        &mut site.retrorocket(&[
            "admin",
            "consumeMessage",
            "-t",
            "T",
            "--follow",
            "-n",
            &name_server.address,
        ]),
    );
    tail.wait_for_lines("你好", 1);
    let sent = broker.wire().send("T", "", "later").ok();
    tail.wait_for_lines("later", 1);

    let mut member = broker.wire();
    member.join("client", "readers", "T", "*").ok();
    name_server
        .wire()
        .await_route("%RETRY%readers", &["broker-a:0"]);
    let queries = format!(
        "clusterList,topicList,topicList -c,topicRoute -t T,topicStatus -t T,brokerStatus -b {},statsAll,consumerProgress,\
         consumerProgress -g readers,consumerConnection -g readers,producerConnection -g producers -t T,queryMsgByKey -t T -k k1,\
         queryMsgById -i {},printMsg -t T -s A,doctor",
        broker.address, sent.fields["msgId"]
    );
    for query in queries.split(',') {
        let printed: Value = serde_json::from_str(&admin(&format!("{query} --json"))).unwrap();
        assert!(printed.is_array() || printed.is_object(), "{query}");
    }
}

#[test]
fn dead_letters_are_resent_once_and_to_their_group() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    let sent = wire.send("T", "", "poison").ok();
    wire.send_back(sent.log_offset(), -1).ok();
    name_server
        .wire()
        .await_route("%DLQ%readers", &["broker-a:0"]);
    assert!(
        site.admin(&name_server.address, "listDeadLetters -g readers")
            .ends_with("poison\nDead letters: 1\n")
    );
    for count in [1, 0] {
        assert!(
            site.admin(&name_server.address, "resendDeadLetters -g readers")
                .ends_with(&format!("resent: {count}\n"))
        );
    }
    assert_eq!(
        [wire.read_all("%RETRY%readers"), wire.read_all("T")],
        [["poison"], ["poison"]]
    );
}

#[test]
fn the_doctor_names_each_fault() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    assert_eq!(
        site.admin(&name_server.address, "doctor"),
        "No problems found.\n"
    );
    let [mut first, mut twin] = [(); 2].map(|()| broker.wire());
    first.send("T", "", "x").ok();
    first.join("same", "readers", "T", "A").ok();
    twin.join("same", "readers", "T", "B").ok();
    twin.join("same", "filters", "T", "com.acme.MyFilter").ok();
    let stuck = format!(
        "brokerRole=SLAVE\nbrokerId=1\nhaMasterAddress=127.0.0.1:{}",
        site.port()
    );
    let _others = [
        &*stuck,
        "brokerName=hidden\nbrokerIP1=127.0.0.9",
        "brokerName=orphan\nbrokerRole=SLAVE\nbrokerId=1",
    ]
    .map(|settings| site.broker(Kind::Ours, &name_server.address, settings));
    let faults = [
        "client id same",
        "subscribe differently",
        "looks like a filter class",
        "behind its master and not replicating",
        "check brokerIP1",
        "orphan: it has no master",
    ];
    wait_until("every finding", || {
        let (status, stdout, _) = site.try_admin(&name_server.address, "doctor");
        status == Some(1) && faults.iter().all(|fault| stdout.contains(fault))
    });
}
