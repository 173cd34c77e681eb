//! Running the servers: their settings, their boot lines, and the order of start and stop.

use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use axum::Router;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use retrorocket::Standalone;
use retrorocket_broker::{BrokerSettings, RunningBroker};
use retrorocket_controller::Controller;
use retrorocket_namesrv::{NameServer, NameServerSettings};
use retrorocket_remoting::net::{self, Handler, Network, NoRequests, Peer};
use retrorocket_service::access::AllowLists;
use retrorocket_service::settings::file::{self, Line};
use retrorocket_service::settings::{
    Diagnostic, Flags, NameServers, SettingValue, Settings, check_environment, in_home,
    java_property,
};
use retrorocket_service::tasks::{self, Supervisor};
use tokio::net::TcpListener;

use crate::failure::{Failure, status};
use crate::http::{self, Monitors};
use crate::logging::LevelControl;
use crate::pid_files::{PidFile, ServerKind};
use crate::process::{self, StopSignals};
use crate::{console, logging, watchdog};

const STANDALONE_HTTP_PORT: u16 = 5557;
const NAME_SERVER_BOOT_LINE: &str = "The Name Server boot success.";

#[derive(Default, clap::Args)]
pub(crate) struct Options {
    /// A .properties file, as the original takes it
    #[arg(short = 'c', long = "configFile", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Name servers, as host:port joined by ';'
    #[arg(short = 'n', long = "namesrvAddr", value_name = "LIST")]
    name_servers: Option<String>,
    /// Print the settings in effect, and any warnings, without starting
    #[arg(short = 'p', long = "printConfigItem")]
    print_all: bool,
    /// Print only the important ones
    #[arg(short = 'm', long = "printImportantConfig")]
    print_important: bool,
    #[arg(long, hide = true)]
    enable_proxy: bool,
    /// Settings as key=value, over the file's
    #[arg(hide = true)]
    words: Vec<String>,
}

/// Settings, with the lines that they were read from and the warnings about those lines.
struct Loaded<S> {
    settings: S,
    lines: Vec<Line>,
    warnings: Vec<Diagnostic>,
}

impl Options {
    /// The lines of the file, followed by the `key=value` words of the command line.
    fn lines(&self, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Line>, Failure> {
        if self.enable_proxy {
            return Err(cannot_load(anyhow!(
                "--enable-proxy asks for gRPC, which Retrorocket does not provide; remove it"
            )));
        }
        let mut lines = read_lines(self.file.as_deref())?;
        for word in &self.words {
            let Some((key, value)) = word.split_once('=') else {
                let text = "a stray word on the command line, ignored";
                warnings.push(Diagnostic::new(word, text));
                continue;
            };
            let text = "taken from the command line; Java 3.2.6 ignores it there";
            warnings.push(Diagnostic::new(key, text));

            // The word is numbered as if it were one more line of the file.
            let number = lines.last().map_or(1, |last| last.number + 1);
            let line = file::format_line(key, value);
            lines.extend(file::parse(line.as_bytes()).map_err(cannot_load)?);
            if let Some(added) = lines.last_mut() {
                added.number = number;
                added.is_argument = true;
            }
        }
        Ok(lines)
    }

    fn load_name_server_settings(&self) -> Result<Loaded<NameServerSettings>, Failure> {
        let mut warnings = check_environment().map_err(cannot_load)?;
        let lines = self.lines(&mut warnings)?;
        let mut settings = NameServerSettings::default();
        warnings.extend(settings.apply(&lines).map_err(cannot_load)?);
        warnings.extend(settings.keep_first_releases_place(&lines));
        settings.resolve().map_err(cannot_load)?;
        Ok(Loaded {
            settings,
            lines,
            warnings,
        })
    }

    /// Applies the file and the command line over `settings`, which holds the defaults.
    fn load_broker_settings(
        &self,
        mut settings: BrokerSettings,
    ) -> Result<Loaded<BrokerSettings>, Failure> {
        let mut warnings = check_environment().map_err(cannot_load)?;
        let lines = self.lines(&mut warnings)?;
        warnings.extend(settings.resolve(&lines).map_err(cannot_load)?);
        if let Some(list) = &self.name_servers {
            settings.name_servers = parse_name_servers(list)?;
        }
        Ok(Loaded {
            settings,
            lines,
            warnings,
        })
    }

    fn only_prints(&self) -> bool {
        self.print_all || self.print_important
    }

    fn print(&self, settings: &impl Settings, warnings: &[Diagnostic]) -> Result<(), Failure> {
        for warning in warnings {
            eprintln!("warning: {warning}");
        }
        let required_flags = if self.print_all {
            Flags::empty()
        } else {
            Flags::IMPORTANT
        };
        io::stdout().write_all(settings.print(required_flags).as_bytes())?;
        Ok(())
    }

    /// Prepares the process, and runs `server` until it has stopped.
    fn run(
        &self,
        warnings: &[Diagnostic],
        server: LocalBoxFuture<'_, Result<(), Failure>>,
    ) -> Result<(), Failure> {
        if let Some(path) = &self.file {
            let path = path.display();
            _ = writeln!(io::stdout(), "load config properties file OK, {path}");
        }
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        process::raise_open_file_limit();
        process::bound_allocator();
        let runtime = process::server_runtime()?;
        runtime.spawn(watchdog::feed());
        let result = runtime.block_on(server);
        drop(runtime);
        if let Err(failure) = &result {
            tracing::error!(target: logging::FILE_ONLY, "{:#}", failure.cause);
        }
        result
    }
}

/// The lines of a settings file, or none if there is no file to read.
pub(crate) fn read_lines(path: Option<&Path>) -> Result<Vec<Line>, Failure> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    let bytes = std::fs::read(path)
        .with_context(|| format!("cannot read {}", path.display()))
        .map_err(|cause| Failure::new(status::CANNOT_START, cause))?;
    file::parse(&bytes).map_err(cannot_load)
}

