//! A name server and a broker to embed in an application's tests. See [`Embedded`].
//!
//! Applications talk to it, as to any cluster, through `retrorocket-client`.
#![warn(missing_docs)]

mod network;
#[allow(missing_docs, reason = "hidden: only the binary uses it")]
mod standalone;

use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

#[doc(hidden)]
pub use network::server_network;
use retrorocket_broker::{BrokerSettings, Environment};
use retrorocket_remoting::net::Network;
use retrorocket_service::settings::{NameServers, Problem, file};
use retrorocket_service::tls::TlsSettings;
#[doc(hidden)]
pub use standalone::Standalone;
use tokio::sync::oneshot;

/// A real name server and broker on free loopback ports, with their own threads and a temporary
/// store. Dropping it stops them and deletes the store.
///
/// ```
/// let server = retrorocket::Embedded::start()?;
/// assert!(server.name_server().starts_with("127.0.0.1:"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Embedded {
    addresses: Addresses,
    running: Option<ServerThread>,
}

#[derive(Debug)]
struct Addresses {
    name_server: String,
    grpc: Option<String>,
}

#[derive(Debug)]
struct ServerThread {
    /// The servers stop when this sender is dropped.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Embedded {
    /// Starts with default settings, and returns once clients can connect.
    pub fn start() -> io::Result<Self> {
        Self::start_with("")
    }

    /// Starts with broker settings, written as in a `.properties` file. A misspelt key is an error.
    ///
    /// ```
    /// let server = retrorocket::Embedded::start_with("messageDelayLevel=1s 1s 1s")?;
    /// assert!(retrorocket::Embedded::start_with("messageDelayLevels=1s").is_err());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn start_with(properties: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("retrorocket").tempdir()?;
        let (settings, network) = embedded_settings(folder.path(), properties)?;

        let (started_sender, started) = mpsc::channel();
        let (stop, stop_receiver) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;
        let thread = thread::Builder::new()
            .name("retrorocket".into())
            .spawn(move || {
                runtime.block_on(serve(settings, network, started_sender, stop_receiver));
                drop(folder);
            })?;
        Ok(Self {
            addresses: started.recv().map_err(io::Error::other)??,
            running: Some(ServerThread { stop, thread }),
        })
    }

    /// The name server's address, as `host:port`.
    pub fn name_server(&self) -> &str {
        &self.addresses.name_server
    }

    /// The address for the 5.x SDKs, as `host:port`. There is one only with the Cargo feature `grpc` and
    /// the setting `grpcServerPort`, for which 0 takes a free port.
    ///
    /// ```
    /// # #[cfg(feature = "grpc")] {
    /// let server = retrorocket::Embedded::start_with("grpcServerPort=0")?;
    /// std::net::TcpStream::connect(server.grpc().unwrap())?;
    /// # }
    /// # std::io::Result::Ok(())
    /// ```
    pub fn grpc(&self) -> Option<&str> {
        self.addresses.grpc.as_deref()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some(ServerThread { stop, thread }) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

fn embedded_settings(root: &Path, properties: &str) -> io::Result<(BrokerSettings, Network)> {
    let mut settings = Standalone::default_settings(root);
    settings.port = 0;
    settings.name_servers = NameServers(vec!["127.0.0.1:0".into()]);
    // A developer's disk may well be nine tenths full, and tests must not lose messages to that.
    settings.refuse_percent.0 = 100;
    settings.delete_forcibly = false;

    let lines = file::parse(properties.as_bytes()).map_err(io::Error::other)?;
    let mut warnings = settings.resolve(&lines).map_err(io::Error::other)?;
    let mut tls = TlsSettings::default();
    warnings.extend(tls.resolve_for_server(&lines).map_err(io::Error::other)?);
    for warning in warnings {
        if matches!(warning.problem, Problem::UnknownKey { .. }) {
            return Err(io::Error::other(warning));
        }
    }
    let network = server_network(&tls, settings.cluster_secret()?)?;
    Ok((settings, network))
}

/// Sends the addresses, or why the start failed, and then serves until `stop` ends. A
/// server that fails has logged the cause. It is stopped, and its host process goes on.
async fn serve(
    settings: BrokerSettings,
    network: Network,
    started: mpsc::Sender<io::Result<Addresses>>,
    stop: oneshot::Receiver<()>,
) {
    match Standalone::start(Environment::on(network), settings, None).await {
        Ok(server) => {
            let settings = server.broker.settings();
            _ = started.send(Ok(Addresses {
                name_server: server.name_server_address(),
                grpc: settings.own_grpc_address(),
            }));
            tokio::select! {
                _ = stop => {}
                _ = server.failure() => {}
            }
            _ = server.stop().await;
        }
        Err(error) => _ = started.send(Err(error)),
    }
}
