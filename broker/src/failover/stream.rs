//! What passes between a master and a follower. They take turns: an update, then the follower's log end.

use std::time::Duration;

use retrorocket_failover::{History, StoreId};
use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::{DelayOffsets, GroupTable, OffsetTable, Tombstones, TopicTable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::locks::Lock;
pub(super) use crate::replication::metadata::Failure;

/// Where the original's stream has a log offset. No log is that long.
const GREETING: u64 = u64::from_be_bytes(*b"\x7FRetro\x00\x01");
const MAX_PART_BYTES: u32 = 256 << 20;
const MAX_HELLO_BYTES: u32 = 1024;
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) store: StoreId,
    pub(super) epoch: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    /// None from a broker that does not lead that epoch.
    pub(super) history: Option<History>,
}

/// Comes before an update's log frames, which are those of the original's stream.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Notes {
    pub(super) visible_end: u64,
    pub(super) whole_at: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) changes: Option<Box<Changes>>,
}

/// Each table that has changed, whole.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Changes {
    pub(super) tombstones: Option<Tombstones>,
    pub(super) topics: Option<TopicTable>,
    pub(super) groups: Option<GroupTable>,
    pub(super) locks: Option<Vec<Lock>>,
    /// Sent only once the log that they refer to is held.
    pub(super) progress: Option<Progress>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) offsets: OffsetTable,
    pub(super) delay: DelayOffsets,
}

pub(super) struct Stream {
    socket: BufReader<TcpStream>,
    /// Parts to be written in one call.
    pub(super) out: Vec<u8>,
    input: Vec<u8>,
}

impl Stream {
    pub(super) fn new(socket: TcpStream) -> Result<Self, Failure> {
        socket.set_nodelay(true)?;
        Ok(Self {
            socket: BufReader::with_capacity(32 << 10, socket),
            out: Vec::new(),
            input: Vec::new(),
        })
    }

    pub(super) async fn greet(&mut self, hello: &Hello) -> Result<(), Failure> {
        self.out.extend(GREETING.to_be_bytes());
        self.put(hello);
        self.flush().await
    }

    pub(super) async fn take_greeting(&mut self) -> Result<Hello, Failure> {
        if self.take_offset().await? != GREETING {
            return Err("it does not have enableControllerMode=true, as this broker does".into());
        }
        Ok(json::from_slice(self.take_within(MAX_HELLO_BYTES).await?)?)
    }

    pub(super) fn put_part<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.out.len() + 4;
        self.out.resize(start, 0);
        let result = write(&mut self.out);
        let length = (self.out.len() - start) as u32;
        self.out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        result
    }

    pub(super) fn put(&mut self, value: &impl Serialize) {
        self.put_part(|out| json::write(value, out));
    }

    pub(super) async fn flush(&mut self) -> Result<(), Failure> {
        tokio::time::timeout(SILENCE, self.socket.write_all(&self.out)).await??;
        self.out.clear();
        Ok(())
    }

    pub(super) async fn take_offset(&mut self) -> Result<u64, Failure> {
        Ok(tokio::time::timeout(SILENCE, self.socket.read_u64()).await??)
    }

    /// Resolves if the peer closes the connection, or speaks out of turn.
    pub(super) async fn interrupted(&mut self) {
        _ = tokio::io::AsyncBufReadExt::fill_buf(&mut self.socket).await;
    }

    async fn take_within(&mut self, limit: u32) -> Result<&[u8], Failure> {
        let read = async {
            let length = self.socket.read_u32().await?;
            self.input.clear();
            let taken = (&mut self.socket)
                .take(length.min(limit).into())
                .read_to_end(&mut self.input)
                .await?;
            if taken == length as usize {
                Ok(())
            } else {
                Err(Failure::from(
                    "the stream ended, or a part of it is too long",
                ))
            }
        };
        tokio::time::timeout(SILENCE, read)
            .await
            .map_err(|_| "the peer is silent")??;
        Ok(&self.input)
    }

    pub(super) async fn take_part(&mut self) -> Result<&[u8], Failure> {
        self.take_within(MAX_PART_BYTES).await
    }

    pub(super) async fn take<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        Ok(json::from_slice(self.take_part().await?)?)
    }
}