fn parse_name_servers(list: &str) -> Result<NameServers, Failure> {
    NameServers::parse(list).map_err(|_| {
        let example = r#""127.0.0.1:9876;192.168.0.1:9876""#;
        cannot_load(anyhow!(
            "The Name Server Address[{list}] illegal, please set it as follows, {example}"
        ))
    })
}

fn cannot_load(cause: impl Into<anyhow::Error>) -> Failure {
    Failure::new(status::CANNOT_LOAD, cause)
}

fn stop_failure(error: io::Error) -> Failure {
    let cause = anyhow::Error::new(error)
        .context("the stop was not clean, so the next start recovers the store");
    Failure::new(status::WRITES_UNTRUSTED, cause)
}

fn start_failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable => {
            Failure::new(status::CANNOT_START, error)
        }
        _ => cannot_load(error),
    }
}

/// `retrorocket namesrv`.
pub(crate) fn name_server(options: &Options) -> Result<(), Failure> {
    let Loaded {
        settings, warnings, ..
    } = options.load_name_server_settings()?;
    if options.only_prints() {
        return options.print(&settings, &warnings);
    }
    let log_folder = settings.log_directory.as_deref();
    let log_file = log_folder.map(|folder| folder.join("namesrv.log"));
    logging::start(settings.log_level, settings.log_format, log_file.as_deref())?;
    options.run(&warnings, run_name_server(settings).boxed_local())
}

async fn run_name_server(settings: NameServerSettings) -> Result<(), Failure> {
    // A signal that arrives during the start must still lead to a clean stop.
    let stop_signals = StopSignals::catch()?;
    let listener = bind_http(settings.bind_address, settings.metrics_port)?;
    let controller = start_controller(&settings).await.map_err(cannot_load)?;
    let server = start_name_server(settings.clone(), controller.clone()).map_err(start_failure)?;
    let monitors = Monitors {
        name_server: Some(server.monitor()),
        controller: controller.clone(),
        ..Monitors::default()
    };
    let http = serve_http(listener, settings.allow_lists(), monitors.routes());
    let port = server.address().port();
    let _pid_file = PidFile::create(ServerKind::Namesrv, settings.bind_address, port);
    announce(NAME_SERVER_BOOT_LINE);

    let failure = async {
        match &controller {
            Some(controller) => tokio::select! {
                failure = controller.failure() => failure,
                failure = server.failure() => failure,
            },
            None => server.failure().await,
        }
    };
    wait_for_stop_signal(failure, &http, stop_signals).await;
    // The controller stops first, or it would take the closing connections for dead masters.
    if let Some(controller) = controller {
        controller.stop().await;
    }
    server.stop().await;
    Ok(())
}

