//! What a send's properties ask of the broker.

use std::num::NonZeroU32;

use retrorocket_message::properties::{self, Labels};

use super::message::SendError;
use super::timing::{AskedTime, TimeProperty};

#[derive(Default)]
pub(super) struct SendOptions<'a> {
    pub(super) labels: Labels<'a>,
    /// The sender does not want to wait for the disk or for a slave.
    pub(super) skips_wait: bool,
    pub(super) delay_level: Option<NonZeroU32>,
    pub(super) time: Option<AskedTime<'a>>,
    pub(super) is_transactional: bool,
    /// The message names a client that waits for a reply.
    pub(super) wants_reply: bool,
}

impl<'a> SendOptions<'a> {
    /// This is the only pass that a plain send makes over its properties.
    #[inline]
    pub(super) fn parse(properties: &'a [u8]) -> Result<Self, SendError> {
        let mut options = Self::default();
        for (name, value) in properties::pairs(properties) {
            if options.labels.take(name, value) {
                continue;
            }
            match name {
                properties::WAIT => options.skips_wait = !value.eq_ignore_ascii_case(b"true"),
                properties::TRANSACTIONAL => options.is_transactional = true,
                properties::DELAY => options.delay_level = parse_delay_level(value)?,
                properties::TIMER_DELAY_SECONDS => options.ask(TimeProperty::DelaySeconds, value),
                properties::TIMER_DELAY_MILLIS => options.ask(TimeProperty::DelayMillis, value),
                properties::TIMER_DELIVER_MILLIS => options.ask(TimeProperty::DeliverMillis, value),
                properties::START_DELIVER_TIME => {
                    options.ask(TimeProperty::StartDeliverTime, value)
                }
                properties::REPLY_TO_CLIENT => options.wants_reply = true,
                _ => {}
            }
        }
        Ok(options)
    }

    fn ask(&mut self, property: TimeProperty, value: &'a [u8]) {
        if self.time.is_none_or(|asked| property <= asked.property) {
            self.time = Some(AskedTime { property, value });
        }
    }
}

/// A level of zero or less means no delay.
fn parse_delay_level(value: &[u8]) -> Result<Option<NonZeroU32>, SendError> {
    let text = String::from_utf8_lossy(value);
    let level: i32 = text.parse().map_err(|_| SendError::BadDelayLevel)?;
    Ok(u32::try_from(level).ok().and_then(NonZeroU32::new))
}
