//! Small stores, and plain ways to fill and read them. A body's first word is its message's key.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use retrorocket_message::flags::{RecordFlags, TransactionState};
use retrorocket_message::properties::Labels;
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::tags::TagFilter;
use retrorocket_message::{Epoch, LogOffset, QueueId, QueueOffset, UnixMillis};
use retrorocket_store::*;

pub(crate) use crate::simulated_disk::files;

pub(crate) const LOG_FILE_BYTES: u64 = 4001;
pub(crate) const EPOCH: Epoch = Epoch::ZERO;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueName {
    pub(crate) topic: &'static str,
    pub(crate) id: QueueId,
}

pub(crate) const fn first_queue(topic: &'static str) -> QueueName {
    QueueName {
        topic,
        id: QueueId::ZERO,
    }
}

pub(crate) const QUEUES: [QueueName; 4] = [
    first_queue("A"),
    QueueName {
        topic: "A",
        id: QueueId::new(1),
    },
    first_queue("B"),
    first_queue("%RETRY%g"),
];

pub(crate) struct Message {
    pub(crate) queue: QueueName,
    pub(crate) body: String,
}

/// Makes runs of messages with keys that never repeat.
pub(crate) struct Generator {
    pub(crate) random: fastrand::Rng,
    serial: u32,
}

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        println!("seed {seed}");
        Self {
            random: fastrand::Rng::with_seed(seed),
            serial: 0,
        }
    }

    pub(crate) fn messages(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        for _ in 0..self.random.usize(1..8) {
            let queue = self.random.choice(QUEUES).unwrap();
            let is_long = self.random.u8(..8) == 0;
            let padding = "x".repeat(self.random.usize(..if is_long { 1500 } else { 40 }));
            self.serial += 1;
            messages.push(Message {
                queue,
                body: format!("m{} {padding}", self.serial),
            });
        }
        messages
    }
}

pub(crate) fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("RETROROCKET_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// The folder is in memory where there is such a place, since these tests sync all the time.
pub(crate) fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

/// The files are tiny, so that every kind of boundary is crossed often.
pub(crate) fn config(root: &Path) -> Config {
    Config {
        root: root.into(),
        log_folder: root.join("commitlog"),
        log_file_bytes: LOG_FILE_BYTES,
        queue_file_entries: 31,
        index_slots: 8,
        index_entries: 40,
        index_enabled: true,
        flush: FlushPolicy::Background,
        is_replica: false,
        abandons_waiting_messages: false,
        delay_levels: vec![Duration::from_secs(1)],
        disk: Default::default(),
        clock: Default::default(),
        supervisor: Default::default(),
    }
}

/// Opens a store that takes appends.
pub(crate) fn open(config: Config) -> Store {
    let store = Store::open(config).unwrap();
    store.lead(EPOCH).unwrap();
    store
}

pub(crate) fn close(store: Store) {
    store.close().unwrap();
}

pub(crate) fn draft<'a>(topic: &'a str, body: &'a str) -> Draft<'a> {
    let host = "127.0.0.1:10911".parse().unwrap();
    Draft::new(topic, host, UnixMillis::ZERO, body.as_bytes())
}

/// Stores a record without properties, and returns where it starts.
pub(crate) fn append(store: &Store, draft: &Draft<'_>) -> Result<LogOffset, AppendError> {
    let mut batch = store.new_batch();
    store
        .stage(&mut batch, draft, b"", &Labels::default())
        .unwrap();
    store.append(EPOCH, &mut batch)?;
    Ok(batch.placed(0).log_offset)
}

pub(crate) fn prepare(store: &Store, topic: &str, body: &str) -> LogOffset {
    let sys_flag = RecordFlags::empty().with_transaction_state(TransactionState::Prepared);
    append(
        store,
        &Draft {
            sys_flag,
            ..draft(topic, body)
        },
    )
    .unwrap()
}

pub(crate) fn commit(
    store: &Store,
    topic: &str,
    prepared_offset: LogOffset,
) -> Result<LogOffset, AppendError> {
    let sys_flag = RecordFlags::empty().with_transaction_state(TransactionState::Committed);
    append(
        store,
        &Draft {
            sys_flag,
            prepared_offset,
            ..draft(topic, "committed")
        },
    )
}

fn key_of(body: &str) -> &str {
    body.split(' ').next().unwrap()
}

pub(crate) fn send_all(store: &Store, messages: &[Message]) -> Result<LogOffset, AppendError> {
    let mut batch = store.new_batch();
    for Message { queue, body } in messages {
        let properties = format!("KEYS\x01{}\x02", key_of(body)).into_bytes();
        let draft = Draft {
            queue_id: queue.id,
            ..draft(queue.topic, body)
        };
        store
            .stage(&mut batch, &draft, &properties, &Labels::of(&properties))
            .unwrap();
    }
    store.append(EPOCH, &mut batch)
}

pub(crate) fn send(
    store: &Store,
    topic: &'static str,
    body: &str,
) -> Result<LogOffset, AppendError> {
    send_all(
        store,
        &[Message {
            queue: first_queue(topic),
            body: body.into(),
        }],
    )
}

pub(crate) fn read_records(store: &Store, topic: &str, id: QueueId) -> Result<Vec<u8>, ReadError> {
    let queue = store.queues().get_or_add(topic, id);
    let limits = ReadLimits::new(7, 9999);
    let mut records = Vec::new();
    let mut next = queue.range().start;
    while next < queue.range().end {
        next = store
            .read(
                &queue,
                next,
                &TagFilter::All,
                limits,
                ReadMode::Blocking,
                &mut records,
            )?
            .next;
    }
    Ok(records)
}

pub(crate) fn bodies_by_offset(records: &[u8]) -> BTreeMap<QueueOffset, String> {
    let mut bodies = BTreeMap::new();
    for record in Record::all(records) {
        let record = record.unwrap();
        bodies.insert(
            record.queue_offset(),
            String::from_utf8(record.body.to_vec()).unwrap(),
        );
    }
    bodies
}

pub(crate) fn read_all(store: &Store, queue: QueueName) -> BTreeMap<QueueOffset, String> {
    bodies_by_offset(&read_records(store, queue.topic, queue.id).unwrap())
}

/// The bodies in a topic's first queue.
pub(crate) fn bodies(store: &Store, topic: &'static str) -> Vec<String> {
    read_all(store, first_queue(topic)).into_values().collect()
}

/// The records that have the key of `body`.
pub(crate) fn find(store: &Store, topic: &str, body: &str) -> Vec<u8> {
    let always = UnixMillis::ZERO..=UnixMillis::MAX;
    store
        .find_by_key(topic, key_of(body), always, ReadLimits::new(64, 1 << 20))
        .unwrap()
}

#[track_caller]
pub(crate) fn assert_checks_clean(config: Config) {
    let problems = check(config, &mut |_, _| {}).unwrap().problems;
    assert!(problems.is_empty(), "{problems:?}");
}

#[track_caller]
pub(crate) fn assert_fails_with<T>(result: Result<T, impl ToString>, cause: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(cause), "{error}");
}
