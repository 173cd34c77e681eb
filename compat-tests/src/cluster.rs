//! Name servers and brokers of any kind, all confined to loopback and to one temporary folder.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use retrorocket_remoting::bodies::Route;

use crate::{Process, Wire, binary, repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ours,
    /// 3.2.6
    Java,
    /// 5.5.0, for the benchmark.
    Apache,
}

/// A folder that is the home and working directory of everything started from it.
pub struct Site {
    folder: tempfile::TempDir,
    /// The JVM options of servers.
    pub server_options: Vec<String>,
    port_locks: Mutex<Vec<File>>,
}

impl Default for Site {
    fn default() -> Self {
        let server_options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
            .map(String::from)
            .into();
        Self {
            folder: tempfile::Builder::new()
                .prefix("retrorocket-test")
                .tempdir()
                .unwrap(),
            server_options,
            port_locks: Mutex::default(),
        }
    }
}

impl Site {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A free port, with the two below and the one above. It lies under the range that the kernel hands out, and a
    /// lock keeps other tests off it while its server is down.
    pub fn port(&self) -> u16 {
        let locks = std::env::temp_dir().join(format!(
            "retrorocket-ports-{}",
            rustix::process::getuid().as_raw()
        ));
        fs::create_dir_all(&locks).unwrap();
        loop {
            let port = 12_002 + 4 * fastrand::u16(..4000);
            let lock = File::create(locks.join(port.to_string())).unwrap();
            if lock.try_lock().is_ok()
                && (port - 2..=port + 1).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
            {
                self.port_locks.lock().unwrap().push(lock);
                return port;
            }
        }
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path())
            .env("HOME", self.path())
            .env("TZ", "UTC")
            .env("LC_ALL", "C.UTF-8");
        command.env_remove("NAMESRV_ADDR").env_remove("JAVA_OPT");
        command
    }

    pub fn retrorocket(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(arguments);
        command
    }

    /// A JVM with a profile's jars and our programs. It must never ask the vendor's address server.
    pub fn jvm(&self, profile: &str) -> Command {
        let prepared = repository().join("target/compat");
        let jars = fs::read_to_string(prepared.join(format!("{profile}.classpath")))
            .expect("run compat-tests/prepare first");
        let mut command = self.command(prepared.join("jdk8/bin/java"));
        command.env("ROCKETMQ_HOME", repository().join("compat-tests/java/home"));
        command.args([
            "-Dfile.encoding=UTF-8",
            "-Drocketmq.namesrv.domain=127.0.0.1",
            "-Djava.net.preferIPv4Stack=true",
        ]);
        command.arg(format!("-Duser.home={}", self.path().display()));
        command
            .arg("-cp")
            .arg(format!("{}:{jars}", prepared.join(profile).display()));
        command
    }

    /// A JVM that starts quickly, for a client.
    pub fn java(&self, profile: &str, arguments: &[&str]) -> Command {
        let mut command = self.jvm(profile);
        command
            .args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
            .args(arguments);
        command
    }

    /// `role` is `namesrv` or `broker`. The process is not waited for.
    pub fn launch(&self, kind: Kind, role: &str, file: &Path) -> Process {
        let class = if role == "broker" {
            "broker.BrokerStartup"
        } else {
            "namesrv.NamesrvStartup"
        };
        let mut command = match kind {
            Kind::Ours => self.retrorocket(&[role]),
            Kind::Java => self.jvm("original"),
            Kind::Apache => self.jvm("apache-5.5.0"),
        };
        if kind != Kind::Ours {
            let package = if kind == Kind::Java {
                "com.alibaba"
            } else {
                "org.apache"
            };
            command
                .args(&self.server_options)
                .arg(format!("{package}.rocketmq.{class}"));
        }
        Process::spawn(&format!("{kind:?} {role}"), command.arg("-c").arg(file))
    }

    fn boot(&self, kind: Kind, role: &str, file: &Path) -> Process {
        let mut process = self.launch(kind, role, file);
        process.wait_for_lines("boot success", 1);
        process
    }

    pub fn name_server(&self, kind: Kind) -> NameServer {
        self.name_server_with(kind, "")
    }

    pub fn name_server_with(&self, kind: Kind, settings: &str) -> NameServer {
        self.name_server_on(self.port(), kind, settings)
    }

    pub(crate) fn name_server_on(&self, port: u16, kind: Kind, settings: &str) -> NameServer {
        let file = self.path().join(format!("namesrv-{port}.properties"));
        fs::write(
            &file,
            format!("listenPort={port}\nbindAddress=127.0.0.1\nkvConfigPath=kv-{port}.json\n{settings}\n"),
        )
        .unwrap();
        NameServer {
            address: format!("127.0.0.1:{port}"),
            process: self.boot(kind, "namesrv", &file),
            file,
        }
    }

    /// `settings` are added to a master named `broker-a` with small files.
    pub fn broker(&self, kind: Kind, name_servers: &str, settings: &str) -> Broker {
        let small = "mapedFileSizeCommitLog=8388608\nmapedFileSizeConsumeQueue=60000\nmaxHashSlotNum=1000\nmaxIndexNum=20000";
        self.full_size_broker(kind, name_servers, &format!("{small}\n{settings}"))
    }

    /// With its address.
    pub fn console(&self, name_servers: &str, options: &[&str]) -> (Process, String) {
        let address = format!("127.0.0.1:{}", self.port());
        let mut process = Process::spawn(
            "console",
            self.retrorocket(&["console", "-n", name_servers, "--listen", &address])
                .args(options),
        );
        process.wait_for_lines("console is at", 1);
        (process, address)
    }

    /// The original's filter server and its address, once it is in the broker's routes.
    pub fn filter_server(&self, name_server: &NameServer, broker: &Broker) -> (Process, String) {
        let (file, list) = (
            self.path().join("filtersrv.properties"),
            &name_server.address,
        );
        fs::write(
            &file,
            format!(
                "connectWhichBroker={}\nfilterServerIP=127.0.0.1\nnamesrvAddr={list}\n",
                broker.address
            ),
        )
        .unwrap();
        let mut command = self.jvm("original");
        command
            .args(&self.server_options)
            .args(["com.alibaba.rocketmq.filtersrv.FiltersrvStartup", "-c"])
            .arg(file);
        let process = Process::spawn("filter server", &mut command);
        let address = crate::wait_for("the filter server to be listed", || {
            let route: Route = name_server
                .wire()
                .call(105, serde_json::json!({"topic": "TBW102"}), b"")
                .json();
            route
                .filter_server_table
                .into_values()
                .flatten()
                .find(|address| *address != broker.address)
        });
        (process, address)
    }

    /// A name server, and a broker that is registered with it.
    pub fn single(&self, kind: Kind, settings: &str) -> (NameServer, Broker) {
        let name_server = self.name_server(kind);
        let broker = self.broker(kind, &name_server.address, settings);
        (name_server, broker)
    }

    /// The stdout of our `mqadmin`, which must succeed. `line` is split at blanks.
    #[track_caller]
    pub fn admin(&self, name_servers: &str, line: &str) -> String {
        let (status, stdout, stderr) = self.try_admin(name_servers, line);
        assert_eq!(status, Some(0), "{line}: {stdout}{stderr}");
        stdout
    }

    pub fn try_admin(&self, name_servers: &str, line: &str) -> (Option<i32>, String, String) {
        Process::run(
            self.retrorocket(&["admin"])
                .args(line.split(' '))
                .args(["-n", name_servers]),
        )
    }

    pub fn full_size_broker(&self, kind: Kind, name_servers: &str, settings: &str) -> Broker {
        let port = self.port();
        let (root, file) = (
            self.path().join(format!("store-{port}")),
            self.path().join(format!("broker-{port}.properties")),
        );
        let name_servers = if name_servers.is_empty() {
            String::new()
        } else {
            format!("namesrvAddr={name_servers}\n")
        };
        let store = root.display();
        // The machine's disk may be nearly full, which is not what is being tested.
        let text = format!(
            "brokerName=broker-a\nbrokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nbindAddress=127.0.0.1\nlistenPort={port}\n{name_servers}\
             storePathRootDir={store}\nstorePathCommitLog={store}/commitlog\ncleanFileForciblyEnable=false\n\
             diskSpaceWarningLevelRatio=100\n{settings}\n"
        );
        fs::write(&file, text).unwrap();
        Broker {
            address: format!("127.0.0.1:{port}"),
            port,
            root,
            process: self.boot(kind, "broker", &file),
            file,
        }
    }
}

pub struct NameServer {
    pub address: String,
    pub process: Process,
    file: PathBuf,
}

impl NameServer {
    /// Starts one of any kind on the same port and file, after this one has stopped.
    pub fn restart(&mut self, site: &Site, kind: Kind) {
        self.process = site.boot(kind, "namesrv", &self.file);
    }

    pub fn wire(&self) -> Wire {
        Wire::connect(&self.address)
    }
}

pub struct Broker {
    pub address: String,
    pub port: u16,
    pub root: PathBuf,
    pub file: PathBuf,
    pub process: Process,
}

impl Broker {
    /// Starts one of any kind on the same port, file and store, after this one has stopped.
    pub fn restart(&mut self, site: &Site, kind: Kind) {
        self.process = site.boot(kind, "broker", &self.file);
    }

    pub fn add_settings(&self, settings: &str) {
        fs::write(
            &self.file,
            fs::read_to_string(&self.file).unwrap() + settings + "\n",
        )
        .unwrap();
    }

    pub fn wire(&self) -> Wire {
        Wire::connect(&self.address)
    }
}
