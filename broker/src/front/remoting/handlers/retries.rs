//! A consumer sending a message back.

use std::num::NonZeroU32;

use retrorocket_core::delivery::{self, RetryDelay, SendBackError};
use retrorocket_message::LogOffset;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::SendBack;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;
use crate::front::remoting::rules;

/// This is 3.4.9. The field is unset or meaningless in earlier clients.
const FIRST_VERSION_WITH_RETRY_LIMIT: i32 = 121;

/// How often the client lets a message be retried, if it has a say in that.
#[inline]
pub(super) fn clients_retry_limit(version: i32, stated: Option<i32>) -> Option<i32> {
    stated.filter(|limit| *limit >= 0 && version >= FIRST_VERSION_WITH_RETRY_LIMIT)
}

pub(crate) fn send_back(call: &Call, request: SendBack) -> Result<(), Refused> {
    let delay = match u32::try_from(request.delay_level).map(NonZeroU32::new) {
        Ok(Some(level)) => RetryDelay::Level(level),
        Ok(None) => RetryDelay::Rising,
        Err(_) => RetryDelay::Never,
    };
    let send_back = delivery::SendBack {
        group: &request.group,
        log_offset: LogOffset::from_wire(request.log_offset).unwrap_or(LogOffset::MAX),
        delay,
        retry_limit: clients_retry_limit(call.version, request.max_reconsume_times),
        is_unit_mode: request.unit_mode == Some(true),
        has_no_other_broker: request.has_no_other_broker == Some(true),
    };
    let host = &call.settings.client_host.0;
    let sent = if call.judge_by_record(send_back.log_offset, rules::retry_record)? {
        let retries = &call.core.retries;
        retries.send_back(call.term(), &call.settings, send_back)
    } else {
        Err(SendBackError::NoMessage)
    };
    sent.map_err(|error| match error {
        SendBackError::Stopping | SendBackError::Append(_) => {
            Refused::unavailable(code::SYSTEM_ERROR, error)
        }
        SendBackError::BrokerNotWritable => {
            Refused::forbidden(format_args!("the broker[{host}] sending message"))
        }
        SendBackError::TopicNotWritable(topic) => {
            Refused::forbidden(format_args!("the topic[{topic}] sending message"))
        }
        SendBackError::NoMessage => Refused::system(format_args!(
            "look message by offset failed, {}",
            request.log_offset
        )),
        SendBackError::Group(error) => error.into(),
        SendBackError::Topic(error) => error.into(),
        SendBackError::Read(error) => error.into(),
        SendBackError::Illegal(error) => error.into(),
    })
}
