//! Reading a whole store without changing it: `store check` and `store dump`.

use std::io;
use std::ops::Range;

use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueOffset};

use super::open::make_plan;
use super::plan::{ByQueue, Plan, Trust, live_topic};
use super::restored::refuse_if_half_restored;
use super::stranded::{self, Stranded};
use super::waiting_timers::{TimerReplay, WaitingTimers};
use crate::checkpoints::Abort;
use crate::config::Config;
use crate::health::unusable;
use crate::lock;
use crate::log::Flaw;
use crate::store::Store;

/// More problems than this are counted, but not listed.
const LISTED_PROBLEMS: usize = 100;

#[derive(Debug, Default)]
pub struct Report {
    pub log: Range<LogOffset>,
    pub records: u64,
    pub queues: usize,
    pub stopped_cleanly: bool,
    pub problem_count: usize,
    pub problems: Vec<String>,
    /// The stretches of the log that hold no usable record.
    pub damaged: Vec<Range<LogOffset>>,
    /// The undecided transactions that a Retrorocket broker would check back.
    pub open_transactions: usize,
    pub timers: WaitingTimers,
    pub stranded: Option<Stranded>,
    pub(super) has_later_forms: bool,
}

impl Report {
    fn add_problem(&mut self, text: String) {
        self.problem_count += 1;
        if self.problem_count <= LISTED_PROBLEMS {
            self.problems.push(text);
        }
    }
}

