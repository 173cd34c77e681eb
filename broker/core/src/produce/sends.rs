//! One connection's sends. A run is the sends that arrive together: each is staged by itself, and
//! then one append stores them all.
//!
//! A ticket is whatever the caller needs in order to answer a send later.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::ops::Range;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use retrorocket_message::properties::{self, PRODUCER_GROUP};
use retrorocket_message::{LogOffset, MessageId, QueueId, QueueOffset};
use retrorocket_service::wake::Alarm;
use retrorocket_store::{AppendError, Batch};

use super::intake::{Accepted, Intake};
use super::message::{Effort, NewMessage, SendError};
use super::paced::{PacedAnswers, Unanswered};
use super::transaction_id;
use crate::limiter::Verdict;
use crate::link::ClientLink;
use crate::role::{Durability, DurabilityWatch, Term, Wait, Written};
use crate::settings::BrokerSettings;
use crate::stats::Counts;

/// A run is stored once it is this long, even if more sends have arrived.
const RUN_BYTES: usize = 256 << 10;
/// With this many messages waiting for durability, the connection should take no more.
const MAX_WAITING_MESSAGES: usize = 16_384;

/// Where a send was stored.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub queue_id: QueueId,
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    /// Where the messages of a batch lie, after its first.
    pub later_log_offsets: Vec<LogOffset>,
    /// Only the first half of a transaction has one.
    pub transaction_id: Option<String>,
}

/// Takes the outcomes of sends. Each ticket is given back once.
pub trait SendReplies<Ticket> {
    fn stored(&mut self, ticket: Ticket, receipt: &Receipt, durability: Durability);
    fn not_stored(&mut self, ticket: Ticket, error: &AppendError);
}

/// One send's part of a run.
struct Staged<Ticket> {
    /// None if the sender wants no answer.
    ticket: Option<Ticket>,
    accepted: Accepted,
    /// Which of the batch's records are this send's.
    records: Range<usize>,
    bytes: usize,
    /// A quota holds the answer back until then.
    not_before: Option<Instant>,
}

impl<Ticket> Staged<Ticket> {
    #[inline]
    fn receipt(&self, batch: &Batch, host: SocketAddrV4, term: &Term) -> Receipt {
        let first = batch.placed(self.records.start);
        let later = self.records.start + 1..self.records.end;
        let transaction_id = || match &self.accepted.transaction_key {
            Some(key) => key.to_string(),
            None => {
                let log_offset = first.log_offset;
                transaction_id::by_place(MessageId { host, log_offset }, term)
            }
        };
        Receipt {
            queue_id: self.accepted.queue_id,
            queue_offset: first.queue_offset,
            log_offset: first.log_offset,
            later_log_offsets: later.map(|index| batch.placed(index).log_offset).collect(),
            transaction_id: self.accepted.is_prepared.then(transaction_id),
        }
    }
}

/// A run that is stored, and not yet as safe as its senders want.
struct WaitingRun<Ticket> {
    term: Arc<Term>,
    wait: Wait,
    sends: Vec<Unanswered<Ticket>>,
    messages: usize,
}

pub struct Sends<Ticket> {
    intake: Arc<Intake>,
    link: Arc<dyn ClientLink>,
    /// The producer group for which this connection last prepared a transaction.
    preparing_group: Vec<u8>,

    /// The term in which the present run began.
    term: Option<Arc<Term>>,
    batch: Batch,
    staged: Vec<Staged<Ticket>>,

    /// Waits end in this order, the oldest first.
    waiting: VecDeque<WaitingRun<Ticket>>,
    waiting_messages: usize,
    watch: DurabilityWatch,
    alarm: Alarm,
    paced: PacedAnswers<Ticket>,
}

impl<Ticket: Copy> Sends<Ticket> {
    pub fn new(intake: Arc<Intake>, link: Arc<dyn ClientLink>) -> Self {
        Self {
            batch: intake.store.new_batch(),
            intake,
            link,
            preparing_group: Vec::new(),
            term: None,
            staged: Vec::new(),
            waiting: VecDeque::new(),
            waiting_messages: 0,
            watch: DurabilityWatch::default(),
            alarm: Alarm::default(),
            paced: PacedAnswers::new(),
        }
    }

    /// Checks a send and adds it to the run. Call [`store_run`](Self::store_run) when the run
    /// [is full](Self::is_run_full), and when no more sends have arrived.
    #[inline]
    pub fn stage(
        &mut self,
        term: &Arc<Term>,
        settings: &BrokerSettings,
        message: &NewMessage<'_>,
        effort: Effort,
        ticket: Option<Ticket>,
    ) -> Result<(), SendError> {
        if self.staged.is_empty() {
            self.intake.store.reuse_batch(&mut self.batch);
        }
        let first_record = self.batch.len();
        let staged = self
            .check_and_encode(term, settings, message, effort, ticket)
            .inspect_err(|_| self.batch.truncate(first_record))?;
        if staged.accepted.is_prepared {
            self.join_preparers(message);
        }
        self.term.get_or_insert_with(|| term.clone());
        self.staged.push(staged);
        Ok(())
    }

