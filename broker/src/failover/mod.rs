//! Automatic failover: the I/O around the decisions of `retrorocket_failover`. See `docs/failover.md`.
//!
//! Locks nest in this order: `roster`, `leading`, then the store's.

mod corrections;
pub(crate) mod feed;
mod follow;
mod handover;
mod identity;
mod relay;
pub(crate) mod reports;
pub(crate) mod role;
mod status;
mod stream;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

pub(crate) use corrections::{Corrections, Reader};
pub(crate) use handover::{before_stop, hand_over, take_over};
pub(crate) use identity::Identity;
use parking_lot::Mutex;
pub(crate) use relay::{Course, Detour};
use retrorocket_failover::{Leadership, Position, Roster, Verdict, Wish};
use retrorocket_remoting::code::Refusal;
use retrorocket_store::{Store, Waiters};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::Broker;

const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Failover {
    pub(crate) identity: Identity,
    roster: watch::Sender<Roster>,
    /// The latest epoch that this process led, which outlives it to answer those who still wait.
    leading: Mutex<Option<Leadership>>,
    /// The epoch that it leads now, or 0.
    epoch: AtomicU64,
    /// Counts the changes outside the log that someone waits for.
    serial: AtomicU64,
    /// An operator's wish, which goes before the master's own.
    wish: Mutex<Option<(u64, Wish)>>,
    /// Asks for a report now.
    report_now: watch::Sender<()>,
    /// Wakes feeds, for something other than an append.
    on_news: Waiters,
    /// Wakes those who wait for a verdict.
    pub(crate) on_verdict: Waiters,
    course: Mutex<Course>,
    on_course: Waiters,
    /// Requests that passed the check of `course`, and may still write.
    admitted: TaskTracker,
    /// It has been told to stop, and only relays.
    is_leaving: AtomicBool,
    pub(crate) corrections: Corrections,
}

impl Failover {
    pub(crate) fn open(store: &Store) -> std::io::Result<Self> {
        store.withhold();
        Ok(Self {
            identity: Identity::open(store)?,
            roster: watch::Sender::default(),
            leading: Mutex::default(),
            epoch: AtomicU64::new(0),
            serial: AtomicU64::new(1),
            wish: Mutex::default(),
            report_now: watch::Sender::default(),
            on_news: Waiters::default(),
            on_verdict: Waiters::default(),
            course: Mutex::new(Course::Local),
            on_course: Waiters::default(),
            admitted: TaskTracker::new(),
            is_leaving: AtomicBool::new(false),
            corrections: Corrections::default(),
        })
    }

    /// The epoch that this broker leads, or 0.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub(crate) fn wake_all(&self) {
        [&self.on_news, &self.on_verdict, &self.on_course]
            .iter()
            .for_each(|waiters| waiters.wake());
    }

    fn position(&self, store: &Store) -> Position {
        Position {
            log_end: store.log_end(),
            serial: self.serial.load(SeqCst),
        }
    }

    /// Changes the leadership of `epoch`, and then what readers see. None if that epoch is over.
    fn lead<T>(
        &self,
        store: &Store,
        epoch: u64,
        change: impl FnOnce(&mut Leadership) -> T,
    ) -> Option<T> {
        let mut leading = self.leading.lock();
        let leadership = leading
            .as_mut()
            .filter(|it| it.epoch == epoch && self.epoch() == epoch)?;
        if leadership.visible_end().is_none() {
            // Nothing more is shown while the change may let a follower join.
            store.show_up_to(Some(0));
            leadership.note_alone_until(self.position(store));
        }
        let result = change(leadership);
        store.show_up_to(leadership.visible_end());
        drop(leading);
        self.on_verdict.wake();
        Some(result)
    }

    /// On what was written in `epoch`. None if that epoch ended first, so that it may or may not survive.
    pub(crate) fn verdict(&self, epoch: u64, position: Position) -> Option<Verdict> {
        let verdict = self
            .leading
            .lock()
            .as_ref()
            .filter(|it| it.epoch == epoch)?
            .verdict(position);
        (verdict == Verdict::Replicated || self.epoch() == epoch).then_some(verdict)
    }

    /// Waits until the in-sync set has all that was done so far in `epoch`.
    pub(crate) async fn settle(&self, store: &Store, epoch: u64) -> Result<(), Refusal> {
        self.serial.fetch_add(1, SeqCst);
        let position = self.position(store);
        self.on_news.wake();
        let verdict = std::future::poll_fn(|cx| {
            self.on_verdict.add(cx.waker());
            match self.verdict(epoch, position) {
                Some(Verdict::Pending) => Poll::Pending,
                verdict => Poll::Ready(verdict),
            }
        });
        let settled = tokio::time::timeout(SETTLE_TIMEOUT, verdict)
            .await
            .ok()
            .flatten();
        settled.map(drop).ok_or_else(|| {
            Refusal::system("the other replicas did not confirm this; ask the master again")
        })
    }
}

impl Broker {
    /// The `transactionId` of a message prepared in `epoch`. After a cut, another may lie at the same offset.
    pub(crate) fn transaction_id(epoch: u64) -> String {
        format!("epoch-{epoch}")
    }

    pub(crate) fn is_of_lost_message(&self, transaction_id: Option<&str>, log_offset: u64) -> bool {
        let epoch = transaction_id.and_then(|id| id.strip_prefix("epoch-")?.parse::<u64>().ok());
        self.failover
            .as_ref()
            .zip(epoch)
            .is_some_and(|(it, epoch)| it.identity.history().epoch_at(log_offset) != epoch)
    }
}
