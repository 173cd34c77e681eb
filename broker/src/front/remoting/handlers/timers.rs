//! Recalling timed messages, listing them and writing them forward.

use retrorocket_core::delivery::RecallError;
use retrorocket_core::state::TopicError;
use retrorocket_message::LogOffset;
use retrorocket_message::timer::RecallHandle;
use retrorocket_remoting::bodies::{WaitingTimer, WaitingTimers};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{ForwardTimers, ListTimers, RecallMessage, Recalled};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn recall(call: &Call, request: RecallMessage) -> Result<Recalled, Refused> {
    let handle: RecallHandle = request.handle.parse().map_err(illegal)?;
    if handle.topic != request.topic {
        return Err(illegal(format_args!(
            "the handle is for the topic {}",
            handle.topic
        )));
    }
    let recalled = call
        .core
        .timers
        .recall(call.term(), &call.settings, &handle);
    recalled.map_err(|error| match error {
        RecallError::Disabled | RecallError::NoIndex => Refused::new(
            code::NO_PERMISSION,
            format_args!("recall failed, operation is forbidden, since {error}"),
        ),
        RecallError::UnknownTopic(topic) => TopicError::Unknown(topic).into(),
        RecallError::OtherBroker(_) | RecallError::TooLate | RecallError::NotFound => {
            illegal(error)
        }
        RecallError::Io(error) => error.into(),
        RecallError::Append(_) => Refused::unavailable(code::SERVICE_NOT_AVAILABLE, error),
    })?;
    Ok(Recalled {
        unique_key: handle.unique_key,
    })
}

fn illegal(cause: impl std::fmt::Display) -> Refused {
    Refused::new(
        code::ILLEGAL_OPERATION,
        format_args!("recall failed, {cause}"),
    )
}

pub(crate) fn list(call: &Call, _: ListTimers) -> Result<WaitingTimers, Refused> {
    let listing = call.core.timers.list()?;
    let mut soonest = Vec::new();
    for timer in listing.soonest {
        soonest.push(WaitingTimer {
            message_id: timer.id.to_string(),
            topic: timer.topic,
            keys: timer.keys,
            due_time: timer.due.get(),
        });
    }
    Ok(WaitingTimers {
        total: listing.total,
        last_due_time: listing.last_due.map(|due| due.get()),
        soonest,
    })
}

/// This may take seconds, so its row does not name the leader, which would hold up a handover.
pub(crate) fn write_forward(call: &Call, request: ForwardTimers) -> Result<(), Refused> {
    let term = call.role.term();
    let term = term.ok_or_else(|| Refused::system("this broker is a slave; ask its master"))?;
    let limit = LogOffset::from_wire(request.before).unwrap_or_default();
    let cleared = call.core.timers.clear_before(term, limit);
    if !cleared.map_err(Refused::system)? {
        let text = "the other replicas do not have the copies yet";
        return Err(Refused::new(code::SYSTEM_BUSY, text));
    }
    Ok(())
}