    /// After an error, the batch may hold some of the send's records.
    #[inline]
    fn check_and_encode(
        &mut self,
        term: &Term,
        settings: &BrokerSettings,
        message: &NewMessage<'_>,
        effort: Effort,
        ticket: Option<Ticket>,
    ) -> Result<Staged<Ticket>, SendError> {
        let first_record = self.batch.len();
        let first_byte = self.batch.byte_length();
        let accepted = self
            .intake
            .stage(term, settings, message, effort, &mut self.batch)?;
        let records = first_record..self.batch.len();
        let bytes = self.batch.byte_length() - first_byte;
        Ok(Staged {
            not_before: self.charge_quota(message.topic, records.len(), bytes)?,
            ticket,
            accepted,
            records,
            bytes,
        })
    }

    /// Returns when the send may be answered, if it is paced.
    #[inline]
    fn charge_quota(
        &self,
        topic: &str,
        messages: usize,
        bytes: usize,
    ) -> Result<Option<Instant>, SendError> {
        let Some(limiter) = self.intake.quotas.limiter(topic) else {
            return Ok(None);
        };
        match limiter.admit(messages, bytes, self.paced.has_room(), self.now()) {
            Verdict::Pass => Ok(None),
            Verdict::Pace(until) => Ok(Some(until)),
            Verdict::Refuse => Err(SendError::OverQuota {
                topic: topic.into(),
                quota: limiter.quota(),
            }),
        }
    }

    fn join_preparers(&mut self, message: &NewMessage<'_>) {
        let group = properties::get(message.properties, PRODUCER_GROUP).unwrap_or_default();
        if group != self.preparing_group {
            self.intake
                .add_preparer(&String::from_utf8_lossy(group), &self.link);
            self.preparing_group = group.into();
        }
    }

    #[inline]
    pub fn is_run_full(&self) -> bool {
        self.batch.byte_length() >= RUN_BYTES
    }

    /// Appends the run, and answers the sends that have nothing to wait for.
    #[inline]
    pub fn store_run(&mut self, settings: &BrokerSettings, replies: &mut impl SendReplies<Ticket>) {
        let Some(term) = self.term.take() else {
            return;
        };
        let started = self.now();
        match self.intake.appender.append(&term, &mut self.batch) {
            Ok(log_end) => {
                self.count_run(started);
                let wait = term.begin_wait(Written::Messages(log_end), settings);
                self.answer_or_wait(term, wait, replies);
            }
            Err(error) => {
                for ticket in self.staged.iter().filter_map(|staged| staged.ticket) {
                    replies.not_stored(ticket, &error);
                }
            }
        }
        self.staged.clear();
        self.batch.clear();
    }

    #[inline]
    fn now(&self) -> Instant {
        self.intake.store.config().clock.now()
    }

    fn count_run(&self, started: Instant) {
        let same_topic = |a: &Staged<Ticket>, b: &Staged<Ticket>| {
            Arc::ptr_eq(&a.accepted.topic, &b.accepted.topic)
        };
        let by_topic = self.staged.chunk_by(same_topic).map(|sends| {
            let mut counts = Counts::default();
            for send in sends {
                counts += Counts::one_call(send.records.len(), send.bytes);
            }
            (sends[0].accepted.topic.topic_name.as_str(), counts)
        });
        self.intake
            .stats
            .count_append(by_topic, started, self.now());
    }

    fn answer_or_wait(
        &mut self,
        term: Arc<Term>,
        wait: Option<Wait>,
        replies: &mut impl SendReplies<Ticket>,
    ) {
        let mut sends = Vec::new();
        let mut messages = 0;
        for staged in &self.staged {
            let Some(ticket) = staged.ticket else {
                continue;
            };
            let send = Unanswered {
                ticket,
                receipt: staged.receipt(&self.batch, self.intake.host(), &term),
                not_before: staged.not_before,
            };
            if wait.is_none() || (staged.accepted.skips_wait && term.lets_senders_skip_wait()) {
                self.paced.answer(send, Durability::Confirmed, replies);
            } else {
                sends.push(send);
                messages += staged.records.len();
            }
        }
        if let Some(wait) = wait
            && !sends.is_empty()
        {
            self.waiting.push_back(WaitingRun {
                term,
                wait,
                sends,
                messages,
            });
            self.waiting_messages += messages;
        }
    }

