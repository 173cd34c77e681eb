//! Pid files, by which `shutdown` and `health` find this user's servers.
//!
//! A server keeps its pid file locked while it runs. An unlocked file is stale, and its pid may
//! belong to another process by then, so that pid is never signalled.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::UnregisterClient;
use retrorocket_service::settings::home_by_java_opt;
use retrorocket_service::tls::{ClientOptions, Verification};
use rustix::process::{Pid, Signal, kill_process};

use crate::failure::{Failure, status};
use crate::process::single_threaded_runtime;

const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(20);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ServerKind {
    Broker,
    Namesrv,
    Standalone,
}

impl ServerKind {
    fn name(self) -> &'static str {
        match self {
            Self::Broker => "mqbroker",
            Self::Namesrv => "mqnamesrv",
            Self::Standalone => "standalone",
        }
    }
}

fn folder() -> PathBuf {
    home_by_java_opt().join(".retrorocket/run")
}

/// The pid file of this process: its pid on one line, and its address on the next.
pub(crate) struct PidFile {
    path: PathBuf,
    _locked: File,
}

impl PidFile {
    /// Returns `None` if the home folder is not writable. That is usual under a service manager,
    /// which has its own way to stop a server.
    pub(crate) fn create(kind: ServerKind, bound_to: Option<IpAddr>, port: u16) -> Option<Self> {
        let ip = match bound_to {
            Some(ip) if !ip.is_unspecified() => ip,
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let pid = std::process::id();
        let path = folder().join(format!("{}-{port}-{pid}.pid", kind.name()));

        fs::create_dir_all(folder()).ok()?;
        let mut file = File::create(&path).ok()?;
        file.lock().ok()?;
        writeln!(file, "{pid}\n{}", SocketAddr::new(ip, port)).ok()?;
        Some(Self {
            path,
            _locked: file,
        })
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Another process, as its pid file describes it.
struct Server {
    pid: Pid,
    address: String,
    pid_file: File,
}

impl Server {
    /// Reads the pid file of a running server. A stale file is deleted.
    fn read(path: &Path) -> Option<Self> {
        let pid_file = File::open(path).ok()?;
        let text = io::read_to_string(&pid_file).ok()?;
        let (pid, address) = text.trim().split_once('\n')?;
        if !is_locked(&pid_file) {
            _ = fs::remove_file(path);
            return None;
        }
        // Signalling zero or a negative number would reach a whole group of processes.
        let pid = pid.parse::<i32>().ok().filter(|pid| *pid > 0)?;
        Some(Self {
            pid: Pid::from_raw(pid)?,
            address: address.into(),
            pid_file,
        })
    }
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// The running servers whose pid files have names that start with `prefix`.
fn running_servers(prefix: &str) -> Vec<Server> {
    let Ok(entries) = fs::read_dir(folder()) else {
        return Vec::new();
    };
    let mut servers = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix)
            && let Some(server) = Server::read(&entry.path())
        {
            servers.push(server);
        }
    }
    servers
}

#[derive(clap::Args)]
pub(crate) struct Health {
    /// Wait this long for an answer, and kill a server that gives none, so that it is restarted
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    kill_after: Option<u32>,
}

impl Health {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let servers = running_servers("");
        ensure!(
            !servers.is_empty(),
            "no live pid file in {}",
            folder().display()
        );
        let runtime = single_threaded_runtime()?;
        for server in servers {
            runtime
                .block_on(self.check(&server))
                .with_context(|| server.address.clone())?;
            println!("{} answers", server.address);
        }
        Ok(())
    }

    async fn check(&self, server: &Server) -> anyhow::Result<()> {
        let Some(seconds) = self.kill_after else {
            return Ok(ping(&server.address).await?);
        };
        // Only silence counts. A server that is stopping refuses connections, and must be left to
        // finish.
        let ping_until_heard = async {
            loop {
                match ping(&server.address).await {
                    Err(CallError::Timeout(_)) => {}
                    Err(CallError::Connect(error)) if error.kind() == ErrorKind::TimedOut => {}
                    result => return result,
                }
            }
        };
        let limit = Duration::from_secs(seconds.into());
        if let Ok(result) = tokio::time::timeout(limit, ping_until_heard).await {
            return Ok(result?);
        }
        ensure!(is_locked(&server.pid_file), "the server has ended");
        kill_process(server.pid, Signal::KILL)?;
        bail!("no answer within {limit:?}, so the server was sent SIGKILL")
    }
}

async fn ping(address: &str) -> Result<(), CallError> {
    let pool = Pool::default();
    // This names no group, so it changes nothing, and a follower answers it without its master.
    let request = UnregisterClient::default();
    match pool.call(address, &request, HEALTH_TIMEOUT).await {
        // A server that refuses the request has still answered it.
        Ok(_) | Err(CallError::Refused(_)) => Ok(()),
        Err(CallError::Closed) => shake_hands(address).await.map_err(|_| CallError::Closed),
        Err(error) => Err(error),
    }
}

/// A server that enforces TLS shows that it is alive by its part of the handshake. It judges a
/// client's certificate only after that, so none is needed.
async fn shake_hands(address: &str) -> std::io::Result<()> {
    let network = Network::default().calling_with_tls(ClientOptions {
        verification: Verification::Nothing,
        ..ClientOptions::default()
    })?;
    tokio::time::timeout(HEALTH_TIMEOUT, network.connect(address)).await??;
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Shutdown {
    server: ServerKind,
    /// Only the one that listens on this port; for standalone, the broker's
    port: Option<u16>,
}

impl Shutdown {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let name = self.server.name();
        let prefix = match self.port {
            Some(port) => format!("{name}-{port}-"),
            None => format!("{name}-"),
        };
        let servers = running_servers(&prefix);
        if servers.is_empty() {
            println!("No {name} running.");
            let cause = anyhow!("no live pid file in {}", folder().display());
            return Err(Failure::new(status::NOT_RUNNING, cause));
        }

        for Server { pid, .. } in &servers {
            println!("The {name}({pid}) is running...");
            kill_process(*pid, Signal::TERM)?;
            println!("Send shutdown request to {name}({pid}) OK");
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while servers.iter().any(|server| is_locked(&server.pid_file)) {
            if Instant::now() > deadline {
                return Err(anyhow!("{name} is still running after {STOP_TIMEOUT:?}").into());
            }
            std::thread::sleep(STOP_POLL_INTERVAL);
        }
        Ok(())
    }
}
