//! Many sockets on one thread, with no task and no timer, so that the generator and the floor cost
//! as little as the kernel allows.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Result, bail};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use retrorocket_remoting::frame::{self, Frame};

use crate::stream::Stream;

const FIRST_BUFFER_BYTES: usize = 4 << 10;
/// A buffer follows the traffic up to this size, and grows beyond it only for a longer frame.
const MAX_READ_BYTES: usize = 256 << 10;
const MAX_EVENTS: usize = 1024;
const LISTENER: Token = Token(usize::MAX);

/// It is given a socket's number, a frame from that socket, and the buffer of what to write there.
pub(crate) trait OnFrame: FnMut(usize, &Frame<'_>, &mut Vec<u8>) -> Result<()> {}

impl<F: FnMut(usize, &Frame<'_>, &mut Vec<u8>) -> Result<()>> OnFrame for F {}

struct Socket {
    stream: Stream,
    input: Vec<u8>,
    /// This many bytes of the input buffer have arrived.
    filled: usize,
    output: Vec<u8>,
    written: usize,
}

impl Socket {
    fn read(&mut self, number: usize, on_frame: &mut impl OnFrame) -> Result<()> {
        loop {
            match self.stream.read(&mut self.input[self.filled..]) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            let was_full = self.filled == self.input.len();
            let mut rest = &self.input[..self.filled];
            while let Some(bytes) = frame::take_frame(&mut rest)? {
                on_frame(number, &Frame::parse(bytes)?, &mut self.output)?;
            }
            let taken = self.filled - rest.len();
            self.input.copy_within(taken..self.filled, 0);
            self.filled -= taken;
            // A short read has emptied the socket.
            if !was_full {
                return Ok(());
            }
            if taken == 0 || self.input.len() < MAX_READ_BYTES {
                self.input.resize(2 * self.input.len(), 0);
            }
        }
    }

    fn write(&mut self) -> io::Result<()> {
        while self.written < self.output.len() {
            match self.stream.write(&self.output[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if 2 * self.written >= self.output.len() {
            self.output.drain(..self.written);
            self.written = 0;
        }
        self.stream.flush()
    }
}

/// What one turn has come to.
#[derive(Default)]
pub(crate) struct Turn {
    pub(crate) has_timed_out: bool,
    /// Why a socket has failed, if one has. It is closed.
    pub(crate) failure: Option<anyhow::Error>,
}

pub(crate) struct Sockets {
    poll: Poll,
    events: Events,
    listener: Option<TcpListener>,
    /// By number. A closed one leaves its place to the next.
    sockets: Vec<Option<Socket>>,
}

impl Sockets {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            poll: Poll::new()?,
            events: Events::with_capacity(MAX_EVENTS),
            listener: None,
            sockets: Vec::new(),
        })
    }

    pub(crate) fn listen(&mut self, mut listener: TcpListener) -> io::Result<()> {
        let registry = self.poll.registry();
        registry.register(&mut listener, LISTENER, Interest::READABLE)?;
        self.listener = Some(listener);
        Ok(())
    }

    /// The next turn writes `output`.
    pub(crate) fn add(&mut self, mut stream: Stream, output: Vec<u8>) -> io::Result<()> {
        let free = self.sockets.iter().position(Option::is_none);
        let number = free.unwrap_or(self.sockets.len());
        stream.tcp().set_nodelay(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registry = self.poll.registry();
        registry.register(stream.tcp(), Token(number), interest)?;
        if free.is_none() {
            self.sockets.push(None);
        }
        self.sockets[number] = Some(Socket {
            stream,
            input: vec![0; FIRST_BUFFER_BYTES],
            filled: 0,
            output,
            written: 0,
        });
        Ok(())
    }

    /// Waits for some sockets to be ready, handles their frames, and writes what that has queued.
    pub(crate) fn turn(
        &mut self,
        timeout: Option<Duration>,
        mut on_frame: impl OnFrame,
    ) -> io::Result<Turn> {
        let mut turn = Turn::default();
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(turn),
            result => result?,
        }
        turn.has_timed_out = self.events.is_empty();
        let mut has_callers = false;
        for event in &self.events {
            let Token(number) = event.token();
            has_callers |= event.token() == LISTENER;
            let Some(Some(socket)) = self.sockets.get_mut(number) else {
                continue;
            };
            let mut serve = || {
                if event.is_readable() {
                    socket.read(number, &mut on_frame)?;
                }
                if event.is_read_closed() {
                    bail!("the server closed the connection");
                }
                Ok(socket.write()?)
            };
            if let Err(error) = serve() {
                turn.failure = Some(error);
                self.sockets[number] = None;
            }
        }
        while has_callers
            && let Some(listener) = &self.listener
            && let Ok((stream, _)) = listener.accept()
        {
            self.add(Stream::Plain(stream), Vec::new())?;
        }
        Ok(turn)
    }
}
