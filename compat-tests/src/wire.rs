//! A blocking connection that sends any request, well-formed or not, in the Java client's form.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::TcpStream;

use retrorocket_message::record::Record;
use retrorocket_remoting::frame::Frame;
use serde_json::{Value, json};

use crate::{PATIENCE, wait_until};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub code: i32,
    pub opaque: i32,
    pub remark: String,
    pub fields: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}", self.remark);
        self
    }

    #[track_caller]
    pub fn assert_refused(&self, code: i32, cause: &str) {
        assert!(
            self.code == code && self.remark.contains(cause),
            "expected {code} {cause:?}, got {} {:?}",
            self.code,
            self.remark
        );
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> i64 {
        self.fields
            .get(field)
            .unwrap_or_else(|| panic!("no {field} in {self:?}"))
            .parse()
            .unwrap()
    }

    /// Of the message that a send stored.
    pub fn log_offset(&self) -> i64 {
        i64::from_str_radix(&self.fields["msgId"][16..32], 16).unwrap()
    }

    pub fn records(&self) -> Vec<Record<'_>> {
        Record::all(&self.body).map(Result::unwrap).collect()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.records()
            .iter()
            .map(|record| String::from_utf8_lossy(record.body).into())
            .collect()
    }

    pub fn json<T: retrorocket_remoting::typed::JsonBody>(&self) -> T {
        retrorocket_fastjson::from_slice(&self.body)
            .unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub struct Wire {
    pub stream: TcpStream,
    /// The release ordinal that requests state.
    pub version: i32,
    last_opaque: i32,
    /// Frames that were read while waiting for another, each with whether it is a response.
    passed_over: VecDeque<(bool, Answer)>,
}

/// `extra`'s fields over `base`'s.
fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(extra.as_object().cloned().unwrap_or_default());
    base
}

