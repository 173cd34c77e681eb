//! The generator's own connection, lighter than a client's, and the frames it sends.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use retrorocket_fastjson::Text;
use retrorocket_message::names::TOOLS_GROUP;
use retrorocket_message::now_millis;
use retrorocket_message::record::Record;
use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::requests::{PullMessage, SendMessage, pull_flag};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{QueueName, TIMEOUT};

pub(super) struct Wire {
    stream: TcpStream,
    input: Vec<u8>,
    pub(super) out: Vec<u8>,
}

impl Wire {
    pub(super) async fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)
            .await
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            input: Vec::with_capacity(256 << 10),
            out: Vec::new(),
        })
    }

    /// Adds a second handle to the socket, for another thread to write to.
    pub(super) fn with_writer(self) -> Result<(Self, std::net::TcpStream)> {
        let socket = self.stream.into_std()?;
        Ok((
            Self {
                stream: TcpStream::from_std(socket.try_clone()?)?,
                ..self
            },
            socket,
        ))
    }

    /// Writes what is queued, reads once, and shows `visit` each response. It may queue more.
    pub(super) async fn turn(
        &mut self,
        mut visit: impl FnMut(&Frame<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let exchange = async {
            self.stream.write_all(&self.out).await?;
            self.out.clear();
            self.stream.read_buf(&mut self.input).await
        };
        ensure!(
            tokio::time::timeout(TIMEOUT, exchange)
                .await
                .context("the server is silent")??
                > 0,
            "the server closed the connection"
        );
        let mut taken = 0;
        while let Some(length) = frame::length(&self.input[taken..])?
            && let Some(bytes) = self.input.get(taken..taken + length)
        {
            let frame = Frame::parse(bytes)?;
            if frame.is_response() {
                visit(&frame, &mut self.out)?;
            }
            taken += length;
        }
        self.input.drain(..taken);
        Ok(())
    }
}

pub(super) fn describe(refusal: &Frame<'_>) -> String {
    format!("code {}: {}", refusal.code, refusal.remark.to_str())
}

/// Writes sends as the Java client does, each with a tag and a key of its own. The body starts with the key's number.
pub(super) struct Sender {
    body: Vec<u8>,
    properties: Vec<u8>,
    born_time: i64,
}

impl Sender {
    pub(super) fn new(body_bytes: u32) -> Self {
        Self {
            body: (0..body_bytes).map(|_| fastrand::u8(..)).collect(),
            properties: Vec::new(),
            born_time: now_millis(),
        }
    }

    pub(super) fn write(
        &mut self,
        out: &mut Vec<u8>,
        opaque: i32,
        (topic, queue_id): &QueueName,
        number: u64,
    ) {
        self.body[..8].copy_from_slice(&number.to_be_bytes());
        self.properties.clear();
        _ = write!(
            self.properties,
            "KEYS\x01order-{number:x}\x02WAIT\x01true\x02TAGS\x01TagA\x02"
        );
        let send = SendMessage {
            producer_group: Some(Text::plain(b"bench")),
            topic: topic.into(),
            template_topic: Some(Text::plain(b"TBW102")),
            template_queues: Some(4),
            queue_id: *queue_id,
            born_time: self.born_time,
            properties: Some(Text::plain(&self.properties)),
            reconsume_times: Some(0),
            unit_mode: Some(false),
            body: &self.body,
            ..SendMessage::default()
        };
        frame::write_request(out, opaque, false, &send);
    }
}

pub(super) fn number_of(record: &Record<'_>) -> u64 {
    record
        .body
        .first_chunk()
        .map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub(super) fn pull_request(
    (topic, queue_id): &QueueName,
    queue_offset: i64,
    hold_millis: i64,
) -> PullMessage<'_> {
    PullMessage {
        group: TOOLS_GROUP.into(),
        topic: topic.into(),
        queue_id: *queue_id,
        queue_offset,
        max_messages: 32,
        sys_flag: pull_flag::HAS_SUBSCRIPTION
            | if hold_millis > 0 {
                pull_flag::MAY_HOLD
            } else {
                0
            },
        hold_millis,
        expression: Some("*".into()),
        ..PullMessage::default()
    }
}

/// Visits a reply's records, which must be whole and numbered from `next`. Leaves `next` after the last.
pub(super) fn check_records(
    body: &[u8],
    next: &mut i64,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<()> {
    for record in Record::all(body) {
        let record = record?;
        record.check_body()?;
        ensure!(
            record.queue_offset() == *next as u64,
            "got offset {} in place of {next}",
            record.queue_offset()
        );
        *next += 1;
        visit(&record);
    }
    Ok(())
}
