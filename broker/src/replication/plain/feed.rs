//! The master's end of the stream.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_core::role::Slaves;
use retrorocket_core::settings::LiveSettings;
use retrorocket_message::LogOffset;
use retrorocket_remoting::net::Socket;
use retrorocket_service::wake::wait_until;
use retrorocket_service::warn_throttled;
use retrorocket_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::replication::health::Health;
use crate::replication::log_frames;

const MAX_FOREIGN_ENDS: usize = 1024;
const REPORT_BUFFER_BYTES: usize = 512;
/// A Java slave reports only after a whole interval in which it has heard nothing.
const HEARTBEAT_MARGIN: Duration = Duration::from_secs(2);
const REMEDY: &str =
    "Keep its store if it holds messages that this one lacks; empty it to make it follow again";

#[derive(Debug, thiserror::Error)]
enum FeedError {
    #[error("its log reaches offset {0}, further than this one did. {REMEDY}")]
    Ahead(LogOffset),
    #[error("its log ends at {end}, and this one starts at {start}. {REMEDY}")]
    Behind { end: LogOffset, start: LogOffset },
    #[error("it reports log offset {0}, which it was never sent")]
    NeverSent(LogOffset),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct Feeds {
    pub(super) store: Arc<Store>,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) slaves: Arc<Slaves>,
    pub(super) health: Arc<Health>,
    /// First reports that lay beyond this log. The slaves that made them have another history,
    /// however far this log grows.
    pub(super) foreign_ends: Mutex<VecDeque<LogOffset>>,
}

impl Feeds {
    pub(super) async fn serve(&self, socket: Socket, address: SocketAddr) {
        let Err(error) = self.feed(socket, address).await;
        let was_following = self.slaves.disconnect(address);
        match error {
            FeedError::Io(error) if was_following => warn_throttled!(%error, "a slave is gone"),
            // A port scan or a health check is not worth a line.
            FeedError::Io(_) => {}
            refusal => self
                .health
                .set_trouble(format!("refused the slave at {}: {refusal}", address.ip())),
        }
    }

    async fn feed(&self, socket: Socket, address: SocketAddr) -> Result<Infallible, FeedError> {
        let (reader, writer) = tokio::io::split(socket);
        let mut reader = BufReader::with_capacity(REPORT_BUFFER_BYTES, reader);
        let first_report = self.next_report(&mut reader).await?;
        let start = self.starting_point(first_report)?;
        self.slaves.report(address, first_report);
        self.health.clear_trouble();
        retrorocket_service::info_throttled!(from = %start, "a slave follows");

        let sent_end = Mutex::new(start);
        tokio::select! {
            biased;
            result = self.take_reports(reader, address, start, &sent_end) => result,
            result = self.send_log(writer, &sent_end) => result,
        }
    }

    async fn next_report(&self, reader: &mut BufReader<ReadHalf<Socket>>) -> io::Result<LogOffset> {
        let report = timeout(self.settings.get().replication_timeout, reader.read_u64()).await??;
        Ok(LogOffset::new(report))
    }

    /// Unlike the original, this gives an empty slave the whole log and not only the last file.
    fn starting_point(&self, report: LogOffset) -> Result<LogOffset, FeedError> {
        let log = self.store.log();
        if report == LogOffset::ZERO {
            return Ok(log.start());
        }
        let mut foreign_ends = self.foreign_ends.lock();
        if foreign_ends.contains(&report) {
            return Err(FeedError::Ahead(report));
        }
        if report > log.end() {
            foreign_ends.truncate(MAX_FOREIGN_ENDS);
            foreign_ends.push_front(report);
            return Err(FeedError::Ahead(report));
        }
        if report < log.start() {
            return Err(FeedError::Behind {
                end: report,
                start: log.start(),
            });
        }
        Ok(report)
    }

    async fn take_reports(
        &self,
        mut reader: BufReader<ReadHalf<Socket>>,
        address: SocketAddr,
        start: LogOffset,
        sent_end: &Mutex<LogOffset>,
    ) -> Result<Infallible, FeedError> {
        loop {
            let report = self.next_report(&mut reader).await?;
            if report > *sent_end.lock() {
                return Err(FeedError::NeverSent(report));
            }
            // Only what has passed over this connection is known to be the same on both sides.
            if report > start {
                self.slaves.acknowledge(address, report);
            } else {
                self.slaves.report(address, report);
            }
        }
    }

    async fn send_log(
        &self,
        mut writer: WriteHalf<Socket>,
        sent_end: &Mutex<LogOffset>,
    ) -> Result<Infallible, FeedError> {
        let log = self.store.log();
        let mut next = *sent_end.lock();
        let mut frames = Vec::new();
        loop {
            let settings = self.settings.get();
            let grown = wait_until(log.on_append(), || (log.end() > next).then_some(()));
            // If the log does not grow in time, a heartbeat goes.
            _ = timeout(settings.replication_heartbeat + HEARTBEAT_MARGIN, grown).await;
            frames.clear();
            next = log_frames::write(log, &settings, next..log.end(), &mut frames)?;
            *sent_end.lock() = next;
            writer.write_all(&frames).await?;
        }
    }
}
