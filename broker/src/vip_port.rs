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
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);
/// This file in the store has the number of a port that was found to be a neighbour's.
const NEIGHBOUR_FILE: &str = "neighbourPort.json";
const MAX_CLAIM_BYTES: u64 = 64;

fn owners_socket(port: u16) -> String {
    format!("\0retrorocket/own-port/{port}")
}

fn holders_socket(port: u16) -> String {
    format!("\0retrorocket/vip-port/{port}")
}

/// While this lives, neighbours can tell that a port is a broker's own.
pub(crate) struct Ownership {
    _socket: Option<UnixListener>,
}

impl Ownership {
    pub(crate) fn of(listener: &Listener) -> io::Result<Self> {
        let name = owners_socket(listener.local_addr()?.port());
        // Where there are no abstract sockets, neighbours only see that the port is in use.
        let socket = listener.is_real().then(|| UnixListener::bind(name).ok());
        Ok(Self {
            _socket: socket.flatten(),
        })
    }
}

/// Listens on one of a broker's own ports, which a neighbour gives up if it is its VIP port.
pub(crate) async fn listen_as_owner(
    network: &Network,
    address: Option<IpAddr>,
    port: u16,
) -> io::Result<Listener> {
    match network.listen(address, port) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            // The second attempt tells whether the claim has worked.
            _ = timeout(CLAIM_TIMEOUT, claim(address, port)).await;
            network.listen(address, port)
        }
        result => result,
    }
}

/// A claim is the address that is wanted, or nothing for all. The holder hangs up once it has let go.
async fn claim(address: Option<IpAddr>, port: u16) -> io::Result<()> {
    let mut holder = UnixStream::connect(holders_socket(port)).await?;
    let text = address.map(|ip| ip.to_string()).unwrap_or_default();
    holder.write_all(text.as_bytes()).await?;
    holder.shutdown().await?;
    holder.read(&mut [0]).await.map(drop)
}

/// Waits for a neighbour to claim the port.
pub(crate) struct Claims {
    socket: Option<UnixListener>,
    address: Option<IpAddr>,
    port: u16,
    store: Config,
}

/// The neighbour waits until this is dropped.
pub(crate) struct Claim {
    _neighbour: UnixStream,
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
            tracing::warn!("{error}; clients from 3.5.8 to 4.4 need vipChannelEnabled=false");
            None
        }
    }
}

impl Claims {
    /// Returns once a neighbour needs the port. Close its listener, and then drop the claim.
    pub(crate) async fn next(self) -> Claim {
        if let Some(socket) = &self.socket {
            while let Ok((mut neighbour, _)) = socket.accept().await {
                if let Ok(Ok(true)) =
                    timeout(CLAIM_TIMEOUT, self.is_in_the_way_of(&mut neighbour)).await
                {
                    remember_neighbour(self.port, &self.store);
                    return Claim {
                        _neighbour: neighbour,
                    };
                }
            }
        }
        std::future::pending().await
    }

    async fn is_in_the_way_of(&self, neighbour: &mut UnixStream) -> io::Result<bool> {
        let mut text = String::new();
        neighbour
            .take(MAX_CLAIM_BYTES)
            .read_to_string(&mut text)
            .await?;
        let specific = |address: Option<IpAddr>| address.filter(|ip| !ip.is_unspecified());
        Ok(
            match (specific(self.address), specific(text.parse().ok())) {
                (Some(own), Some(wanted)) => own == wanted,
                _ => true,
            },
        )
    }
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
