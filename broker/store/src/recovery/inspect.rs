//! Reading a whole store without changing it: `store check` and `store dump`.

use std::io;
use std::ops::Range;

use foldhash::HashMap;
use retrorocket_message::record::{Record, RecordError};

use super::Trust;
use super::plan::{Plan, live_topic};
use crate::disk::unusable;
use crate::lock::Lock;
use crate::log::Flaw;
use crate::side::Abort;
use crate::{Config, Store};

/// More problems than this are counted, not listed.
const LISTED_PROBLEMS: usize = 100;

#[derive(Debug, Default)]
pub struct Report {
    pub log: Range<u64>,
    pub records: u64,
    pub queues: usize,
    pub stopped_cleanly: bool,
    pub problem_count: usize,
    pub problems: Vec<String>,
    /// The stretches of the log that hold no usable record.
    pub damaged: Vec<Range<u64>>,
    pub(super) has_later_forms: bool,
}

impl Report {
    fn problem(&mut self, text: impl FnOnce() -> String) {
        self.problem_count += 1;
        self.problems
            .extend((self.problem_count <= LISTED_PROBLEMS).then(text));
    }
}

/// Called with the bytes read so far, and the total.
pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// Checks every record, and every queue entry against it. An error means that the files cannot even be listed.
pub fn check(config: Config, progress: Progress<'_>) -> io::Result<Report> {
    crate::lock::refuse_if_in_use(&config.root)?;
    inspect(&read_only(config)?, progress)
}

/// Visits the records that start in `range`. Returns the stretches between them that held no record.
pub fn dump(
    config: Config,
    range: Range<u64>,
    visit: &mut dyn FnMut(Record<'_>) -> io::Result<()>,
) -> io::Result<Vec<Range<u64>>> {
    let store = read_only(config)?;
    let files = store.log.segments.survey()?;
    let range = range.start.max(files.start)..range.end.min(files.end);
    let mut gaps = Vec::new();
    walk(&store, range, visit, &mut |gap, _| gaps.push(gap))?;
    Ok(gaps)
}

fn read_only(config: Config) -> io::Result<Store> {
    if !config.log_folder.is_dir() {
        return Err(unusable(format!(
            "there is no store: {} is not a folder",
            config.log_folder.display()
        )));
    }
    Store::unrecovered(config, |_| Ok(Lock::default()))
}

/// Returns where the last run of records ends.
fn walk(
    store: &Store,
    mut range: Range<u64>,
    visit: &mut dyn FnMut(Record<'_>) -> io::Result<()>,
    on_gap: &mut dyn FnMut(Range<u64>, Flaw),
) -> io::Result<u64> {
    loop {
        let stop = store.log.scan(range.clone(), &mut *visit)?;
        let Some(flaw) = stop.flaw else {
            return Ok(stop.offset);
        };
        let Some((next, _)) = store.log.search(stop.offset + 1..range.end)? else {
            return Ok(stop.offset);
        };
        on_gap(stop.offset..next, flaw);
        range.start = next;
    }
}

/// What the records so far say about one queue.
#[derive(Default)]
struct Run {
    next: Option<u64>,
    /// A record that broke the numbering, and the offset that was due.
    suspect: Option<(Range<u64>, u64)>,
}

pub(super) fn inspect(store: &Store, progress: Progress<'_>) -> io::Result<Report> {
    let files = store.log.segments.survey()?;
    let mut report = Report {
        stopped_cleanly: store.side.abort()? == Abort::Absent,
        ..Report::default()
    };
    // A start would cut what lies past the plan's end, and file again what lies past `queues_from`.
    let plan = Plan::make(store, Trust::Checkpoint)
        .inspect_err(|error| report.problem(|| error.to_string()));
    let (limit, filed_to) = plan
        .as_ref()
        .map_or((files.end, 0), |plan| (plan.end, plan.queues_from));
    if report.stopped_cleanly && plan.is_ok() && filed_to < limit && !store.queues.all().is_empty()
    {
        report.problem(|| format!("some queues lack the records from log offset {filed_to} on"));
    }

    let (mut runs, mut gaps, mut strays) = (
        HashMap::<(String, u32), Run>::default(),
        Vec::new(),
        Vec::new(),
    );
    let mut visit = |record: Record<'_>| {
        let (at, offset) = (record.log_offset(), record.queue_offset());
        report.records += 1;
        progress(at - files.start, limit - files.start);
        let Some(topic) = live_topic(store, &record) else {
            return Ok(());
        };
        let run = runs.entry((topic.into(), record.queue_id())).or_default();
        // The checksum covers only the body. A record that its successor contradicts has a damaged header.
        if let Some((stray, due)) = run
            .suspect
            .take()
            .filter(|(_, due)| run.next != Some(offset) && offset.wrapping_sub(*due) <= 1)
        {
            strays.push(stray);
            run.next = Some(offset.max(due));
        }
        run.suspect = run
            .next
            .filter(|due| *due != offset)
            .map(|due| (at..at + record.bytes().len() as u64, due));
        run.next = Some(offset.wrapping_add(1));

        let queue = store.queues.find(topic, record.queue_id());
        let entry = queue
            .as_ref()
            .map(|queue| queue.entry(offset))
            .transpose()?
            .flatten();
        // Java may have deleted the topic since, and numbered a new life of it from 0.
        let is_superseded = match &queue {
            Some(queue) => queue
                .entry(queue.range().start)?
                .is_some_and(|first| first.log_offset > at),
            None => plan.as_ref().is_ok_and(|plan| {
                plan.tombstones
                    .topics
                    .get(topic)
                    .is_some_and(|it| at < it.log_offset)
            }),
        };
        let matches = entry.is_some_and(|entry| {
            entry.log_offset == at && entry.length as usize == record.bytes().len()
        });
        if at < filed_to && !matches && !is_superseded {
            report.problem(|| {
                format!(
                    "{topic} queue {} has no true entry {offset} for log offset {at}",
                    record.queue_id()
                )
            });
        }
        Ok(())
    };
    let end = walk(store, files.start..limit, &mut visit, &mut |gap, flaw| {
        gaps.push((gap, flaw))
    })?;
    (report.log, report.queues) = (files.start..end, store.queues.all().len());

    let last_flaw = store.log.scan(end..limit, |_| Ok(()))?.flaw;
    let is_tail_damaged = end < limit && (plan.is_ok() || last_flaw != Some(Flaw::Blank));
    gaps.extend(
        last_flaw
            .filter(|_| is_tail_damaged)
            .map(|flaw| (end..limit, flaw)),
    );
    for (gap, flaw) in gaps {
        report.has_later_forms |= matches!(flaw, Flaw::Record(RecordError::LaterForm(_)));
        report.problem(|| {
            format!(
                "{}: {flaw}; {} bytes are unusable",
                store.log.place(gap.start),
                gap.end - gap.start
            )
        });
        report.damaged.push(gap);
    }
    for stray in strays {
        report.problem(|| {
            format!(
                "{}: the record's queue or queue offset is damaged",
                store.log.place(stray.start)
            )
        });
        report.damaged.push(stray);
    }
    Ok(report)
}
