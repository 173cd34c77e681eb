//! Both tools on both clusters. Each must print what the Java tool prints for the Java cluster.

use regex::{Captures, Regex};
use retrorocket_compat_tests::{Driver, Kind, Process, Site, wait_until};

/// `{name}` stands for something that differs between clusters.
const LINES: &str = "\
updateTopic -t Made -c DefaultCluster -r 2 -w 2
updateTopic -t Ordered -b {broker} -o true
updateSubGroup -g made -c DefaultCluster -r 3
updateBrokerConfig -b {broker} -k fileReservedTime -v 100
updateKvConfig -s space -k key -v value
deleteKvConfig -s space -k key
updateOrderConf -t Ordered -m get
updateOrderConf -t Ordered -m delete
clusterList
clusterList -m
topicList
topicList -c
topicRoute -t T
topicStatus -t T
statsAll
consumerProgress -g live
consumerProgress
consumerConnection -g live
producerConnection -g producers -t T
consumerStatus -g live
consumerStatus -g live -i {client}
queryMsgById -i {id}
queryMsgById -i {id} -g live -d {client}
queryMsgByOffset -t T -b broker-a -i 0 -o 1
queryMsgByKey -t T -k k1
printMsg -t T -s A
resetOffsetByTime -g away -t T -s 1
resetOffsetByTime -g live -t T -s 1
cleanExpiredCQ -c DefaultCluster
deleteSubGroup -g made -c DefaultCluster
deleteTopic -t Made -c DefaultCluster
wipeWritePerm -b broker-a
brokerStatus -b {broker}";

