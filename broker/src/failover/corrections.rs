//! After an election that may have cut messages which consumers had read, their offsets lie too far on, and they
//! would skip what is stored next. So each group's first pull from a queue is sent back to where the epoch began.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use retrorocket_store::Store;

const MAX_PULLED: usize = 1_000_000;

#[derive(Default)]
struct State {
    /// By topic and queue.
    ends: HashMap<(String, i32), i64>,
    pulled: HashSet<(String, i32, String)>,
}

#[derive(Default)]
pub(crate) struct Corrections {
    is_active: AtomicBool,
    state: Mutex<State>,
}

impl Corrections {
    pub(super) fn begin(&self, store: &Store, is_lossy: bool) {
        let queues = if is_lossy { store.all_queues() } else { Vec::new() };
        let ends =
            queues.iter().map(|queue| ((queue.topic.to_string(), queue.id as i32), queue.range().end as i64)).collect();
        *self.state.lock() = State { ends, ..State::default() };
        self.is_active.store(is_lossy, Relaxed);
    }

    /// The offset that should stand in place of a group's. A pull settles the matter, and a commit does not.
    pub(crate) fn correct(&self, topic: &str, queue_id: i32, group: &str, offset: i64, is_pull: bool) -> i64 {
        if !self.is_active.load(Relaxed) {
            return offset;
        }
        let (mut state, key) = (self.state.lock(), (topic.to_owned(), queue_id, group.to_owned()));
        if state.pulled.contains(&key) || state.pulled.len() >= MAX_PULLED {
            return offset;
        }
        state.pulled.extend(is_pull.then_some(key));
        offset.min(state.ends.get(&(topic.into(), queue_id)).copied().unwrap_or(0))
    }
}
