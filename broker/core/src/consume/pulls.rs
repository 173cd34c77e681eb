//! One connection's pulls. A pull is answered at once, held until there is a message, or read on
//! another thread. None holds up the connection's other requests.
//!
//! A ticket is whatever the caller needs in order to answer a pull later.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use event_listener::EventListener;
use retrorocket_store::{ReadError, ReadMode};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::held::HeldPulls;
use super::pull::{AcceptError, Pull, PullError, PullReply, PullRequest, Selector};
use super::reader::{Attempt, Reader};
use crate::link::ConnectionId;
use crate::role::Role;
use crate::settings::BrokerSettings;

const MAX_HELD_PER_CONNECTION: usize = 32_768;
const MAX_HELD_IN_ALL: usize = 500_000;
/// This many of a connection's cold pulls are read at a time.
const MAX_COLD_READS: usize = 4;
/// With this many cold pulls waiting for their turn, the connection should take no more requests.
const MAX_COLD_WAITING: usize = 256;

/// Takes the outcomes of pulls. Each ticket is given back once.
pub trait PullReplies<Ticket> {
    /// While this is false, no pull that has waited is served.
    fn has_room(&self) -> bool;
    /// `records` is a buffer, which is used again if it is left as it is.
    fn served(&mut self, ticket: Ticket, reply: &PullReply, records: &mut Vec<u8>);
    fn failed(&mut self, ticket: Ticket, error: PullError);
}

struct Pending<Ticket> {
    ticket: Ticket,
    pull: Pull,
}

/// What a read on another thread came to.
struct ColdRead<Ticket> {
    ticket: Ticket,
    result: Result<PullReply, PullError>,
    records: Vec<u8>,
}

pub struct Pulls<Ticket> {
    reader: Arc<Reader>,
    connection: ConnectionId,
    records: Vec<u8>,
    held: HeldPulls<Pending<Ticket>>,
    cold_waiting: VecDeque<Pending<Ticket>>,
    cold_reads: JoinSet<ColdRead<Ticket>>,
}

