//! Running the servers: settings, boot lines, signals and exit statuses.

use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use retrorocket::Standalone;
use retrorocket_broker::{BrokerSettings, RunningBroker};
use retrorocket_controller::Controller;
use retrorocket_namesrv::{NameServer, NameServerSettings};
use retrorocket_remoting::net;
use retrorocket_service::access::AllowList;
use retrorocket_service::settings::file::{self, Line};
use retrorocket_service::settings::{
    NameServers, Remark, SettingValue, Settings, flag, in_home, java_property,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::console;
use crate::http::{self, Watched};
use crate::pid_files::{Kind, PidFile};
use crate::{Failure, logging};

/// The original's status for bad settings or a store that cannot be loaded.
const CANNOT_LOAD: u8 = 253;
/// The original's status for an unreadable file or a port in use.
const CANNOT_START: u8 = 255;
/// A sync failed, so nothing more could be promised.
const WRITES_UNTRUSTED: u8 = 74;
const STANDALONE_HTTP_PORT: u16 = 5557;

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
    /// Settings as key=value, over the file's
    #[arg(hide = true)]
    words: Vec<String>,
}

fn cannot_load(cause: impl Into<anyhow::Error>) -> Failure {
    Failure {
        status: CANNOT_LOAD,
        cause: cause.into(),
    }
}

fn start_failure(error: io::Error) -> Failure {
    let is_port = matches!(
        error.kind(),
        ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable
    );
    Failure {
        status: if is_port { CANNOT_START } else { CANNOT_LOAD },
        cause: error.into(),
    }
}

pub(crate) fn read_lines(path: Option<&Path>) -> Result<Vec<Line>, Failure> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    file::parse(&bytes.map_err(|cause| Failure {
        status: CANNOT_START,
        cause,
    })?)
    .map_err(cannot_load)
}

impl Options {
    /// The file's lines and then the command line's, and warnings about the latter.
    fn lines(&self) -> Result<(Vec<Line>, Vec<Remark>), Failure> {
        let (mut lines, mut warnings) = (read_lines(self.file.as_deref())?, Vec::new());
        for word in &self.words {
            let Some((key, value)) = word.split_once('=') else {
                warnings.push(Remark::new(
                    word,
                    "a stray word on the command line, ignored",
                ));
                continue;
            };
            warnings.push(Remark::new(
                key,
                "taken from the command line; Java 3.2.6 ignores it there",
            ));
            let number = lines.last().map_or(1, |last| last.number + 1);
            lines.extend(
                file::parse(file::format_line(key, value).as_bytes()).map_err(cannot_load)?,
            );
            lines
                .last_mut()
                .into_iter()
                .for_each(|line| line.number = number);
        }
        Ok((lines, warnings))
    }

    fn broker_settings(
        &self,
        mut settings: BrokerSettings,
        inherited: Option<String>,
    ) -> Result<(BrokerSettings, Vec<Line>, Vec<Remark>), Failure> {
        let (lines, mut warnings) = self.lines()?;
        warnings.extend(settings.resolve(&lines).map_err(cannot_load)?);
        if let Some(list) = self
            .name_servers
            .clone()
            .or(inherited.filter(|_| settings.name_servers.0.is_empty()))
        {
            let example = r#""127.0.0.1:9876;192.168.0.1:9876""#;
            let illegal = |_| {
                cannot_load(anyhow!(
                    "The Name Server Address[{list}] illegal, please set it as follows, {example}"
                ))
            };
            settings.name_servers = NameServers::parse(&list).map_err(illegal)?;
        }
        Ok((settings, lines, warnings))
    }

    /// True if printing was all that was asked.
    fn print(&self, settings: &impl Settings, warnings: &[Remark]) -> io::Result<bool> {
        if self.print_all || self.print_important {
            warnings
                .iter()
                .for_each(|warning| eprintln!("warning: {warning}"));
            io::stdout().write_all(
                settings
                    .print(if self.print_all { 0 } else { flag::IMPORTANT })
                    .as_bytes(),
            )?;
        }
        Ok(self.print_all || self.print_important)
    }

