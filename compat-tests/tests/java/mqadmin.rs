//! Both tools on both clusters. Each must print what the Java tool prints for the Java cluster.

use regex::{Captures, Regex};
use retrorocket_compat_tests::{
    Driver, Kind, NameServer, Process, REPLY_TOPIC, Site, Wire, request, wait_until,
};
use serde_json::Value;

/// The commands, in order. `{name}` stands for a value that differs between clusters.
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

/// Text of these forms differs from run to run. It is replaced by as many stars.
const VARYING: [&str; 7] = [
    // A broker's address in a message id, and any address.
    r"7F000001[0-9A-F]{8}",
    r"127\.0\.0\.1:\d+",
    // A time as a number, and as a date.
    r"\d{13,17}",
    r"\d{4}-\d\d-\d\d [\d:,]+",
    // A random client name.
    r"driver-[0-9a-f]{8}",
    // A rate, with its padding.
    r" *\d+\.\d\d\b",
    // The identity of a Java object.
    r"@[0-9a-f]{6,8}\b",
];

/// Text of these forms is removed.
const REMOVED: [&str; 3] = [
    // Our tool gives a cause without Java's class name and without the pointer to a web page.
    r"com\.alibaba\S+Exception: CODE: \d+  DESC: ",
    r"\nFor more information.*\)",
    // A duration has no fixed width.
    r", spentTimeMills=\d+",
];

/// The width of a key in `brokerStatus`, with the colon and the blank that follow it.
const STATUS_KEY_WIDTH: usize = 34;

/// The rows that each command printed, in the order of [`LINES`].
type Transcript = Vec<Vec<String>>;

