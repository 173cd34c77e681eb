//! Finding our own servers. A server keeps its pid file locked, so a stale file never names a stranger's process.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::ListConsumerIds;
use retrorocket_service::settings::in_home;
use rustix::process::{Pid, Signal, kill_process};

use crate::Failure;

const STOP_TIMEOUT: Duration = Duration::from_secs(120);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    Broker,
    Namesrv,
    Standalone,
}

impl Kind {
    fn name(self) -> &'static str {
        ["mqbroker", "mqnamesrv", "standalone"][self as usize]
    }
}

fn folder() -> PathBuf {
    in_home(".retrorocket/run").into()
}

pub(crate) struct PidFile {
    path: PathBuf,
    _locked: File,
}

impl PidFile {
    /// None if the home directory is not writable, as under a service manager, which has its own way to stop us.
    pub(crate) fn create(kind: Kind, bound_to: Option<IpAddr>, port: u16) -> Option<Self> {
        let address = SocketAddr::new(
            bound_to
                .filter(|ip| !ip.is_unspecified())
                .unwrap_or(Ipv4Addr::LOCALHOST.into()),
            port,
        );
        let path = folder().join(format!("{}-{port}-{}.pid", kind.name(), std::process::id()));
        let mut file = fs::create_dir_all(folder())
            .and_then(|()| File::create(&path))
            .ok()?;
        file.lock()
            .and_then(|()| writeln!(file, "{}\n{address}", std::process::id()))
            .ok()?;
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

#[derive(clap::Args)]
pub(crate) struct Shutdown {
    server: Kind,
    /// Only the one that listens on this port; for standalone, the broker's
    port: Option<u16>,
}

fn is_held(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

struct Running {
    pid: Pid,
    address: String,
    file: File,
}

/// The servers whose file names start so. Stale files go.
fn running(prefix: &str) -> Vec<Running> {
    let entries = fs::read_dir(folder()).into_iter().flatten().flatten();
    let read = |entry: fs::DirEntry| {
        let file = File::open(entry.path()).ok()?;
        let text = io::read_to_string(&file).ok()?;
        let (pid, address) = text.trim().split_once('\n')?;
        if !is_held(&file) {
            _ = fs::remove_file(entry.path());
            return None;
        }
        Some(Running {
            pid: Pid::from_raw(pid.parse::<i32>().ok()?.max(0))?,
            address: address.into(),
            file,
        })
    };
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .filter_map(read)
        .collect()
}

pub(crate) fn check_health() -> anyhow::Result<()> {
    let servers = running("");
    ensure!(
        !servers.is_empty(),
        "no live pid file in {}",
        folder().display()
    );
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            for Running { address, .. } in servers {
                // A refusal is an answer too.
                match Pool::default()
                    .call(&address, &ListConsumerIds::default(), HEALTH_TIMEOUT)
                    .await
                {
                    Ok(_) | Err(CallError::Refused(_)) => println!("{address} answers"),
                    Err(error) => return Err(error).context(address),
                }
            }
            Ok(())
        })
}

impl Shutdown {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let name = self.server.name();
        let prefix = format!(
            "{name}-{}",
            self.port.map(|port| format!("{port}-")).unwrap_or_default()
        );
        let mut signalled = Vec::new();
        for Running { pid, file, .. } in running(&prefix) {
            println!("The {name}({pid}) is running...");
            kill_process(pid, Signal::TERM)?;
            println!("Send shutdown request to {name}({pid}) OK");
            signalled.push(file);
        }
        if signalled.is_empty() {
            println!("No {name} running.");
            return Err(Failure {
                status: 255,
                cause: anyhow!("no live pid file in {}", folder().display()),
            });
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while signalled.iter().any(is_held) {
            if Instant::now() > deadline {
                return Err(anyhow!("{name} is still running after {STOP_TIMEOUT:?}").into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}