    /// Runs a server, which is given a future that resolves on SIGTERM or SIGINT.
    fn run(
        &self,
        warnings: &[Remark],
        server: impl AsyncFnOnce(StopSignal) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if let Some(path) = &self.file {
            _ = writeln!(
                io::stdout(),
                "load config properties file OK, {}",
                path.display()
            );
        }
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: limit.maximum,
                ..limit
            },
        );
        let result = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .build()?
            .block_on(async {
                // Before the start, so that an early signal still leads to a clean stop.
                let (mut terminate, mut interrupt) = (
                    signal(SignalKind::terminate())?,
                    signal(SignalKind::interrupt())?,
                );
                server(Box::pin(async move {
                    tokio::select! {
                        _ = terminate.recv() => {}
                        _ = interrupt.recv() => {}
                    }
                    tracing::info!("stopping");
                }))
                .await
            });
        result
            .inspect_err(|failure| tracing::error!(target: logging::PRINTED, "{:#}", failure.cause))
    }
}

type StopSignal = std::pin::Pin<Box<dyn Future<Output = ()>>>;

fn announce(line: &str) {
    tracing::info!(target: logging::PRINTED, "{line}");
    _ = writeln!(io::stdout(), "{line}");
}

fn announce_broker(settings: &BrokerSettings) {
    let list = settings.name_servers.show();
    let name_servers = if list.is_empty() {
        list
    } else {
        format!(" and name server is {list}")
    };
    announce(&format!(
        "The broker[{}, {}] boot success.{name_servers}",
        settings.name,
        settings.address()
    ));
}

/// Before the server starts, so that a port in use leaves the store alone.
fn bind_http(address: Option<IpAddr>, port: Option<u16>) -> Result<Option<TcpListener>, Failure> {
    port.map(|port| net::bind(address, port))
        .transpose()
        .map_err(start_failure)
}

/// It ends with the runtime, so that `/readyz` answers while the server stops.
fn serve_http(listener: Option<TcpListener>, lists: [&AllowList; 3], router: axum::Router) {
    if let Some(listener) = listener {
        tokio::spawn(http::serve(listener, lists.map(AllowList::clone), router));
    }
}

/// A broker whose sync failed is not stopped cleanly: the next start must recover its store.
async fn until_stopped(broker: &RunningBroker, stop: StopSignal) -> Result<(), Failure> {
    tokio::select! {
        () = stop => Ok(()),
        reason = broker.failure() => {
            tracing::error!("exiting, because writes can no longer be trusted: {reason}");
            std::process::exit(WRITES_UNTRUSTED.into())
        }
    }
}

pub(crate) fn name_server(options: &Options) -> Result<(), Failure> {
    let ((lines, mut warnings), mut settings) = (options.lines()?, NameServerSettings::default());
    warnings.extend(settings.apply(&lines).map_err(cannot_load)?);
    settings.resolve().map_err(cannot_load)?;
    if options.print(&settings, &warnings)? {
        return Ok(());
    }
    logging::start(
        settings.log_level,
        settings.log_format,
        settings.log_directory.as_deref(),
        "namesrv.log",
    )?;
    options.run(&warnings, async |stop| {
        let listener = bind_http(settings.bind_address, settings.metrics_port)?;
        let controller = match settings
            .controller_folder
            .as_ref()
            .filter(|_| settings.has_controller)
        {
            Some(folder) => Some(
                Controller::start(
                    folder,
                    &settings.controller_name,
                    &settings.controller_peers.0,
                )
                .await
                .map_err(cannot_load)?,
            ),
            None => None,
        };
        let embedded = controller.clone();
        let others = move |peer: &net::Peer| {
            embedded
                .as_ref()
                .map_or_else(|| Box::new(net::NoRequests) as _, |it| it.session(peer))
        };
        let server = NameServer::start(settings.clone(), others).map_err(start_failure)?;
        serve_http(
            listener,
            settings.allow_lists(),
            Watched {
                name_server: Some(server.monitor()),
                controller: controller.clone(),
                ..Watched::default()
            }
            .routes(),
        );
        let _pid_file = PidFile::create(
            Kind::Namesrv,
            settings.bind_address,
            server.address().port(),
        );
        announce("The Name Server boot success.");
        match controller {
            Some(controller) => {
                tokio::select! {
                    () = stop => {}
                    reason = controller.failure() => {
                        let cause = anyhow!("the controller has stopped: {reason}");
                        return Err(Failure { status: WRITES_UNTRUSTED, cause });
                    }
                }
                // First, or it would take the closing connections for dead masters.
                controller.stop().await;
            }
            None => stop.await,
        }
        server.stop().await;
        Ok(())
    })
}