    /// Answers the sends whose wait is over, and has the task woken when that of another may be.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>, replies: &mut impl SendReplies<Ticket>) {
        self.poll_waiting(cx, replies);
        if !self.paced.is_empty() {
            self.paced.poll(&self.intake.role, self.now(), cx, replies);
        }
    }

    #[inline]
    fn poll_waiting(&mut self, cx: &mut Context<'_>, replies: &mut impl SendReplies<Ticket>) {
        let Some(latest) = self.waiting.back() else {
            return;
        };
        // Any earlier term has ended, so only the latest has replicas to wait for.
        latest.term.watch(&mut self.watch, cx);
        let now = self.now();
        while let Some(oldest) = self.waiting.front()
            && let Some(durability) = oldest.term.durability(&oldest.wait, now)
            && let Some(run) = self.waiting.pop_front()
        {
            self.waiting_messages -= run.messages;
            self.intake
                .stats
                .count_durability_wait(now - run.wait.began, run.sends.len());
            for send in run.sends {
                self.paced.answer(send, durability, replies);
            }
        }
        match self.waiting.front() {
            Some(oldest) => self.alarm.wake_by(oldest.wait.deadline, cx),
            None => self.watch.disarm(),
        }
    }

    #[inline]
    pub fn is_saturated(&self) -> bool {
        self.waiting_messages >= MAX_WAITING_MESSAGES
    }

    /// Frees the buffers of a connection that has gone quiet. The run must have been stored.
    pub fn shrink(&mut self) {
        self.batch = self.intake.store.new_batch();
        self.staged = Vec::new();
        self.waiting.shrink_to_fit();
    }
}

#[cfg(test)]
impl<Ticket> Sends<Ticket> {
    pub(crate) fn first_waiting_receipt(&self) -> Option<Receipt> {
        Some(self.waiting.front()?.sends.first()?.receipt.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::role::Follower;
    use crate::table::Promotion;
    use crate::testing::{Outcomes, TOPIC, TestCore, message};

    const NO_WAIT: &[u8] = b"WAIT\x01false\x02";

    fn stage(core: &TestCore, sends: &mut Sends<u32>, ticket: u32, message: NewMessage<'_>) {
        sends
            .stage(
                &core.term(),
                &core.settings.get(),
                &message,
                Effort::Short,
                Some(ticket),
            )
            .unwrap();
    }

    fn store_and_poll(core: &TestCore, sends: &mut Sends<u32>) -> Outcomes {
        let mut outcomes = Outcomes::default();
        sends.store_run(&core.settings.get(), &mut outcomes);
        sends.poll(&mut Context::from_waker(Waker::noop()), &mut outcomes);
        outcomes
    }

    #[test]
    fn a_refused_send_leaves_the_rest_of_its_run_alone() {
        let core = TestCore::master("");
        let mut sends = core.sends();
        stage(&core, &mut sends, 1, message(b"first"));
        let misdirected = NewMessage {
            queue_id: Some(QueueId::new(99)),
            ..message(b"bad")
        };
        let refusal = sends.stage(
            &core.term(),
            &core.settings.get(),
            &misdirected,
            Effort::Short,
            Some(2),
        );
        assert!(matches!(refusal, Err(SendError::NoSuchQueue(_))));
        stage(&core, &mut sends, 3, message(b"second"));
        assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [1, 3]);
        assert_eq!(core.bodies(TOPIC), ["first", "second"]);
    }

    #[tokio::test]
    async fn only_a_sender_who_says_so_skips_the_wait_for_the_disk() {
        let core = TestCore::master("flushDiskType=SYNC_FLUSH");
        let mut sends = core.sends();
        stage(&core, &mut sends, 1, message(b"patient"));
        stage(
            &core,
            &mut sends,
            2,
            NewMessage {
                properties: NO_WAIT,
                ..message(b"hasty")
            },
        );
        assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [2]);
        core.store.sync().unwrap();
        assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [1]);
    }

    #[tokio::test]
    async fn under_failover_nobody_skips_the_wait_for_the_in_sync_set() {
        let core = TestCore::follower("");
        let elected = core.elect(Promotion::Election);
        let mut sends = core.sends();
        stage(
            &core,
            &mut sends,
            1,
            NewMessage {
                properties: NO_WAIT,
                ..message(b"hasty")
            },
        );
        assert!(store_and_poll(&core, &mut sends).stored.is_empty());
        elected.acknowledge_all();
        assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [1]);
    }

    #[test]
    fn a_run_from_a_term_that_has_ended_is_not_stored_in_the_next() {
        let core = TestCore::follower("");
        core.elect(Promotion::Election);
        let mut sends = core.sends();
        stage(&core, &mut sends, 1, message(b"late"));
        core.terms.follow(Follower::Replica { id: None });
        core.elect(Promotion::Election);
        let outcomes = store_and_poll(&core, &mut sends);
        assert!(matches!(outcomes.not_stored[..], [AppendError::Deposed]));
        assert!(core.store.log().is_empty());
    }

    #[test]
    fn a_short_body_that_inflates_far_is_not_inflated_on_an_async_worker() {
        let core = TestCore::master("");
        let body = retrorocket_message::compression::compress(&vec![0; 1 << 20]);
        let compressed = NewMessage {
            sys_flag: retrorocket_message::flags::RecordFlags::COMPRESSED,
            ..message(&body)
        };
        let stage = |effort| {
            core.sends().stage(
                &core.term(),
                &core.settings.get(),
                &compressed,
                effort,
                Some(1),
            )
        };
        assert!(matches!(
            stage(Effort::Short),
            Err(SendError::NeedsTurn(crate::produce::LongWork::Inflating))
        ));
        stage(Effort::Long).unwrap();
    }
}
