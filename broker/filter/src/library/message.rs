//! The methods of the message, of its properties and of the filter's context.

use retrorocket_message::properties::{self, DELAY, KEYS, TAGS, WAIT};

use super::method::methods;
use super::numbers::{DECIMAL, parse_boolean, parse_integer};
use crate::environment::Environment;
use crate::error::Fault;
use crate::value::Value;

// There is only one message, so no method needs to look at its receiver.
methods! {
    environment;

    "String MessageExt#getTopic" [_] => environment.record.topic_name().as_ref(),
    "String MessageExt#getTags" [_] => property(environment, TAGS)?,
    "String MessageExt#getKeys" [_] => property(environment, KEYS)?,
    "String MessageExt#getBuyerId" [_] => property(environment, b"BUYER_ID")?,
    "String MessageExt|Map<String,String>#getProperty|getUserProperty|get String" [_, name] =>
        named_property(environment, name)?,
    "boolean Map<String,String>#containsKey String" [_, name] =>
        !named_property(environment, name)?.is_null(),
    "String Map<String,String>#getOrDefault String String" [_, name, default] =>
        match named_property(environment, name)? {
            Value::Null => default.clone(),
            found => found,
        },
    "Map<String,String> MessageExt#getProperties" [_] => Value::Opaque,
    "byte[] MessageExt#getBody" [_] => body(environment),
    "int MessageExt#getDelayTimeLevel" [_] => delay_level(environment)?,
    "boolean MessageExt#isWaitStoreMsgOK" [_] => waits_for_store(environment)?,

    "String MessageExt#getMsgId" [_] => environment.record.id().to_string(),
    "int MessageExt#getFlag" [_] => environment.record.flag(),
    "int MessageExt#getSysFlag" [_] => environment.record.sys_flag().bits(),
    "int MessageExt#getQueueId" [_] => environment.record.queue_id().to_wire(),
    "int MessageExt#getStoreSize" [_] => environment.record.bytes().len() as i32,
    "int MessageExt#getBodyCRC" [_] => environment.record.body_crc() as i32,
    "int MessageExt#getReconsumeTimes" [_] => environment.record.reconsume_times(),
    "long MessageExt#getQueueOffset" [_] => environment.record.queue_offset().to_wire(),
    "long MessageExt#getCommitLogOffset" [_] => environment.record.log_offset().to_wire(),
    "long MessageExt#getPreparedTransactionOffset" [_] =>
        environment.record.prepared_offset().to_wire(),
    "long MessageExt#getBornTimestamp" [_] => environment.record.born_time().get(),
    "long MessageExt#getStoreTimestamp" [_] => environment.record.store_time().get(),
    "SocketAddress MessageExt#getBornHost" [_] => format!("/{}", environment.record.born_host()),
    "SocketAddress MessageExt#getStoreHost" [_] => format!("/{}", environment.record.id().host),
    "String MessageExt#getBornHostString|getBornHostNameString" [_] =>
        environment.record.born_host().ip().to_string(),

    "String FilterContext#getConsumerGroup" [_] => environment.group,
    "void FilterContext#setConsumerGroup String" [_, _group] => Value::Null,
    "void Exception#printStackTrace" [_] => Value::Null,
    "long System.currentTimeMillis" [] => environment.now_millis(),
}

/// The value of a property, or null.
fn property(environment: &mut Environment<'_>, name: &[u8]) -> Result<Value, Fault> {
    // The search reads all properties, and at worst all of them become UTF-16 text.
    let all = environment.record.properties;
    environment
        .budget
        .spend_bytes(all.len() * size_of::<u16>())?;
    match properties::get(all, name) {
        Some(value) => Ok(Value::from(String::from_utf8_lossy(value).as_ref())),
        None => Ok(Value::Null),
    }
}

/// Like [`property`], for a name that the filter has computed.
fn named_property(environment: &mut Environment<'_>, name: &Value) -> Result<Value, Fault> {
    if name.is_null() {
        return Ok(Value::Null);
    }
    property(
        environment,
        String::from_utf16_lossy(name.text()?).as_bytes(),
    )
}

/// Java decodes an empty body as null.
fn body(environment: &Environment<'_>) -> Value {
    if environment.record.body.is_empty() {
        Value::Null
    } else {
        Value::Opaque
    }
}

fn delay_level(environment: &mut Environment<'_>) -> Result<i32, Fault> {
    match property(environment, DELAY)? {
        Value::Null => Ok(0),
        level => parse_integer(&level, DECIMAL),
    }
}

fn waits_for_store(environment: &mut Environment<'_>) -> Result<bool, Fault> {
    let wait = property(environment, WAIT)?;
    Ok(wait.is_null() || parse_boolean(&wait))
}
