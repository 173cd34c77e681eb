//! Finding the messages that a 4.x or 5.x broker still had to deliver. It keeps timed messages and
//! open transactions in topics of its own, from which this broker would never take them.

use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::ops::Range;

use bytes::Buf;
use retrorocket_message::consumer::OffsetTable;
use retrorocket_message::record::Record;
use retrorocket_message::{QueueId, QueueOffset, properties};
use retrorocket_service::files;

use super::plan::{Past, Plan};
use crate::store::Store;

const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
const PREPARED_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// A body here lists the queue offsets of prepared messages that have been decided.
const DECISIONS_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/// This group's offsets say how far the transactions have been settled.
const CHECKER_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// A store that is already ours is looked at on every start, so only its newest timers are read.
const TIMERS_READ_IN_OWN_STORE: u64 = 10_000;
const EXAMPLES: usize = 3;

/// Waiting messages of one kind.
#[derive(Debug, Default)]
struct Waiting {
    count: u64,
    /// The topics and ids of a few.
    examples: Vec<String>,
}

impl Waiting {
    fn add(&mut self, record: &Record<'_>) {
        self.count += 1;
        if self.examples.len() < EXAMPLES {
            let topic = properties::get_str(record.properties, properties::REAL_TOPIC);
            self.examples
                .push(format!("{} for {}", record.id(), topic.unwrap_or_default()));
        }
    }
}

#[derive(Debug)]
pub struct Stranded {
    timers: Waiting,
    transactions: Waiting,
    /// A broker refuses to take the store over.
    pub stops_start: bool,
}

impl fmt::Display for Stranded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "a 4.x or 5.x broker has left messages that Retrorocket will not deliver."
        )?;
        for (kind, waiting) in [
            ("Waiting timers", &self.timers),
            ("Open transactions", &self.transactions),
        ] {
            if waiting.count > 0 {
                let examples = waiting.examples.join(", ");
                write!(out, " {kind}: {}, such as {examples}.", waiting.count)?;
            }
        }
        if self.stops_start {
            write!(
                out,
                " Nothing was changed. Run that broker until they are done, or give them up with \
                 abandonWaitingMessages=true"
            )?;
        }
        Ok(())
    }
}

/// This changes nothing. The plan must have loaded the queues.
pub(super) fn find(store: &Store, plan: &Plan) -> io::Result<Option<Stranded>> {
    let is_takeover = plan.past == Past::Foreign;
    let most_timers = if is_takeover {
        u64::MAX
    } else {
        TIMERS_READ_IN_OWN_STORE
    };
    let stranded = Stranded {
        timers: waiting_timers(store, plan, most_timers)?,
        transactions: open_transactions(store, plan)?,
        stops_start: is_takeover && !store.config.abandons_waiting_messages,
    };
    Ok((stranded.timers.count + stranded.transactions.count > 0).then_some(stranded))
}

fn range_of(store: &Store, topic: &str) -> Range<QueueOffset> {
    store.queues.range(topic, QueueId::ZERO)
}

/// Visits the records of a topic's only queue from `from` on, as far as the log still has them.
fn visit(
    store: &Store,
    plan: &Plan,
    topic: &str,
    from: QueueOffset,
    mut visit: impl FnMut(QueueOffset, &Record<'_>),
) -> io::Result<()> {
    let Some(queue) = store.queues.find(topic, QueueId::ZERO) else {
        return Ok(());
    };
    let range = queue.range();
    let mut buffer = Vec::new();
    for offset in (from.max(range.start).get()..range.end.get()).map(QueueOffset::new) {
        if let Some(entry) = queue.entry(offset)?
            && (plan.covered.start..plan.end).contains(&entry.log_offset())
            && let Some(record) = store.log.files().record(entry.log_offset(), &mut buffer)?
        {
            visit(offset, &record);
        }
    }
    Ok(())
}

/// How far a 5.x broker's timer wheel has come.
#[derive(Default)]
struct WheelProgress {
    /// Timers before this time have fired.
    fired_to_millis: i64,
    /// The records from here on have not entered the wheel.
    entered_to: QueueOffset,
}

impl WheelProgress {
    fn parse(mut file: &[u8]) -> Option<Self> {
        let fired_to_millis = file.try_get_i64().ok()?;
        let _position_in_timer_log = file.try_get_i64().ok()?;
        Some(Self {
            fired_to_millis,
            entered_to: QueueOffset::new(file.try_get_u64().ok()?),
        })
    }
}

fn waiting_timers(store: &Store, plan: &Plan, most: u64) -> io::Result<Waiting> {
    let mut waiting = Waiting::default();
    let range = range_of(store, TIMER_TOPIC);
    if range.is_empty() {
        return Ok(waiting);
    }
    let file = files::read(&store.config.java_path("timercheck"))?.unwrap_or_default();
    let progress = WheelProgress::parse(&file).unwrap_or_default();
    let from = QueueOffset::new(range.end.get().saturating_sub(most));
    visit(store, plan, TIMER_TOPIC, from, |offset, record| {
        let due = properties::get_str(record.properties, b"TIMER_OUT_MS");
        let due_millis = due.and_then(|text| text.parse().ok()).unwrap_or(i64::MAX);
        if offset >= progress.entered_to || due_millis >= progress.fired_to_millis {
            waiting.add(record);
        }
    })?;
    Ok(waiting)
}

fn open_transactions(store: &Store, plan: &Plan) -> io::Result<Waiting> {
    let mut open = Waiting::default();
    if range_of(store, PREPARED_TOPIC).is_empty() {
        return Ok(open);
    }
    let offsets_path = store.config.java_path("consumerOffset.json");
    let offsets: OffsetTable = files::load_java_json(&offsets_path)?.unwrap_or_default();
    let settled_to = |topic: &str| {
        let by_queue = offsets
            .offset_table
            .get(&format!("{topic}@{CHECKER_GROUP}"));
        let offset = by_queue.and_then(|by_queue| QueueOffset::from_wire(*by_queue.get(&0)?));
        offset.unwrap_or_default()
    };

    let mut decided = BTreeSet::new();
    visit(
        store,
        plan,
        DECISIONS_TOPIC,
        settled_to(DECISIONS_TOPIC),
        |_, record| {
            let list = String::from_utf8_lossy(record.body);
            decided.extend(list.split(',').filter_map(|text| text.parse::<u64>().ok()));
        },
    )?;
    visit(
        store,
        plan,
        PREPARED_TOPIC,
        settled_to(PREPARED_TOPIC),
        |offset, record| {
            if !decided.contains(&offset.get()) {
                open.add(record);
            }
        },
    )?;
    Ok(open)
}
