//! The master's end of the stream.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use retrorocket_core::role::{InSync, Slaves};
use retrorocket_core::settings::LiveSettings;
use retrorocket_core::state::Tables;
use retrorocket_core::table::{CopyPace, GENTLE_COPY_INTERVAL, TableFeed};
use retrorocket_failover::{Link, Position};
use retrorocket_message::LogOffset;
use retrorocket_remoting::net::Socket;
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::tasks::blocking;
use retrorocket_service::wake::Watch;
use retrorocket_service::warn_throttled;
use retrorocket_store::{FlushPolicy, Log, Store};

use super::local_replica::LocalReplica;
use super::stream::{Offer, Stream, StreamError, Update};
use crate::replication::log_frames;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long the news that more is visible waits for a message to travel with.
const VISIBILITY_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
enum FeedError {
    #[error("its log ends at {0}, outside this one")]
    OutsideLog(LogOffset),
    #[error("it reports log offset {0}, which it was never sent")]
    NeverSent(LogOffset),
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct Feeds {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) store: Arc<Store>,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) slaves: Arc<Slaves>,
    pub(super) tables: Arc<Tables>,
}

impl Feeds {
    pub(super) async fn serve(&self, socket: Socket, address: SocketAddr) {
        if let Err(error) = self.try_serve(socket, address).await {
            warn_throttled!(%error, "not replicating to a follower");
        }
    }

    async fn try_serve(&self, socket: Socket, address: SocketAddr) -> Result<(), FeedError> {
        let (mut stream, hello) = Stream::accept(socket).await?;
        // A clone has its original's id but not its run, so the two never count as two copies.
        let is_other_store = hello.store != self.replica.identity.store_id()
            && self.replica.roster().lists(hello.store, hello.run);
        let leading = self
            .replica
            .leading()
            .filter(|leading| is_other_store && leading.in_sync.epoch() == hello.epoch);
        let link = leading.as_ref().and_then(|leading| {
            leading
                .in_sync
                .update(|leadership| leadership.connect(hello.store, monotonic_now()))
        });
        let Some((leading, link)) = leading.zip(link) else {
            return Ok(stream.welcome(None).await?);
        };

        let is_member = self.replica.roster().in_sync.contains(&hello.store);
        let pace = if is_member && hello.is_clean {
            CopyPace::Gentle
        } else {
            CopyPace::Full
        };
        let log = self.store.log();
        let tables = self.tables.iter().zip(leading.cursors.iter().copied());
        let mut feed = Feed {
            feeds: self,
            log,
            in_sync: &leading.in_sync,
            link,
            address,
            stream,
            tables: TableFeed::new(log, tables, pace, monotonic_now()),
            followers_end: LogOffset::ZERO,
            sent_end: LogOffset::ZERO,
            sent_visible_end: LogOffset::ZERO,
            goal: LogOffset::ZERO,
            reported_version: None,
        };
        let result = feed.run(hello.suspect).await;
        leading
            .in_sync
            .update(|leadership| leadership.disconnect(link));
        self.replica.report_now();
        result
    }
}

/// One follower's connection.
struct Feed<'a> {
    feeds: &'a Feeds,
    log: &'a Log,
    in_sync: &'a InSync,
    link: Link,
    address: SocketAddr,
    stream: Stream,
    tables: TableFeed<'a>,
    /// Where the follower last said that its log ends.
    followers_end: LogOffset,
    sent_end: LogOffset,
    sent_visible_end: LogOffset,
    /// Where this log ended when the follower last drew level. Reaching this is drawing level
    /// again.
    goal: LogOffset,
    /// The roster version for which the controllers were last hurried to hear a proposal.
    reported_version: Option<u64>,
}

