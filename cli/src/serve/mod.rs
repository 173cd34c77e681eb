//! Running the servers: their boot lines, and the order of start and stop.

mod options;

use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use axum::Router;
use futures_util::FutureExt;
use retrorocket::Standalone;
use retrorocket_broker::{BrokerSettings, Environment, RunningBroker};
use retrorocket_controller::Controller;
use retrorocket_namesrv::{NameServer, NameServerSettings};
use retrorocket_remoting::net::{self, Handler, Network, NoRequests, Peer};
use retrorocket_service::access::AllowLists;
use retrorocket_service::settings::file::Line;
use retrorocket_service::settings::{Diagnostic, SettingValue, in_home, java_property};
use retrorocket_service::tasks::{self, Supervisor};
use tokio::net::TcpListener;

use self::options::{GRPC_PORT, Loaded, cannot_load, parse_name_servers};
pub(crate) use self::options::{Options, read_lines};
use crate::failure::{Failure, status};
use crate::http::{self, Monitors};
use crate::logging::LevelControl;
use crate::pid_files::{PidFile, ServerKind};
use crate::process::StopSignals;
use crate::{console, logging};

const STANDALONE_HTTP_PORT: u16 = 5557;
const NAME_SERVER_BOOT_LINE: &str = "The Name Server boot success.";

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
        settings,
        network,
        warnings,
        ..
    } = options.load_name_server_settings()?;
    if options.only_prints() {
        return options.print(&settings, &warnings);
    }
    let log_folder = settings.log_directory.as_deref();
    let log_file = log_folder.map(|folder| folder.join("namesrv.log"));
    logging::start(settings.log_level, settings.log_format, log_file.as_deref())?;
    options.run(&warnings, run_name_server(settings, network).boxed_local())
}

async fn run_name_server(settings: NameServerSettings, network: Network) -> Result<(), Failure> {
    // A signal that arrives during the start must still lead to a clean stop.
    let stop_signals = StopSignals::catch()?;
    let listener = bind_http(settings.bind_address, settings.metrics_port)?;
    let controller = start_controller(&settings, &network)
        .await
        .map_err(cannot_load)?;
    let server =
        start_name_server(settings.clone(), &network, controller.clone()).map_err(start_failure)?;
    let monitors = Monitors {
        name_server: Some(server.monitor()),
        controller: controller.clone(),
        ..Monitors::default()
    };
    let http = serve_http(
        listener,
        &network,
        settings.allow_lists(),
        monitors.routes(),
    );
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

async fn start_controller(
    settings: &NameServerSettings,
    network: &Network,
) -> io::Result<Option<Controller>> {
    match &settings.controller_folder {
        Some(folder) if settings.has_controller => {
            let peers = &settings.controller_peers.0;
            let controller =
                Controller::start(network.clone(), folder, &settings.controller_name, peers)
                    .await?;
            Ok(Some(controller))
        }
        _ => Ok(None),
    }
}

/// The controller has no port of its own: it gets the requests that the name server does not know.
fn start_name_server(
    settings: NameServerSettings,
    network: &Network,
    controller: Option<Controller>,
) -> io::Result<NameServer> {
    let open_controller = move |peer: &Peer| -> Box<dyn Handler> {
        match &controller {
            Some(controller) => controller.session(peer),
            None => Box::new(NoRequests),
        }
    };
    NameServer::start(network, settings, Box::new(open_controller))
}

/// `retrorocket broker`.
pub(crate) fn broker(options: &Options) -> Result<(), Failure> {
    let Loaded {
        mut settings,
        network,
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
    let server = run_broker(settings, network, options.file.clone(), log_level);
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
    network: Network,
    file: Option<PathBuf>,
    log_level: LevelControl,
) -> Result<(), Failure> {
    let stop_signals = StopSignals::catch()?;
    let listener = bind_http(settings.bind_address, settings.metrics_port)?;
    let broker = RunningBroker::start_in(Environment::on(network.clone()), settings, file)
        .await
        .map_err(start_failure)?;
    broker.watch_settings(move |settings| log_level.set(settings.log_level));
    let settings = broker.settings();
    let monitors = Monitors {
        broker: Some(broker.monitor()),
        ..Monitors::default()
    };
    let http = serve_http(
        listener,
        &network,
        settings.allow_lists(),
        monitors.routes(),
    );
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
        grpc_port: Some(GRPC_PORT),
        ..Standalone::default_settings(Path::new(&in_home(".retrorocket/store")))
    }
}

/// `retrorocket standalone`.
pub(crate) fn standalone(options: &Options) -> Result<(), Failure> {
    let Loaded {
        settings,
        network,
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
    let server = run_standalone(settings, network, &lines, options.file.clone(), log_level);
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
    network: Network,
    lines: &[Line],
    file: Option<PathBuf>,
    log_level: LevelControl,
) -> Result<(), Failure> {
    let stop_signals = StopSignals::catch()?;
    let listener = bind_standalone_http(&settings, lines)?;
    let environment = Environment {
        is_grpc_port_optional: !is_set(lines, "grpcServerPort"),
        ..Environment::on(network.clone())
    };
    let server = Standalone::start(environment, settings, file)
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
        let setup = console::Setup {
            name_servers: &name_server,
            network: network.without_proof(),
            address,
            mode: console::Mode::ReadWrite,
            has_accounts: settings.has_accounts,
        };
        match console::routes(setup) {
            Ok(console) => {
                router = router.merge(console);
                announce(&format!(
                    "The console is at {}",
                    http::url_of(address, &network)
                ));
            }
            Err(cause) => tracing::warn!("the console is off: {cause}"),
        }
    }
    let http = serve_http(listener, &network, settings.allow_lists(), router);
    announce_broker(&settings);

    wait_for_stop_signal(server.failure(), &http, stop_signals).await;
    server.stop().await.map_err(stop_failure)
}

fn is_set(lines: &[Line], key: &str) -> bool {
    lines.iter().any(|line| line.key == key)
}

/// Takes any free port if the default one is in use, so that a second standalone server needs
/// only the ports that its file names.
fn bind_standalone_http(
    settings: &BrokerSettings,
    lines: &[Line],
) -> Result<Option<TcpListener>, Failure> {
    match bind_http(settings.bind_address, settings.metrics_port) {
        Err(_) if !is_set(lines, "metricsPromExporterPort") => {
            bind_http(settings.bind_address, Some(0))
        }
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
    network: &Network,
    allow_lists: AllowLists,
    router: Router,
) -> Supervisor {
    let supervisor = Supervisor::default();
    if let Some(listener) = listener {
        supervisor
            .spawn(
                "HTTP server",
                http::serve(listener, network.clone(), allow_lists, router),
            )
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
    if let Some(address) = settings.own_grpc_address() {
        announce(&format!("gRPC is at {address}"));
    }
    let address = settings.address();
    let mut line = format!("The broker[{}, {address}] boot success.", settings.name);
    let name_servers = settings.name_servers.show();
    if !name_servers.is_empty() {
        line += &format!(" and name server is {name_servers}");
    }
    announce(&line);
}
