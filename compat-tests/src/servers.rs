//! Name servers and brokers of any kind, all confined to loopback and to their site's folder.
//!
//! A `settings` argument is the text of a `.properties` file, and overrides the harness's own
//! settings. A `name_servers` argument is a list of addresses with `;` between them, or is empty.

use std::fs;
use std::path::{Path, PathBuf};

use crate::paths::binary;
use crate::process::Process;
use crate::security::Account;
use crate::site::{BOOT_LINE, Kind, Role, Site};
use crate::wire::Wire;

/// The settings that make a broker the first slave of its broker name.
pub const SLAVE: &str = "brokerRole=SLAVE\nbrokerId=1";

const SMALL_FILES: &str = "mapedFileSizeCommitLog=8388608\n\
    mapedFileSizeConsumeQueue=60000\n\
    maxHashSlotNum=1000\n\
    maxIndexNum=20000";

/// Apache's brokers refuse a send that has waited for 200 ms, as one may on a busy machine.
const NEVER_BUSY: &str = "\nbrokerFastFailureEnable=false\nosPageCacheBusyTimeOutMills=600000";

/// The machine's disk may be nearly full, which is not what is being tested.
const IGNORE_DISK_USAGE: &str = "cleanFileForciblyEnable=false\ndiskSpaceWarningLevelRatio=100";

pub(crate) fn small_store(kind: Kind, settings: &str) -> String {
    let patience = match kind {
        Kind::Apache | Kind::Apache4 => NEVER_BUSY,
        Kind::Ours | Kind::Java => "",
    };
    format!("{SMALL_FILES}{patience}\n{settings}")
}

impl Site {
    pub fn name_server(&self, kind: Kind) -> NameServer {
        self.name_server_with(kind, "")
    }

    pub fn name_server_with(&self, kind: Kind, settings: &str) -> NameServer {
        self.name_server_on(self.port(), kind, settings)
    }

    pub(crate) fn name_server_on(&self, port: u16, kind: Kind, settings: &str) -> NameServer {
        let file = self.path().join(format!("namesrv-{port}.properties"));
        let text = format!(
            "listenPort={port}\n\
             bindAddress=127.0.0.1\n\
             kvConfigPath=kv-{port}.json\n\
             {settings}\n"
        );
        fs::write(&file, text).unwrap();
        NameServer {
            address: format!("127.0.0.1:{port}"),
            process: self.boot(kind, Role::NameServer, &file),
            file,
        }
    }

    /// Starts a master named `broker-a` whose store has small files.
    pub fn broker(&self, kind: Kind, name_servers: &str, settings: &str) -> Broker {
        self.full_size_broker(kind, name_servers, &small_store(kind, settings))
    }

    /// Starts a master named `broker-a` whose store has files of the default sizes.
    pub fn full_size_broker(&self, kind: Kind, name_servers: &str, settings: &str) -> Broker {
        self.broker_started_by(self.port(), name_servers, settings, |file| {
            self.boot(kind, Role::Broker, file)
        })
    }

    /// `boot` is given the settings file.
    pub(crate) fn broker_started_by(
        &self,
        port: u16,
        name_servers: &str,
        settings: &str,
        boot: impl FnOnce(&Path) -> Process,
    ) -> Broker {
        let root = self.path().join(format!("store-{port}"));
        let mut text = format!(
            "brokerName=broker-a\n\
             brokerIP1=127.0.0.1\n\
             brokerIP2=127.0.0.1\n\
             bindAddress=127.0.0.1\n\
             listenPort={port}\n\
             storePathRootDir={root}\n\
             storePathCommitLog={root}/commitlog\n\
             {IGNORE_DISK_USAGE}\n",
            root = root.display()
        );
        if !name_servers.is_empty() {
            text += &format!("namesrvAddr={name_servers}\n");
        }
        text += &format!("{settings}\n");
        let file = self.path().join(format!("broker-{port}.properties"));
        fs::write(&file, text).unwrap();
        Broker {
            address: format!("127.0.0.1:{port}"),
            port,
            root,
            process: boot(&file),
            file,
        }
    }

