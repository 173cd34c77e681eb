//! The port two below `listenPort`, to which Java clients from 3.5.8 to 4.4 send by default.
//!
//! A 3.2.6 broker does not use it, so it may be the own port of a neighbour: another broker on this
//! host. The neighbour's need comes first. The two find each other by abstract Unix sockets, which
//! have the same scope as ports. A broker that has met its neighbour leaves the port alone from then
//! on, since the neighbour's clients still connect to it while the neighbour is down.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::Duration;

use retrorocket_core::settings::BrokerSettings;
use retrorocket_remoting::net::{Listener, Network};
use retrorocket_service::disk::Backup;
use retrorocket_service::files::load_json;
use retrorocket_service::tasks::blocking;
use retrorocket_store::Config;
use rustix::process::{Uid, geteuid};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);
/// This file in the store has the number of a port that was found to be a neighbour's.
const NEIGHBOUR_FILE: &str = "neighbourPort.json";
const MAX_CLAIM_BYTES: u64 = 64;
/// The holder sends this when it has let go of the port, and the owner when it has started.
const DONE: u8 = 1;
const EXIT_TIME: Duration = Duration::from_millis(200);

fn owners_socket(port: u16) -> String {
    format!("\0retrorocket/own-port/{port}")
}

fn holders_socket(port: u16) -> String {
    format!("\0retrorocket/vip-port/{port}")
}

/// While this lives, neighbours can tell that a port is a broker's own.
pub(crate) struct Ownership {
    _socket: Option<UnixListener>,
    /// The neighbour that has given the port up. It takes the port back unless it gets a word.
    former_holder: Option<UnixStream>,
}

impl Ownership {
    pub(crate) fn of(listener: &Listener) -> io::Result<Self> {
        let name = owners_socket(listener.local_addr()?.port());
        // Where there are no abstract sockets, neighbours only see that the port is in use.
        let socket = listener.is_real().then(|| UnixListener::bind(name).ok());
        Ok(Self {
            _socket: socket.flatten(),
            former_holder: None,
        })
    }

    /// Call this once the start can no longer fail.
    pub(crate) async fn confirm(&mut self) {
        if let Some(mut holder) = self.former_holder.take() {
            // A holder that has stopped meets this broker at its next start.
            _ = holder.write_u8(DONE).await;
        }
    }
}

/// Listens on one of a broker's own ports, which a neighbour gives up if it is its VIP port.
pub(crate) async fn listen_as_owner(
    network: &Network,
    address: Option<IpAddr>,
    port: u16,
) -> io::Result<(Listener, Ownership)> {
    let mut former_holder = None;
    let listener = match network.listen(address, port) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            if let Ok(Ok(holder)) = timeout(CLAIM_TIMEOUT, claim(address, port)).await {
                former_holder = Some(holder);
            }
            network.listen(address, port)?
        }
        result => result?,
    };
    let ownership = Ownership {
        former_holder,
        ..Ownership::of(&listener)?
    };
    Ok((listener, ownership))
}

/// A claim is a line with the address that is wanted, or an empty one for all addresses.
async fn claim(address: Option<IpAddr>, port: u16) -> io::Result<UnixStream> {
    let mut holder = UnixStream::connect(holders_socket(port)).await?;
    let text = address.map(|ip| ip.to_string()).unwrap_or_default();
    holder.write_all(format!("{text}\n").as_bytes()).await?;
    holder.read_u8().await?;
    Ok(holder)
}

/// The claims of neighbours to a VIP port that this broker holds.
pub(crate) struct Claims {
    socket: Option<UnixListener>,
    network: Network,
    address: Option<IpAddr>,
    port: u16,
    store: Config,
}

pub(crate) struct Claim {
    neighbour: UnixStream,
}

/// A port that cannot be had must not stop the start.
pub(crate) async fn open(
    network: &Network,
    settings: &BrokerSettings,
    store: &Config,
) -> Option<(Listener, Claims)> {
    let port = settings.port.saturating_sub(2);
    if load_json(&store.side_path(NEIGHBOUR_FILE)).ok().flatten() == Some(port) {
        warn_of_neighbour(port, store);
        return None;
    }
    match network.listen(settings.bind_address, port) {
        Ok(listener) => {
            let socket = listener
                .is_real()
                .then(|| UnixListener::bind(holders_socket(port)).ok());
            let claims = Claims {
                socket: socket.flatten(),
                network: network.clone(),
                address: settings.bind_address,
                port,
                store: store.clone(),
            };
            Some((listener, claims))
        }
        Err(_) if UnixStream::connect(owners_socket(port)).await.is_ok() => {
            remember_neighbour(port, store);
            None
        }
        Err(error) => {
            warn_of_loss(&error);
            None
        }
    }
}

impl Claims {
    /// Returns once a neighbour needs the port. Close its listener, and then call `grant`.
    pub(crate) async fn next(&self) -> Claim {
        if let Some(socket) = &self.socket {
            while let Ok((mut neighbour, _)) = socket.accept().await {
                if let Ok(Ok(true)) =
                    timeout(CLAIM_TIMEOUT, self.must_yield_to(&mut neighbour)).await
                {
                    return Claim { neighbour };
                }
            }
        }
        std::future::pending().await
    }

    /// Lets the neighbour go on. If its start fails, this listens on the port again.
    pub(crate) async fn grant(&self, Claim { mut neighbour }: Claim) -> Option<Listener> {
        if neighbour.write_u8(DONE).await.is_ok() && neighbour.read_u8().await.is_ok() {
            remember_neighbour(self.port, &self.store);
            return None;
        }
        // A process that is ending closes its sockets one by one.
        sleep(EXIT_TIME).await;
        let listener = self.network.listen(self.address, self.port);
        listener.inspect_err(warn_of_loss).ok()
    }

    async fn must_yield_to(&self, neighbour: &mut UnixStream) -> io::Result<bool> {
        // Any process on the host can reach an abstract socket.
        let user = Uid::from_raw(neighbour.peer_cred()?.uid());
        if user != geteuid() && !user.is_root() {
            return Ok(false);
        }
        let mut line = String::new();
        BufReader::new(neighbour.take(MAX_CLAIM_BYTES))
            .read_line(&mut line)
            .await?;
        let specific = |address: Option<IpAddr>| address.filter(|ip| !ip.is_unspecified());
        Ok(
            match (specific(self.address), specific(line.trim().parse().ok())) {
                (Some(own), Some(wanted)) => own == wanted,
                _ => true,
            },
        )
    }
}

fn warn_of_loss(error: &io::Error) {
    tracing::warn!("{error}; clients from 3.5.8 to 4.4 need vipChannelEnabled=false");
}

fn remember_neighbour(port: u16, store: &Config) {
    let path = store.side_path(NEIGHBOUR_FILE);
    let content = port.to_string();
    // A backup would bring the file back after an operator has deleted it.
    if let Err(error) = blocking(|| store.disk.replace(&path, content.as_bytes(), Backup::None)) {
        tracing::warn!(%error, "cannot note that another broker needs the VIP port");
    }
    warn_of_neighbour(port, store);
}

fn warn_of_neighbour(port: u16, store: &Config) {
    tracing::warn!(
        "port {port} is another broker's, so clients from 3.5.8 to 4.4 need \
         vipChannelEnabled=false; once that broker has moved, delete {} and restart this one",
        store.side_path(NEIGHBOUR_FILE).display()
    );
}