impl Wire {
    pub fn connect(address: &str) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream
            .set_nodelay(true)
            .and_then(|()| stream.set_read_timeout(Some(PATIENCE)))
            .unwrap();
        Self {
            stream,
            version: 79,
            last_opaque: 0,
            passed_over: VecDeque::new(),
        }
    }

    /// A request's bytes. Fields may be any JSON scalars; null leaves one out.
    pub fn frame(&mut self, code: i32, flag: i32, fields: &Value, body: &[u8]) -> Vec<u8> {
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        };
        let fields = fields
            .as_object()
            .into_iter()
            .flatten()
            .filter(|field| !field.1.is_null());
        let fields: BTreeMap<_, _> = fields.map(|(name, value)| (name, text(value))).collect();
        self.last_opaque += 1;
        let header = json!({"code": code, "extFields": fields, "flag": flag, "language": "JAVA", "opaque": self.last_opaque, "version": self.version});
        let header = header.to_string();
        let lengths = [4 + header.len() + body.len(), header.len()]
            .map(|length| (length as u32).to_be_bytes());
        [lengths.as_flattened(), header.as_bytes(), body].concat()
    }

    /// Sends a request, and returns its id.
    pub fn ask(&mut self, code: i32, fields: Value, body: &[u8]) -> i32 {
        let frame = self.frame(code, 0, &fields, body);
        self.stream.write_all(&frame).unwrap();
        self.last_opaque
    }

    pub fn call(&mut self, code: i32, fields: Value, body: &[u8]) -> Answer {
        let opaque = self.ask(code, fields, body);
        self.answer_to(opaque)
    }

    pub fn answer_to(&mut self, opaque: i32) -> Answer {
        self.next_where(|is_response, frame| is_response && frame.opaque == opaque)
    }

    /// The next request with this code from the server.
    pub fn request_with(&mut self, code: i32) -> Answer {
        self.next_where(|is_response, frame| !is_response && frame.code == code)
    }

    /// How many frames arrived that nothing has waited for.
    pub fn unclaimed(&self) -> usize {
        self.passed_over.len()
    }

    fn next_where(&mut self, wanted: impl Fn(bool, &Answer) -> bool) -> Answer {
        loop {
            if let Some(at) = self
                .passed_over
                .iter()
                .position(|(is_response, frame)| wanted(*is_response, frame))
            {
                return self.passed_over.remove(at).unwrap().1;
            }
            let next = self.read().unwrap();
            self.passed_over.push_back(next);
        }
    }

    /// The next frame, and whether it is a response.
    pub fn read(&mut self) -> io::Result<(bool, Answer)> {
        let mut bytes = vec![0; 4];
        self.stream.read_exact(&mut bytes)?;
        bytes.resize(
            4 + u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize,
            0,
        );
        self.stream.read_exact(&mut bytes[4..])?;
        let frame = Frame::parse(&bytes).unwrap();
        let fields = frame
            .fields
            .iter()
            .map(|(name, value)| (String::from_utf8_lossy(name).into(), value.to_str().into()))
            .collect();
        let (code, opaque, remark) = (frame.code, frame.opaque, frame.remark.to_str().into());
        Ok((
            frame.is_response(),
            Answer {
                code,
                opaque,
                remark,
                fields,
                body: frame.body.into(),
            },
        ))
    }

    pub fn put_topic(&mut self, topic: &str, queues: i32, extra: Value) -> Answer {
        let fields = json!({"topic": topic, "defaultTopic": "TBW102", "readQueueNums": queues, "writeQueueNums": queues,
            "perm": 6, "topicFilterType": "SINGLE_TAG", "topicSysFlag": 0, "order": false});
        self.call(17, merged(fields, extra), b"")
    }

    pub fn create_topic(&mut self, topic: &str, queues: i32) {
        self.put_topic(topic, queues, Value::Null).ok();
    }

    /// Properties are written as `KEYS=a;TAGS=b`.
    pub fn send_fields(topic: &str, properties: &str, extra: Value) -> Value {
        let properties: String = properties
            .split_terminator(';')
            .map(|pair| pair.replacen('=', "\u{1}", 1) + "\u{2}")
            .collect();
        merged(
            json!({"a": "producers", "b": topic, "c": "TBW102", "d": 4, "e": 0, "f": 0, "g": 1, "h": 0, "i": properties, "j": 0, "k": false}),
            extra,
        )
    }

    pub fn send(&mut self, topic: &str, properties: &str, body: &str) -> Answer {
        self.call(
            310,
            Self::send_fields(topic, properties, Value::Null),
            body.as_bytes(),
        )
    }

    /// Stores a prepared message of the group `producers`.
    pub fn prepare(&mut self, topic: &str, body: &str) -> Answer {
        let properties = format!("TRAN_MSG=true;PGROUP=producers;KEYS={body}");
        self.call(
            310,
            Self::send_fields(topic, &properties, json!({"f": 4})),
            body.as_bytes(),
        )
        .ok()
    }

    /// 8 commits, and 12 rolls back.
    pub fn decide(&mut self, log_offset: i64, decision: i32) -> Answer {
        let fields = json!({"producerGroup": "producers", "tranStateTableOffset": 0, "commitLogOffset": log_offset,
            "commitOrRollback": decision, "msgId": "unused"});
        self.call(37, fields, b"")
    }

    /// For the group `readers`.
    pub fn send_back(&mut self, log_offset: i64, delay_level: i32) -> Answer {
        self.call(
            36,
            json!({"group": "readers", "offset": log_offset, "delayLevel": delay_level}),
            b"",
        )
    }

    pub fn pull_fields(topic: &str, offset: i64, extra: Value) -> Value {
        let fields = json!({"consumerGroup": "readers", "topic": topic, "queueId": 0, "queueOffset": offset, "maxMsgNums": 32,
            "sysFlag": 4, "commitOffset": 0, "suspendTimeoutMillis": 100_000, "subscription": "*", "subVersion": 0});
        merged(fields, extra)
    }

    pub fn pull(&mut self, topic: &str, offset: i64) -> Answer {
        self.call(11, Self::pull_fields(topic, offset, Value::Null), b"")
    }

    /// Waits for the message at an offset of queue 0.
    pub fn await_message(&mut self, topic: &str, offset: i64) -> Answer {
        crate::wait_for(&format!("offset {offset} of {topic}"), || {
            Some(self.pull(topic, offset)).filter(|pulled| pulled.code == 0)
        })
    }

    /// The bodies in queue 0.
    pub fn read_all(&mut self, topic: &str) -> Vec<String> {
        let (mut bodies, mut next) = (Vec::new(), self.offset(31, topic));
        while next < self.offset(30, topic) {
            let pulled = self.pull(topic, next).ok();
            next = pulled.number("nextBeginOffset");
            bodies.extend(pulled.bodies());
        }
        bodies
    }

    /// Queue 0's end with code 30, and its start with 31.
    pub fn offset(&mut self, code: i32, topic: &str) -> i64 {
        self.call(code, json!({"topic": topic, "queueId": 0}), b"")
            .ok()
            .number("offset")
    }

    pub fn commit(&mut self, group: &str, topic: &str, offset: i64) {
        self.call(
            15,
            json!({"consumerGroup": group, "topic": topic, "queueId": 0, "commitOffset": offset}),
            b"",
        )
        .ok();
    }

    pub fn committed(&mut self, group: &str, topic: &str) -> i64 {
        self.call(
            14,
            json!({"consumerGroup": group, "topic": topic, "queueId": 0}),
            b"",
        )
        .ok()
        .number("offset")
    }

    pub fn find(&mut self, topic: &str, key: &str) -> Answer {
        self.call(
            12,
            json!({"topic": topic, "key": key, "maxNum": 32, "beginTimestamp": 0, "endTimestamp": i64::MAX}),
            b"",
        )
    }

    /// For the group `readers`.
    pub fn upload_filter(&mut self, topic: &str, class: &str, source: &str) -> Answer {
        let crc = retrorocket_message::record::crc(source.as_bytes());
        self.call(
            302,
            json!({"consumerGroup": "readers", "topic": topic, "className": class, "classCRC": crc}),
            source.as_bytes(),
        )
    }

    /// Joins a group as a push consumer.
    pub fn join(&mut self, client: &str, group: &str, topic: &str, expression: &str) -> Answer {
        let subscription = retrorocket_remoting::bodies::Subscription::new(topic, expression, 1);
        let consumer = json!({"groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": [subscription], "unitMode": false});
        let heartbeat = json!({"clientID": client, "consumerDataSet": [consumer], "producerDataSet": [{"groupName": "producers"}]});
        self.call(34, Value::Null, heartbeat.to_string().as_bytes())
    }

    /// A figure of request 28, or none while a Java broker is too young to answer.
    pub fn status(&mut self, key: &str) -> Option<u64> {
        let answer = Some(self.call(28, Value::Null, b"")).filter(|answer| answer.code == 0)?;
        answer
            .json::<retrorocket_remoting::bodies::KvTable>()
            .table
            .get(key)?
            .parse()
            .ok()
    }

    /// From a name server: each broker name with an id, as `broker-a:0`.
    pub fn routed(&mut self, topic: &str) -> Vec<String> {
        let answer = self.call(105, json!({"topic": topic}), b"");
        let route = if answer.code == 0 {
            answer.json()
        } else {
            retrorocket_remoting::bodies::Route::default()
        };
        let ids = route.broker_datas.iter().flat_map(|broker| {
            broker
                .broker_addrs
                .keys()
                .map(|id| format!("{}:{id}", broker.broker_name))
        });
        ids.collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    #[track_caller]
    pub fn await_route(&mut self, topic: &str, brokers: &[&str]) {
        wait_until(&format!("the route of {topic} to be {brokers:?}"), || {
            self.routed(topic) == brokers
        });
    }
}
