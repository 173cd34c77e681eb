//! One test's temporary folder and ports, and the commands that are confined to them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::paths::{binary, repository};
use crate::process::Process;

/// What every server prints once it serves.
pub const BOOT_LINE: &str = "boot success";

/// Our jar for 3.x applications, from the repository's root.
pub const SIGNER_JAR: &str = "target/retrorocket-signer.jar";

/// These options make a JVM small and quick to start.
const SMALL_JVM: [&str; 3] = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// Ports are handed out in blocks of four, all under the range that the kernel gives to clients.
const FIRST_PORT: u16 = 12_000;
const PORTS_PER_BLOCK: u16 = 4;
const PORT_BLOCKS: u16 = 4000;

/// Whose server or tool runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ours,
    /// The original, RocketMQ 3.2.6.
    Java,
    /// Apache RocketMQ 5.5.0.
    Apache,
    /// Apache RocketMQ 4.9.7.
    Apache4,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    NameServer,
    Broker,
}

impl Role {
    fn subcommand(self) -> &'static str {
        match self {
            Self::NameServer => "namesrv",
            Self::Broker => "broker",
        }
    }

    fn java_class(self) -> &'static str {
        match self {
            Self::NameServer => "rocketmq.namesrv.NamesrvStartup",
            Self::Broker => "rocketmq.broker.BrokerStartup",
        }
    }
}

/// A temporary folder that is the home and working directory of everything started from it.
pub struct Site {
    folder: tempfile::TempDir,
    /// The `retrorocket` to run, if not the one that was built with this test.
    pub program: Option<PathBuf>,
    /// The JVM options of servers.
    pub server_options: Vec<String>,
    port_locks: Mutex<Vec<File>>,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            folder: tempfile::TempDir::with_prefix("retrorocket-test").unwrap(),
            program: None,
            server_options: SMALL_JVM.map(String::from).into(),
            port_locks: Mutex::default(),
        }
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind(("127.0.0.1", port)).is_ok()
}

impl Site {
    /// A site whose servers and tools are another build of `retrorocket`.
    pub fn running(program: &Path) -> Self {
        Self {
            program: Some(program.into()),
            ..Self::default()
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Reserves a free port, along with the two below it and the one above it, which a broker also
    /// uses. A file lock keeps other tests off these ports while their server is down.
    pub fn port(&self) -> u16 {
        let user = rustix::process::getuid().as_raw();
        let locks = std::env::temp_dir().join(format!("retrorocket-ports-{user}"));
        fs::create_dir_all(&locks).unwrap();
        loop {
            let first = FIRST_PORT + PORTS_PER_BLOCK * fastrand::u16(..PORT_BLOCKS);
            let port = first + 2;
            let lock = File::create(locks.join(port.to_string())).unwrap();
            if lock.try_lock().is_ok() && (first..first + PORTS_PER_BLOCK).all(is_free) {
                self.port_locks.lock().unwrap().push(lock);
                return port;
            }
        }
    }

    /// Reserves a free port, and returns its loopback address.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path())
            .env("HOME", self.path())
            .env("TZ", "UTC")
            .env("LC_ALL", "C.UTF-8")
            .env_remove("NAMESRV_ADDR")
            .env_remove("ROCKETMQ_HOME")
            .env_remove("JAVA_OPT");
        command
    }

    pub fn retrorocket(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.program.clone().unwrap_or_else(binary));
        command.args(arguments);
        command
    }

    /// A JVM with our Java programs and the jars of a profile in `compat-tests/java/pom.xml`.
    pub fn jvm(&self, profile: &str) -> Command {
        let prepared = repository().join("target/compat");
        let jars = fs::read_to_string(prepared.join(format!("{profile}.classpath")))
            .expect("run compat-tests/prepare first");
        let mut class_path = format!("{}:{jars}", prepared.join(profile).display());
        if profile == "original" {
            class_path += &format!(":{}", repository().join(SIGNER_JAR).display());
        }
        let mut command = self.command(prepared.join("jdk8/bin/java"));
        command
            .env("ROCKETMQ_HOME", repository().join("compat-tests/java/home"))
            .arg("-Dfile.encoding=UTF-8")
            // Without this the JVM would ask the vendor's address server for name servers.
            .arg("-Drocketmq.namesrv.domain=127.0.0.1")
            .arg("-Djava.net.preferIPv4Stack=true")
            .arg(format!("-Duser.home={}", self.path().display()))
            .args(["-cp", &class_path]);
        command
    }

    /// A JVM that starts quickly, for a client.
    pub fn java(&self, profile: &str, arguments: &[&str]) -> Command {
        let mut command = self.jvm(profile);
        command.args(SMALL_JVM).args(arguments);
        command
    }

    pub(crate) fn java_server(&self, profile: &str, class: &str) -> Command {
        let mut command = self.jvm(profile);
        command.args(&self.server_options).arg(class);
        command
    }

    /// Starts a server on a settings file, and does not wait for it to serve.
    pub(crate) fn spawn_server(&self, kind: Kind, role: Role, file: &Path) -> Process {
        let class = role.java_class();
        let mut command = match kind {
            Kind::Ours => self.retrorocket(&[role.subcommand()]),
            Kind::Java => self.java_server("original", &format!("com.alibaba.{class}")),
            Kind::Apache => self.java_server("apache-5.5.0", &format!("org.apache.{class}")),
            Kind::Apache4 => self.java_server("apache-4.9.7", &format!("org.apache.{class}")),
        };
        command.arg("-c").arg(file);
        Process::spawn(&format!("{kind:?} {role:?}"), &mut command)
    }

    /// Starts a server on a settings file, and waits until it serves.
    pub(crate) fn boot(&self, kind: Kind, role: Role, file: &Path) -> Process {
        let mut process = self.spawn_server(kind, role, file);
        process.wait_for_lines(BOOT_LINE, 1);
        process
    }
}
