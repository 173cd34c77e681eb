//! Whether replication works, as operators are told.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use retrorocket_service::warn_throttled;

#[derive(Default)]
pub(super) struct Health {
    is_following: AtomicBool,
    trouble: Mutex<Option<String>>,
}

impl Health {
    /// Whether the stream from a master is open, and that master has shown that it has this log.
    pub(super) fn is_following(&self) -> bool {
        self.is_following.load(SeqCst)
    }

    /// Returns whether that is news.
    pub(super) fn begin_following(&self) -> bool {
        let is_news = !self.is_following.swap(true, SeqCst);
        if is_news {
            self.clear_trouble();
        }
        is_news
    }

    pub(super) fn end_following(&self) {
        self.is_following.store(false, SeqCst);
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// A trouble is logged when it begins or changes.
    pub(super) fn set_trouble(&self, trouble: String) {
        let mut known = self.trouble.lock();
        if known.as_ref() != Some(&trouble) {
            warn_throttled!("{trouble}");
            *known = Some(trouble);
        }
    }

    pub(super) fn clear_trouble(&self) {
        *self.trouble.lock() = None;
    }
}