/// It is called with the bytes that have been read so far, and the total.
pub(crate) type Progress<'a> = &'a mut dyn FnMut(u64, u64);
type Visit<'a> = &'a mut dyn FnMut(Record<'_>) -> io::Result<()>;

/// Checks every record, and every queue entry against it. An error means that the files cannot even
/// be listed.
pub fn check(config: Config, progress: Progress<'_>) -> io::Result<Report> {
    lock::refuse_if_in_use(&config.root)?;
    refuse_if_half_restored(&config)?;
    inspect(&read_only(config)?, progress)
}

/// Visits the records that start in `range`. Returns the stretches between them that hold no
/// record.
pub fn dump(
    config: Config,
    range: Range<LogOffset>,
    visit: Visit<'_>,
) -> io::Result<Vec<Range<LogOffset>>> {
    let store = read_only(config)?;
    let covered = store.log.files().survey()?;
    let range = range.start.max(covered.start)..range.end.min(covered.end);
    let walked = walk(&store, range, visit)?;
    Ok(walked.gaps.into_iter().map(|gap| gap.range).collect())
}

pub(super) fn read_only(config: Config) -> io::Result<Store> {
    if !config.log_folder.is_dir() {
        let folder = config.log_folder.display();
        return Err(unusable(format!(
            "there is no store: {folder} is not a folder"
        )));
    }
    let store = Store::unrecovered(config, None)?;
    // A tool that is not told the index's sizes can do without the index.
    if store.config.index_enabled {
        store.index.load()?;
    }
    Ok(store)
}

/// A stretch of the log that holds no record.
struct Gap {
    range: Range<LogOffset>,
    flaw: Flaw,
}

struct Walked {
    /// Where the last run of records ends.
    end: LogOffset,
    gaps: Vec<Gap>,
}

/// Like a scan, but goes on at the next whole record after a flaw.
fn walk(store: &Store, mut range: Range<LogOffset>, visit: Visit<'_>) -> io::Result<Walked> {
    let files = store.log.files();
    let mut gaps = Vec::new();
    loop {
        let end = files.scan(range.clone(), visit)?;
        if let Some(flaw) = end.flaw
            && let Some(next) = files.search(end.offset + 1..range.end)?
        {
            gaps.push(Gap {
                range: end.offset..next.log_offset,
                flaw,
            });
            range.start = next.log_offset;
        } else {
            return Ok(Walked {
                end: end.offset,
                gaps,
            });
        }
    }
}

pub(super) fn inspect(store: &Store, progress: Progress<'_>) -> io::Result<Report> {
    let files = store.log.files();
    let covered = files.survey()?;
    let mut report = Report {
        stopped_cleanly: store.checkpoints.abort()? == Abort::Absent,
        ..Report::default()
    };
    let plan = match make_plan(store, Trust::Checkpoint) {
        Ok(plan) => Some(plan),
        Err(error) => {
            report.add_problem(error.to_string());
            None
        }
    };
    if let Some(plan) = &plan {
        report.stranded = stranded::find(store, plan)?;
        report.open_transactions = plan.transactions.checked_count();
    }
    // A start would cut what lies past the plan's end, so that is no problem.
    let limit = plan.as_ref().map_or(covered.end, |plan| plan.end);
    if let Some(plan) = &plan
        && report.stopped_cleanly
        && plan.unfiled.queues_from < limit
        && !store.queues.all().is_empty()
    {
        report.add_problem(format!(
            "some queues lack the records from log offset {} on",
            plan.unfiled.queues_from
        ));
    }

    let mut numbering = Numbering {
        queues: ByQueue::new(),
        misnumbered: Vec::new(),
    };
    let mut timers = TimerReplay::default();
    let Walked { end, mut gaps } = walk(store, covered.start..limit, &mut |record| {
        report.records += 1;
        progress(
            record.log_offset().distance_from(covered.start),
            limit.distance_from(covered.start),
        );
        let Some(topic) = live_topic(store, &record) else {
            return Ok(());
        };
        numbering.visit(topic, &record);
        timers.visit(&record);
        if let Some(plan) = &plan
            && lacks_entry(store, plan, topic, &record)?
        {
            report.add_problem(format!(
                "{topic} queue {} has no true entry {} for log offset {}",
                record.queue_id(),
                record.queue_offset(),
                record.log_offset()
            ));
        }
        Ok(())
    })?;
    report.log = covered.start..end;
    report.timers = timers.finish(store)?;
    report.queues = store.queues.all().len();

    // Without a plan the limit is the end of the last file, so zeros there are only the log's end.
    if let Some(flaw) = files.scan(end..limit, &mut |_| Ok(()))?.flaw
        && (plan.is_some() || flaw != Flaw::Blank)
    {
        gaps.push(Gap {
            range: end..limit,
            flaw,
        });
    }
    for Gap { range, flaw } in gaps {
        let length = range.end.distance_from(range.start);
        report.has_later_forms |= flaw.is_later_form();
        report.add_problem(format!(
            "{}: {flaw}; {length} bytes are unusable",
            files.place(range.start)
        ));
        report.damaged.push(range);
    }
    for range in numbering.misnumbered {
        report.add_problem(format!(
            "{}: the record's queue or queue offset is damaged",
            files.place(range.start)
        ));
        report.damaged.push(range);
    }
    Ok(report)
}

/// Whether a record should have an entry in its queue, and has none or a wrong one.
fn lacks_entry(store: &Store, plan: &Plan, topic: &str, record: &Record<'_>) -> io::Result<bool> {
    let log_offset = record.log_offset();
    // A start would file this record again anyway.
    if log_offset >= plan.unfiled.queues_from {
        return Ok(false);
    }
    let Some(queue) = store.queues.find(topic, record.queue_id()) else {
        let tombstone = plan.tombstones.topics.get(topic);
        return Ok(tombstone.is_none_or(|tombstone| log_offset >= tombstone.log_offset));
    };
    let entry = queue.entry(record.queue_offset())?;
    if entry.is_some_and(|entry| {
        entry.log_offset() == log_offset && entry.length() == record.bytes().len()
    }) {
        return Ok(false);
    }
    // Java may have deleted the topic since, and numbered it from 0 when it was created again.
    let first = queue.entry(queue.range().start)?;
    Ok(first.is_none_or(|first| first.log_offset() <= log_offset))
}

/// Finds records whose queue or queue offset is damaged. The checksum covers only the body, so such
/// a record shows only when the next one of its queue contradicts it.
struct Numbering {
    queues: ByQueue<QueueRun>,
    misnumbered: Vec<Range<LogOffset>>,
}

/// What the records so far say about one queue.
#[derive(Clone)]
struct QueueRun {
    next: QueueOffset,
    /// The last record, if it broke the numbering.
    suspect: Option<Suspect>,
}

#[derive(Clone)]
struct Suspect {
    range: Range<LogOffset>,
    /// The offset that it should have had.
    due: QueueOffset,
}

impl Numbering {
    fn visit(&mut self, topic: &str, record: &Record<'_>) {
        let offset = record.queue_offset();
        let run = self.queues.get(topic, record.queue_id()).cloned();
        let mut due = run.as_ref().map(|run| run.next);
        // This record goes on from before the suspect, either in its place or after it.
        if let Some(QueueRun {
            next,
            suspect: Some(suspect),
        }) = run
            && offset != next
            && (offset == suspect.due || offset == suspect.due + 1)
        {
            self.misnumbered.push(suspect.range);
            due = Some(offset);
        }
        let suspect = due.filter(|due| *due != offset).map(|due| Suspect {
            range: record.log_offset()..record.log_end(),
            due,
        });
        self.queues.insert(
            topic,
            record.queue_id(),
            QueueRun {
                next: offset + 1,
                suspect,
            },
        );
    }
}
