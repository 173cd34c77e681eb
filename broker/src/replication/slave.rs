//! The slave's end of the stream. It stores only whole, checked records, and never discards its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::GetRuntimeInfo;
use retrorocket_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::FRAME_HEAD_BYTES;
use crate::Broker;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const READ_BYTES: usize = 256 << 10;
const MAX_FRAME_BYTES: usize = 16 << 20;

/// Runs until it is dropped.
pub(crate) async fn follow(broker: Arc<Broker>) {
    loop {
        let known = broker.replication.master.lock().clone();
        let trouble = match broker.settings().fixed_master.clone().or(known.stream) {
            Some(address) => {
                let Err(error) = copy(&broker, &address, known.requests.as_deref()).await;
                format!("not replicating from {address}: {error}")
            }
            None => format!(
                "not replicating: no name server knows a master of {}",
                broker.name
            ),
        };
        broker.replication.is_confirmed.store(false, SeqCst);
        broker.replication.set_trouble(Some(trouble));
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn copy(
    broker: &Broker,
    address: &str,
    request_address: Option<&str>,
) -> io::Result<std::convert::Infallible> {
    let mut intake = Intake::new(&broker.store, request_address).await?;
    let mut stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    let (mut input, mut heard, mut last_report) =
        (Vec::new(), Instant::now(), None::<(u64, Instant)>);
    loop {
        let (settings, report) = (broker.settings(), intake.report());
        if last_report.is_none_or(|(last, when)| {
            last != report || when.elapsed() >= settings.replication_heartbeat
        }) {
            timeout(settings.replication_timeout, stream.write_u64(report)).await??;
            last_report = Some((report, Instant::now()));
        }
        input.reserve(READ_BYTES);
        match timeout(
            settings.replication_heartbeat.min(RETRY_PAUSE * 2),
            stream.read_buf(&mut input),
        )
        .await
        {
            Ok(Ok(0)) => {
                return Err(io::Error::other(
                    "the master closed the connection; if it refuses this slave, its log says why",
                ));
            }
            Ok(count) => heard = count.map(|_| Instant::now())?,
            Err(_) if heard.elapsed() > settings.replication_timeout => {
                return Err(io::Error::other("the master is silent"));
            }
            Err(_) => {}
        }
        let taken = intake.take_frames(&input)?;
        input.drain(..taken);
        if intake.is_confirmed() && !broker.replication.is_confirmed.swap(true, SeqCst) {
            tracing::info!("replicating from {address}");
            broker.replication.set_trouble(None);
        }
    }
}

/// Turns frames into appends.
pub(crate) struct Intake<'a> {
    store: &'a Store,
    /// The first report.
    start: u64,
    /// The offset that the next frame must have. None while an empty slave lets the master choose.
    expected: Option<u64>,
    /// The end of this log, which is asked for again: a master that sends other bytes has another history.
    unconfirmed: Vec<u8>,
    /// Bytes that are not yet a whole record.
    partial: Vec<u8>,
}

impl<'a> Intake<'a> {
    pub(crate) async fn new(store: &'a Store, request_address: Option<&str>) -> io::Result<Self> {
        let mut intake = Self {
            store,
            start: 0,
            expected: None,
            unconfirmed: Vec::new(),
            partial: Vec::new(),
        };
        // To a Java master a report of 0 means "the last file only", so 1 stands in for it.
        if store.log_start() < store.log_end() {
            intake.start = store.last_record_offset().unwrap_or(store.log_end()).max(1);
            store.copy_log(intake.start, usize::MAX, &mut intake.unconfirmed)?;
        } else if let Some(address) = request_address {
            let info = Pool::default()
                .call(address, &GetRuntimeInfo {}, CONNECT_TIMEOUT)
                .await;
            let info = info.map_err(|error| {
                io::Error::other(format!(
                    "cannot ask {address} where its log starts: {error}"
                ))
            })?;
            let offset = |key: &str| {
                info.table
                    .get(key)
                    .and_then(|text| text.parse::<u64>().ok())
                    .unwrap_or(0)
            };
            intake.start = offset("commitLogMinOffset").max(offset("commitLogMaxOffset").min(1));
            // The byte that is skipped is the top of a record's length, and no record is that long.
            intake.partial.extend((intake.start == 1).then_some(0));
        }
        intake.expected = Some(intake.start).filter(|start| *start > 0);
        Ok(intake)
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    pub(crate) fn report(&self) -> u64 {
        let is_stored =
            self.unconfirmed.is_empty() && self.store.log_start() < self.store.log_end();
        if is_stored {
            self.store.log_end()
        } else {
            self.start
        }
    }

    /// Returns how many bytes the whole frames took.
    pub(crate) fn take_frames(&mut self, input: &[u8]) -> io::Result<usize> {
        let mut rest = input;
        while let Some((head, after)) = rest.split_first_chunk::<FRAME_HEAD_BYTES>() {
            let offset = u64::from_be_bytes(std::array::from_fn(|at| head[at]));
            let length = u32::from_be_bytes(std::array::from_fn(|at| head[8 + at])) as usize;
            let file_bytes = self.store.config().log_file_bytes;
            if offset >= 1 << 62
                || length > MAX_FRAME_BYTES
                || offset % file_bytes + length as u64 > file_bytes
            {
                let cause = format!(
                    "a frame does not fit a log file; mapedFileSizeCommitLog is {file_bytes} here, and must be the master's"
                );
                return Err(io::Error::other(cause));
            }
            let Some((bytes, after)) = after.split_at_checked(length) else {
                break;
            };
            self.take_frame(offset, bytes)?;
            rest = after;
        }
        let mut stored = 0;
        while let Some(offset) = self
            .expected
            .map(|next| next - (self.partial.len() - stored) as u64)
        {
            match self
                .store
                .append_copied(offset, &self.partial[stored..])
                .map_err(io::Error::other)?
            {
                0 => break,
                length => stored += length,
            }
        }
        self.partial.drain(..stored);
        Ok(input.len() - rest.len())
    }

    fn take_frame(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let expected = self.expected.unwrap_or(offset);
        if offset != expected {
            return Err(io::Error::other(format!(
                "the master sent log offset {offset} where {expected} is due"
            )));
        }
        self.expected = Some(offset + bytes.len() as u64);
        let (known, new) = bytes.split_at(bytes.len().min(self.unconfirmed.len()));
        if !self.unconfirmed.starts_with(known)
            || (bytes.is_empty() && !self.unconfirmed.is_empty())
        {
            return Err(io::Error::other(format!(
                "the master does not have this slave's log at offset {}: it lost messages, or has already deleted them. \
                 Nothing was changed here. Promote this slave, or empty its store to follow the master again",
                self.start
            )));
        }
        self.unconfirmed.drain(..known.len());
        self.partial.extend_from_slice(new);
        Ok(())
    }
}
