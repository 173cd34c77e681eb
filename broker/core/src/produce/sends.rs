//! One connection's sends. A run is the sends that arrive together: each is staged by itself, and
//! then one append stores them all.
//!
//! A ticket is whatever the caller needs in order to answer a send later.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::ops::Range;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use retrorocket_message::names::{self, MAX_CLIENT_ID_BYTES};
use retrorocket_message::properties::{self, CLUSTER, PRODUCER_GROUP, REPLY_TO_CLIENT};
use retrorocket_message::{LogOffset, MessageId, QueueId, QueueOffset};
use retrorocket_service::wake::Alarm;
use retrorocket_store::{AppendError, Batch, Offer};

use super::intake::{Accepted, Intake};
use super::message::{Effort, NewMessage, SendError};
use super::paced::{PacedAnswers, Unanswered};
use super::transaction_id;
use crate::link::ClientLink;
use crate::role::{Durability, DurabilityWatch, Term, Wait, Written};
use crate::settings::BrokerSettings;
use crate::state::Kind;
use crate::stats::Counts;

/// A run is stored once it is this long, even if more sends have arrived.
const RUN_BYTES: usize = 256 << 10;
/// With this many messages waiting for durability, the connection should take no more.
const MAX_WAITING_MESSAGES: usize = 16_384;
/// While others store a run as long as ours at least this often, a short run waits to share a write.
const CROWDED_INTERVAL: Duration = Duration::from_micros(100);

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
    /// Only a timed message with a unique key has one.
    pub recall_handle: Option<String>,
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
            recall_handle: self.accepted.recall_handle.as_deref().map(String::from),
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

struct LastRun {
    stored: Instant,
    /// Where its own records end.
    log_end: LogOffset,
}

pub struct Sends<Ticket> {
    intake: Arc<Intake>,
    link: Arc<dyn ClientLink>,
    /// The producer group for which this connection last prepared a transaction.
    preparing_group: Vec<u8>,
    /// The client id under which this connection last sent a request.
    requester: Vec<u8>,

    /// The term in which the present run began.
    term: Option<Arc<Term>>,
    batch: Batch,
    staged: Vec<Staged<Ticket>>,
    offer: Offer,
    /// The store has the batch, so nothing more can be staged.
    is_offered: bool,
    last_run: Option<LastRun>,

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
            requester: Vec::new(),
            term: None,
            staged: Vec::new(),
            offer: Offer::default(),
            is_offered: false,
            last_run: None,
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
        if staged.accepted.is_request {
            self.join_requesters(settings, message);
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
        let last_topic = self.staged.last().map(|last| &last.accepted.topic);
        let accepted =
            self.intake
                .stage(term, settings, message, effort, last_topic, &mut self.batch)?;
        let records = first_record..self.batch.len();
        let bytes = self.batch.byte_length() - first_byte;
        Ok(Staged {
            not_before: self.intake.charge_quota(
                message.topic,
                records.len(),
                bytes,
                self.paced.has_room(),
            )?,
            ticket,
            accepted,
            records,
            bytes,
        })
    }

    fn join_preparers(&mut self, message: &NewMessage<'_>) {
        let group = properties::get(message.properties, PRODUCER_GROUP).unwrap_or_default();
        if group != self.preparing_group {
            self.intake.add_sender(Kind::Preparer, group, &self.link);
            self.preparing_group = group.into();
        }
    }

    /// A reply names a requester too, and so does a request that a consumer passes on with the cluster
    /// that a broker gave it. The senders of those must not get that requester's replies.
    fn join_requesters(&mut self, settings: &BrokerSettings, message: &NewMessage<'_>) {
        let client_id = properties::get(message.properties, REPLY_TO_CLIENT).unwrap_or_default();
        if client_id != self.requester
            && client_id.len() <= MAX_CLIENT_ID_BYTES
            && properties::get(message.properties, CLUSTER).is_none()
            && message.topic != names::reply_topic(&settings.cluster)
        {
            self.intake
                .add_sender(Kind::Requester, client_id, &self.link);
            self.requester = client_id.into();
        }
    }

    #[inline]
    pub fn is_run_full(&self) -> bool {
        self.batch.byte_length() >= RUN_BYTES
    }

    /// Lets a short run share one write with those of other connections, if they are likely to have
    /// some. Returns whether it does. The caller then gives them a turn, and stores the run before
    /// it stages anything else.
    #[inline]
    pub fn offer_run(&mut self) -> bool {
        let Some(term) = &self.term else {
            return false;
        };
        if self.is_offered || !self.is_log_crowded() {
            return false;
        }
        self.is_offered = self
            .intake
            .appender
            .offer(term, &self.offer, &mut self.batch);
        self.is_offered
    }

    #[inline]
    pub fn is_run_offered(&self) -> bool {
        self.is_offered
    }

    #[inline]
    fn is_log_crowded(&self) -> bool {
        let Some(last) = &self.last_run else {
            return false;
        };
        let others_bytes = self.intake.store.log().end().distance_from(last.log_end);
        let others_runs = others_bytes / self.batch.byte_length() as u64;
        others_runs > 0 && self.now() - last.stored < CROWDED_INTERVAL * others_runs as u32
    }

    /// Appends the run, and answers the sends that have nothing to wait for.
    #[inline]
    pub fn store_run(&mut self, settings: &BrokerSettings, replies: &mut impl SendReplies<Ticket>) {
        let Some(term) = self.term.take() else {
            return;
        };
        let started = self.now();
        let appended = if std::mem::take(&mut self.is_offered) {
            self.intake.appender.claim(&self.offer, &mut self.batch)
        } else {
            self.intake.appender.append(&term, &mut self.batch)
        };
        match appended {
            Ok(log_end) => {
                let stored = self.now();
                self.last_run = Some(LastRun {
                    stored,
                    log_end: self.batch.log_end(),
                });
                self.count_run(started, stored);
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

    fn count_run(&self, started: Instant, stored: Instant) {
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
        self.intake.stats.count_append(by_topic, started, stored);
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

    /// Frees the buffers of a connection that has gone quiet.
    pub fn shrink(&mut self) {
        if self.term.is_some() {
            return;
        }
        self.batch = self.intake.store.new_batch();
        self.staged = Vec::new();
        self.waiting.shrink_to_fit();
    }
}

impl<Ticket> Drop for Sends<Ticket> {
    /// An offer must be claimed even if the connection's task is aborted, or it would keep its place.
    fn drop(&mut self) {
        if self.is_offered {
            _ = self.intake.appender.claim(&self.offer, &mut self.batch);
        }
    }
}

#[cfg(test)]
impl<Ticket> Sends<Ticket> {
    pub(crate) fn first_waiting_receipt(&self) -> Option<Receipt> {
        Some(self.waiting.front()?.sends.first()?.receipt.clone())
    }
}

#[cfg(test)]
mod tests;
