//! Filter classes: the interpreter against `javac`, and the stock client's class subscription.

use std::collections::BTreeSet;
use std::fs;

use fastrand::Rng;
use retrorocket_compat_tests::{Driver, Kind, Process, Site, repository, wait_until};
use retrorocket_filter::{Budget, Fault, Filter};
use retrorocket_message::compression;
use retrorocket_message::properties;
use retrorocket_message::record::{self, Draft, Record};
use serde_json::{Value, json};

const CLASS: &str = r#"
import com.alibaba.rocketmq.common.message.MessageExt;
import java.nio.charset.*;
import java.util.*;
import org.apache.commons.lang3.StringUtils;
public class @NAME implements com.alibaba.rocketmq.common.filter.MessageFilter {
    private static final String NAME = "Tag" + "A";
    static final String CHARSET = "utf-8";
    private final long LIMIT = NAME.length() * 1000L;
    static boolean show(String text) { throw new IllegalStateException(text); }
    static boolean isEven(int n) { return n == 0 || !isEven(n - 1); }
    Integer boxed(String text) { if (text == null) return null; return text.length(); }
    String kind(double n) { return "double"; }
    String kind(int n) { return "int"; }
    String kind(long n) { return "long"; }
    String kind(Integer n) { return "Integer"; }
    String kind(String n) { return "String"; }
    public boolean match(MessageExt m) {
        String a = m.getUserProperty("a"), b = m.getProperty("b");
        int i = m.getFlag();
        final long l = m.getBornTimestamp();
        double d = Double.parseDouble(m.getProperty("d"));
        @BODY
    }
}"#;

/// An empty one leaves the property out.
const TEXTS: &str = "|12|-7|+15|0|2147483647|2147483648|-9223372036854775808|9223372036854775808| 12 |１２|٣|1e3|1.5f|.5|NaN|\
    -Infinity|inf|ff|-|TRUE|TagA|a|straße|İΣ|中文|😀1|\u{3000}|\u{A0}|1|121";

fn records(rng: &mut Rng) -> Vec<u8> {
    let (texts, mut all): (Vec<&str>, _) = (TEXTS.split('|').collect(), Vec::new());
    for number in 0..400 {
        let (mut pairs, start) = (Vec::new(), all.len());
        let double = rng
            .choice([
                "0",
                "-0.0",
                "2.5",
                "-2.5",
                "0.1",
                "1e10",
                "-3e300",
                "NaN",
                "0.49999999999999994",
            ])
            .unwrap();
        for name in ["a", "b", "TAGS", "KEYS", "WAIT", "DELAY"] {
            let text = if rng.u8(..8) == 0 || (name == "DELAY" && rng.bool()) {
                ""
            } else {
                rng.choice(&texts).unwrap()
            };
            properties::push(&mut pairs, name.as_bytes(), text.as_bytes());
        }
        properties::push(&mut pairs, b"d", double.as_bytes());
        let body = rng
            .choice([
                &b""[..],
                "新订单 12".as_bytes(),
                b"\xB6\xA9\xB5\xA5 in GBK",
                b"plain text",
            ])
            .unwrap();
        let packed =
            (!body.is_empty() && rng.bool()).then(|| compression::compress(&body.repeat(500)));
        let (any_int, any_long) = (rng.i32(..), rng.i64(..));
        let draft = Draft {
            flag: rng
                .choice([0, 1, -1, 2, 12, 35, i32::MIN, i32::MAX, any_int])
                .unwrap(),
            born_time: rng
                .choice([0, 12, -1, i64::MIN, i64::MAX, any_long])
                .unwrap(),
            sys_flag: packed.is_some().into(),
            reconsume_times: rng.i32(0..3),
            ..Draft::new(
                "T",
                rng.u32(..4),
                "127.0.0.1:10911".parse().unwrap(),
                packed.as_deref().unwrap_or(body),
            )
        };
        draft.write(&pairs, &mut all).unwrap();
        record::stamp(&mut all[start..], number, start as u64, rng.i64(0..));
    }
    all
}

