//! What passes between a master and a follower under failover.
//!
//! ```text
//! follower                          master
//!    | -- greeting, Hello ----------> |
//!    | <----------------- Welcome --- |
//!    | -- where its log ends -------> |   from here on they take turns
//!    | <------------------ Update --- |   a head, a page for each table that it names, log frames
//! ```
//!
//! After the greeting, each part has four bytes of length before it. Since the two take turns, a
//! follower's report says that it has applied the whole update before it.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use retrorocket_core::table::{Page, TablePage};
use retrorocket_failover::History;
use retrorocket_message::{Epoch, LogOffset, StoreId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

/// The greeting stands where the original's stream has a log offset, and no log is that long. Its
/// last byte is the version of this stream.
const GREETING: [u8; 8] = *b"\x7FRetro\x00\x02";
const MAX_MASTERS_PART_BYTES: usize = 64 << 20;
const MAX_FOLLOWERS_PART_BYTES: usize = 1024;
/// A master sends an update twice a second, even if it is empty.
const MAX_SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error("it does not have enableControllerMode=true, as this broker does")]
    NoFailover,
    #[error(
        "it speaks version {0} of the failover stream, and this broker version {own}; give both \
         the same release",
        own = GREETING[7]
    )]
    OtherVersion(u8),
    #[error("it closed the connection")]
    Closed,
    #[error(
        "it hung up at the greeting; it runs another release, or its log says why it refuses this broker"
    )]
    Refused,
    #[error("it is silent")]
    Silent,
    #[error("it sent something out of turn or malformed")]
    Malformed,
    #[error("it sent malformed JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) store: StoreId,
    /// The epoch that the follower takes this master to lead.
    pub(super) epoch: Epoch,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    /// This is none from a broker that does not lead that epoch.
    pub(super) history: Option<History>,
}

pub(super) struct Update {
    /// Consumers may see the log up to here.
    pub(super) visible_end: LogOffset,
    /// A follower whose log reaches this offset has all that was acknowledged or shown.
    pub(super) required_end: LogOffset,
    /// Once it has applied this update, the follower has been sent every table whole.
    pub(super) has_all_tables: bool,
    pub(super) pages: Vec<TablePage>,
    /// These are frames as in the original's stream.
    pub(super) log_frames: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct UpdateHead {
    visible_end: LogOffset,
    required_end: LogOffset,
    has_all_tables: bool,
    /// The table of each page that follows.
    tables: Vec<String>,
}

pub(super) struct Stream {
    reader: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    writer: FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>,
}

impl Stream {
    /// Opens the follower's end.
    pub(super) async fn greet(
        socket: TcpStream,
        hello: &Hello,
    ) -> Result<(Self, Welcome), StreamError> {
        match Self::try_greet(socket, hello).await {
            Err(StreamError::Closed | StreamError::Io(_)) => Err(StreamError::Refused),
            result => result,
        }
    }

    async fn try_greet(
        mut socket: TcpStream,
        hello: &Hello,
    ) -> Result<(Self, Welcome), StreamError> {
        socket.set_nodelay(true)?;
        patiently(socket.write_all(&GREETING)).await?;
        let mut stream = Self::new(socket, MAX_MASTERS_PART_BYTES);
        stream.send_json(hello).await?;
        let welcome = stream.receive_json().await?;
        Ok((stream, welcome))
    }

    /// Opens the master's end.
    pub(super) async fn accept(mut socket: TcpStream) -> Result<(Self, Hello), StreamError> {
        socket.set_nodelay(true)?;
        let mut greeting = [0; GREETING.len()];
        patiently(socket.read_exact(&mut greeting)).await?;
        let [name @ .., version] = greeting;
        if !GREETING.starts_with(&name) {
            return Err(StreamError::NoFailover);
        }
        if greeting != GREETING {
            return Err(StreamError::OtherVersion(version));
        }
        let mut stream = Self::new(socket, MAX_FOLLOWERS_PART_BYTES);
        let hello = stream.receive_json().await?;
        Ok((stream, hello))
    }

    fn new(socket: TcpStream, max_received_bytes: usize) -> Self {
        let codec = |max_bytes| {
            LengthDelimitedCodec::builder()
                .max_frame_length(max_bytes)
                .new_codec()
        };
        let (reader, writer) = socket.into_split();
        let mut writer = FramedWrite::new(writer, codec(MAX_MASTERS_PART_BYTES));
        // The parts of an update leave in one write.
        writer.set_backpressure_boundary(MAX_MASTERS_PART_BYTES);
        Self {
            reader: FramedRead::new(reader, codec(max_received_bytes)),
            writer,
        }
    }

    pub(super) async fn send_json(&mut self, value: &impl Serialize) -> Result<(), StreamError> {
        let part = Bytes::from(serde_json::to_vec(value)?);
        patiently(self.writer.send(part)).await
    }

    async fn receive_json<T: DeserializeOwned>(&mut self) -> Result<T, StreamError> {
        Ok(serde_json::from_slice(&self.receive().await?)?)
    }

    pub(super) async fn send_log_end(&mut self, end: LogOffset) -> Result<(), StreamError> {
        patiently(
            self.writer
                .send(Bytes::copy_from_slice(&end.get().to_be_bytes())),
        )
        .await
    }

    pub(super) async fn receive_log_end(&mut self) -> Result<LogOffset, StreamError> {
        let end = self
            .receive()
            .await?
            .try_get_u64()
            .map_err(|_| StreamError::Malformed)?;
        Ok(LogOffset::new(end))
    }

    pub(super) async fn send_update(&mut self, update: Update) -> Result<(), StreamError> {
        let head = UpdateHead {
            visible_end: update.visible_end,
            required_end: update.required_end,
            has_all_tables: update.has_all_tables,
            tables: update.pages.iter().map(|page| page.table.clone()).collect(),
        };
        self.writer
            .feed(Bytes::from(serde_json::to_vec(&head)?))
            .await?;
        for TablePage { page, .. } in &update.pages {
            let mut part = Vec::new();
            page.encode(&mut part);
            self.writer.feed(Bytes::from(part)).await?;
        }
        patiently(self.writer.send(update.log_frames)).await
    }

    pub(super) async fn receive_update(&mut self) -> Result<Update, StreamError> {
        let UpdateHead {
            visible_end,
            required_end,
            has_all_tables,
            tables,
        } = self.receive_json().await?;
        let mut pages = Vec::new();
        for table in tables {
            let page = Page::decode(&self.receive().await?)?;
            pages.push(TablePage { table, page });
        }
        let log_frames = self.receive().await?.freeze();
        Ok(Update {
            visible_end,
            required_end,
            has_all_tables,
            pages,
            log_frames,
        })
    }

    /// Resolves if the peer closes the connection, or speaks out of turn.
    pub(super) async fn interruption(&mut self) -> StreamError {
        match self.reader.next().await {
            Some(Ok(_)) => StreamError::Malformed,
            Some(Err(error)) => error.into(),
            None => StreamError::Closed,
        }
    }

    async fn receive(&mut self) -> Result<BytesMut, StreamError> {
        let part = patiently(async { self.reader.next().await.transpose() }).await?;
        part.ok_or(StreamError::Closed)
    }
}

async fn patiently<T>(io: impl Future<Output = io::Result<T>>) -> Result<T, StreamError> {
    Ok(timeout(MAX_SILENCE, io)
        .await
        .map_err(|_| StreamError::Silent)??)
}
