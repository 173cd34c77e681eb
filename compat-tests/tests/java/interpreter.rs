//! The interpreter of filter classes against `javac` and the JVM, on random messages.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use retrorocket_compat_tests::{Output, Site, repository};
use retrorocket_filter::{Budget, Fault, Filter};
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::{self, Draft, Record};
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis, compression, properties};

/// Each case becomes the `@BODY` of this class. `show` reports a value by throwing it.
const CLASS: &str = r#"
import com.alibaba.rocketmq.common.message.MessageExt;
import java.nio.charset.*;
import java.util.*;
import java.util.regex.*;
import org.apache.commons.lang3.StringUtils;
public class @NAME implements com.alibaba.rocketmq.common.filter.MessageFilter {
    private static final String NAME = "Tag" + "A";
    static final Pattern NUMBER = Pattern.compile("([+-])?(\\d+)");
    static String all(String[] parts) { return parts.length + (parts.length == 0 ? "" : "<" + parts[0] + "><" + parts[parts.length - 1] + ">"); }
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

/// The values of properties. The empty one leaves the property out.
const TEXTS: [&str; 31] = [
    "",
    "12",
    "-7",
    "+15",
    "0",
    "2147483647",
    "2147483648",
    "-9223372036854775808",
    "9223372036854775808",
    " 12 ",
    "１２",
    "٣",
    "1e3",
    "1.5f",
    ".5",
    "NaN",
    "-Infinity",
    "inf",
    "ff",
    "-",
    "TRUE",
    "TagA",
    "a",
    "straße",
    "İΣ",
    "中文",
    "😀1",
    "\u{3000}",
    "\u{A0}",
    "1",
    "121",
];

/// The values of the property `d`.
const DOUBLES: [&str; 9] = [
    "0",
    "-0.0",
    "2.5",
    "-2.5",
    "0.1",
    "1e10",
    "-3e300",
    "NaN",
    "0.49999999999999994",
];

const BODIES: [&[u8]; 4] = [
    b"",
    "新订单 12".as_bytes(),
    b"\xB6\xA9\xB5\xA5 in GBK",
    b"plain text",
];

fn random_properties(rng: &mut Rng) -> Vec<u8> {
    let mut encoded = Vec::new();
    let double = rng.choice(DOUBLES).unwrap();
    for name in ["a", "b", "TAGS", "KEYS", "WAIT", "DELAY"] {
        let is_left_out = rng.u8(..8) == 0 || (name == "DELAY" && rng.bool());
        let text = if is_left_out {
            ""
        } else {
            rng.choice(TEXTS).unwrap()
        };
        properties::push(&mut encoded, name.as_bytes(), text.as_bytes());
    }
    properties::push(&mut encoded, b"d", double.as_bytes());
    encoded
}

fn append_random_record(rng: &mut Rng, queue_offset: u64, log: &mut Vec<u8>) {
    let properties = random_properties(rng);
    let mut body = rng.choice(BODIES).unwrap().to_vec();
    let mut sys_flag = RecordFlags::empty();
    if !body.is_empty() && rng.bool() {
        body = compression::compress(&body.repeat(500));
        sys_flag = RecordFlags::COMPRESSED;
    }
    let any_int = rng.i32(..);
    let any_long = rng.i64(..);
    let broker = "127.0.0.1:10911".parse().unwrap();
    let draft = Draft {
        flag: rng
            .choice([0, 1, -1, 2, 12, 35, i32::MIN, i32::MAX, any_int])
            .unwrap(),
        born_time: UnixMillis::new(
            rng.choice([0, 12, -1, i64::MIN, i64::MAX, any_long])
                .unwrap(),
        ),
        sys_flag,
        reconsume_times: rng.i32(0..3),
        queue_id: QueueId::new(rng.u32(..4)),
        ..Draft::new("T", broker, UnixMillis::ZERO, &body)
    };
    let log_offset = log.len();
    draft.write(&properties, log).unwrap();
    let store_time = rng.i64(0..);
    record::stamp(
        &mut log[log_offset..],
        QueueOffset::new(queue_offset),
        LogOffset::new(log_offset as u64),
        UnixMillis::new(store_time),
    );
}

/// One line of `cases.txt`, made into a class.
struct Case {
    line: &'static str,
    class_name: String,
    source: String,
}

/// A line is either statements, or an expression whose value is compared.
fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for line in include_str!("../../java/filters/cases.txt").lines() {
        if line.starts_with('#') {
            continue;
        }
        let body = if line.ends_with([';', '}']) {
            line.to_owned()
        } else {
            format!("return show(\"\" + ({line}));")
        };
        let class_name = format!("F{}", cases.len());
        let source = CLASS.replace("@NAME", &class_name).replace("@BODY", &body);
        cases.push(Case {
            line,
            class_name,
            source,
        });
    }
    cases
}

/// Compiles and runs the cases in Java. The results come by case, and within a case by record.
fn java_results(cases: &[Case], log: &[u8]) -> Vec<String> {
    let site = Site::default();
    let prepared = repository().join("target/compat");
    let class_path = fs::read_to_string(prepared.join("original.classpath")).unwrap();
    let mut javac = site.command(prepared.join("jdk8/bin/javac"));
    javac.args(["-encoding", "UTF-8", "-cp", &class_path]);
    for case in cases {
        let file = format!("{}.java", case.class_name);
        fs::write(site.path().join(&file), &case.source).unwrap();
        javac.arg(file);
    }
    Output::of(&mut javac).ok();

    fs::write(site.path().join("records"), log).unwrap();
    let mut oracle = site.java(
        "original",
        &["FilterOracle", "records", &cases.len().to_string()],
    );
    Output::of(&mut oracle)
        .ok()
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("HEX "))
        .map(|digits| String::from_utf8(hex::decode(digits).unwrap()).unwrap())
        .collect()
}

/// The result in the form in which `FilterOracle.java` prints it.
fn our_result(filter: &Filter, record: &Record<'_>) -> String {
    let mut budget = Budget::FULL;
    match filter.matches(record, "g", &mut budget) {
        Ok(is_match) => is_match.to_string(),
        Err(Fault::Thrown {
            class: "IllegalStateException",
            text,
        }) => format!("={text}"),
        Err(Fault::Thrown { class, .. }) => class.into(),
        Err(fault) => fault.to_string(),
    }
}

#[test]
fn the_interpreter_agrees_with_javac() {
    let mut rng = Rng::with_seed(1);
    let mut log = Vec::new();
    for queue_offset in 0..400 {
        append_random_record(&mut rng, queue_offset, &mut log);
    }
    let cases = cases();
    assert!(!cases.is_empty());
    let mut java_results = java_results(&cases, &log).into_iter();

    // One difference is reported for each case.
    let mut differences = BTreeMap::new();
    for case in &cases {
        let filter = Filter::compile(&case.class_name, case.source.as_bytes())
            .unwrap_or_else(|refusal| panic!("{}: {refusal}", case.line));
        for record in Record::all(&log).map(Result::unwrap) {
            let ours = our_result(&filter, &record);
            let java = java_results.next().expect("Java gave too few results");
            if ours != java {
                let properties = String::from_utf8_lossy(record.properties);
                let flag = record.flag();
                let difference =
                    format!("{ours:?} in place of {java:?} on {properties:?}, i={flag}");
                differences.insert(case.line, difference);
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