impl Feed<'_> {
    /// Returns once the epoch is over, or the follower has connected anew.
    async fn run(&mut self, suspect: Option<LogOffset>) -> Result<(), FeedError> {
        let store = &self.feeds.store;
        if let Some(offset) = suspect {
            blocking(|| store.check_record_at(offset))?;
        }
        let offer = Offer {
            history: self.in_sync.history().clone(),
            log_start: self.log.start(),
            log_end: self.log.end(),
            is_damaged: store
                .damage()
                .first()
                .is_some_and(|first| first >= self.log.start()),
            needs_sync: store.config().flush == FlushPolicy::BeforeVisible,
            settings: self.feeds.settings.shared_values(),
        };
        self.stream.welcome(Some(offer)).await?;
        let first_end = self.stream.receive_log_end().await?;
        let is_empty = first_end == LogOffset::ZERO;
        if !is_empty && !(self.log.start()..=self.log.end()).contains(&first_end) {
            return Err(FeedError::OutsideLog(first_end));
        }
        self.followers_end = first_end;
        self.sent_end = first_end.max(self.log.start());
        self.goal = self.log.end();

        while let Some(required_end) = self.acknowledge() {
            self.wait_for_news().await?;
            let update = self.next_update(required_end)?;
            // The log may have been cut and refilled by now, in which case these bytes are wrong.
            if self.in_sync.is_over() {
                break;
            }
            self.stream.send_update(update).await?;
            self.followers_end = self.stream.receive_log_end().await?;
            if self.followers_end > self.sent_end {
                return Err(FeedError::NeverSent(self.followers_end));
            }
        }
        Ok(())
    }

    /// Tells the leadership what the follower has, and returns how much of the log a follower
    /// needs. Returns none if this connection no longer counts.
    fn acknowledge(&mut self) -> Option<LogOffset> {
        let is_level = self.followers_end >= self.goal;
        if is_level {
            self.goal = self.log.end();
        }
        let position = Position {
            log_end: self.followers_end,
            serial: self.tables.sent_serial(),
        };
        let now = monotonic_now();
        let mut proposed_version = None;
        let required_end = self.in_sync.update(|leadership| {
            // A member has its tables from before, and must not be blamed while the copy is under
            // way.
            let has_tables = self.tables.has_sent_all_tables() || leadership.is_member(self.link);
            if !leadership.acknowledge(self.link, position, is_level && has_tables, now) {
                return None;
            }
            proposed_version = leadership
                .propose(now)
                .map(|proposal| proposal.roster_version);
            Some(leadership.required_end())
        })??;

        if proposed_version.is_some() && proposed_version != self.reported_version {
            self.reported_version = proposed_version;
            self.feeds.replica.report_now();
        }
        self.feeds.slaves.report(self.address, self.followers_end);
        Some(required_end)
    }

    /// Returns when there is something to send, or a heartbeat is due.
    async fn wait_for_news(&mut self) -> Result<(), StreamError> {
        let Self {
            log,
            in_sync,
            tables,
            followers_end,
            sent_end,
            ..
        } = self;
        let mut append = Watch::default();
        let mut serial = Watch::default();
        let mut visible = Watch::default();
        let news = std::future::poll_fn(|cx| {
            append.arm(log.on_append(), cx);
            serial.arm(in_sync.on_serial(), cx);
            if tables.is_waiting_for_log() {
                visible.arm(log.on_visible(), cx);
            }
            let safe_end = log.visible_end().min(*followers_end);
            let has_news = log.end() > *sent_end
                || tables.has_news(in_sync.serial(), safe_end)
                || in_sync.is_over();
            if has_news {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        let patience = if self.sent_visible_end < *sent_end {
            VISIBILITY_DELAY
        } else if !tables.has_sent_all_tables() {
            GENTLE_COPY_INTERVAL
        } else {
            HEARTBEAT
        };
        tokio::select! {
            biased;
            _ = tokio::time::timeout(patience, news) => Ok(()),
            error = self.stream.interruption() => Err(error),
        }
    }

    fn next_update(&mut self, required_end: LogOffset) -> io::Result<Update> {
        // The end is read before the tables, so every topic that these bytes need goes with them.
        let epoch_end = self.in_sync.history().next_start(self.sent_end);
        let end = self.log.end().min(epoch_end.unwrap_or(LogOffset::MAX));
        self.sent_visible_end = self.log.visible_end();
        let safe_end = self.sent_visible_end.min(self.followers_end);
        let pages = self
            .tables
            .next_pages(self.in_sync.serial(), safe_end, monotonic_now());

        let mut frames = Vec::new();
        if !self.tables.holds_up_log() {
            self.sent_end = log_frames::write(
                self.log,
                &self.feeds.settings.get(),
                self.sent_end..end,
                &mut frames,
            )?;
        }
        Ok(Update {
            visible_end: self.sent_visible_end,
            required_end,
            has_all_tables: self.tables.has_sent_all_tables(),
            pages,
            log_frames: frames.into(),
        })
    }
}