    /// Starts a name server, and a broker with these settings that is registered with it.
    pub fn single(&self, kind: Kind, settings: &str) -> (NameServer, Broker) {
        let name_server = self.name_server(kind);
        let broker = self.broker(kind, &name_server.address, settings);
        (name_server, broker)
    }
}

pub struct NameServer {
    pub address: String,
    pub process: Process,
    file: PathBuf,
}

impl NameServer {
    /// The addresses of these name servers, as `namesrvAddr` takes them.
    pub fn list(name_servers: &[Self]) -> String {
        let addresses: Vec<&str> = name_servers.iter().map(|server| &*server.address).collect();
        addresses.join(";")
    }

    /// Starts a name server of any kind on the same port and settings. This one must have stopped.
    pub fn restart(&mut self, site: &Site, kind: Kind) {
        self.process = site.boot(kind, Role::NameServer, &self.file);
    }

    /// Opens a new connection.
    pub fn wire(&self) -> Wire {
        Wire::connect(&self.address)
    }

    /// Waits until the route of `topic` has exactly these brokers, each written as `broker-a:0`.
    #[track_caller]
    pub fn await_route(&self, topic: &str, brokers: &[&str]) {
        self.wire().await_route(topic, brokers);
    }
}

pub struct Broker {
    pub address: String,
    pub port: u16,
    /// The folder of the store.
    pub root: PathBuf,
    /// The settings file.
    pub file: PathBuf,
    pub process: Process,
}

impl Broker {
    /// Starts a broker of any kind on the same port, settings and store. This one must have
    /// stopped.
    pub fn restart(&mut self, site: &Site, kind: Kind) {
        self.process = site.boot(kind, Role::Broker, &self.file);
    }

    /// Does what [`Self::restart`] does, but returns before the broker serves.
    pub fn restart_without_waiting(&mut self, site: &Site, kind: Kind) {
        self.process = site.spawn_server(kind, Role::Broker, &self.file);
    }

    /// Stops our broker, and starts it through a command such as `nohup`, which runs its arguments.
    pub fn restart_through(&mut self, site: &Site, wrapper: &[&str]) {
        if !self.process.has_ended() {
            self.process.stop();
        }
        let mut command = site.command(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(binary())
            .args(["broker", "-c"])
            .arg(&self.file);
        self.process = Process::spawn("broker", &mut command);
        self.process.wait_for_lines(BOOT_LINE, 1);
    }

    /// Restarts our broker so that an allocation beyond this much memory ends it.
    pub fn restart_with_memory(&mut self, site: &Site, mebibytes: u64) {
        self.restart_through(site, &["prlimit", &format!("--data={}", mebibytes << 20)]);
    }

    /// Appends to the settings file, for the next start.
    pub fn add_settings(&self, settings: &str) {
        let text = fs::read_to_string(&self.file).unwrap();
        fs::write(&self.file, format!("{text}{settings}\n")).unwrap();
    }

    /// The address from which slaves copy the commit log.
    pub fn replication_address(&self) -> String {
        format!("127.0.0.1:{}", self.port + 1)
    }

    /// The content of one of the files in which the store keeps what it has cut from its log.
    pub fn dropped_bytes(&self) -> Vec<u8> {
        let mut files = fs::read_dir(self.root.join("retrorocket/dropped")).unwrap();
        let file = files.next().expect("nothing was dropped").unwrap();
        fs::read(file.path()).unwrap()
    }

    /// Opens a new connection.
    pub fn wire(&self) -> Wire {
        Wire::connect(&self.address)
    }

    /// Opens a new connection whose requests are signed.
    pub fn wire_of(&self, account: Account) -> Wire {
        self.wire().signing_as(account)
    }
}