async fn start_controller(settings: &NameServerSettings) -> io::Result<Option<Controller>> {
    match &settings.controller_folder {
        Some(folder) if settings.has_controller => {
            let peers = &settings.controller_peers.0;
            let controller =
                Controller::start(Network::default(), folder, &settings.controller_name, peers)
                    .await?;
            Ok(Some(controller))
        }
        _ => Ok(None),
    }
}

/// The controller has no port of its own: it gets the requests that the name server does not know.
fn start_name_server(
    settings: NameServerSettings,
    controller: Option<Controller>,
) -> io::Result<NameServer> {
    let open_controller = move |peer: &Peer| -> Box<dyn Handler> {
        match &controller {
            Some(controller) => controller.session(peer),
            None => Box::new(NoRequests),
        }
    };
    NameServer::start(&Network::default(), settings, Box::new(open_controller))
}

/// `retrorocket broker`.
pub(crate) fn broker(options: &Options) -> Result<(), Failure> {
    let Loaded {
        mut settings,
        lines,
        mut warnings,
    } = options.load_broker_settings(BrokerSettings::default())?;
    if options.name_servers.is_none()
        && settings.name_servers.0.is_empty()
        && let Some(list) = name_servers_from_environment()
    {
        settings.name_servers = parse_name_servers(&list)?;
    }
    warnings.extend(settings.guessed_addresses(&lines));
    if options.only_prints() {
        return options.print(&settings, &warnings);
    }
    let log_level = start_broker_logging(&settings)?;
    let server = run_broker(settings, options.file.clone(), log_level);
    options.run(&warnings, server.boxed_local())
}

fn name_servers_from_environment() -> Option<String> {
    java_property("rocketmq.namesrv.addr").or_else(|| std::env::var("NAMESRV_ADDR").ok())
}

fn start_broker_logging(settings: &BrokerSettings) -> io::Result<LevelControl> {
    let log_folder = settings.log_directory.as_deref();
    let log_file = log_folder.map(|folder| folder.join("broker.log"));
    logging::start(settings.log_level, settings.log_format, log_file.as_deref())
}

async fn run_broker(
    settings: BrokerSettings,
    file: Option<PathBuf>,
    log_level: LevelControl,
) -> Result<(), Failure> {
    let stop_signals = StopSignals::catch()?;
    let listener = bind_http(settings.bind_address, settings.metrics_port)?;
    let broker = RunningBroker::start(settings, file)
        .await
        .map_err(start_failure)?;
    broker.watch_settings(move |settings| log_level.set(settings.log_level));
    let settings = broker.settings();
    let monitors = Monitors {
        broker: Some(broker.monitor()),
        ..Monitors::default()
    };
    let http = serve_http(listener, settings.allow_lists(), monitors.routes());
    let _pid_file = PidFile::create(ServerKind::Broker, settings.bind_address, settings.port);
    announce_broker(&settings);

    wait_for_stop_signal(broker.failure(), &http, stop_signals).await;
    broker.stop().await.map_err(stop_failure)
}

/// Exits at once if a server fails first. A broker's store is then not marked as stopped cleanly,
/// so the next start recovers it.
async fn wait_for_stop_signal(
    failure: impl Future<Output = tasks::Failure>,
    http: &Supervisor,
    stop_signals: StopSignals,
) {
    let failure = tokio::select! {
        () = stop_signals.wait() => return,
        failure = http.wait_for_failure() => failure,
        failure = failure => failure,
    };
    let failure = Failure::of_server(failure);
    tracing::error!("{failure}");
    std::process::exit(failure.status.into())
}

/// The store is not the original's `~/store`, so that a trial never opens a Java broker's data.
pub(crate) fn standalone_defaults() -> BrokerSettings {
    BrokerSettings {
        metrics_port: Some(STANDALONE_HTTP_PORT),
        ..Standalone::default_settings(Path::new(&in_home(".retrorocket/store")))
    }
}

