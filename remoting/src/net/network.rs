//! The network that a server or a client is handed: the host's, or one that a simulation stands in
//! for. It knows how connections are encrypted, and how their caller shows who it is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use retrorocket_service::cluster_secret::ClusterSecret;
use retrorocket_service::credentials::{Credentials, Secret};
use retrorocket_service::proof::{Claim, Proof};
use retrorocket_service::tls::{Acceptor, ClientOptions, Connector};
use retrorocket_service::warn_throttled;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;

use super::challenge::{self, Prover};
use super::handshake::{accept_tls, connect_tls, speaks_tls};
use super::socket::Socket;
use crate::frame;
use crate::typed::Request;

const ACCEPT_BACKLOG: u32 = 4096;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// One end of a simulated connection, and the address of the other.
pub type Pipe = (DuplexStream, SocketAddr);

pub trait SimulatedNetwork: Send + Sync {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Pipe>>;
    fn listen(&self, port: u16) -> (SocketAddr, UnboundedReceiver<Pipe>);
}

/// The host's network by default, with no TLS and no identity.
#[derive(Clone, Default)]
pub struct Network {
    simulated: Option<Arc<dyn SimulatedNetwork>>,
    acceptor: Option<Arc<Acceptor>>,
    offered_protocol: Option<&'static [u8]>,
    connector: Option<Arc<Connector>>,
    /// These sign each request.
    credentials: Option<Arc<Credentials>>,
    /// This answers a challenge at the start of each connection.
    prover: Option<Arc<Prover>>,
    cluster_secret: Option<Arc<ClusterSecret>>,
}

pub struct Connected {
    pub socket: Socket,
    pub peer: SocketAddr,
    /// The caller had a proof to give, but the server did not ask for it in time.
    pub lacks_proof: bool,
}

// The client's builder holds a network, and has always had these. A panic leaves nothing here half
// changed.
impl UnwindSafe for Network {}
impl RefUnwindSafe for Network {}

impl fmt::Debug for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Network").finish_non_exhaustive()
    }
}

impl Network {
    pub fn simulated(network: Arc<dyn SimulatedNetwork>) -> Self {
        Self {
            simulated: Some(network),
            ..Self::default()
        }
    }

    pub fn accepting_tls(mut self, acceptor: Option<Acceptor>) -> Self {
        self.acceptor = acceptor.map(Arc::new);
        self
    }

    /// Accepted connections agree on this protocol by ALPN.
    pub fn offering(mut self, protocol: &'static [u8]) -> Self {
        self.offered_protocol = Some(protocol);
        self
    }

    /// Fails if a file of `options` cannot be used.
    pub fn calling_with_tls(mut self, options: ClientOptions) -> io::Result<Self> {
        self.connector = Some(options.connector()?.into());
        Ok(self)
    }

    pub fn signing_with(mut self, credentials: Credentials) -> Self {
        self.credentials = Some(credentials.into());
        self
    }

    /// A server proves itself with this secret, and knows the other servers by it.
    pub fn in_cluster(mut self, secret: ClusterSecret) -> Self {
        let current = secret.current().clone();
        self.cluster_secret = Some(secret.into());
        self.proving(Claim::Server, current)
    }

    pub fn cluster_secret(&self) -> Option<&ClusterSecret> {
        self.cluster_secret.as_deref()
    }

    fn proving(mut self, claim: Claim, secret: Secret) -> Self {
        self.prover = Some(Prover { claim, secret }.into());
        self
    }

    /// A server's network, for calls that must not have a server's rights.
    pub fn without_proof(&self) -> Self {
        Self {
            prover: None,
            ..self.clone()
        }
    }

    /// A server's network, for passing on the requests of one client.
    pub fn relaying_for(&self, client: SocketAddr) -> Self {
        match &self.prover {
            Some(prover) => self
                .clone()
                .proving(Claim::RelayOf(client), prover.secret.clone()),
            None => self.clone(),
        }
    }

    /// The same, but that it also proves the account that it signs with, if it has one.
    pub(super) fn proving_account(&self) -> Option<Self> {
        let credentials = self.credentials.as_ref()?;
        let claim = Claim::Account(credentials.access_key.to_string());
        Some(self.clone().proving(claim, credentials.secret().clone()))
    }

    pub fn acceptor(&self) -> Option<&Arc<Acceptor>> {
        self.acceptor.as_ref()
    }

    pub fn connector(&self) -> Option<&Connector> {
        self.connector.as_deref()
    }

    /// Appends a request, which is signed if there are credentials.
    #[inline]
    pub fn write_request(
        &self,
        out: &mut Vec<u8>,
        opaque: i32,
        one_way: bool,
        request: &impl Request,
    ) {
        match &self.credentials {
            Some(credentials) => {
                frame::write_signed_request(out, opaque, one_way, request, credentials);
            }
            None => frame::write_request(out, opaque, one_way, request),
        }
    }

    /// A server that takes no proofs, as Java's, is called again without one.
    pub async fn connect(&self, address: &str) -> io::Result<Connected> {
        let mut connected = self.connect_without_proof(address).await?;
        if let Some(prover) = &self.prover
            && !prover.prove(&mut connected.socket).await?
        {
            connected = self.connect_without_proof(address).await?;
            connected.lacks_proof = true;
        }
        Ok(connected)
    }

    async fn connect_without_proof(&self, address: &str) -> io::Result<Connected> {
        let connected = |socket, peer| Connected {
            socket,
            peer,
            lacks_proof: false,
        };
        if let Some(network) = &self.simulated {
            let (pipe, peer) = network.connect(address).await?;
            return Ok(connected(Socket::Simulated(pipe), peer));
        }
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let peer = tcp.peer_addr()?;
        let socket = match &self.connector {
            Some(connector) => connect_tls(connector, address, tcp).await?,
            None => Socket::Plain(tcp),
        };
        Ok(connected(socket, peer))
    }

    /// Takes a new connection through TLS and the challenge, as far as its caller asks for them. The
    /// caller must bound the wait for the first byte.
    pub async fn greet(&self, mut socket: Socket) -> io::Result<(Socket, Option<Proof>)> {
        if let Some(acceptor) = &self.acceptor
            && let Socket::Plain(tcp) = socket
        {
            socket = if speaks_tls(&tcp).await? {
                accept_tls(acceptor, self.offered_protocol, tcp).await?
            } else if acceptor.is_enforcing {
                let text = "the peer does not use TLS, and tls.server.mode is enforcing";
                return Err(io::Error::other(text));
            } else {
                Socket::Plain(tcp)
            };
        }
        if socket.peek().await? != Some(challenge::FIRST_BYTE) {
            return Ok((socket, None));
        }
        let proof = challenge::challenge(&mut socket).await?;
        Ok((socket, Some(proof)))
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
                (Socket::Plain(stream), peer)
            }
            Self::Simulated { pipes, .. } => match pipes.recv().await {
                Some((pipe, peer)) => (Socket::Simulated(pipe), peer),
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

/// Logs why a connection did not get through its [greeting](Network::greet). A peer that has only
/// left, as a check of the port does, is not worth a line.
pub fn warn_of_failed_greeting(peer: SocketAddr, error: &io::Error) {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    if !matches!(error.kind(), ConnectionReset | UnexpectedEof) {
        warn_throttled!(%peer, cause = %error, "closed a new connection");
    }
}