/// Blots out ports, times, random names and rates, keeping their widths.
fn masked(line: &str, printed: &str) -> Vec<String> {
    let varying = r"7F000001[0-9A-F]{8}|127\.0\.0\.1:\d+|\d{13,17}|\d{4}-\d\d-\d\d [\d:,]+|driver-[0-9a-f]{8}| *\d+\.\d\d\b|@[0-9a-f]{6,8}\b";
    // The values are running figures, and we add keys.
    if line.starts_with("brokerStatus") {
        return printed
            .lines()
            .filter_map(|row| Some(row.get(..34).filter(|key| key.ends_with(": "))?.into()))
            .collect();
    }
    // Ours gives a cause without Java's class names. A duration has no fixed width.
    let trace =
        Regex::new(r"com\.alibaba\S+Exception: CODE: \d+  DESC: |\nFor more information.*\)|, spentTimeMills=\d+")
            .unwrap();
    let printed = trace
        .replace_all(printed, "")
        .replace("V3_2_6_SNAPSHOT", "V3_2_6         ");
    let printed = Regex::new(varying)
        .unwrap()
        .replace_all(&printed, |found: &Captures<'_>| "*".repeat(found[0].len()));
    let mut rows: Vec<String> = printed.lines().map(|row| row.trim_end().into()).collect();
    match line.split(' ').next().unwrap() {
        // A young Java broker's counters are still empty.
        "statsAll" | "clusterList" => {
            rows = rows
                .iter()
                .map(|row| {
                    Regex::new(r" +\d+\b")
                        .unwrap()
                        .replace_all(row, " N")
                        .into()
                })
                .collect()
        }
        // Properties come in hash order, and some are objects' addresses.
        "consumerStatus" => rows.retain(|row| !row.contains("  : ")),
        _ => {}
    }
    if line.starts_with("topicList")
        || line.starts_with("statsAll")
        || line.starts_with("consumerConnection")
    {
        rows = rows
            .iter()
            .map(|row| row.trim_start_matches(char::is_numeric).into())
            .collect();
        rows.sort();
    }
    rows
}

fn transcript(servers: Kind, tool: Kind) -> Vec<Vec<String>> {
    let site = Site::default();
    let (name_server, broker) = site.single(servers, "");
    let (mut wire, mut routes, list) = (broker.wire(), name_server.wire(), &name_server.address);
    wire.send(
        "BenchmarkTest",
        "",
        "the original cannot read the time of its first record",
    )
    .ok();
    wire.create_topic("T", 1);
    let sent = [0, 1, 2].map(|number| {
        wire.send(
            "T",
            &format!("KEYS=k{number};TAGS=A"),
            &format!("m{number}"),
        )
        .ok()
    });
    wire.join("producer", "away", "T", "*").ok();
    wire.call(
        35,
        serde_json::json!({"clientID": "producer", "consumerGroup": "away"}),
        b"",
    )
    .ok();
    wire.commit("away", "T", 2);
    wire.join("producer", "live", "T", "*").ok();
    wire.call(
        35,
        serde_json::json!({"clientID": "producer", "consumerGroup": "live"}),
        b"",
    )
    .ok();
    ["T", "%RETRY%live"]
        .iter()
        .for_each(|topic| routes.await_route(topic, &["broker-a:0"]));
    let mut app = Driver::start(&site, list);
    app.run("consume group=live topic=T");
    let offsets = |wire: &mut retrorocket_compat_tests::Wire| {
        String::from_utf8(wire.call(43, serde_json::Value::Null, b"").body).unwrap()
    };
    wait_until("the commits", || {
        wire.committed("live", "T") == 3 && offsets(&mut wire).contains("%RETRY%live@live")
    });
    let members = wire.call(38, serde_json::json!({"consumerGroup": "live"}), b"");
    let client = members
        .json::<retrorocket_remoting::bodies::ConsumerIds>()
        .consumer_id_list
        .remove(0);

    let run = |line: &str| {
        let filled = line
            .replace("{broker}", &broker.address)
            .replace("{client}", &client)
            .replace("{id}", &sent[1].fields["msgId"]);
        wire.join("producer", "away", "T", "*").ok();
        wire.call(
            35,
            serde_json::json!({"clientID": "producer", "consumerGroup": "away"}),
            b"",
        )
        .ok();
        if tool == Kind::Ours {
            return masked(line, &site.admin(list, &filled));
        }
        let mut java = site.java(
            "original",
            &["com.alibaba.rocketmq.tools.command.MQAdminStartup"],
        );
        let (_, stdout, stderr) = Process::run(java.args(filled.split(' ')).args(["-n", list]));
        // It prints that it found no earlier order, and goes on.
        assert!(
            !stderr.contains("Exception") || line.ends_with("-o true"),
            "{line} on {servers:?}: {stderr}"
        );
        masked(line, &stdout)
    };
    LINES.lines().map(run).collect()
}

#[test]
fn every_subcommand_prints_what_the_original_prints() {
    let pairs = [
        (Kind::Java, Kind::Java),
        (Kind::Ours, Kind::Java),
        (Kind::Java, Kind::Ours),
        (Kind::Ours, Kind::Ours),
    ];
    let transcripts = pairs
        .map(|(servers, tool)| std::thread::spawn(move || transcript(servers, tool)))
        .map(|run| run.join().unwrap());
    let mut differences = String::new();
    for ((servers, tool), transcript) in pairs.iter().zip(&transcripts).skip(1) {
        for ((line, expected), actual) in LINES.lines().zip(&transcripts[0]).zip(transcript) {
            assert!(!expected.is_empty(), "{line} printed nothing");
            if if line.starts_with("brokerStatus") {
                !expected.iter().all(|key| actual.contains(key))
            } else {
                expected != actual
            } {
                differences += &format!(
                    "{line}, {tool:?} tool on {servers:?} servers:\n{}\n--- in place of\n{}\n\n",
                    actual.join("\n"),
                    expected.join("\n")
                );
            }
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

/// The stock tool's `cloneGroupOffset` and `checkMsg` fail against any server, and `startMonitoring` prints nothing.
#[test]
fn the_remaining_subcommands_work_in_ours() {
    for servers in [Kind::Ours, Kind::Java] {
        let site = Site::default();
        let (name_server, mut broker) = site.single(servers, "");
        let mut wire = broker.wire();
        wire.send("T", "", "x").ok();
        wire.join("client", "source", "T", "*").ok();
        wire.commit("source", "T", 1);
        ["T", "%RETRY%source"]
            .iter()
            .for_each(|topic| name_server.wire().await_route(topic, &["broker-a:0"]));
        site.admin(
            &name_server.address,
            "cloneGroupOffset -s source -d copy -t T",
        );
        assert_eq!(wire.committed("copy", "T"), 1);
        let mut monitor = Process::spawn(
            "monitor",
            &mut site.retrorocket(&["admin", "startMonitoring", "-n", &name_server.address]),
        );
        monitor.wait_for_lines("source", 1);
        broker.process.kill();
        let root = broker.root.display();
        assert_eq!(
            site.admin(
                "",
                &format!("checkMsg -p {root}/commitlog -s 8388608 -l {root} -z 60000")
            ),
            "travel ok\n"
        );
    }
}