impl<Ticket: Send + 'static> Pulls<Ticket> {
    pub fn new(reader: Arc<Reader>, connection: ConnectionId) -> Self {
        Self {
            reader,
            connection,
            records: Vec::new(),
            held: HeldPulls::new(),
            cold_waiting: VecDeque::new(),
            cold_reads: JoinSet::new(),
        }
    }

    /// Unless this returns an error, the outcome goes to the replies, now or in a later
    /// [`poll`](Self::poll).
    #[inline]
    pub fn accept(
        &mut self,
        role: &Role,
        settings: &BrokerSettings,
        request: &PullRequest<'_>,
        ticket: Ticket,
        replies: &mut impl PullReplies<Ticket>,
    ) -> Result<(), AcceptError> {
        let now = self.reader.now();
        let pull = self
            .reader
            .accept(role, settings, self.connection, request, now)?;
        self.attempt(role, settings, Pending { ticket, pull }, now, replies);
        Ok(())
    }

    fn attempt(
        &mut self,
        role: &Role,
        settings: &BrokerSettings,
        pending: Pending<Ticket>,
        now: Instant,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        let pull = &pending.pull;
        match self.reader.attempt(
            role,
            settings,
            pull,
            ReadMode::Cached,
            now,
            &mut self.records,
        ) {
            Ok(Attempt::Done(reply)) => replies.served(pending.ticket, &reply, &mut self.records),
            Ok(Attempt::AwaitMessage(queue_end)) => {
                let listener = pull.queue.listen(queue_end);
                self.hold(pending, listener, replies);
            }
            Ok(Attempt::AwaitVisible(visible_end)) => {
                let log = self.reader.store.log();
                let listener = log.on_visible().listen();
                let is_unchanged = log.visible_end() == visible_end;
                self.hold(pending, is_unchanged.then_some(listener), replies);
            }
            Ok(Attempt::WouldBlock) => self.cold_waiting.push_back(pending),
            Err(error) => replies.failed(pending.ticket, error),
        }
    }

    fn hold(
        &mut self,
        pending: Pending<Ticket>,
        listener: Option<EventListener>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        if self.held.len() >= MAX_HELD_PER_CONNECTION || self.reader.held_count() >= MAX_HELD_IN_ALL
        {
            let error = PullError::TooManyHeld {
                per_connection: MAX_HELD_PER_CONNECTION,
                total: MAX_HELD_IN_ALL,
            };
            return replies.failed(pending.ticket, error);
        }
        let deadline = pending.pull.deadline;
        self.held.hold(pending, deadline, listener);
        self.reader.held_count.fetch_add(1, Relaxed);
    }

    /// Serves the pulls whose wait is over, and has the task woken when that of another may be.
    #[inline]
    pub fn poll(
        &mut self,
        settings: &Arc<BrokerSettings>,
        cx: &mut Context<'_>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        // Finished reads go first, or the held pulls would always find the cold ones' places taken.
        self.poll_cold(settings, cx, replies);
        while self.held.len() > 0 && replies.has_room() && !self.is_saturated() {
            let now = self.reader.now();
            let Some(mut pending) = self.held.take_ready(&self.reader.role, now, cx) else {
                break;
            };
            self.reader.held_count.fetch_sub(1, Relaxed);
            match self.reader.recheck(settings, &mut pending.pull) {
                Ok(()) => self.attempt(&self.reader.role.get(), settings, pending, now, replies),
                Err(error) => replies.failed(pending.ticket, error),
            }
        }
        self.poll_cold(settings, cx, replies);
    }

    #[inline]
    fn poll_cold(
        &mut self,
        settings: &Arc<BrokerSettings>,
        cx: &mut Context<'_>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        while replies.has_room() {
            if self.cold_reads.len() < MAX_COLD_READS
                && let Some(pending) = self.cold_waiting.pop_front()
            {
                self.start_cold_read(settings.clone(), pending);
                continue;
            }
            if self.cold_reads.is_empty() {
                return;
            }
            let Poll::Ready(Some(joined)) = self.cold_reads.poll_join_next(cx) else {
                return;
            };
            // A read that has panicked ends its connection, as it would have on this task.
            let ColdRead {
                ticket,
                result,
                mut records,
            } = joined.expect("a read does not panic");
            match result {
                Ok(reply) => replies.served(ticket, &reply, &mut records),
                Err(error) => replies.failed(ticket, error),
            }
        }
    }

    fn start_cold_read(&mut self, settings: Arc<BrokerSettings>, pending: Pending<Ticket>) {
        let Pending { ticket, pull } = pending;
        let threads = match pull.selector {
            // A filter class may run long, and must not take the disk's few threads.
            Selector::Class => Handle::current(),
            _ => self.reader.disk_readers.threads().clone(),
        };
        let reader = self.reader.clone();
        let running = reader.disk_readers.begin_read();
        let read = move || {
            let mut records = Vec::new();
            let result = read_cold(&reader, &settings, pull, &mut records);
            // The store must be free by the time that a stop goes on.
            drop(reader);
            drop(running);
            ColdRead {
                ticket,
                result,
                records,
            }
        };
        self.cold_reads.spawn_blocking_on(read, &threads);
    }

    #[inline]
    pub fn is_saturated(&self) -> bool {
        self.cold_waiting.len() >= MAX_COLD_WAITING
    }

    /// Frees the buffer of a connection that has gone quiet.
    pub fn shrink(&mut self) {
        self.records = Vec::new();
    }
}

impl<Ticket> Drop for Pulls<Ticket> {
    fn drop(&mut self) {
        self.reader.held_count.fetch_sub(self.held.len(), Relaxed);
    }
}

