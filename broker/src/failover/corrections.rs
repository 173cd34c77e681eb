//! After an election that may have cut messages which consumers had read, their offsets lie too far on, and they
//! would skip what is stored next. So for a while a consumer that brings its own offset is sent back to the cut.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use retrorocket_store::Store;

/// A consumer that was running at the election has long found the new master by then.
const DURATION: Duration = Duration::from_secs(600);
const MAX_SETTLED: usize = 1_000_000;

/// A connection's reading of a queue.
pub(crate) struct Reader<'a> {
    pub(crate) connection: u64,
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) queue_id: i32,
}

struct Cut {
    until: Instant,
    /// By topic and queue. One that is absent was empty.
    ends: HashMap<(String, i32), i64>,
    /// Hashes of the readers whose offsets belong to this log.
    settled: HashSet<u64>,
}

impl Cut {
    fn key(&self, reader: &Reader<'_>) -> u64 {
        std::hash::BuildHasher::hash_one(
            self.settled.hasher(),
            (
                reader.connection,
                reader.group,
                reader.topic,
                reader.queue_id,
            ),
        )
    }
}

#[derive(Default)]
pub(crate) struct Corrections(Mutex<Option<Cut>>);

impl Corrections {
    pub(super) fn begin(&self, store: &Store) {
        let queues = store.all_queues();
        let ends = queues
            .iter()
            .map(|queue| {
                (
                    (queue.topic.to_string(), queue.id as i32),
                    queue.range().end as i64,
                )
            })
            .collect();
        *self.0.lock() = Some(Cut {
            until: Instant::now() + DURATION,
            ends,
            settled: HashSet::default(),
        });
    }

    pub(super) fn end(&self) {
        *self.0.lock() = None;
    }

    /// The offset that should stand in place of the reader's, if another should.
    pub(crate) fn correct(&self, reader: &Reader<'_>, offset: i64) -> Option<i64> {
        let mut state = self.0.lock();
        state.take_if(|cut| cut.until < Instant::now() || cut.settled.len() >= MAX_SETTLED);
        let cut = state
            .as_ref()
            .filter(|cut| !cut.settled.contains(&cut.key(reader)))?;
        Some(
            cut.ends
                .get(&(reader.topic.into(), reader.queue_id))
                .copied()
                .unwrap_or(0),
        )
        .filter(|end| *end < offset)
    }

    /// The reader has been told an offset by this master.
    pub(crate) fn settle(&self, reader: &Reader<'_>) {
        if let Some(cut) = &mut *self.0.lock() {
            cut.settled.insert(cut.key(reader));
        }
    }
}
