//! Which pages of the tables go to one follower under failover, and when.

use std::time::{Duration, Instant};

use retrorocket_message::LogOffset;
use retrorocket_store::Log;

use super::interface::{Table, Timing};
use super::page::{Copying, Cursor, Page, PageLimits};

/// How often tables that trail the log are looked at, unless someone waits for them.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(300);

/// A gentle copy takes one small page in this time, which sends hardly notice.
pub const GENTLE_COPY_INTERVAL: Duration = Duration::from_millis(10);
const GENTLE_COPY_BYTES: usize = 16 << 10;

/// How fast whole tables are copied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyPace {
    Full,
    /// The follower has the tables from the former master, so nothing waits for the copy.
    Gentle,
}

pub struct TablePage {
    pub table: String,
    pub page: Page,
}

/// A page that points into the log, and so may not go before the log does.
struct HeldPage {
    page: Page,
    /// Where the log ended once the page was made.
    log_end: LogOffset,
    /// The serial before the page was made.
    serial: u64,
}

struct TableState<'a> {
    table: &'a dyn Table,
    /// What the follower has been sent.
    cursor: Cursor,
    /// It has been sent every change that was made before this serial.
    serial: u64,
    /// The last page left changes out for want of room.
    has_more_changes: bool,
    held: Option<HeldPage>,
}

impl TableState<'_> {
    /// Whether there is something to send that must not wait.
    fn is_behind(&self, pace: CopyPace) -> bool {
        self.has_more_changes || self.copies_at_full_pace(pace)
    }

    fn copies_at_full_pace(&self, pace: CopyPace) -> bool {
        // The first page is all that a small table has.
        let is_urgent = self.cursor.has_gap || self.cursor.copying == Copying::NotStarted;
        !self.cursor.has_copy() && (pace == CopyPace::Full || is_urgent)
    }

    fn make_page(&mut self, serial: u64, copy_bytes: usize, log: &Log) {
        let limits = PageLimits {
            copy_bytes,
            ..PageLimits::DEFAULT
        };
        let page = self.table.changes_since(self.cursor, limits);
        let needs_log = self.table.timing() == Timing::AfterLog && !page.is_empty();
        let log_end = if needs_log {
            log.end()
        } else {
            LogOffset::ZERO
        };
        self.held = Some(HeldPage {
            page,
            log_end,
            serial,
        });
    }

    fn can_release(&self, safe_end: LogOffset) -> bool {
        self.held
            .as_ref()
            .is_some_and(|held| held.log_end <= safe_end)
    }

    fn release(&mut self, safe_end: LogOffset, pages: &mut Vec<TablePage>) {
        let Some(HeldPage { page, serial, .. }) =
            self.held.take_if(|held| held.log_end <= safe_end)
        else {
            return;
        };
        self.cursor = page.next();
        self.has_more_changes = !page.has_latest_change();
        if page.is_up_to_date() {
            self.serial = serial;
        }
        if !page.is_empty() {
            pages.push(TablePage {
                table: self.table.name().into(),
                page,
            });
        }
    }
}

/// In its methods, `serial` is that of the in-sync set, and `safe_end` is how far both this
/// follower and the whole set hold the log.
pub struct TableFeed<'a> {
    log: &'a Log,
    tables: Vec<TableState<'a>>,
    progress_due: Instant,
    pace: CopyPace,
    gentle_copy_due: Instant,
}

impl<'a> TableFeed<'a> {
    pub fn new(
        log: &'a Log,
        tables: impl Iterator<Item = (&'a dyn Table, Cursor)>,
        pace: CopyPace,
        now: Instant,
    ) -> Self {
        let state_of = |(table, cursor)| TableState {
            table,
            cursor,
            serial: 0,
            has_more_changes: false,
            held: None,
        };
        Self {
            log,
            tables: tables.map(state_of).collect(),
            progress_due: now,
            pace,
            gentle_copy_due: now,
        }
    }

    /// The follower has been sent every change, of every table, that was made before this serial.
    pub fn sent_serial(&self) -> u64 {
        self.tables
            .iter()
            .map(|state| state.serial)
            .min()
            .unwrap_or_default()
    }

    pub fn has_sent_all_tables(&self) -> bool {
        self.tables.iter().all(|state| state.cursor.has_copy())
    }

    /// Whether the log has to wait, since its records may need changes that have not been sent.
    pub fn holds_up_log(&self) -> bool {
        self.tables
            .iter()
            .any(|state| state.table.timing() == Timing::WithLog && state.has_more_changes)
    }

    /// Whether a page waits for the log to be held.
    pub fn is_waiting_for_log(&self) -> bool {
        self.tables.iter().any(|state| state.held.is_some())
    }

    /// Whether there is something to send that should not wait for the next update.
    pub fn has_news(&self, serial: u64, safe_end: LogOffset) -> bool {
        self.tables.iter().any(|state| match state.held {
            Some(_) => state.can_release(safe_end),
            None => state.is_behind(self.pace) || state.serial < serial,
        })
    }

    /// The pages for the next update. Read `serial` before calling this.
    pub fn next_pages(&mut self, serial: u64, safe_end: LogOffset, now: Instant) -> Vec<TablePage> {
        let is_progress_due = now >= self.progress_due;
        if is_progress_due {
            self.progress_due = now + PROGRESS_INTERVAL;
        }
        let mut pages = Vec::new();
        for state in &mut self.tables {
            state.release(safe_end, &mut pages);
            if state.held.is_some() {
                continue;
            }
            let copy_bytes = if state.copies_at_full_pace(self.pace) {
                PageLimits::DEFAULT.copy_bytes
            } else if !state.cursor.has_copy() && now >= self.gentle_copy_due {
                self.gentle_copy_due = now + GENTLE_COPY_INTERVAL;
                GENTLE_COPY_BYTES
            } else {
                0
            };
            let is_due = state.table.timing() == Timing::WithLog || is_progress_due;
            if is_due || copy_bytes > 0 || state.has_more_changes || state.serial < serial {
                state.make_page(serial, copy_bytes, self.log);
                state.release(safe_end, &mut pages);
            }
        }
        pages
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use retrorocket_message::MessageQueue;

    use super::*;
    use crate::testing::{GROUP, TOPIC, TestCore};

    fn feed_of(core: &TestCore) -> TableFeed<'_> {
        paced_feed_of(core, CopyPace::Full)
    }

    fn paced_feed_of(core: &TestCore, pace: CopyPace) -> TableFeed<'_> {
        let tables = core
            .state
            .tables
            .iter()
            .map(|table| (table, table.cursor()));
        TableFeed::new(core.store.log(), tables, pace, core.time.clock().now())
    }

