//! A producer that keeps one broker busy, without Java.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::servers::Broker;
use crate::wait::wait_for;

const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Shared {
    confirmed: AtomicUsize,
    is_stopping: AtomicBool,
}

/// It sends numbers to queue 0, one at a time, until it is dropped. Every send must succeed.
pub struct Load {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Load {
    pub fn start(broker: &Broker, topic: &'static str) -> Self {
        let mut wire = broker.wire();
        wire.await_send_ok();
        let shared = Arc::new(Shared::default());
        let own = shared.clone();
        let thread = thread::spawn(move || {
            while !own.is_stopping.load(SeqCst) {
                wire.send(topic, "", &own.confirmed.load(SeqCst).to_string())
                    .ok();
                own.confirmed.fetch_add(1, SeqCst);
                thread::sleep(PAUSE);
            }
        });
        Self {
            shared,
            thread: Some(thread),
        }
    }

    /// The bodies of the first messages.
    pub fn bodies(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    /// Waits until this many are confirmed at least, and returns how many are.
    #[track_caller]
    pub fn await_confirmed(&self, count: usize) -> usize {
        wait_for("confirmed sends", || {
            Some(self.shared.confirmed.load(SeqCst)).filter(|confirmed| *confirmed >= count)
        })
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, SeqCst);
        let outcome = self.thread.take().map(JoinHandle::join);
        assert!(
            thread::panicking() || matches!(outcome, Some(Ok(()))),
            "a send of the load failed"
        );
    }
}
