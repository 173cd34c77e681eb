//! The generator's connections: a light one for the load, and an ordinary one for setting it up.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::net::{Peer, Pool};
use retrorocket_remoting::typed::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
const READ_BUFFER_BYTES: usize = 256 << 10;

/// An ordinary client connection, for the requests before and after the load.
pub(crate) struct ControlConnection {
    pub(crate) peer: Peer,
    /// The pool owns the connection, and so has to outlive the calls.
    _pool: Pool,
}

impl ControlConnection {
    pub(crate) async fn open(address: &str) -> Result<Self> {
        let pool = Pool::default();
        let peer = pool.peer(address).await.context(address.to_owned())?;
        Ok(Self { peer, _pool: pool })
    }
}

/// A connection with no task and no table of requests, so that the generator costs little.
pub(crate) struct LoadConnection {
    stream: TcpStream,
    input: Vec<u8>,
    /// The requests that the next [`Self::exchange`] writes.
    pub(crate) output: Vec<u8>,
}

impl LoadConnection {
    pub(crate) async fn open(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)
            .await
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            input: Vec::with_capacity(READ_BUFFER_BYTES),
            output: Vec::new(),
        })
    }

    /// Also returns a second handle to the socket, which does not block, for a thread to write to.
    pub(crate) fn with_writer(mut self) -> Result<(Self, std::net::TcpStream)> {
        let writer = self.stream.into_std()?;
        self.stream = TcpStream::from_std(writer.try_clone()?)?;
        Ok((self, writer))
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
pub(crate) fn write_request(output: &mut Vec<u8>, opaque: i32, request: &impl Request) {
    let is_one_way = false;
    frame::write_request(output, opaque, is_one_way, request);
}

pub(crate) fn describe_refusal(refusal: &Frame<'_>) -> String {
    format!("code {}: {}", refusal.code, refusal.remark.to_str())
}
