//! A connection's bytes: plain, under TLS, or simulated.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

pub enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsSocket>),
    Simulated(DuplexStream),
}

/// TLS that behaves as TCP does: a read takes all that has arrived, and what a write has taken
/// needs no flush.
pub struct TlsSocket {
    stream: TlsStream<TcpStream>,
    /// This many bytes are encrypted, but the kernel does not have them all yet. The caller has not
    /// been told of them, and offers them again.
    unflushed: usize,
}

impl Socket {
    pub(super) fn tls(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self::Tls(Box::new(TlsSocket {
            stream: stream.into(),
            unflushed: 0,
        }))
    }

    /// Waits for the next byte, and leaves it to be read. A simulated one is not looked at.
    pub(super) async fn peek(&mut self) -> io::Result<Option<u8>> {
        let mut first = [0];
        Ok(match self {
            Self::Plain(tcp) => (tcp.peek(&mut first).await? > 0).then_some(first[0]),
            Self::Tls(tls) => tls.stream.fill_buf().await?.first().copied(),
            Self::Simulated(_) => None,
        })
    }

    /// Is ready when a read would probably find something.
    #[inline]
    pub(super) fn poll_read_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(tcp) => tcp.poll_read_ready(cx),
            Self::Tls(tls) => {
                let filled = ready!(Pin::new(&mut tls.stream).poll_fill_buf(cx));
                Poll::Ready(ignore_abrupt_end(filled.map(drop)))
            }
            Self::Simulated(_) => Poll::Ready(Ok(())),
        }
    }
}

/// Few clients say goodbye in TLS. Frames have lengths, so a cut one is noticed anyway.
fn ignore_abrupt_end(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
        result => result,
    }
}

impl TlsSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let first = out.filled().len();
        loop {
            let before = out.filled().len();
            let read = Pin::new(&mut self.stream).poll_read(cx, out);
            let has_grown = out.filled().len() > before;
            if has_grown && out.remaining() > 0 {
                continue;
            }
            // The next read meets an error again, or the stream's end.
            if out.filled().len() > first {
                return Poll::Ready(Ok(()));
            }
            return read.map(ignore_abrupt_end);
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.unflushed == 0 {
            self.unflushed = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        Poll::Ready(Ok(std::mem::take(&mut self.unflushed)))
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(tcp) => Pin::new(tcp).poll_read(cx, out),
            Self::Tls(tls) => tls.poll_read(cx, out),
            Self::Simulated(pipe) => Pin::new(pipe).poll_read(cx, out),
        }
    }
}

/// After a write that is pending, the next must begin with the same bytes.
impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(tcp) => Pin::new(tcp).poll_write(cx, bytes),
            Self::Tls(tls) => tls.poll_write(cx, bytes),
            Self::Simulated(pipe) => Pin::new(pipe).poll_write(cx, bytes),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(tcp) => Pin::new(tcp).poll_shutdown(cx),
            Self::Tls(tls) => Pin::new(&mut tls.stream).poll_shutdown(cx),
            Self::Simulated(pipe) => Pin::new(pipe).poll_shutdown(cx),
        }
    }
}
