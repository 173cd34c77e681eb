//! What every replicated table implements.

use std::io;
use std::time::Duration;

use retrorocket_message::LogOffset;

use super::page::{Cursor, Page, PageLimits};
use crate::settings::BrokerSettings;

const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// When a follower may be given a table's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// No later than the records that were stored after them, since those may need them. Topics are
    /// an example.
    WithLog,
    /// Only once the follower and the in-sync set hold the log as far as it went at the time, since
    /// the changes point into it. Consumer offsets are an example.
    AfterLog,
}

/// How a broker came to be the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    /// It was started as one.
    Start,
    Election,
    /// It was elected, and may lack messages that had only one copy.
    LossyElection {
        /// Up to here, every log that consumers have read agrees with this one.
        shared_end: LogOffset,
    },
}

/// A table of state beside the log. Replication, saving and deletions loop over all of them.
pub trait Table: Send + Sync {
    /// Names the table between brokers, so it never changes.
    fn name(&self) -> &'static str;

    fn timing(&self) -> Timing;

    /// Where a follower starts: it is to get a whole copy, and every change from now on.
    fn cursor(&self) -> Cursor;

    /// What a follower at `cursor` lacks, removals included.
    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page;

    /// Applies a master's page. What the master saves before it answers is saved here too.
    fn apply(&self, page: &Page) -> io::Result<()>;

    /// Writes what has changed to the table's file.
    fn save(&self) -> io::Result<()>;

    /// Like [`save`](Self::save), but leaves nothing in a file that only we read if Java has one
    /// for it.
    fn close(&self) -> io::Result<()> {
        self.save()
    }

    /// How often [`save`](Self::save) is called while the broker runs.
    fn save_interval(&self, _settings: &BrokerSettings) -> Duration {
        SAVE_INTERVAL
    }

    /// Removes what belongs to a topic that the master is deleting.
    fn forget_topic(&self, _topic: &str) {}

    /// Runs before this broker takes writes as the master.
    fn on_promotion(&self, _promotion: Promotion) -> io::Result<()> {
        Ok(())
    }
}
