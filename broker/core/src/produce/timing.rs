//! The time for which a send asks that its message be delivered.

use std::time::Duration;

use retrorocket_message::UnixMillis;
use retrorocket_message::properties::{
    START_DELIVER_TIME, TIMER_DELAY_MILLIS, TIMER_DELAY_SECONDS, TIMER_DELIVER_MILLIS,
};

use super::message::IllegalMessage;

/// The properties that ask for a time. If a message has several, the first of these counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimeProperty {
    DelaySeconds,
    DelayMillis,
    DeliverMillis,
    StartDeliverTime,
}

impl TimeProperty {
    pub(super) const NAMES: [&[u8]; 4] = [
        TIMER_DELAY_SECONDS,
        TIMER_DELAY_MILLIS,
        TIMER_DELIVER_MILLIS,
        START_DELIVER_TIME,
    ];

    fn name(self) -> String {
        String::from_utf8_lossy(Self::NAMES[self as usize]).into()
    }
}

#[derive(Clone, Copy)]
pub(super) struct AskedTime<'a> {
    pub(super) property: TimeProperty,
    pub(super) value: &'a [u8],
}

impl AskedTime<'_> {
    /// Returns none if that time has come already.
    pub(super) fn due(
        self,
        now: UnixMillis,
        max_delay: Duration,
    ) -> Result<Option<UnixMillis>, IllegalMessage> {
        let number: i64 = String::from_utf8_lossy(self.value)
            .parse()
            .map_err(|_| IllegalMessage::BadTime(self.property.name()))?;
        let delay = number.max(0) as u64;
        let due = match self.property {
            TimeProperty::DelaySeconds => now + Duration::from_secs(delay),
            TimeProperty::DelayMillis => now + Duration::from_millis(delay),
            TimeProperty::DeliverMillis | TimeProperty::StartDeliverTime => UnixMillis::new(number),
        };
        if due > now + max_delay {
            return Err(IllegalMessage::TooFarAhead {
                property: self.property.name(),
                value: number,
                max_delay,
            });
        }
        Ok((due > now).then_some(due))
    }
}