fn subcommand(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

fn status_keys(printed: &str) -> Vec<String> {
    printed
        .lines()
        .filter_map(|row| row.get(..STATUS_KEY_WIDTH))
        .filter(|key| key.ends_with(": "))
        .map(String::from)
        .collect()
}

fn masked(printed: &str) -> String {
    let removed = Regex::new(&REMOVED.join("|")).unwrap();
    let varying = Regex::new(&VARYING.join("|")).unwrap();
    let text = removed
        .replace_all(printed, "")
        .replace("V3_2_6_SNAPSHOT", "V3_2_6         ");
    let stars = |found: &Captures<'_>| "*".repeat(found[0].len());
    varying.replace_all(&text, stars).into()
}

/// The part of a command's output that both tools and both clusters must agree on.
fn comparable_rows(subcommand: &str, printed: &str) -> Vec<String> {
    // The values of a broker's status change all the time.
    if subcommand == "brokerStatus" {
        return status_keys(printed);
    }
    let mut rows: Vec<String> = masked(printed)
        .lines()
        .map(|row| row.trim_end().into())
        .collect();

    // A Java broker's counters are empty for a while after its start.
    if matches!(subcommand, "statsAll" | "clusterList") {
        let counter = Regex::new(r" +\d+\b").unwrap();
        for row in &mut rows {
            *row = counter.replace_all(row, " N").into();
        }
    }
    // A consumer's properties come in hash order, and some are the addresses of objects.
    if subcommand == "consumerStatus" {
        rows.retain(|row| !row.contains("  : "));
    }
    // These rows come in any order, and some of them are numbered.
    if matches!(subcommand, "topicList" | "statsAll" | "consumerConnection") {
        for row in &mut rows {
            *row = row.trim_start_matches(char::is_numeric).into();
        }
        rows.sort();
    }
    rows
}

fn rows_agree(subcommand: &str, expected: &[String], actual: &[String]) -> bool {
    if subcommand == "brokerStatus" {
        // Our broker has further keys.
        return expected.iter().all(|key| actual.contains(key));
    }
    expected == actual
}

/// Makes the broker know the consumer group, and leaves the group without this member. It also
/// keeps the connection registered as a producer.
fn join_and_leave(wire: &mut Wire, group: &str) {
    wire.join("producer", group, "T", "*").ok();
    wire.leave("producer", group);
}

/// Sends three messages to `T`, and returns the id of the second.
fn send_messages(wire: &mut Wire) -> String {
    // The original cannot read the time of its first record (D10).
    wire.send("BenchmarkTest", "", "first").ok();
    wire.create_topic("T", 1);
    // Our broker has this topic from its start, and the original must list the same ones.
    wire.create_topic(REPLY_TOPIC, 1);
    wire.send("T", "KEYS=k0;TAGS=A", "m0").ok();
    let second = wire.send("T", "KEYS=k1;TAGS=A", "m1").ok();
    wire.send("T", "KEYS=k2;TAGS=A", "m2").ok();
    second.fields["msgId"].clone()
}

/// Starts a member of the group `live`, and waits until it has committed all its offsets.
fn start_live_consumer(site: &Site, name_server: &NameServer, wire: &mut Wire) -> Driver {
    join_and_leave(wire, "live");
    name_server.await_route("T", &["broker-a:0"]);
    name_server.await_route("%RETRY%live", &["broker-a:0"]);
    let mut app = Driver::start(site, &name_server.address);
    app.run("consume group=live topic=T");
    wait_until("the commit", || wire.committed("live", "T") == 3);
    wait_until("the commit in the retry topic", || {
        let offsets = wire.call(request::GET_ALL_CONSUMER_OFFSET, Value::Null, b"");
        offsets.text().contains("%RETRY%live@live")
    });
    app
}

fn run_java_tool(site: &Site, name_server: &NameServer, line: &str) -> String {
    let output = site.run_java_admin(&name_server.address, line);
    // When it makes a topic ordered, the tool prints that it found no earlier order, and goes on.
    if !line.ends_with("-o true") {
        assert!(
            !output.stderr.contains("Exception"),
            "{line}: {}",
            output.stderr
        );
    }
    output.stdout
}

#[derive(Clone, Copy, Debug)]
struct Pairing {
    servers: Kind,
    tool: Kind,
}

fn record_transcript(pairing: Pairing) -> Transcript {
    let site = Site::default();
    let (name_server, broker) = site.single(pairing.servers, "");
    let mut wire = broker.wire();
    let message_id = send_messages(&mut wire);
    join_and_leave(&mut wire, "away");
    wire.commit("away", "T", 2);
    let _consumer = start_live_consumer(&site, &name_server, &mut wire);
    let client_id = wire.members("live").remove(0);

    let mut transcript = Transcript::new();
    for template in LINES.lines() {
        let line = template
            .replace("{broker}", &broker.address)
            .replace("{client}", &client_id)
            .replace("{id}", &message_id);
        join_and_leave(&mut wire, "away");
        let printed = if pairing.tool == Kind::Ours {
            site.admin(&name_server.address, &line)
        } else {
            run_java_tool(&site, &name_server, &line)
        };
        transcript.push(comparable_rows(subcommand(&line), &printed));
    }
    transcript
}

#[test]
fn every_subcommand_prints_what_the_original_prints() {
    let pairings = [
        Pairing {
            servers: Kind::Java,
            tool: Kind::Java,
        },
        Pairing {
            servers: Kind::Ours,
            tool: Kind::Java,
        },
        Pairing {
            servers: Kind::Java,
            tool: Kind::Ours,
        },
        Pairing {
            servers: Kind::Ours,
            tool: Kind::Ours,
        },
    ];
    let mut recordings = Vec::new();
    for pairing in pairings {
        let thread = std::thread::Builder::new().name(format!("{pairing:?}"));
        recordings.push(thread.spawn(move || record_transcript(pairing)).unwrap());
    }
    let mut transcripts = Vec::new();
    for recording in recordings {
        transcripts.push(recording.join().unwrap());
    }

    let original = &transcripts[0];
    let mut differences = String::new();
    for (pairing, transcript) in pairings.iter().zip(&transcripts).skip(1) {
        for (index, line) in LINES.lines().enumerate() {
            let expected = &original[index];
            let actual = &transcript[index];
            assert!(!expected.is_empty(), "{line} printed nothing");
            if !rows_agree(subcommand(line), expected, actual) {
                differences += &format!(
                    "{line}, with {pairing:?}:\n{}\n--- in place of\n{}\n\n",
                    actual.join("\n"),
                    expected.join("\n")
                );
            }
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

/// Three commands cannot be compared. The stock tool's `cloneGroupOffset` and `checkMsg` fail
/// against any server, and its `startMonitoring` prints nothing.
fn check_remaining_subcommands(servers: Kind) {
    let site = Site::default();
    let (name_server, mut broker) = site.single(servers, "");
    let mut wire = broker.wire();
    wire.send("T", "", "x").ok();
    wire.join("client", "source", "T", "*").ok();
    wire.commit("source", "T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    name_server.await_route("%RETRY%source", &["broker-a:0"]);

    site.admin(
        &name_server.address,
        "cloneGroupOffset -s source -d copy -t T",
    );
    assert_eq!(wire.committed("copy", "T"), 1);

    let mut command = site.admin_command(Kind::Ours, &name_server.address, "startMonitoring");
    let mut monitor = Process::spawn("monitor", &mut command);
    monitor.wait_for_lines("source", 1);

    broker.process.kill();
    let root = broker.root.display();
    let check = format!("checkMsg -p {root}/commitlog -s 8388608 -l {root} -z 60000");
    assert_eq!(site.admin("", &check), "travel ok\n");
}

#[test]
fn our_remaining_subcommands_work_on_our_servers() {
    check_remaining_subcommands(Kind::Ours);
}

#[test]
fn our_remaining_subcommands_work_on_java_servers() {
    check_remaining_subcommands(Kind::Java);
}
