//! Connections between hosts. Bytes take at least one tick, and wait while their route is cut.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use retrorocket_remoting::net::{Network, Pipe, SimulatedNetwork};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, duplex};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

const BUFFER_BYTES: usize = 64 << 10;

/// A host's number is the last byte of its address.
pub(crate) type HostId = u8;

pub(crate) fn address_of(host: HostId, port: u16) -> SocketAddr {
    SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, host), port).into()
}

struct Attempt {
    from: HostId,
    to: HostId,
    port: u16,
    result: oneshot::Sender<io::Result<Pipe>>,
}

/// One host's end of a connection.
struct End {
    host: HostId,
    /// This is none once the host has closed the connection, or lost it.
    pipe: Option<DuplexStream>,
    /// What the host has written, and the other has not got yet.
    in_flight: VecDeque<u8>,
    /// The host lost power, so it has told the other end nothing.
    has_vanished: bool,
}

impl End {
    fn new(host: HostId, pipe: DuplexStream) -> Self {
        Self {
            host,
            pipe: Some(pipe),
            in_flight: VecDeque::new(),
            has_vanished: false,
        }
    }

    fn collect(&mut self, buffer: &mut [u8]) {
        let mut cx = Context::from_waker(Waker::noop());
        while let Some(pipe) = &mut self.pipe {
            let mut read = ReadBuf::new(buffer);
            match Pin::new(pipe).poll_read(&mut cx, &mut read) {
                Poll::Pending => return,
                Poll::Ready(_) if read.filled().is_empty() => self.pipe = None,
                Poll::Ready(_) => self.in_flight.extend(read.filled()),
            }
        }
    }

    /// Returns whether the connection goes on.
    fn deliver_to(&mut self, other: &mut Self) -> bool {
        if other.has_vanished && !self.in_flight.is_empty() {
            // The host is back, and answers with a reset.
            return false;
        }
        let mut cx = Context::from_waker(Waker::noop());
        match &mut other.pipe {
            Some(_) if self.in_flight.is_empty() => {}
            Some(pipe) => {
                let bytes = self.in_flight.make_contiguous();
                if let Poll::Ready(written) = Pin::new(pipe).poll_write(&mut cx, bytes) {
                    let count = written.unwrap_or(bytes.len());
                    self.in_flight.drain(..count);
                }
            }
            None => self.in_flight.clear(),
        }
        self.pipe.is_some()
            || !self.in_flight.is_empty()
            || (self.has_vanished && other.pipe.is_some())
    }
}

#[derive(Default)]
pub(crate) struct Wires {
    listeners: BTreeMap<(HostId, u16), UnboundedSender<Pipe>>,
    attempts: Vec<Attempt>,
    connections: Vec<[End; 2]>,
    /// Nothing passes from the first host of a pair to the second.
    cut: BTreeSet<(HostId, HostId)>,
    without_power: BTreeSet<HostId>,
    last_port: u16,
}

impl Wires {
    pub(crate) fn cut(&mut self, from: HostId, to: HostId) {
        self.cut.insert((from, to));
    }

    pub(crate) fn mend(&mut self) {
        self.cut.clear();
    }

    /// Ends every connection of a host, so that both ends notice.
    pub(crate) fn reset(&mut self, host: HostId) {
        self.connections
            .retain(|ends| ends.iter().all(|end| end.host != host));
    }

    /// Nothing more leaves the host, not even the end of a connection.
    pub(crate) fn power_off(&mut self, host: HostId) {
        self.without_power.insert(host);
        for end in self
            .connections
            .iter_mut()
            .flatten()
            .filter(|end| end.host == host)
        {
            end.pipe = None;
            end.in_flight.clear();
            end.has_vanished = true;
        }
    }

    pub(crate) fn power_on(&mut self, host: HostId) {
        self.without_power.remove(&host);
    }

    fn passes(&self, from: HostId, to: HostId) -> bool {
        !self.cut.contains(&(from, to))
            && !self.without_power.contains(&from)
            && !self.without_power.contains(&to)
    }

    pub(crate) fn tick(&mut self, random: &mut fastrand::Rng) {
        for attempt in std::mem::take(&mut self.attempts) {
            if self.passes(attempt.from, attempt.to) && self.passes(attempt.to, attempt.from) {
                self.finish(attempt);
            } else if !attempt.result.is_closed() {
                self.attempts.push(attempt);
            }
        }
        let mut buffer = [0; 4096];
        let mut connections = std::mem::take(&mut self.connections);
        connections.retain_mut(|[near, far]| {
            near.collect(&mut buffer);
            far.collect(&mut buffer);
            let mut carry = |from: &mut End, to: &mut End| {
                let has_news = !from.in_flight.is_empty() || from.pipe.is_none();
                // Some bytes are late, so that connections overtake each other.
                !has_news
                    || !self.passes(from.host, to.host)
                    || random.u8(..8) == 0
                    || from.deliver_to(to)
            };
            carry(near, far) && carry(far, near)
        });
        self.connections = connections;
    }

    fn finish(&mut self, attempt: Attempt) {
        let (callers, near) = duplex(BUFFER_BYTES);
        let (callees, far) = duplex(BUFFER_BYTES);
        self.last_port = self.last_port.wrapping_add(1);
        let caller = address_of(attempt.from, self.last_port);
        let listener = self.listeners.get(&(attempt.to, attempt.port));
        let result = if listener.is_some_and(|listener| listener.send((callees, caller)).is_ok()) {
            self.connections
                .push([End::new(attempt.from, near), End::new(attempt.to, far)]);
            Ok((callers, address_of(attempt.to, attempt.port)))
        } else {
            Err(io::ErrorKind::ConnectionRefused.into())
        };
        // The caller may have given up.
        _ = attempt.result.send(result);
    }
}

/// The network as one host sees it.
struct Interface {
    host: HostId,
    wires: Arc<Mutex<Wires>>,
}

pub(crate) fn network_of(host: HostId, wires: &Arc<Mutex<Wires>>) -> Network {
    let wires = wires.clone();
    Network::simulated(Arc::new(Interface { host, wires }))
}

impl SimulatedNetwork for Interface {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Pipe>> {
        let address: SocketAddrV4 = address.parse().unwrap();
        let (result, receiver) = oneshot::channel();
        self.wires.lock().attempts.push(Attempt {
            from: self.host,
            to: address.ip().octets()[3],
            port: address.port(),
            result,
        });
        Box::pin(async { receiver.await.unwrap() })
    }

    fn listen(&self, port: u16) -> (SocketAddr, UnboundedReceiver<Pipe>) {
        let (sender, receiver) = unbounded_channel();
        self.wires
            .lock()
            .listeners
            .insert((self.host, port), sender);
        (address_of(self.host, port), receiver)
    }
}