    /// The tables of the next update's pages.
    fn next_tables(
        core: &TestCore,
        feed: &mut TableFeed<'_>,
        serial: u64,
        safe_end: LogOffset,
    ) -> Vec<String> {
        let pages = feed.next_pages(serial, safe_end, core.time.clock().now());
        pages.into_iter().map(|page| page.table).collect()
    }

    fn lock_many_queues(core: &TestCore) {
        let queues: BTreeSet<_> = (0..20_000)
            .map(|id| MessageQueue::new(TOPIC, "broker-a", id))
            .collect();
        core.state.locks.lock(GROUP, "owner", queues).unwrap();
    }

    #[test]
    fn an_offset_waits_for_the_log_that_it_points_into_and_so_does_the_serial() {
        let core = TestCore::master("");
        let mut feed = feed_of(&core);
        next_tables(&core, &mut feed, 1, LogOffset::ZERO);
        core.send("body").unwrap();
        core.commit(GROUP, 1);

        assert!(next_tables(&core, &mut feed, 2, LogOffset::ZERO).is_empty());
        assert_eq!(feed.sent_serial(), 1);
        assert!(!feed.has_news(2, LogOffset::ZERO));

        let log_end = core.store.log().end();
        assert!(feed.has_news(2, log_end));
        assert_eq!(
            next_tables(&core, &mut feed, 2, log_end),
            ["consumerOffset"]
        );
        assert_eq!(feed.sent_serial(), 2);
    }

    #[test]
    fn offsets_that_nobody_waits_for_go_at_intervals() {
        let core = TestCore::master("");
        let mut feed = feed_of(&core);
        next_tables(&core, &mut feed, 1, LogOffset::ZERO);
        core.commit(GROUP, 0);
        assert!(next_tables(&core, &mut feed, 1, LogOffset::ZERO).is_empty());
        core.time.advance(PROGRESS_INTERVAL);
        assert_eq!(
            next_tables(&core, &mut feed, 1, LogOffset::ZERO),
            ["consumerOffset"]
        );
    }

    #[test]
    fn the_copy_of_a_large_table_holds_up_neither_the_log_nor_a_confirmation() {
        let core = TestCore::master("");
        lock_many_queues(&core);
        let mut feed = feed_of(&core);
        next_tables(&core, &mut feed, 1, LogOffset::ZERO);
        assert!(!feed.has_sent_all_tables());
        assert!(!feed.holds_up_log());
        assert_eq!(feed.sent_serial(), 1);
    }

    #[test]
    fn changes_that_do_not_fit_one_page_hold_up_the_log_and_the_confirmation() {
        let core = TestCore::master("");
        let mut feed = feed_of(&core);
        lock_many_queues(&core);
        next_tables(&core, &mut feed, 1, LogOffset::ZERO);
        assert!(feed.holds_up_log());
        assert_eq!(feed.sent_serial(), 0);

        while feed.has_news(1, LogOffset::ZERO) {
            next_tables(&core, &mut feed, 1, LogOffset::ZERO);
        }
        assert!(!feed.holds_up_log());
        assert_eq!(feed.sent_serial(), 1);
    }

    #[test]
    fn a_gentle_copy_takes_one_page_in_each_interval_and_ends() {
        let core = TestCore::master("");
        lock_many_queues(&core);
        let mut feed = paced_feed_of(&core, CopyPace::Gentle);
        next_tables(&core, &mut feed, 1, LogOffset::ZERO);
        while !feed.has_sent_all_tables() {
            core.time.advance(GENTLE_COPY_INTERVAL);
            assert_eq!(next_tables(&core, &mut feed, 1, LogOffset::ZERO), ["locks"]);
            assert!(!feed.has_news(1, LogOffset::ZERO));
            assert!(next_tables(&core, &mut feed, 1, LogOffset::ZERO).is_empty());
        }
    }
}
