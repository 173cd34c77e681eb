//! Telling one thread that there is work.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Raising a signal that is already raised costs one load.
#[derive(Default)]
pub(crate) struct Signal {
    is_raised: AtomicBool,
    mutex: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    #[inline]
    pub(crate) fn raise(&self) {
        if self.is_raised.load(SeqCst) {
            return;
        }
        self.is_raised.store(true, SeqCst);
        // Taking the lock makes sure that a thread which saw no signal has begun to wait.
        drop(self.mutex.lock());
        self.changed.notify_one();
    }

    pub(crate) fn wait(&self, limit: Duration) {
        let mut guard = self.mutex.lock();
        if !self.is_raised.load(SeqCst) {
            self.changed
                .wait_for(&mut guard, limit.max(Duration::from_millis(1)));
        }
        self.is_raised.store(false, SeqCst);
    }
}

/// One signal for each of the store's threads.
#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) sync: Signal,
    pub(crate) drain: Signal,
    pub(crate) housekeeping: Signal,
    pub(crate) read_ahead: Signal,
}

impl Signals {
    pub(crate) fn raise_all(&self) {
        self.sync.raise();
        self.drain.raise();
        self.housekeeping.raise();
        self.read_ahead.raise();
    }
}
