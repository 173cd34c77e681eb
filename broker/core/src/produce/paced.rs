//! One connection's answers that a quota holds back. Their sends are stored, so the sends of other
//! topics do not wait for them.

use std::collections::BTreeMap;
use std::task::Context;
use std::time::Instant;

use retrorocket_message::LogOffset;
use retrorocket_service::wake::{Alarm, Watch};

use super::sends::{Receipt, SendReplies};
use crate::role::{CurrentRole, Durability};

/// With this many, a send that would be paced is refused. To stop reading would delay other topics.
const MAX_PACED: usize = 16_384;

/// A stored send that has yet to be answered.
pub(super) struct Unanswered<Ticket> {
    pub(super) ticket: Ticket,
    pub(super) receipt: Receipt,
    pub(super) not_before: Option<Instant>,
}

pub(super) struct PacedAnswers<Ticket> {
    /// The log offset tells apart those that are due together.
    by_due_time: BTreeMap<(Instant, LogOffset), (Unanswered<Ticket>, Durability)>,
    alarm: Alarm,
    role_watch: Watch,
}

impl<Ticket> PacedAnswers<Ticket> {
    pub(super) fn new() -> Self {
        Self {
            by_due_time: BTreeMap::new(),
            alarm: Alarm::default(),
            role_watch: Watch::default(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.by_due_time.len() < MAX_PACED
    }

    /// Answers a send, unless it is paced.
    #[inline]
    pub(super) fn answer(
        &mut self,
        send: Unanswered<Ticket>,
        durability: Durability,
        replies: &mut impl SendReplies<Ticket>,
    ) {
        match send.not_before {
            None => replies.stored(send.ticket, &send.receipt, durability),
            Some(due) => {
                let key = (due, send.receipt.log_offset);
                self.by_due_time.insert(key, (send, durability));
            }
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_due_time.is_empty()
    }

    /// Gives the answers that are due, and has the task woken for the next.
    pub(super) fn poll(
        &mut self,
        role: &CurrentRole,
        now: Instant,
        cx: &mut Context<'_>,
        replies: &mut impl SendReplies<Ticket>,
    ) {
        self.role_watch.arm(role.on_change(), cx);
        // The connection may soon close then, and a sender without an answer would send again.
        let is_leaving = role.is_stopping() || !role.get().is_leader();
        while let Some(first) = self.by_due_time.first_entry() {
            let (due, _) = *first.key();
            if due > now && !is_leaving {
                return self.alarm.wake_by(due, cx);
            }
            let (send, durability) = first.remove();
            replies.stored(send.ticket, &send.receipt, durability);
        }
        self.role_watch.disarm();
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;
    use std::time::Duration;

    use super::*;
    use crate::produce::{Effort, NewMessage, SendError, Sends};
    use crate::testing::{Outcomes, TOPIC, TestCore, message, messages_a_second};

    /// Tickets 0 and 1 are the burst, 2 is paced for a second, and the quota then has no room.
    fn flooded() -> (TestCore, Sends<u32>) {
        let core = TestCore::master("");
        let quota = Some(messages_a_second(1));
        core.admin.topics.set_quota(TOPIC, quota).unwrap();
        let mut sends = core.sends();
        for ticket in 0..3 {
            stage(&core, &mut sends, TOPIC, ticket).unwrap();
        }
        (core, sends)
    }

    fn stage(
        core: &TestCore,
        sends: &mut Sends<u32>,
        topic: &str,
        ticket: u32,
    ) -> Result<(), SendError> {
        let message = NewMessage {
            topic,
            ..message(b"body")
        };
        let settings = core.settings.get();
        sends.stage(
            &core.term(),
            &settings,
            &message,
            Effort::Short,
            Some(ticket),
        )
    }

    fn answered(core: &TestCore, sends: &mut Sends<u32>) -> Vec<u32> {
        let mut outcomes = Outcomes::default();
        sends.store_run(&core.settings.get(), &mut outcomes);
        sends.poll(&mut Context::from_waker(Waker::noop()), &mut outcomes);
        outcomes.confirmed()
    }

    #[tokio::test]
    async fn a_paced_answer_holds_up_no_other_topic() {
        let (core, mut sends) = flooded();
        stage(&core, &mut sends, "Other", 3).unwrap();
        assert_eq!(answered(&core, &mut sends), [0, 1, 3]);
        core.time.advance(Duration::from_secs(1));
        assert_eq!(answered(&core, &mut sends), [2]);
    }

    #[tokio::test]
    async fn a_refused_send_is_not_stored() {
        let (core, mut sends) = flooded();
        let refusal = stage(&core, &mut sends, TOPIC, 3);
        assert!(matches!(refusal, Err(SendError::OverQuota { .. })));
        answered(&core, &mut sends);
        assert_eq!(core.bodies(TOPIC).len(), 3);
    }

    #[tokio::test]
    async fn a_stop_gives_the_paced_answers_at_once() {
        let (core, mut sends) = flooded();
        answered(&core, &mut sends);
        core.role.begin_stop();
        assert_eq!(answered(&core, &mut sends), [2]);
    }
}
