//! The master's end of the stream.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use retrorocket_remoting::net;
use retrorocket_service::access::{Access, Purpose};
use retrorocket_service::warn_throttled;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::FRAME_HEAD_BYTES;
use crate::Broker;

const MAX_CONNECTIONS: usize = 64;
const MAX_FOREIGN_ENDS: usize = 1024;
const WRITE_BYTES: usize = 512 << 10;
/// A Java slave reports only after a whole interval without hearing anything.
const HEARTBEAT_MARGIN: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub(crate) async fn serve(broker: Arc<Broker>, listener: TcpListener) {
    let mut feeds = JoinSet::new();
    loop {
        let (stream, address) = net::accept(&listener).await;
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        while feeds.try_join_next().is_some() {}
        if !Access::of(address.ip(), broker.settings().allow_lists()).allows(Purpose::Replication) {
            warn_throttled!("refused to replicate to {address}; see replicationAllowList");
        } else if feeds.len() >= MAX_CONNECTIONS {
            warn_throttled!(
                "refused to replicate to {address}: {MAX_CONNECTIONS} such connections are open"
            );
        } else {
            let broker = broker.clone();
            feeds.spawn(async move {
                let result = match &broker.failover {
                    Some(failover) => {
                        crate::failover::feed::serve(&broker, failover, stream, address)
                            .await
                            .or_else(|error| {
                                warn_throttled!("not replicating to {address}: {error}");
                                Ok(())
                            })
                    }
                    None => feed(&broker, stream, address).await,
                };
                let was_slave = broker.replication.slaves.lock().remove(&address).is_some();
                match result {
                    Err(error) if error.kind() == io::ErrorKind::Other => {
                        broker.replication.set_trouble(Some(format!(
                            "refused the slave at {}: {error}",
                            address.ip()
                        )));
                    }
                    Err(error) if was_slave => {
                        warn_throttled!("the slave at {address} is gone: {error}")
                    }
                    _ => {}
                }
            });
        }
    }
}

async fn feed(broker: &Broker, mut stream: TcpStream, address: SocketAddr) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, writer) = stream.split();
    let mut reader = BufReader::with_capacity(512, reader);
    let first = next_report(broker, &mut reader).await?;
    let start = starting_point(broker, first)?;
    broker.replication.slaves.lock().insert(address, first);
    broker.replication.set_trouble(None);
    tracing::info!("the slave at {address} follows from log offset {start}");
    let sent = AtomicU64::new(start);
    let take_reports = async {
        loop {
            let report = next_report(broker, &mut reader).await?;
            if report > sent.load(SeqCst) {
                return Err(io::Error::other(format!(
                    "it reports log offset {report}, which it was never sent"
                )));
            }
            broker.replication.slaves.lock().insert(address, report);
            // Only what passed over this connection is known to be the same on both sides.
            if report > start {
                broker.replication.acknowledged.fetch_max(report, SeqCst);
                broker.replication.on_report.wake();
            }
        }
    };
    tokio::select! {
        biased;
        result = take_reports => result,
        result = send_log(broker, writer, &sent) => result,
    }
}

async fn next_report(broker: &Broker, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<u64> {
    timeout(broker.settings().replication_timeout, reader.read_u64()).await?
}

/// An empty slave gets all that there is, not only the last file.
fn starting_point(broker: &Broker, report: u64) -> io::Result<u64> {
    let (start, end) = (broker.store.log_start(), broker.store.log_end());
    let mut foreign_ends = broker.replication.foreign_ends.lock();
    if report > end && !foreign_ends.contains(&report) {
        foreign_ends.truncate(MAX_FOREIGN_ENDS);
        foreign_ends.push_front(report);
    }
    let remedy =
        "Keep its store if it holds messages that this one lacks; empty it to make it follow again";
    match report {
        0 => Ok(start),
        _ if foreign_ends.contains(&report) => Err(io::Error::other(format!(
            "its log reaches offset {report}, further than this one did. {remedy}"
        ))),
        _ if report < start => Err(io::Error::other(format!(
            "its log ends at {report}, and this one starts at {start}. {remedy}"
        ))),
        _ => Ok(report),
    }
}

async fn send_log(
    broker: &Broker,
    mut writer: impl AsyncWrite + Unpin,
    sent: &AtomicU64,
) -> io::Result<()> {
    let (store, mut frames) = (&broker.store, Vec::new());
    loop {
        let (settings, offset) = (broker.settings(), sent.load(SeqCst));
        let grown = std::future::poll_fn(|cx| {
            store.wake_on_append(cx.waker());
            if store.log_end() > offset {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        _ = timeout(settings.replication_heartbeat + HEARTBEAT_MARGIN, grown).await;
        frames.clear();
        sent.store(
            write_frames(broker, offset..store.log_end(), &mut frames)?,
            SeqCst,
        );
        writer.write_all(&frames).await?;
    }
}

/// Writes the start of `range`, and returns where that ends. An empty range makes one empty frame, a heartbeat.
pub(crate) fn write_frames(
    broker: &Broker,
    range: Range<u64>,
    out: &mut Vec<u8>,
) -> io::Result<u64> {
    let (store, frame_bytes, first) = (
        &broker.store,
        u64::from(broker.settings().replication_frame_bytes.0),
        out.len(),
    );
    let mut offset = range.start;
    let mut gather = || {
        while out.len() == first || (out.len() - first < WRITE_BYTES && offset < range.end) {
            let head = out.len();
            out.extend(offset.to_be_bytes().into_iter().chain([0; 4]));
            let length =
                store.copy_log(offset, frame_bytes.min(range.end - offset) as usize, out)?;
            out[head + 8..head + FRAME_HEAD_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
            offset += length as u64;
            if length == 0 {
                break;
            }
        }
        Ok(offset)
    };
    if range.start >= store.cached_from() {
        gather()
    } else {
        tokio::task::block_in_place(gather)
    }
}