fn read_cold(
    reader: &Reader,
    settings: &BrokerSettings,
    mut pull: Pull,
    records: &mut Vec<u8>,
) -> Result<PullReply, PullError> {
    reader.recheck(settings, &mut pull)?;
    // A thread never waits for a message.
    pull.deadline = reader.now();
    let mut attempt = Ok(Attempt::WouldBlock);
    let mut read = || {
        attempt = reader.attempt(
            &reader.role.get(),
            settings,
            &pull,
            ReadMode::Blocking,
            reader.now(),
            records,
        );
        records.len()
    };
    if let Selector::Class = pull.selector {
        read();
    } else {
        reader.disk_readers.run_paced(
            reader.store.log().end(),
            settings.cold_read_cpu_percent.0,
            read,
        );
    }
    match attempt? {
        Attempt::Done(reply) => Ok(reply),
        _ => Err(ReadError::WouldBlock.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;
    use std::time::Duration;

    use retrorocket_message::QueueOffset;

    use super::super::pull::{OutOfRange, PullStatus, Wanted};
    use super::*;
    use crate::role::Follower;
    use crate::table::Promotion;
    use crate::testing::{GROUP, QUEUE, TOPIC, TestCore};

    const HOLD: Duration = Duration::from_secs(15);

    /// One connection, and the outcomes that it has been given.
    struct Consumer<'a> {
        core: &'a TestCore,
        pulls: Pulls<()>,
        outcomes: Vec<Result<PullReply, PullError>>,
    }

    impl PullReplies<()> for Vec<Result<PullReply, PullError>> {
        fn has_room(&self) -> bool {
            true
        }

        fn served(&mut self, (): (), reply: &PullReply, _: &mut Vec<u8>) {
            self.push(Ok(reply.clone()));
        }

        fn failed(&mut self, (): (), error: PullError) {
            self.push(Err(error));
        }
    }

    impl<'a> Consumer<'a> {
        fn new(core: &'a TestCore) -> Self {
            Self {
                core,
                pulls: Pulls::new(core.consume.reader.clone(), ConnectionId(1)),
                outcomes: Vec::new(),
            }
        }

        fn pull(&mut self, request: PullRequest<'_>) -> Option<Result<PullReply, PullError>> {
            let role = self.core.role.get();
            self.pulls
                .accept(
                    &role,
                    &self.core.settings.get(),
                    &request,
                    (),
                    &mut self.outcomes,
                )
                .unwrap();
            self.poll()
        }

        fn poll(&mut self) -> Option<Result<PullReply, PullError>> {
            let mut cx = Context::from_waker(Waker::noop());
            self.pulls
                .poll(&self.core.settings.get(), &mut cx, &mut self.outcomes);
            self.outcomes.pop()
        }
    }

    fn from(offset: u64) -> PullRequest<'static> {
        PullRequest {
            group: GROUP,
            topic: TOPIC,
            queue_id: Some(QUEUE),
            offset: Some(QueueOffset::new(offset)),
            max_messages: 32,
            max_bytes: usize::MAX,
            wanted: Wanted::Expression("*"),
            expression_type: None,
            hold: Some(HOLD),
            commit: None,
        }
    }

    fn status(outcome: Option<Result<PullReply, PullError>>) -> Option<PullStatus> {
        outcome.map(|outcome| outcome.unwrap().status)
    }

    #[tokio::test]
    async fn a_held_pull_is_served_when_a_message_arrives() {
        let core = TestCore::master("");
        let mut consumer = Consumer::new(&core);
        assert_eq!(status(consumer.pull(from(0))), None);
        core.send("body").unwrap();
        assert_eq!(status(consumer.poll()), Some(PullStatus::Found));
        assert_eq!(core.consume.reader.held_count(), 0);
    }

    #[tokio::test]
    async fn a_held_pull_comes_back_empty_at_its_deadline_and_not_before() {
        let core = TestCore::master("");
        let mut consumer = Consumer::new(&core);
        consumer.pull(from(0));
        core.time.advance(HOLD - Duration::from_millis(1));
        assert_eq!(status(consumer.poll()), None);
        core.time.advance(Duration::from_millis(1));
        assert_eq!(status(consumer.poll()), Some(PullStatus::AtEnd));
    }

    #[tokio::test]
    async fn a_stop_ends_held_pulls() {
        let core = TestCore::master("");
        let mut consumer = Consumer::new(&core);
        consumer.pull(from(0));
        core.role.begin_stop();
        assert!(matches!(consumer.poll(), Some(Err(PullError::Stopping))));
    }

    #[tokio::test]
    async fn a_closed_connection_gives_back_its_held_pulls() {
        let core = TestCore::master("");
        let mut consumer = Consumer::new(&core);
        consumer.pull(from(0));
        assert_eq!(core.consume.reader.held_count(), 1);
        drop(consumer);
        assert_eq!(core.consume.reader.held_count(), 0);
    }

    #[tokio::test]
    async fn a_message_is_shown_only_once_the_in_sync_set_has_it() {
        let core = TestCore::follower("");
        let elected = core.elect(Promotion::Election);
        core.send("body").unwrap();
        let mut consumer = Consumer::new(&core);
        assert_eq!(status(consumer.pull(from(0))), None);
        elected.acknowledge_all();
        assert_eq!(status(consumer.poll()), Some(PullStatus::Found));
    }

    #[tokio::test]
    async fn a_follower_never_sends_back_a_consumer_that_is_ahead_of_it() {
        let core = TestCore::follower("");
        let mut consumer = Consumer::new(&core);
        assert_eq!(status(consumer.pull(from(5))), None);
        core.time.advance(HOLD);
        let reply = consumer.poll().unwrap().unwrap();
        assert_eq!(reply.status, PullStatus::NotHere(OutOfRange::PastEnd));
        assert_eq!(reply.next_offset.get(), 5);
    }

    #[tokio::test]
    async fn a_consumer_is_sent_back_to_a_cut_until_it_obeys_whoever_is_master() {
        let core = TestCore::follower("");
        core.elect(Promotion::Election);
        core.send("kept").unwrap();
        core.terms.follow(Follower::Replica { id: None });
        core.elect_with_loss();
        core.send("new").unwrap();
        core.send("newer").unwrap();
        let core = core.restart();
        core.elect(Promotion::Election).acknowledge_all();

        let mut consumer = Consumer::new(&core);
        for _ in 0..2 {
            let reply = consumer.pull(from(2)).unwrap().unwrap();
            assert_eq!(reply.status, PullStatus::Moved(OutOfRange::PastEnd));
            assert_eq!(reply.next_offset.get(), 1);
        }
        assert_eq!(status(consumer.pull(from(1))), Some(PullStatus::Found));
        assert_eq!(status(consumer.pull(from(2))), Some(PullStatus::Found));
    }

    #[tokio::test]
    async fn a_cut_ends_after_ten_minutes_with_a_master() {
        let core = TestCore::follower("");
        core.elect_with_loss();
        core.send("new").unwrap();
        core.send("newer").unwrap();
        core.terms.follow(Follower::Replica { id: None });
        core.time.advance(Duration::from_secs(3600));
        core.maintenance.sweep();
        core.elect(Promotion::Election).acknowledge_all();

        let mut consumer = Consumer::new(&core);
        let sent_back = PullStatus::Moved(OutOfRange::PastEnd);
        for (seconds, expected) in [(599, sent_back), (1, PullStatus::Found)] {
            core.time.advance(Duration::from_secs(seconds));
            core.maintenance.sweep();
            assert_eq!(status(consumer.pull(from(1))), Some(expected));
        }
    }

    #[tokio::test]
    async fn a_pull_needs_no_heartbeat_only_in_the_grace_after_a_restart() {
        let core = TestCore::master("").restart();
        core.send("body").unwrap();
        let request = PullRequest {
            wanted: Wanted::Subscription(1),
            ..from(0)
        };
        let mut consumer = Consumer::new(&core);
        assert_eq!(status(consumer.pull(request)), Some(PullStatus::Found));
        core.time.advance(Duration::from_secs(35));
        assert!(matches!(
            consumer.pull(request),
            Some(Err(PullError::GroupOffline))
        ));
    }

    #[tokio::test]
    async fn a_follower_leaves_a_consumer_that_is_past_a_cut_to_the_master() {
        let core = TestCore::follower("");
        let elected = core.elect_with_loss();
        core.send("new").unwrap();
        core.send("newer").unwrap();
        elected.acknowledge_all();
        core.terms.follow(Follower::Replica { id: None });

        let mut consumer = Consumer::new(&core);
        let turned_away = PullStatus::NotHere(OutOfRange::PastEnd);
        assert_eq!(status(consumer.pull(from(1))), Some(turned_away));
        assert_eq!(status(consumer.pull(from(0))), Some(PullStatus::Found));
    }
}