/// `retrorocket standalone`.
pub(crate) fn standalone(options: &Options) -> Result<(), Failure> {
    let Loaded {
        settings,
        lines,
        mut warnings,
    } = options.load_broker_settings(standalone_defaults())?;
    if advertises_unbound_address(&settings) {
        let text = "standalone listens on loopback only; set 0.0.0.0 to serve other hosts";
        warnings.push(Diagnostic::new("bindAddress", text));
    }
    if options.only_prints() {
        return options.print(&settings, &warnings);
    }
    let log_level = start_broker_logging(&settings)?;
    let server = run_standalone(settings, &lines, options.file.clone(), log_level);
    options.run(&warnings, server.boxed_local())
}

/// Whether the broker listens on loopback alone, yet tells its clients another address.
fn advertises_unbound_address(settings: &BrokerSettings) -> bool {
    let host = &settings.client_host.0;
    let advertises_loopback = host.starts_with("127.") || host == "localhost";
    settings.bind_address.is_some_and(|ip| ip.is_loopback()) && !advertises_loopback
}

async fn run_standalone(
    settings: BrokerSettings,
    lines: &[Line],
    file: Option<PathBuf>,
    log_level: LevelControl,
) -> Result<(), Failure> {
    let stop_signals = StopSignals::catch()?;
    let listener = bind_standalone_http(&settings, lines)?;
    let server = Standalone::start(settings, file)
        .await
        .map_err(start_failure)?;
    server
        .broker
        .watch_settings(move |settings| log_level.set(settings.log_level));
    let settings = server.broker.settings();
    let _pid_file = PidFile::create(ServerKind::Standalone, settings.bind_address, settings.port);
    announce(NAME_SERVER_BOOT_LINE);
    let root = std::path::absolute(&settings.root)?;
    announce(&format!("Data is in {}", root.display()));

    let monitors = Monitors {
        name_server: Some(server.name_server.monitor()),
        broker: Some(server.broker.monitor()),
        ..Monitors::default()
    };
    let mut router = monitors.routes();
    if let Some(listener) = &listener {
        let address = listener.local_addr()?;
        let name_server = server.name_server_address();
        match console::routes(&name_server, address, console::Mode::ReadWrite) {
            Ok(console) => {
                router = router.merge(console);
                announce(&format!("The console is at http://{address}/"));
            }
            Err(cause) => tracing::warn!("the console is off: {cause}"),
        }
    }
    let http = serve_http(listener, settings.allow_lists(), router);
    announce_broker(&settings);

    wait_for_stop_signal(server.failure(), &http, stop_signals).await;
    server.stop().await.map_err(stop_failure)
}

/// Takes any free port if the default one is in use, so that a second standalone server needs
/// only the ports that its file names.
fn bind_standalone_http(
    settings: &BrokerSettings,
    lines: &[Line],
) -> Result<Option<TcpListener>, Failure> {
    let is_port_configured = lines
        .iter()
        .any(|line| line.key == "metricsPromExporterPort");
    match bind_http(settings.bind_address, settings.metrics_port) {
        Err(_) if !is_port_configured => bind_http(settings.bind_address, Some(0)),
        result => result,
    }
}

/// Call this before the server starts, so that a port in use leaves the store untouched.
fn bind_http(address: Option<IpAddr>, port: Option<u16>) -> Result<Option<TcpListener>, Failure> {
    let Some(port) = port else {
        return Ok(None);
    };
    let listener = net::bind(address, port).map_err(start_failure)?;
    Ok(Some(listener))
}

/// The HTTP task ends only with the runtime, so that `/readyz` answers while the server stops.
fn serve_http(
    listener: Option<TcpListener>,
    allow_lists: AllowLists,
    router: Router,
) -> Supervisor {
    let supervisor = Supervisor::default();
    if let Some(listener) = listener {
        supervisor
            .spawn("HTTP server", http::serve(listener, allow_lists, router))
            .detach();
    }
    supervisor
}

/// Writes a boot line to the log file, and to stdout, where start scripts wait for it.
fn announce(line: &str) {
    tracing::info!(target: logging::FILE_ONLY, "{line}");
    _ = writeln!(io::stdout(), "{line}");
}

fn announce_broker(settings: &BrokerSettings) {
    let address = settings.address();
    let mut line = format!("The broker[{}, {address}] boot success.", settings.name);
    let name_servers = settings.name_servers.show();
    if !name_servers.is_empty() {
        line += &format!(" and name server is {name_servers}");
    }
    announce(&line);
}
