//! Puts one request to our server and to the original, and compares their answers.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::{Captures, Regex};
use retrorocket_compat_tests::{Answer, REPLY_TOPIC, Wire, frame_flag, version};
use retrorocket_message::properties;
use retrorocket_message::record::Record;
use serde_json::{Map, Value, json};

use crate::spelling::Speller;

/// These keys hold times and addresses, or are the spellings that we add for later clients.
const IGNORED_KEYS: [&str; 5] = [
    "dataVersion",
    "clientAddr",
    "consumeTps",
    "cluster",
    "brokerAddr",
];

/// A number in this range is taken for a time in milliseconds.
const TIMES: Range<i64> = 1 << 40..1 << 50;

/// The longest of the default delay levels. Nothing sent back at this level returns during a test.
pub(crate) const LAST_DELAY_LEVEL: i32 = 18;

/// Fastjson writes numbers and objects as keys without quotes. Our own reader is not used here,
/// since it could hide a mistake that our writer shares.
fn read_fastjson(text: &str) -> Value {
    static BARE_KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([{,])(-?\d+|\{[^{}]*\}):").unwrap());
    let quoted = BARE_KEY.replace_all(text, |found: &Captures<'_>| {
        let separator = &found[1];
        let quoted_key = json!(found[2]);
        format!("{separator}{quoted_key}:")
    });
    serde_json::from_str(&quoted).unwrap()
}

/// Sorts arrays, and removes what may differ between two servers that behave alike.
fn normalised(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.into_iter().map(normalised).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => normalised_object(fields).into(),
        Value::Number(number) if number.as_i64().is_some_and(|time| TIMES.contains(&time)) => {
            "a time".into()
        }
        other => other,
    }
}

fn normalised_object(mut fields: Map<String, Value>) -> Map<String, Value> {
    // Where the original misspells this key, we write both spellings.
    if fields.contains_key("topicSynFlag") {
        fields.remove("topicSysFlag");
    }
    let mut kept = Map::new();
    for (key, value) in fields {
        // The original lists a delay level's offset only once its timer has looked at that level.
        let is_unread_delay_level = key == LAST_DELAY_LEVEL.to_string() && value == 0;
        let is_ignored = IGNORED_KEYS.contains(&key.as_str()) || key.ends_with("StampStr");
        if is_unread_delay_level || is_ignored {
            continue;
        }
        // A key may itself be an object, whose fields come in any order.
        let key = match serde_json::from_str::<Value>(&key) {
            Ok(parsed) => parsed.to_string(),
            Err(_) => key,
        };
        kept.insert(key, normalised(value));
    }
    kept
}

fn comparable_record(record: &Record<'_>) -> Value {
    let mut named_properties = Map::new();
    for (name, value) in properties::pairs(record.properties) {
        let name = String::from_utf8_lossy(name).into();
        named_properties.insert(name, String::from_utf8_lossy(value).into());
    }
    json!({
        "logOffset": record.log_offset(),
        "queueOffset": record.queue_offset(),
        "queueId": record.queue_id(),
        "flag": record.flag(),
        "sysFlag": record.sys_flag().bits(),
        "bornTime": record.born_time(),
        "reconsumeTimes": record.reconsume_times(),
        "preparedOffset": record.prepared_offset(),
        "bodyCrc": record.body_crc(),
        "topic": record.topic_name(),
        "properties": named_properties,
    })
}

/// The original has no request-reply, and so no topic for it.
fn without_reply_topic(mut body: Value) -> Value {
    if let Some(Value::Array(names)) = body.get_mut("topicList") {
        names.retain(|name| name != REPLY_TOPIC);
    }
    if let Some(Value::Object(topics)) = body.get_mut("topicConfigTable") {
        topics.remove(REPLY_TOPIC);
    }
    body
}

/// The part of an answer that both servers must agree on.
fn comparable(answer: &Answer) -> Value {
    let mut fields = answer.fields.clone();
    fields.retain(|name, _| name != "revision" && !name.starts_with("indexLastUpdate"));
    if let Some(id) = fields.get_mut("msgId") {
        // The first 16 digits are the broker's address.
        id.replace_range(..16, "");
    }
    let body = if answer.body.starts_with(b"{") {
        normalised(without_reply_topic(read_fastjson(answer.text())))
    } else {
        answer.records().iter().map(comparable_record).collect()
    };
    let remark_before_address = answer.remark.split("127.0.0.1:").next();
    json!({"code": answer.code, "remark": remark_before_address, "fields": fields, "body": body})
}

/// Sends a frame, and returns the next response.
fn exchange(wire: &mut Wire, frame: &[u8]) -> std::io::Result<Answer> {
    wire.stream.write_all(frame)?;
    loop {
        let answer = wire.read_frame()?;
        if answer.is_response {
            return Ok(answer);
        }
    }
}

/// Connections to two servers that have been sent the same requests.
pub(crate) struct Comparison {
    pub(crate) ours: Wire,
    original: Wire,
    /// The seed of the requests, which a failure reports.
    seed: u64,
    /// Without one, requests are written as Java writes them.
    speller: Option<Speller>,
}

impl Comparison {
    pub(crate) fn new(ours: Wire, original: Wire) -> Self {
        Self {
            ours,
            original,
            seed: 0,
            speller: None,
        }
    }

    /// With an odd seed, requests are written in loose forms.
    pub(crate) fn begin(&mut self, seed: u64) {
        self.seed = seed;
        self.speller = (seed % 2 == 1).then(|| Speller(fastrand::Rng::with_seed(seed)));
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }

    fn frame(&mut self, code: i32, fields: Value, body: &Value) -> Vec<u8> {
        let mut body_text = String::new();
        if !body.is_null() {
            body_text = body.to_string();
        }
        let Some(speller) = &mut self.speller else {
            return self
                .ours
                .frame(code, frame_flag::REQUEST, &fields, body_text.as_bytes());
        };
        let header = json!({
            "code": code,
            "extFields": fields,
            "flag": frame_flag::REQUEST,
            "language": "JAVA",
            "opaque": 1,
            "version": version::V3_2_6,
        });
        if body.is_object() {
            body_text = speller.document(body);
        }
        Wire::encode(speller.document(&header).as_bytes(), body_text.as_bytes())
    }

    /// Sends a request once to each server, and returns our answer. A null body is left out.
    pub(crate) fn once(&mut self, code: i32, fields: Value, body: Value) -> Answer {
        self.compare(code, fields, body, Duration::ZERO)
    }

    /// Repeats a query to the original until its answer is the same as ours. The original adds a
    /// message to its queue and its index only a moment after it has acknowledged the send.
    pub(crate) fn eventually(&mut self, code: i32, fields: Value) {
        self.compare(code, fields, Value::Null, Duration::from_secs(20));
    }

    fn compare(&mut self, code: i32, fields: Value, body: Value, patience: Duration) -> Answer {
        let deadline = Instant::now() + patience;
        let frame = self.frame(code, fields, &body);
        let context = format!(
            "seed {}: {}",
            self.seed,
            String::from_utf8_lossy(&frame[8..])
        );
        let answer = exchange(&mut self.ours, &frame).expect(&context);
        let ours = comparable(&answer);
        loop {
            let original = comparable(&exchange(&mut self.original, &frame).expect(&context));
            if ours == original {
                return answer;
            }
            assert!(
                Instant::now() < deadline,
                "{context}\n    ours: {ours}\noriginal: {original}"
            );
        }
    }
}
