//! A server's command line, and the settings and files that follow from it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use futures_util::future::LocalBoxFuture;
use retrorocket::server_network;
use retrorocket_broker::BrokerSettings;
use retrorocket_namesrv::NameServerSettings;
use retrorocket_remoting::net::Network;
use retrorocket_service::accounts::GateOptions;
use retrorocket_service::cluster_secret::ClusterSecret;
use retrorocket_service::settings::file::{self, Line};
use retrorocket_service::settings::{
    Diagnostic, Flags, NameServers, SettingValue, Settings, check_environment,
};
use retrorocket_service::tls::{TlsSettings, without_tls_lines};

use crate::failure::{Failure, status};
use crate::{logging, process, watchdog};

/// The port of Apache's proxy.
pub(super) const GRPC_PORT: u16 = 8081;

#[derive(Default, clap::Args)]
pub(crate) struct Options {
    /// A .properties file, as the original takes it
    #[arg(short = 'c', long = "configFile", value_name = "FILE")]
    pub(super) file: Option<PathBuf>,
    /// Name servers, as host:port joined by ';'
    #[arg(short = 'n', long = "namesrvAddr", value_name = "LIST")]
    pub(super) name_servers: Option<String>,
    /// Print the settings in effect, and any warnings, without starting
    #[arg(short = 'p', long = "printConfigItem")]
    print_all: bool,
    /// Print only the important ones
    #[arg(short = 'm', long = "printImportantConfig")]
    print_important: bool,
    /// Serve the 5.x SDKs over gRPC, on port 8081 unless grpcServerPort names another
    #[arg(long)]
    enable_proxy: bool,
    /// Settings as key=value, over the file's
    #[arg(hide = true)]
    words: Vec<String>,
}

/// Settings, with the lines that they were read from and the warnings about those lines.
pub(super) struct Loaded<S> {
    pub(super) settings: S,
    pub(super) network: Network,
    pub(super) lines: Vec<Line>,
    pub(super) warnings: Vec<Diagnostic>,
}

impl Options {
    /// The lines of the file, followed by the `key=value` words of the command line.
    fn lines(&self, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Line>, Failure> {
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

    pub(super) fn load_name_server_settings(&self) -> Result<Loaded<NameServerSettings>, Failure> {
        if self.enable_proxy {
            return Err(cannot_load(anyhow!("--enable-proxy is for a broker")));
        }
        let mut warnings = check_environment();
        let lines = self.lines(&mut warnings)?;
        let mut settings = NameServerSettings::default();
        warnings.extend(
            settings
                .apply(&without_tls_lines(&lines))
                .map_err(cannot_load)?,
        );
        warnings.extend(settings.keep_first_releases_place(&lines));
        settings.resolve().map_err(cannot_load)?;
        check_accounts(settings.gate_options(), &mut warnings)?;
        Ok(Loaded {
            network: load_network(
                &lines,
                settings.cluster_secret_file.as_deref(),
                &mut warnings,
            )?,
            settings,
            lines,
            warnings,
        })
    }

    /// Applies the file and the command line over `settings`, which holds the defaults.
    pub(super) fn load_broker_settings(
        &self,
        mut settings: BrokerSettings,
    ) -> Result<Loaded<BrokerSettings>, Failure> {
        let mut warnings = check_environment();
        let lines = self.lines(&mut warnings)?;
        warnings.extend(settings.resolve(&lines).map_err(cannot_load)?);
        if self.enable_proxy {
            settings.grpc_port.get_or_insert(GRPC_PORT);
        }
        if let Some(list) = &self.name_servers {
            settings.name_servers = parse_name_servers(list)?;
        }
        check_accounts(settings.gate_options(), &mut warnings)?;
        Ok(Loaded {
            network: load_network(
                &lines,
                settings.cluster_secret_file.as_deref(),
                &mut warnings,
            )?,
            settings,
            lines,
            warnings,
        })
    }

    pub(super) fn only_prints(&self) -> bool {
        self.print_all || self.print_important
    }

    pub(super) fn print(
        &self,
        settings: &impl Settings,
        warnings: &[Diagnostic],
    ) -> Result<(), Failure> {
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
    pub(super) fn run(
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

fn load_network(
    lines: &[Line],
    secret_file: Option<&Path>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Network, Failure> {
    let mut tls = TlsSettings::of_java_options(warnings).map_err(cannot_load)?;
    warnings.extend(tls.resolve_for_server(lines).map_err(cannot_load)?);
    let secret = secret_file.map(ClusterSecret::read).transpose();
    server_network(&tls, secret.map_err(cannot_load)?).map_err(cannot_load)
}

fn check_accounts(
    gate: Option<GateOptions>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Failure> {
    if let Some(gate) = gate {
        let texts = gate.check().map_err(cannot_load)?;
        warnings.extend(
            texts
                .into_iter()
                .map(|text| Diagnostic::new("aclEnable", text)),
        );
    }
    Ok(())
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

pub(super) fn parse_name_servers(list: &str) -> Result<NameServers, Failure> {
    NameServers::parse(list).map_err(|_| {
        let example = r#""127.0.0.1:9876;192.168.0.1:9876""#;
        cannot_load(anyhow!(
            "The Name Server Address[{list}] illegal, please set it as follows, {example}"
        ))
    })
}

pub(super) fn cannot_load(cause: impl Into<anyhow::Error>) -> Failure {
    Failure::new(status::CANNOT_LOAD, cause)
}
