//! Every recorded frame decodes, as its typed request or reply, and survives being written again.

use std::collections::{BTreeSet, HashMap};

use retrorocket_fastjson as json;
use retrorocket_message::record::Record;
use retrorocket_remoting::bodies::{DirectResult, RunningInfo};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::{self, Frame, FrameError};
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::{Decode, Request};

fn round_trip<'a, R: Request + Decode<'a> + std::fmt::Debug>(
    request: &Frame<'a>,
    response: Option<&Frame>,
) -> Vec<u8>
where
    R::Reply: std::fmt::Debug,
{
    let mut written = Vec::new();
    frame::write_request(&mut written, 1, false, &R::decode(request).unwrap());
    if let Some(response) =
        response.filter(|it| it.code == code::SUCCESS || R::OUTCOMES.contains(&it.code))
    {
        let reply = R::Reply::decode(response).unwrap();
        let mut again = Vec::new();
        request
            .reply_to()
            .send(&mut again, response.code, "", &reply);
        let again = Frame::parse(&again).unwrap();
        assert_eq!(
            (again.opaque, again.encoding),
            (response.opaque, request.encoding)
        );
        assert_eq!(
            format!("{:?}", R::Reply::decode(&again).unwrap()),
            format!("{reply:?}")
        );
    }
    written
}

macro_rules! typed {
    ($request:expr, $response:expr, $($name:ident)*) => {
        match $request.code {
            SEND_MESSAGE_V1 => Some(round_trip::<SendMessage>($request, $response)),
            $($name::CODE => Some(round_trip::<$name>($request, $response)),)*
            _ => None,
        }
    };
}

fn rewrite(request: &Frame, response: Option<&Frame>) -> Option<Vec<u8>> {
    typed!(request, response,
        PutKv GetKv DeleteKv FindKvByValue DeleteKvByValue ListKv RegisterBroker UnregisterBroker GetRoute GetClusterInfo
        WipeWritePermission ListTopics DeleteRoute ListClusterTopics ListClusterAndBrokerNames ListUnitTopics
        ListUnitSubscribedTopics ListUnitSubscribedPlainTopics SendMessage PullMessage FindByKey ViewMessage SendBack
        EndTransaction CheckTransaction SearchOffset GetMaxOffset GetMinOffset GetEarliestTime SendHeartbeat
        UnregisterClient ListConsumerIds LockQueues UnlockQueues GetConsumerOffset CommitOffset MembersChanged
        ApplyOffsets ReportOffsets GetRunningInfo ConsumeDirectly PutTopic DeleteTopic PutGroup DeleteGroup
        ListSystemTopics CleanExpiredQueues CleanUnusedTopics GetTopics GetGroups GetAllOffsets GetDelayOffsets
        UpdateSettings GetSettings GetRuntimeInfo GetStats GetTopicStats GetGroupProgress GetBrokerProgress
        GetConsumerConnections GetProducerConnections ListTopicGroups GetTimeSpans GetCorrectionOffsets CloneOffsets
        ResetOffsets GetConsumerStatus RegisterFilterServer)
}

#[test]
fn every_capture_decodes() {
    let (mut frames, mut records, mut untyped) = (0, 0, BTreeSet::new());
    for file in [
        "v326-namesrv",
        "v326-broker",
        "v326-filtersrv",
        "v358-binary",
    ] {
        let text = std::fs::read_to_string(format!("tests/captures/{file}.jsonl")).unwrap();
        let lines: Vec<serde_json::Value> = text
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let bytes: Vec<Vec<u8>> = lines
            .iter()
            .map(|line| hex::decode(line["hex"].as_str().unwrap()).unwrap())
            .collect();
        let mut responses = HashMap::new();
        for (line, bytes) in lines.iter().zip(&bytes).rev() {
            assert_eq!(frame::length(bytes), Ok(Some(bytes.len())));
            let frame = Frame::parse(bytes).unwrap();
            assert_eq!(
                (&line["code"], &line["opaque"]),
                (&frame.code.into(), &frame.opaque.into())
            );
            assert_eq!(
                (frame.is_response(), frame.is_one_way()),
                (line["kind"] == "response", line["kind"] == "oneway")
            );
            frames += 1;
            if frame.body.get(4..8) == Some(b"\xDA\xA3\x20\xA7") {
                records += Record::all(frame.body)
                    .map(|record| record.unwrap().check_body().unwrap())
                    .count();
            }
            let key = (line["conn"].as_i64(), frame.opaque, line["name"].as_str());
            if frame.is_response() {
                responses.insert(key, frame);
                continue;
            }
            let response = responses.remove(&key);
            match (frame.code, &response) {
                // The 3.2.6 tool sends this one without its fields.
                (CloneOffsets::CODE, _) if frame.fields.is_empty() => continue,
                (GetRunningInfo::CODE, Some(it)) if it.code == 0 => {
                    drop(json::from_slice::<RunningInfo>(it.body).unwrap())
                }
                (ConsumeDirectly::CODE, Some(it)) if it.code == 0 => {
                    drop(json::from_slice::<DirectResult>(it.body).unwrap())
                }
                _ => {}
            }
            match rewrite(&frame, response.as_ref()) {
                Some(written) => assert_eq!(
                    rewrite(&Frame::parse(&written).unwrap(), None).unwrap(),
                    written
                ),
                None => drop(untyped.insert(frame.code)),
            }
        }
    }
    assert_eq!(frames, 354);
    assert!(records > 20, "{records}");
    assert_eq!(
        untyped,
        BTreeSet::from([302]),
        "only the filter server's class upload has no declaration"
    );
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
    let mut ours = Vec::new();
    frame::write_request(
        &mut ours,
        63,
        false,
        &SendMessage::decode(&Frame::parse(&java).unwrap()).unwrap(),
    );
    assert_eq!(ours, java);
}

#[test]
fn other_protocols_are_named() {
    assert_eq!(
        frame::length(b"GET / HTTP/1.1"),
        Err(FrameError::OtherProtocol("HTTP"))
    );
    assert_eq!(
        frame::length(b"\x16\x03\x01\x02"),
        Err(FrameError::OtherProtocol("TLS"))
    );
    assert_eq!(
        frame::length(b"\x7f\xff\xff\xff"),
        Err(FrameError::Length(i32::MAX as u32))
    );
}
