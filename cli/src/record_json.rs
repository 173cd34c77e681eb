//! A stored record as JSON, the same for `store dump` and for `admin --json`.

use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::Record;
use retrorocket_message::{compression, properties};
use serde_json::{Map, Value, json};

/// A body that is UTF-8 goes under `body`, and any other under `bodyHex`.
pub(crate) fn to_json(record: &Record<'_>) -> Value {
    let mut properties = Map::new();
    for (name, value) in properties::pairs(record.properties) {
        let name = String::from_utf8_lossy(name).into_owned();
        properties.insert(name, String::from_utf8_lossy(value).into());
    }
    let mut object = json!({
        "logOffset": record.log_offset(),
        "msgId": record.id().to_string(),
        "topic": record.topic_name(),
        "queueId": record.queue_id(),
        "queueOffset": record.queue_offset(),
        "sysFlag": record.sys_flag().bits(),
        "flag": record.flag(),
        "bornTime": record.born_time(),
        "bornHost": record.born_host().to_string(),
        "storeTime": record.store_time(),
        "reconsumeTimes": record.reconsume_times(),
        "preparedOffset": record.prepared_offset(),
        "properties": properties,
    });
    match String::from_utf8(uncompressed_body(record)) {
        Ok(text) => object["body"] = text.into(),
        Err(binary) => object["bodyHex"] = hex::encode(binary.as_bytes()).into(),
    }
    object
}

/// A body that cannot be inflated is returned as it is stored.
fn uncompressed_body(record: &Record<'_>) -> Vec<u8> {
    if record.sys_flag().contains(RecordFlags::COMPRESSED) {
        let mut body = Vec::new();
        if compression::inflate(record.sys_flag(), record.body, &mut body).is_ok() {
            return body;
        }
    }
    record.body.to_vec()
}
