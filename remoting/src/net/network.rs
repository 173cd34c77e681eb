//! The network that a server is handed: the host's, or one that a simulation stands in for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use retrorocket_service::warn_throttled;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::either::Either;

const ACCEPT_BACKLOG: u32 = 4096;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub type Socket = Either<TcpStream, DuplexStream>;

/// One end of a simulated connection, and the address of the other.
pub type Pipe = (DuplexStream, SocketAddr);

pub trait SimulatedNetwork: Send + Sync {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Pipe>>;
    fn listen(&self, port: u16) -> (SocketAddr, UnboundedReceiver<Pipe>);
}

/// The host's network by default.
#[derive(Clone, Default)]
pub struct Network {
    simulated: Option<Arc<dyn SimulatedNetwork>>,
}

impl Network {
    pub fn simulated(network: Arc<dyn SimulatedNetwork>) -> Self {
        Self {
            simulated: Some(network),
        }
    }

    /// Returns the connection and its peer's address.
    pub async fn connect(&self, address: &str) -> io::Result<(Socket, SocketAddr)> {
        if let Some(network) = &self.simulated {
            let (pipe, peer) = network.connect(address).await?;
            return Ok((Either::Right(pipe), peer));
        }
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let peer = stream.peer_addr()?;
        Ok((Either::Left(stream), peer))
    }

    /// Listens on one address, or on all if none is given. The error names the address.
    pub fn listen(&self, address: Option<IpAddr>, port: u16) -> io::Result<Listener> {
        Ok(match &self.simulated {
            Some(network) => {
                let (address, pipes) = network.listen(port);
                Listener::Simulated { address, pipes }
            }
            None => Listener::Tcp(bind(address, port)?),
        })
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Simulated {
        address: SocketAddr,
        pipes: UnboundedReceiver<Pipe>,
    },
}

impl Listener {
    pub fn is_real(&self) -> bool {
        matches!(self, Self::Tcp(_))
    }

    /// Bounds the connections that the kernel accepts before this process has taken them.
    pub fn set_backlog(&self, connections: u16) -> io::Result<()> {
        match self {
            Self::Tcp(listener) => socket2::SockRef::from(listener).listen(connections.into()),
            Self::Simulated { .. } => Ok(()),
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Tcp(listener) => listener.local_addr(),
            Self::Simulated { address, .. } => Ok(*address),
        }
    }

    /// The next connection, and its peer's address.
    pub async fn accept(&mut self) -> (Socket, SocketAddr) {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = accept(listener).await;
                // This fails only on a socket that is already broken, which the first read reports.
                _ = stream.set_nodelay(true);
                (Either::Left(stream), peer)
            }
            Self::Simulated { pipes, .. } => match pipes.recv().await {
                Some((pipe, peer)) => (Either::Right(pipe), peer),
                None => std::future::pending().await,
            },
        }
    }
}

/// Listens on one address, or on all if none is given. The error names the address.
pub fn bind(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    // Like Java, serve both families where the host has both.
    if address.is_none()
        && let Ok(listener) = listen_on(Ipv6Addr::UNSPECIFIED.into(), port)
    {
        return Ok(listener);
    }
    let ip = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    listen_on(ip, port).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on {ip}:{port}: {error}"),
        )
    })
}

fn listen_on(ip: IpAddr, port: u16) -> io::Result<TcpListener> {
    let socket = if ip.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    if ip == Ipv6Addr::UNSPECIFIED {
        socket2::SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(ip, port))?;
    socket.listen(ACCEPT_BACKLOG)
}

/// The next connection, and its peer's address with IPv4 in its plain form. A failure, such as
/// running out of descriptors, is logged and waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                return (
                    stream,
                    SocketAddr::new(peer.ip().to_canonical(), peer.port()),
                );
            }
            Err(error) => warn_throttled!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
    }
}
