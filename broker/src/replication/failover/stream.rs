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
//!
//! The greeting ends in the latest version that the follower speaks. The master answers with the
//! lower of that and its own, and both then speak that one. So a later release can be rolled out
//! one replica at a time, as long as it still speaks this version. Fields and tables that a replica
//! does not know are ignored, and need no new version.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use retrorocket_core::table::{Page, TablePage};
use retrorocket_failover::{History, RunId};
use retrorocket_message::{Epoch, LogOffset, StoreId};
use retrorocket_remoting::net::{Network, Socket};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::identity::Standing;

/// The greeting stands where the original's stream has a log offset, and no log is that long. One
/// byte of version follows.
const GREETING: [u8; 7] = *b"\x7FRetro\x00";
const VERSION: u8 = 2;
/// The first release sent whole tables, and could not negotiate.
const OLDEST_VERSION: u8 = 2;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_MASTERS_PART_BYTES: usize = 64 << 20;
const MAX_FOLLOWERS_PART_BYTES: usize = 1024;
/// A master sends an update twice a second, even if it is empty.
const MAX_SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error("it does not have enableControllerMode=true, as this broker does")]
    NoFailover,
    #[error(
        "it speaks version {0} of the failover stream, and this broker needs {OLDEST_VERSION} at \
         least; upgrade it"
    )]
    OtherVersion(u8),
    #[error("it closed the connection")]
    Closed,
    #[error(
        "it hung up at the greeting; it runs another release, or its log says why it refuses this \
         broker"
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
    pub(super) run: RunId,
    pub(super) is_clean: bool,
    /// The epoch that the follower takes this master to lead.
    pub(super) epoch: Epoch,
    /// The master is asked to check the record at this offset, which the follower could not take.
    pub(super) suspect: Option<LogOffset>,
}

impl Hello {
    pub(super) fn new(standing: Standing, epoch: Epoch, suspect: Option<LogOffset>) -> Self {
        Self {
            store: standing.store,
            run: standing.run,
            is_clean: standing.is_clean,
            epoch,
            suspect,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    version: u8,
    /// This is none from a broker that does not lead that epoch, or does not know that run.
    pub(super) offer: Option<Offer>,
}

/// What a master tells a follower about itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Offer {
    pub(super) history: History,
    pub(super) log_start: LogOffset,
    pub(super) log_end: LogOffset,
    /// Its log could not refill another.
    pub(super) is_damaged: bool,
    /// It answers a send only after a sync, so a follower must sync before it reports.
    pub(super) needs_sync: bool,
    /// The settings that all replicas should agree on.
    pub(super) settings: BTreeMap<String, String>,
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
    reader: FramedRead<ReadHalf<Socket>, LengthDelimitedCodec>,
    writer: FramedWrite<WriteHalf<Socket>, LengthDelimitedCodec>,
    /// The version that this end offers, or has agreed to.
    version: u8,
}

impl Stream {
    /// Opens the follower's end.
    pub(super) async fn greet(
        network: &Network,
        address: &str,
        hello: &Hello,
    ) -> Result<(Self, Welcome), StreamError> {
        let connected = timeout(CONNECT_TIMEOUT, network.connect(address)).await;
        let socket = connected.map_err(|_| StreamError::Silent)??.socket;
        match Self::exchange_greetings(socket, hello).await {
            Err(StreamError::Closed | StreamError::Io(_)) => Err(StreamError::Refused),
            result => result,
        }
    }

    async fn exchange_greetings(
        mut socket: Socket,
        hello: &Hello,
    ) -> Result<(Self, Welcome), StreamError> {
        patiently(socket.write_all(&[&GREETING[..], &[VERSION]].concat())).await?;
        let mut stream = Self::new(socket, MAX_MASTERS_PART_BYTES);
        stream.send_json(hello).await?;
        let welcome: Welcome = stream.receive_json().await?;
        stream.agree_on(welcome.version)?;
        Ok((stream, welcome))
    }

    /// Opens the master's end. The follower then waits to be [welcomed](Self::welcome).
    pub(super) async fn accept(mut socket: Socket) -> Result<(Self, Hello), StreamError> {
        let mut greeting = [0; GREETING.len() + 1];
        patiently(socket.read_exact(&mut greeting)).await?;
        let [name @ .., version] = greeting;
        if name != GREETING {
            return Err(StreamError::NoFailover);
        }
        let mut stream = Self::new(socket, MAX_FOLLOWERS_PART_BYTES);
        stream.agree_on(version)?;
        let hello = stream.receive_json().await?;
        Ok((stream, hello))
    }

    fn agree_on(&mut self, peers_version: u8) -> Result<(), StreamError> {
        if peers_version < OLDEST_VERSION {
            return Err(StreamError::OtherVersion(peers_version));
        }
        self.version = self.version.min(peers_version);
        Ok(())
    }

    pub(super) async fn welcome(&mut self, offer: Option<Offer>) -> Result<(), StreamError> {
        let version = self.version;
        self.send_json(&Welcome { version, offer }).await
    }

    fn new(socket: Socket, max_received_bytes: usize) -> Self {
        let codec = |max_bytes| {
            LengthDelimitedCodec::builder()
                .max_frame_length(max_bytes)
                .new_codec()
        };
        let (reader, writer) = tokio::io::split(socket);
        let mut writer = FramedWrite::new(writer, codec(MAX_MASTERS_PART_BYTES));
        // The parts of an update leave in one write.
        writer.set_backpressure_boundary(MAX_MASTERS_PART_BYTES);
        Self {
            reader: FramedRead::new(reader, codec(max_received_bytes)),
            writer,
            version: VERSION,
        }
    }

    async fn send_json(&mut self, value: &impl Serialize) -> Result<(), StreamError> {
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
