//! The in-sync set of one epoch under failover. It ties the master's decisions to what the store
//! shows.
//!
//! The leadership's lock is taken before any of the store's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use event_listener::Event;
use parking_lot::Mutex;
use retrorocket_failover::{History, Leadership, Position, Verdict};
use retrorocket_message::Epoch;
use retrorocket_service::wake::notify_all;
use retrorocket_store::Store;

pub struct InSync {
    epoch: Epoch,
    history: History,
    store: Arc<Store>,
    leadership: Mutex<Leadership>,
    /// Counts the changes beside the log that someone waits for. A follower that has nothing is at
    /// 0.
    serial: AtomicU64,
    is_over: AtomicBool,
    on_verdict: Event,
    on_serial: Event,
}

impl InSync {
    /// `history` includes the leadership's epoch.
    pub fn new(leadership: Leadership, history: History, store: Arc<Store>) -> Self {
        Self {
            epoch: leadership.epoch(),
            history,
            store,
            leadership: Mutex::new(leadership),
            serial: AtomicU64::new(1),
            is_over: AtomicBool::new(false),
            on_verdict: Event::new(),
            on_serial: Event::new(),
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn serial(&self) -> u64 {
        self.serial.load(SeqCst)
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    /// This is notified when the serial rises, and when the epoch ends.
    pub fn on_serial(&self) -> &Event {
        &self.on_serial
    }

    pub(super) fn on_verdict(&self) -> &Event {
        &self.on_verdict
    }

    fn position(&self) -> Position {
        Position {
            log_end: self.store.log().end(),
            serial: self.serial(),
        }
    }

    /// Changes the leadership, and then what consumers may see. Returns none once the epoch is
    /// over.
    pub fn update<T>(&self, change: impl FnOnce(&mut Leadership) -> T) -> Option<T> {
        let log = self.store.log();
        let mut leadership = self.leadership.lock();
        if self.is_over() {
            return None;
        }
        if leadership.visible_end().is_none() {
            // The change may let a follower join, which must then have all that was shown. So
            // nothing more is shown meanwhile.
            log.withhold();
            leadership.record_alone_up_to(self.position());
        }
        let result = change(&mut leadership);
        match leadership.visible_end() {
            Some(end) => log.show_up_to(end),
            None => log.show_all(),
        }
        drop(leadership);
        notify_all(&self.on_verdict);
        Some(result)
    }

    /// Asks the followers for all that has been done so far, and returns the position that they
    /// will then have.
    pub(super) fn request_confirmation(&self) -> Position {
        self.serial.fetch_add(1, SeqCst);
        let position = self.position();
        notify_all(&self.on_serial);
        position
    }

    /// Returns none if the epoch ended before the set had the position, so that what was written
    /// may or may not survive.
    pub(super) fn verdict(&self, position: Position) -> Option<Verdict> {
        let verdict = self.leadership.lock().verdict(position);
        (verdict == Verdict::Replicated || !self.is_over()).then_some(verdict)
    }

    /// What the store takes from now on stays hidden until the next master says that it is safe.
    pub(super) fn end(&self) {
        let leadership = self.leadership.lock();
        self.is_over.store(true, SeqCst);
        self.store.log().withhold();
        drop(leadership);
        notify_all(&self.on_verdict);
        notify_all(&self.on_serial);
    }
}
