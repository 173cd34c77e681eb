//! Waking tasks and threads without knowing any runtime.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Tasks to wake once. One that has stopped waiting stays listed until then, so every list is also woken on a timer.
#[derive(Default)]
pub struct Waiters(Mutex<Vec<Waker>>);

impl Waiters {
    pub fn add(&self, waker: &Waker) {
        let mut wakers = self.0.lock();
        // Only recent ones are compared: a repeat costs a spurious wake, and a full search would be quadratic.
        if wakers
            .iter()
            .rev()
            .take(64)
            .all(|known| known.data() != waker.data())
        {
            wakers.push(waker.clone());
        }
    }

    pub fn wake(&self) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Tells one thread that there is work. Raising it again costs a load.
#[derive(Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    mutex: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn raise(&self) {
        if !self.raised.load(SeqCst) && !self.raised.swap(true, SeqCst) {
            drop(self.mutex.lock());
            self.changed.notify_one();
        }
    }

    pub(crate) fn wait(&self, limit: Duration) {
        let mut guard = self.mutex.lock();
        if !self.raised.load(SeqCst) {
            self.changed
                .wait_for(&mut guard, limit.max(Duration::from_millis(1)));
        }
        self.raised.store(false, SeqCst);
    }
}
