//! Bodies in the fastjson dialect.

use std::collections::BTreeMap;

use retrorocket_fastjson::{from_slice, to_vec};
use retrorocket_remoting::bodies::{
    GroupConfig, Heartbeat, MessageQueue, OffsetTable, QueueOffsets, StartPolicy,
};

#[test]
fn object_keys_are_read_and_written() {
    let text =
        br#"{"offsetTable":{{"topic":"t","brokerName":"b","queueId":1}:9223372036854775807}}"#;
    let read: QueueOffsets = from_slice(text).unwrap();
    assert_eq!(
        read.offset_table,
        BTreeMap::from([(MessageQueue::new("t", "b", 1), i64::MAX)])
    );
    assert_eq!(to_vec(&read), text);
}

#[test]
fn loose_types_are_accepted() {
    let text =
            br#"{clientID:'a',"@type":[{1:2}],"producerDataSet":null,"consumerDataSet":[{"consumeFromWhere":"UNKNOWN",
            "subscriptionDataSet":[{"codeSet":["7",1.5],"subVersion":null,"classFilterMode":"true"}],}]}"#;
    let heartbeat: Heartbeat = from_slice(text).unwrap();
    let consumer = &heartbeat.consumer_data_set[0];
    assert_eq!(heartbeat.client_id, "a");
    assert_eq!(consumer.consume_from_where, StartPolicy::Unknown);
    assert_eq!(consumer.subscription_data_set[0].code_set, [7, 1]);
    assert!(consumer.subscription_data_set[0].class_filter_mode);
}

#[test]
fn a_reference_reads_as_a_copy() {
    let table: OffsetTable =
        from_slice(br#"{"offsetTable":{"T@A":{"$ref":"$.offsetTable.T@G"},"T@G":{0:45,1:30}}}"#)
            .unwrap();
    assert_eq!(
        table.offset_table["T@A"],
        BTreeMap::from([(0, 45), (1, 30)])
    );
}

#[test]
fn output_is_ascii_and_reads_back() {
    let written = to_vec(&"标\u{1a}😀");
    assert_eq!(written, br#""\u6807\u001a\ud83d\ude00""#);
    assert_eq!(from_slice::<String>(&written).unwrap(), "标\u{1a}😀");
}

#[test]
fn bad_documents_are_errors() {
    let deep = format!("{{\"x\":{}", "[".repeat(100_000));
    for (text, cause) in [
        (deep.as_str(), "nested"),
        ("", "expected"),
        ("{} x", "after"),
        ("null", "expected `{`"),
        (r#"{"$ref":"$"}"#, "too many"),
        (r#"{"$ref":"$.absent[1]"}"#, "leads nowhere"),
        ("{\"a", "string"),
    ] {
        let error = from_slice::<Heartbeat>(text.as_bytes())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn group(text: &str) -> GroupConfig {
    from_slice(text.as_bytes()).unwrap()
}

#[test]
fn the_last_spelling_of_a_name_wins() {
    assert_eq!(
        group(r#"{"groupName":"a","GROUPNAME":"b"}"#).group_name,
        "b"
    );
}

#[test]
fn a_null_or_empty_value_leaves_the_default() {
    let read = group(r#"{"retryMaxTimes":null,"consumeEnable":"","retryQueueNums":undefined}"#);
    assert_eq!(read, GroupConfig::default());
}

#[test]
fn a_reference_to_a_struct_reads_as_a_copy() {
    let text = br#"{"consumerDataSet":[{"subscriptionDataSet":[{},{"topic":"T"}]},
        {"subscriptionDataSet":[{"$ref":"$.consumerDataSet[0].subscriptionDataSet[1]"}]}]}"#;
    let heartbeat: Heartbeat = from_slice(text).unwrap();
    assert_eq!(
        heartbeat.consumer_data_set[1].subscription_data_set[0].topic,
        "T"
    );
}

#[test]
fn references_cannot_multiply_a_document_without_bound() {
    let name = "x".repeat(1 << 20);
    let references = r#"{"$ref":"$.producerDataSet[0]"},"#.repeat(100);
    let text = format!(r#"{{"producerDataSet":[{{"groupName":"{name}"}},{references}]}}"#);
    let error = from_slice::<Heartbeat>(text.as_bytes()).unwrap_err();
    assert!(error.to_string().contains("too many"), "{error}");
}
