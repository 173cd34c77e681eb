//! The message and its context.

use encoding_rs::Encoding;
use retrorocket_message::properties::{self, DELAY, KEYS, TAGS, WAIT};

use super::Native;
use super::numbers::parse_integer;
use crate::Fault;
use crate::interpreter::Machine;
use crate::value::{Value, null_pointer, thrown};

methods! { |machine, it|
    "String MessageExt#getTopic" => &*machine.record.topic_name(),
    "String MessageExt#getTags" => property(machine, TAGS)?,
    "String MessageExt#getKeys" => property(machine, KEYS)?,
    "String MessageExt#getBuyerId" => property(machine, b"BUYER_ID")?,
    "String MessageExt|Map<String,String>#getProperty|getUserProperty|get String" => named_property(machine, &it[1])?,
    "boolean Map<String,String>#containsKey String" => !named_property(machine, &it[1])?.is_null(),
    "String Map<String,String>#getOrDefault String String" => {
        Some(named_property(machine, &it[1])?).filter(|found| !found.is_null()).unwrap_or_else(|| it[2].clone())
    },
    "Map<String,String> MessageExt#getProperties" => Value::Opaque,
    // Java decodes an empty body as null.
    "byte[] MessageExt#getBody" => if machine.record.body.is_empty() { Value::Null } else { Value::Opaque },
    "int MessageExt#getDelayTimeLevel" => match property(machine, DELAY)? {
        Value::Null => 0,
        level => parse_integer(&level, 10)?,
    },
    "boolean MessageExt#isWaitStoreMsgOK" => {
        let wait = property(machine, WAIT)?;
        wait.is_null() || super::numbers::parse_boolean(&wait)
    },
    "String MessageExt#getMsgId" => &*machine.record.id().to_string(),
    "int MessageExt#getFlag" => machine.record.flag(),
    "int MessageExt#getSysFlag" => machine.record.sys_flag(),
    "int MessageExt#getQueueId" => machine.record.queue_id() as i32,
    "int MessageExt#getStoreSize" => machine.record.bytes().len() as i32,
    "int MessageExt#getBodyCRC" => machine.record.body_crc() as i32,
    "int MessageExt#getReconsumeTimes" => machine.record.reconsume_times(),
    "long MessageExt#getQueueOffset" => machine.record.queue_offset() as i64,
    "long MessageExt#getCommitLogOffset" => machine.record.log_offset() as i64,
    "long MessageExt#getPreparedTransactionOffset" => machine.record.prepared_offset() as i64,
    "long MessageExt#getBornTimestamp" => machine.record.born_time(),
    "long MessageExt#getStoreTimestamp" => machine.record.store_time(),
    "SocketAddress MessageExt#getBornHost" => &*format!("/{}", machine.record.born_host()),
    "SocketAddress MessageExt#getStoreHost" => &*format!("/{}", machine.record.id().host),
    "String MessageExt#getBornHostString|getBornHostNameString" => &*machine.record.born_host().ip().to_string(),
    "String FilterContext#getConsumerGroup" => machine.group,
    "void FilterContext#setConsumerGroup String" => Value::Null,
    "void Exception#printStackTrace" => Value::Null,
    "long System.currentTimeMillis" => machine.clock.unwrap_or_else(retrorocket_message::now_millis),
}

fn property(machine: &mut Machine<'_>, name: &[u8]) -> Result<Value, Fault> {
    machine.spend_bytes(2 * machine.record.properties.len())?;
    let found = properties::get(machine.record.properties, name);
    Ok(found.map_or(Value::Null, |value| {
        (&*String::from_utf8_lossy(value)).into()
    }))
}

fn named_property(machine: &mut Machine<'_>, name: &Value) -> Result<Value, Fault> {
    if name.is_null() {
        Ok(Value::Null)
    } else {
        property(machine, String::from_utf16_lossy(name.text()?).as_bytes())
    }
}

fn body<'a>(machine: &'a mut Machine<'_>, array: &Value) -> Result<&'a [u8], Fault> {
    if array.is_null() {
        Err(null_pointer())
    } else {
        machine.body()
    }
}

pub(crate) fn body_length(machine: &mut Machine<'_>, arguments: &[Value]) -> Result<Value, Fault> {
    Ok((body(machine, &arguments[0])?.len() as i32).into())
}

pub(crate) fn body_byte(machine: &mut Machine<'_>, arguments: &[Value]) -> Result<Value, Fault> {
    let byte = body(machine, &arguments[0])?.get(arguments[1].int() as usize);
    Ok(i32::from(
        *byte.ok_or_else(|| thrown("ArrayIndexOutOfBoundsException", arguments[1].int()))? as i8,
    )
    .into())
}

fn decode(
    machine: &mut Machine<'_>,
    array: &Value,
    encoding: Option<&'static Encoding>,
) -> Result<Value, Fault> {
    let length = body(machine, array)?.len();
    machine.spend_bytes(2 * length)?;
    Ok(match (encoding, machine.body()?) {
        (Some(encoding), bytes) => (&*encoding.decode_without_bom_handling(bytes).0).into(),
        (None, bytes) => Value::Text(bytes.iter().map(|byte| u16::from(*byte)).collect()),
    })
}

/// The constructor `String(byte[])` for a charset.
pub(crate) fn charset(name: &str) -> Option<Native> {
    Some(match &*name.to_ascii_uppercase().replace(['-', '_'], "") {
        "UTF8" => |machine, it| decode(machine, &it[0], Some(encoding_rs::UTF_8)),
        "GBK" | "GB2312" | "GB18030" => {
            |machine, it| decode(machine, &it[0], Some(encoding_rs::GB18030))
        }
        "ISO88591" => |machine, it| decode(machine, &it[0], None),
        _ => return None,
    })
}
