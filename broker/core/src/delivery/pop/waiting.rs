//! A pop from its arrival to its answer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use event_listener::EventListener;
use futures_util::future::select_all;
use retrorocket_message::QueueId;
use retrorocket_service::budget::Budget;
use retrorocket_service::resources::memory_bytes;
use retrorocket_store::ReadMode;
use tokio::time::{Instant, timeout, timeout_at};

use super::Pops;
use super::attempt::{Outcome, Outlook};
use super::lobbies::Lobby;
use super::request::{MAX_HIDDEN_TIME, Pop, PopError, Popped};
use crate::consume::Allowance;
use crate::state::GroupQueue;

const MAX_WAIT: Duration = Duration::from_secs(120);
/// A waiting pop looks again after this long, and so notices a reset, a new queue or a step of the clock.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// About what a pop takes beside its filter, and what it takes for each queue that it watches. All pops
/// may take an eighth of the memory.
const POP_BYTES: usize = 2 << 10;
const WATCH_BYTES: usize = 128;

/// What a look through the queues has come to.
enum Look {
    Answer(Popped),
    Wait(Outlook),
}

/// A pop's share of the memory.
struct Charge<'a> {
    pops: &'a Pops,
    bytes: usize,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.pops.bytes_in_use.fetch_sub(self.bytes, Relaxed);
    }
}

impl Pops {
    /// Returns no records if the wait has ended without a message, or the master is changing. Drop the
    /// future once the consumer is gone, or it will hide messages that nobody gets.
    pub async fn pop(self: Arc<Self>, pop: Pop, budget: Budget) -> Result<Popped, PopError> {
        if pop.hide_for > MAX_HIDDEN_TIME {
            return Err(PopError::HiddenTooLong);
        }
        if !self.role.get().is_leader() {
            return Err(PopError::NotMaster);
        }
        let _charge = self.charge(POP_BYTES + pop.filter.bytes())?;
        let deadline = Instant::now() + pop.wait.min(MAX_WAIT);
        self.take_back_lost_reply(&pop);
        let pop = Arc::new(pop);
        let outlook = match self.look(&pop, &budget).await? {
            Look::Answer(popped) => return Ok(popped),
            Look::Wait(outlook) => outlook,
        };
        let mut failure = outlook.failure;
        drop(outlook.queue_ends);

        let stay = self.lobbies.enter(&pop.topic, &pop.group, pop.queue_id);
        if let Ok(_turn) = timeout_at(deadline, stay.lobby().turn.lock()).await {
            while Instant::now() < deadline {
                let news = vec![stay.lobby().listen(), self.role.on_change().listen()];
                let mut outlook = match self.look(&pop, &budget).await? {
                    Look::Answer(popped) => return Ok(popped),
                    Look::Wait(outlook) => outlook,
                };
                failure = outlook.failure.take();
                self.wait(stay.lobby(), outlook, news, deadline).await?;
            }
        }
        // A queue that cannot be read has not held up the others, but the consumer is to hear of it.
        failure.map_or(Ok(Popped::default()), |failure| Err(failure.into()))
    }

    /// A reply may be lost on a connection that lives, as when it misses its deadline. Its messages would
    /// otherwise stay hidden for a holder that does not have them.
    fn take_back_lost_reply(&self, pop: &Pop) {
        let Some(hold) = pop.hold.filter(|hold| hold.request.is_some()) else {
            return;
        };
        let now = self.now();
        let mut key = GroupQueue {
            topic: pop.topic.clone(),
            group: pop.group.clone(),
            queue_id: QueueId::ZERO,
        };
        // The first attempt reports why a pop has no queues.
        for queue_id in self.queue_ids(pop, 0).unwrap_or_default() {
            key.queue_id = queue_id;
            self.hidden.take_back(&key, hold, now);
        }
    }

    fn charge(&self, bytes: usize) -> Result<Charge<'_>, PopError> {
        let before = self.bytes_in_use.fetch_add(bytes, Relaxed);
        let charge = Charge { pops: self, bytes };
        if before as u64 > memory_bytes() / 8 {
            return Err(PopError::TooManyWaiting);
        }
        Ok(charge)
    }

    /// Makes attempts until one has all that it needs.
    async fn look(self: &Arc<Self>, pop: &Arc<Pop>, budget: &Budget) -> Result<Look, PopError> {
        let mut allowance = Allowance {
            mode: ReadMode::Cached,
            bytes: self.settings.get().pull_bytes as usize,
        };
        // A random start lets no busy queue starve another. The attempts keep it, and so meet the same obstacle.
        let first_queue = fastrand::usize(..);
        loop {
            let _turn = match allowance.mode {
                ReadMode::Cached => None,
                ReadMode::Blocking => self.cold_turns.acquire().await.ok(),
            };
            let mut reservation = budget.reserve_reply(allowance.bytes).await;
            let outcome = match allowance.mode {
                ReadMode::Cached => self.attempt(pop, first_queue, allowance),
                ReadMode::Blocking => {
                    self.attempt_on_disk_reader(pop, first_queue, allowance)
                        .await
                }
            };
            match outcome? {
                Outcome::Taken(mut popped) => {
                    popped.records.shrink_to_fit();
                    reservation.resize(popped.records.len());
                    popped.reservation = Some(reservation);
                    return Ok(Look::Answer(popped));
                }
                Outcome::Nothing(outlook) => return Ok(Look::Wait(outlook)),
                Outcome::MasterIsChanging => return Ok(Look::Answer(Popped::default())),
                Outcome::Unplaced => {
                    drop(reservation);
                    self.place_group(pop).await?;
                }
                Outcome::WouldBlock => allowance.mode = ReadMode::Blocking,
                Outcome::NeedsRoom(bytes) => allowance.bytes = bytes,
            }
        }
    }

    async fn attempt_on_disk_reader(
        self: &Arc<Self>,
        pop: &Arc<Pop>,
        first_queue: usize,
        allowance: Allowance,
    ) -> Result<Outcome, PopError> {
        let pops = self.clone();
        let pop = pop.clone();
        let attempt = move || pops.attempt(&pop, first_queue, allowance);
        let bytes_of = |outcome: &Result<Outcome, PopError>| match outcome {
            Ok(Outcome::Taken(popped)) => popped.records.len(),
            _ => 0,
        };
        self.reader
            .on_disk_reader(&self.settings.get(), attempt, bytes_of)
            .await
    }

    /// Returns once another attempt may find something.
    async fn wait(
        &self,
        lobby: &Lobby,
        outlook: Outlook,
        mut news: Vec<EventListener>,
        deadline: Instant,
    ) -> Result<(), PopError> {
        if !outlook.is_blocked {
            lobby.note_unblocked();
        }
        let _charge = self.charge(WATCH_BYTES * outlook.queue_ends.len())?;
        let mut has_news = outlook.has_more;
        for (queue, end) in outlook.queue_ends {
            let listener = queue.listen(end);
            has_news |= listener.is_none();
            news.extend(listener);
        }
        if let Some(visible_end) = outlook.withheld_at {
            let log = self.store.log();
            news.push(log.on_visible().listen());
            has_news |= log.visible_end() != visible_end;
        }
        if has_news {
            tokio::task::yield_now().await;
            return Ok(());
        }
        let until_due = outlook.first_due.map(|due| due.duration_since(self.now()));
        let pause = until_due.unwrap_or(MAX_PAUSE).min(MAX_PAUSE);
        _ = timeout(pause.min(deadline - Instant::now()), select_all(news)).await;
        Ok(())
    }
}
