//! Copying tables from a master that sends no pages: Java's, or one of our first release. These are
//! the polls that a Java slave makes.

use std::io;
use std::time::Duration;

use retrorocket_core::State;
use retrorocket_message::LogOffset;
use retrorocket_remoting::bodies::DelayOffsets;
use retrorocket_remoting::net::{CallError, Peer};
use retrorocket_remoting::requests::{
    AllOffsets, GetAllOffsets, GetDelayOffsets, GetGroups, GetRuntimeInfo, GetTombstones, GetTopics,
};
use retrorocket_service::tasks::blocking;
use retrorocket_store::Log;

use super::held::{Held, take_when_due};

/// Our masters say in a few bytes that nothing has changed, so they are asked this often.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// A Java master sends whole tables each time.
const JAVA_POLL_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The revisions that were last copied. A Java master gives none.
#[derive(Default)]
pub(super) struct WholeTables {
    topics: Option<i64>,
    groups: Option<i64>,
    offsets: Option<i64>,
    tombstones: Option<i64>,
    progress: Option<Held<Progress>>,
}

/// The tables that point into the log.
struct Progress {
    offsets: AllOffsets,
    delays: DelayOffsets,
}

impl WholeTables {
    /// Brings the tables up to date, and returns when to poll again.
    pub(super) async fn poll(
        &mut self,
        master: &Peer,
        state: &State,
        log: &Log,
    ) -> Result<Duration, CopyError> {
        let topics = master
            .call(&GetTopics { known: self.topics }, TIMEOUT)
            .await?;
        let is_java = topics.revision.is_none();
        // A deletion goes before the table that may hold the topic's next life.
        if !is_java {
            self.copy_deletions(master, state).await?;
        }
        if let Some(table) = topics.body {
            blocking(|| state.topics.adopt(table));
        }
        self.topics = topics.revision;

        let groups = master
            .call(&GetGroups { known: self.groups }, TIMEOUT)
            .await?;
        if let Some(table) = groups.body {
            blocking(|| state.groups.adopt(table));
        }
        self.groups = groups.revision;

        if self.progress.is_none() {
            self.progress = Some(self.read_progress(master).await?);
        }
        if let Some(Progress { offsets, delays }) = take_when_due(&mut self.progress, log).await {
            if let Some(table) = offsets.body {
                blocking(|| state.offsets.adopt(&table));
            }
            self.offsets = offsets.revision;
            state.delay_progress.adopt(&delays);
        }
        Ok(if is_java {
            JAVA_POLL_INTERVAL
        } else {
            POLL_INTERVAL
        })
    }

    async fn read_progress(&self, master: &Peer) -> Result<Held<Progress>, CallError> {
        let known = self.offsets;
        let changes = Progress {
            offsets: master.call(&GetAllOffsets { known }, TIMEOUT).await?,
            delays: master.call(&GetDelayOffsets {}, TIMEOUT).await?,
        };
        let status = master.call(&GetRuntimeInfo {}, TIMEOUT).await?;
        let log_end = status.table.get("commitLogMaxOffset");
        let log_end = log_end.and_then(|text| text.parse().ok());
        Ok(Held {
            changes,
            log_end: LogOffset::new(log_end.unwrap_or(0)),
        })
    }

    async fn copy_deletions(&mut self, master: &Peer, state: &State) -> Result<(), CopyError> {
        let reply = master
            .call(
                &GetTombstones {
                    known: self.tombstones,
                },
                TIMEOUT,
            )
            .await?;
        let table = reply.body.unwrap_or_default();
        let tombstones = table
            .topics
            .iter()
            .map(|(topic, tombstone)| (topic.as_str(), tombstone));
        for topic in blocking(|| state.deletions.copy(tombstones))? {
            // The offsets of the topic's next life may be forgotten with the others.
            self.offsets = None;
            self.progress = None;
            blocking(|| state.tables.forget_topic(topic))?;
        }
        self.tombstones = reply.revision;
        Ok(())
    }
}
