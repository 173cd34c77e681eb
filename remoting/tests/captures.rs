//! Every recorded frame decodes, as its typed request or reply, and survives being written again.

use std::collections::HashMap;
use std::fmt::Debug;

use retrorocket_fastjson as json;
use retrorocket_message::record::{self, Record};
use retrorocket_remoting::bodies::{DirectResult, RunningInfo};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::{self, Frame, FrameError};
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::{Decode, Request};
use serde::Deserialize;

const FILES: [&str; 4] = [
    "v326-namesrv",
    "v326-broker",
    "v326-filtersrv",
    "v358-binary",
];

/// One line of a capture.
#[derive(Deserialize)]
struct Capture {
    #[serde(rename = "conn")]
    connection: Option<i64>,
    name: Option<String>,
    kind: String,
    code: i32,
    opaque: i32,
    #[serde(rename = "hex", deserialize_with = "hex::serde::deserialize")]
    bytes: Vec<u8>,
}

fn captures_in(file: &str) -> Vec<Capture> {
    let text = std::fs::read_to_string(format!("tests/captures/{file}.jsonl")).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Checks that the reply survives being written again, and returns the request as we write it.
fn round_trip<'a, R>(request: &Frame<'a>, response: Option<&Frame>) -> Vec<u8>
where
    R: Request<Reply: Debug> + Decode<'a>,
{
    let has_reply =
        |response: &&Frame| response.code == code::SUCCESS || R::OUTCOMES.contains(&response.code);
    if let Some(response) = response.filter(has_reply) {
        let reply = R::Reply::decode(response).unwrap();
        let mut again = Vec::new();
        request
            .reply_to()
            .send(&mut again, response.code, "", &reply);
        let again = Frame::parse(&again).unwrap();
        assert_eq!(again.opaque, response.opaque);
        assert_eq!(again.encoding, request.encoding);
        assert_eq!(
            format!("{:?}", R::Reply::decode(&again).unwrap()),
            format!("{reply:?}")
        );
    }
    let mut written = Vec::new();
    frame::write_request(&mut written, 1, false, &R::decode(request).unwrap());
    written
}

fn rewrite(request: &Frame, response: Option<&Frame>) -> Vec<u8> {
    macro_rules! try_each {
        ($($name:ident)*) => {$(
            if $name::CODES.contains(&request.code) {
                return round_trip::<$name>(request, response);
            }
        )*};
    }
    try_each!(
        PutKv GetKv DeleteKv FindKvByValue DeleteKvByValue ListKv RegisterBroker UnregisterBroker
        GetRoute GetClusterInfo WipeWritePermission ListTopics DeleteRoute ListClusterTopics
        ListClusterAndBrokerNames ListUnitTopics ListUnitSubscribedTopics
        ListUnitSubscribedPlainTopics SendMessage PullMessage FindByKey ViewMessage SendBack
        EndTransaction CheckTransaction SearchOffset GetMaxOffset GetMinOffset GetEarliestTime
        SendHeartbeat UnregisterClient ListConsumerIds LockQueues UnlockQueues GetConsumerOffset
        CommitOffset MembersChanged ApplyOffsets ReportOffsets GetRunningInfo ConsumeDirectly
        PutTopic DeleteTopic PutGroup DeleteGroup ListSystemTopics CleanExpiredQueues
        CleanUnusedTopics GetTopics GetGroups GetAllOffsets GetDelayOffsets UpdateSettings
        GetSettings GetRuntimeInfo GetStats GetTopicStats GetGroupProgress GetBrokerProgress
        GetConsumerConnections GetProducerConnections ListTopicGroups GetTimeSpans
        GetCorrectionOffsets CloneOffsets ResetOffsets GetConsumerStatus RegisterFilterServer
        UploadFilter
    );
    panic!("request {} has no declaration", request.code);
}

/// The broker passes these replies on unread, so their types are checked here.
fn check_relayed_reply(request: &Frame, response: &Frame) {
    match (request.code, response.code) {
        (GetRunningInfo::CODE, code::SUCCESS) => {
            json::from_slice::<RunningInfo>(response.body).unwrap();
        }
        (ConsumeDirectly::CODE, code::SUCCESS) => {
            json::from_slice::<DirectResult>(response.body).unwrap();
        }
        _ => {}
    }
}

#[test]
fn every_frame_and_every_record_is_read() {
    let captures: Vec<Capture> = FILES.into_iter().flat_map(captures_in).collect();
    assert_eq!(captures.len(), 354);
    let mut records = 0;
    for capture in &captures {
        assert_eq!(
            frame::take_frame(&mut &capture.bytes[..]),
            Ok(Some(&capture.bytes[..]))
        );
        let frame = Frame::parse(&capture.bytes).unwrap();
        assert_eq!(frame.code, capture.code);
        assert_eq!(frame.opaque, capture.opaque);
        assert_eq!(frame.is_response(), capture.kind == "response");
        assert_eq!(frame.is_one_way(), capture.kind == "oneway");
        if frame.body.get(4..8) == Some(&record::MAGIC.to_be_bytes()) {
            for record in Record::all(frame.body) {
                record.unwrap().check_body().unwrap();
                records += 1;
            }
        }
    }
    assert!(records > 20, "{records}");
}

#[test]
fn every_request_and_reply_survives_being_written_again() {
    for file in FILES {
        let captures = captures_in(file);
        let mut responses = HashMap::new();
        // Going backwards meets each response before its request.
        for capture in captures.iter().rev() {
            let frame = Frame::parse(&capture.bytes).unwrap();
            let key = (capture.connection, frame.opaque, &capture.name);
            if frame.is_response() {
                responses.insert(key, frame);
                continue;
            }
            let response = responses.remove(&key);
            // The 3.2.6 tool sends this request without its fields.
            if frame.code == CloneOffsets::CODE && frame.fields.is_empty() {
                continue;
            }
            if let Some(response) = &response {
                check_relayed_reply(&frame, response);
            }
            let written = rewrite(&frame, response.as_ref());
            assert_eq!(rewrite(&Frame::parse(&written).unwrap(), None), written);
        }
    }
}

#[test]
fn a_send_is_written_exactly_as_java_writes_it() {
    let header = r#"{"code":310,"extFields":{"a":"pg_a","b":"TopicA","c":"TBW102","d":"4","e":"0","f":"0","g":"1798167398435","h":"0","i":"KEYS\u0001k1 k2\u0002WAIT\u0001true\u0002TAGS\u0001TagA\u0002","j":"0","k":"false"},"flag":0,"language":"JAVA","opaque":63,"version":79}"#;
    let length = header.len() as u32;
    let java = [
        &(length + 9).to_be_bytes(),
        &length.to_be_bytes(),
        header.as_bytes(),
        b"hello",
    ]
    .concat();
    let send = SendMessage::decode(&Frame::parse(&java).unwrap()).unwrap();
    let mut ours = Vec::new();
    frame::write_request(&mut ours, 63, false, &send);
    assert_eq!(ours, java);
}

#[test]
fn other_protocols_are_named() {
    let error = |mut input: &[u8]| frame::take_frame(&mut input).unwrap_err();
    assert_eq!(error(b"GET / HTTP/1.1"), FrameError::OtherProtocol("HTTP"));
    assert_eq!(error(b"\x16\x03\x01\x02"), FrameError::OtherProtocol("TLS"));
    assert_eq!(
        error(b"\x7f\xff\xff\xff"),
        FrameError::Length(i32::MAX as u32)
    );
}