#[test]
fn the_interpreter_agrees_with_javac() {
    let (site, records) = (Site::default(), records(&mut Rng::with_seed(1)));
    let cases: Vec<&str> = include_str!("../../java/filters/cases.txt")
        .lines()
        .filter(|it| !it.starts_with('#'))
        .collect();
    let (prepared, mut filters) = (repository().join("target/compat"), Vec::new());
    let mut javac = site.command(prepared.join("jdk8/bin/javac"));
    javac.args([
        "-encoding",
        "UTF-8",
        "-cp",
        &fs::read_to_string(prepared.join("original.classpath")).unwrap(),
    ]);
    for (number, case) in cases.iter().enumerate() {
        let body = if case.ends_with([';', '}']) {
            case.to_string()
        } else {
            format!("return show(\"\" + ({case}));")
        };
        let (name, source) = (
            format!("F{number}"),
            CLASS
                .replace("@NAME", &format!("F{number}"))
                .replace("@BODY", &body),
        );
        filters.push(
            Filter::compile(&name, source.as_bytes())
                .unwrap_or_else(|refusal| panic!("{case}: {refusal}")),
        );
        fs::write(site.path().join(format!("{name}.java")), source).unwrap();
        javac.arg(format!("{name}.java"));
    }
    let (status, _, stderr) = Process::run(&mut javac);
    assert_eq!(status, Some(0), "{stderr}");
    fs::write(site.path().join("records"), &records).unwrap();
    let (_, stdout, stderr) = Process::run(&mut site.java(
        "original",
        &["FilterOracle", "records", &cases.len().to_string()],
    ));
    let mut javas = stdout
        .lines()
        .filter_map(|line| line.strip_prefix("HEX "))
        .map(|line| String::from_utf8(hex::decode(line).unwrap()).unwrap());
    let mut differences = std::collections::BTreeMap::new();
    for (case, filter) in cases.iter().zip(filters) {
        for record in Record::all(&records).map(Result::unwrap) {
            let ours = match filter.matches(&record, "g", &mut { Budget::FULL }) {
                Ok(verdict) => verdict.to_string(),
                Err(Fault::Thrown {
                    class: "IllegalStateException",
                    text,
                }) => format!("={text}"),
                Err(Fault::Thrown { class, .. }) => class.into(),
                Err(fault) => fault.to_string(),
            };
            let java = javas.next().unwrap_or_else(|| panic!("{stderr}"));
            if ours != java {
                let on = String::from_utf8_lossy(record.properties);
                differences.insert(
                    case,
                    format!(
                        "{ours:?} in place of {java:?} on {on:?}, i={}",
                        record.flag()
                    ),
                );
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

fn every_third(prefix: &str) -> BTreeSet<String> {
    (12..30)
        .step_by(3)
        .map(|number| format!("{prefix}{number}"))
        .collect()
}

fn every_third_source() -> String {
    fs::read_to_string(repository().join("compat-tests/java/filters/EveryThird.java")).unwrap()
}

#[test]
fn the_stock_client_gets_exactly_the_matches_through_retries_restarts_and_a_slave() {
    let site = Site::default();
    let (name_server, mut master) = site.single(Kind::Ours, "filterServerNums=1");
    let slave = site.broker(
        Kind::Ours,
        &name_server.address,
        "filterServerNums=1\nbrokerRole=SLAVE\nbrokerId=1",
    );
    master.wire().create_topic("T", 2);
    name_server
        .wire()
        .await_route("T", &["broker-a:0", "broker-a:1"]);
    fs::write(site.path().join("filter"), every_third_source()).unwrap();
    let mut app = Driver::start_eager(&site, &name_server.address);
    app.run("consume group=g topic=T filter=filter retryLevel=1");
    app.run("send topic=T prefix=a count=30 size=9000");
    wait_until("each match twice", || app.received("g").len() >= 12);
    wait_until("the offset to pass what did not match", || {
        master.wire().committed("g", "T") == 15
    });

    master.process.stop();
    master.restart(&site, Kind::Ours);
    app.run("send topic=T prefix=b count=30");
    app.wait_to_receive("g", &every_third("b"));
    app.run("leave group=g");
    app.run("send topic=T prefix=c count=30");
    wait_until("the slave", || {
        slave.wire().status("commitLogMaxOffset") == master.wire().status("commitLogMaxOffset")
    });
    master.process.kill();
    name_server.wire().await_route("T", &["broker-a:1"]);
    app.run("consume group=g topic=T filter=filter");
    app.wait_to_receive("g", &every_third("c"));
    assert_eq!(
        BTreeSet::from_iter(app.received("g")),
        ["a", "b", "c"].into_iter().flat_map(every_third).collect()
    );
}

#[test]
fn the_java_filter_server_takes_over_a_class_that_ours_refuses() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "filterServerNums=1");
    broker.wire().create_topic("T", 1);
    name_server.wire().await_route("T", &["broker-a:0"]);
    let looping = every_third_source().replace(
        "int number =",
        "for (int n = 0; n < 1; n++) { } int number =",
    );
    fs::write(site.path().join("filter"), looping).unwrap();
    let mut app = Driver::start_eager(&site, &name_server.address);
    app.run("send topic=T prefix=m count=30");
    app.run("consume group=g topic=T filter=filter");
    let cause = "line 14, column 9: the for statement";
    broker.process.wait_for_log(cause);
    assert!(
        site.try_admin(&name_server.address, "doctor")
            .1
            .contains(cause)
    );
    app.run("leave group=g");

    let _filter_server = site.filter_server(&name_server, &broker);
    app.run("consume group=g topic=T filter=filter");
    app.wait_to_receive("g", &every_third("m"));
    assert_eq!(app.received("g").len(), 6);
}

#[test]
fn a_filter_that_throws_stops_its_queue_as_in_the_original() {
    for kind in [Kind::Java, Kind::Ours] {
        let site = Site::default();
        let (name_server, broker) = site.single(
            kind,
            if kind == Kind::Ours {
                "filterServerNums=1"
            } else {
                ""
            },
        );
        broker.wire().send("T", "SequenceId=twelve", "bad").ok();
        name_server.wire().await_route("T", &["broker-a:0"]);
        let filter_server = (kind == Kind::Java).then(|| site.filter_server(&name_server, &broker));
        let mut wire = retrorocket_compat_tests::Wire::connect(
            filter_server.as_ref().map_or(&broker.address, |it| &it.1),
        );
        let pull = retrorocket_compat_tests::Wire::pull_fields(
            "T",
            0,
            json!({"sysFlag": 8, "subscription": Value::Null}),
        );
        wire.call(11, pull.clone(), b"")
            .assert_refused(1, "Find Filter class failed, not registered");
        wire.upload_filter("T", "filters.EveryThird", &every_third_source())
            .ok();
        let thrown = "do Message Filter Exception, ConsumerGroup: readers Topic: T java.lang.NumberFormatException";
        wire.call(11, pull, b"").assert_refused(1, thrown);
    }
}