pub(crate) fn broker(options: &Options) -> Result<(), Failure> {
    let inherited =
        java_property("rocketmq.namesrv.addr").or_else(|| std::env::var("NAMESRV_ADDR").ok());
    let (settings, lines, mut warnings) =
        options.broker_settings(BrokerSettings::default(), inherited)?;
    warnings.extend(settings.guessed_addresses(&lines));
    if options.print(&settings, &warnings)? {
        return Ok(());
    }
    logging::start(
        settings.log_level,
        settings.log_format,
        settings.log_directory.as_deref(),
        "broker.log",
    )?;
    options.run(&warnings, async |stop| {
        let listener = bind_http(settings.bind_address, settings.metrics_port)?;
        let broker = RunningBroker::start(settings, options.file.clone())
            .await
            .map_err(start_failure)?;
        serve_http(
            listener,
            broker.settings().allow_lists(),
            Watched {
                broker: Some(broker.monitor()),
                ..Watched::default()
            }
            .routes(),
        );
        let _pid_file = PidFile::create(
            Kind::Broker,
            broker.settings().bind_address,
            broker.settings().port,
        );
        announce_broker(&broker.settings());
        until_stopped(&broker, stop).await?;
        Ok(broker.stop().await?)
    })
}

/// Apart from the original's `~/store`, so that trying it out never opens a Java broker's data.
pub(crate) fn standalone_defaults() -> BrokerSettings {
    BrokerSettings {
        metrics_port: Some(STANDALONE_HTTP_PORT),
        ..Standalone::default_settings(Path::new(&in_home(".retrorocket/store")))
    }
}

pub(crate) fn standalone(options: &Options) -> Result<(), Failure> {
    let (settings, lines, mut warnings) = options.broker_settings(standalone_defaults(), None)?;
    if settings.bind_address.is_some_and(|ip| ip.is_loopback())
        && !settings.client_host.0.starts_with("127.")
        && settings.client_host.0 != "localhost"
    {
        warnings.push(Remark::new(
            "bindAddress",
            "standalone listens on loopback only; set 0.0.0.0 to serve other hosts",
        ));
    }
    if options.print(&settings, &warnings)? {
        return Ok(());
    }
    logging::start(
        settings.log_level,
        settings.log_format,
        settings.log_directory.as_deref(),
        "broker.log",
    )?;
    options.run(&warnings, async |stop| {
        let listener = match bind_http(settings.bind_address, settings.metrics_port) {
            // A second standalone server needs only the ports that its file names.
            Err(_)
                if lines
                    .iter()
                    .all(|line| line.key != "metricsPromExporterPort") =>
            {
                bind_http(settings.bind_address, Some(0))
            }
            bound => bound,
        }?;
        let server = Standalone::start(settings, options.file.clone())
            .await
            .map_err(start_failure)?;
        let settings = server.broker.settings();
        let _pid_file = PidFile::create(Kind::Standalone, settings.bind_address, settings.port);
        announce("The Name Server boot success.");
        announce(&format!(
            "Data is in {}",
            std::path::absolute(&settings.root)?.display()
        ));
        let (name_server, broker) = (
            Some(server.name_server.monitor()),
            Some(server.broker.monitor()),
        );
        let mut router = Watched {
            name_server,
            broker,
            ..Watched::default()
        }
        .routes();
        if let Some(address) = listener.as_ref().map(TcpListener::local_addr).transpose()? {
            match console::routes(&server.name_server(), address, false) {
                Ok(console) => {
                    router = router.merge(console);
                    announce(&format!("The console is at http://{address}/"));
                }
                Err(cause) => tracing::warn!("the console is off: {cause}"),
            }
        }
        serve_http(listener, settings.allow_lists(), router);
        announce_broker(&settings);
        until_stopped(&server.broker, stop).await?;
        Ok(server.stop().await?)
    })
}
