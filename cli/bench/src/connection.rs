//! The generator's connections: a light one for the load, and an ordinary one for setting it up.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::net::{Network, Peer, Pool, Socket};
use retrorocket_remoting::typed::Request;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::SyncIoBridge;

use crate::options::Options;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
const READ_BUFFER_BYTES: usize = 256 << 10;

/// An ordinary client connection, for the requests before and after the load.
pub(crate) struct ControlConnection {
    pub(crate) peer: Peer,
    /// The pool owns the connection, and so has to outlive the calls.
    _pool: Pool,
}

impl ControlConnection {
    pub(crate) async fn open(options: &Options) -> Result<Self> {
        let address = &options.address;
        let pool = Pool::on(&options.network);
        let peer = pool.peer(address).await.context(address.to_owned())?;
        Ok(Self { peer, _pool: pool })
    }
}

async fn connect(options: &Options) -> Result<Socket> {
    let address = &options.address;
    let connected = options.network.connect(address).await;
    Ok(connected
        .with_context(|| format!("cannot connect to {address}"))?
        .socket)
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// A connection with no task and no table of requests, so that the generator costs little.
pub(crate) struct LoadConnection {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    /// The requests that the next [`Self::exchange`] writes.
    pub(crate) output: Vec<u8>,
}

impl LoadConnection {
    pub(crate) async fn open(options: &Options) -> Result<Self> {
        Ok(Self::over(Box::new(connect(options).await?)))
    }

    /// Opens a connection that only reads. A thread writes to it through the other result.
    pub(crate) async fn open_with_writer(options: &Options) -> Result<(Self, impl Write + use<>)> {
        let (reader, writer) = tokio::io::split(connect(options).await?);
        let stream = tokio::io::join(reader, tokio::io::sink());
        Ok((Self::over(Box::new(stream)), SyncIoBridge::new(writer)))
    }

    fn over(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            input: Vec::with_capacity(READ_BUFFER_BYTES),
            output: Vec::new(),
        }
    }

    /// Writes the queued requests, reads once, and passes each whole answer to `on_answer`, along
    /// with the output buffer, in which it may queue more requests.
    pub(crate) async fn exchange(
        &mut self,
        mut on_answer: impl FnMut(&Frame<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let bytes_read = tokio::time::timeout(TIMEOUT, self.write_then_read())
            .await
            .context("the server is silent")??;
        ensure!(bytes_read > 0, "the server closed the connection");

        let mut rest = &self.input[..];
        while let Some(bytes) = frame::take_frame(&mut rest)? {
            let frame = Frame::parse(bytes)?;
            if frame.is_response() {
                on_answer(&frame, &mut self.output)?;
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }

    async fn write_then_read(&mut self) -> io::Result<usize> {
        self.stream.write_all(&self.output).await?;
        self.output.clear();
        self.stream.read_buf(&mut self.input).await
    }
}

/// Appends a request that expects an answer. The answer will carry the same `opaque`.
pub(crate) fn write_request(
    network: &Network,
    output: &mut Vec<u8>,
    opaque: i32,
    request: &impl Request,
) {
    let is_one_way = false;
    network.write_request(output, opaque, is_one_way, request);
}

pub(crate) fn describe_refusal(refusal: &Frame<'_>) -> String {
    format!("code {}: {}", refusal.code, refusal.remark.to_str())
}
