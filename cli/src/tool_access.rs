//! How a tool reaches servers that want TLS or an account.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use retrorocket_remoting::net::Network;
use retrorocket_service::accounts::read_tools_file;
use retrorocket_service::credentials::{Credentials, Secret};
use retrorocket_service::settings::rocketmq_home;
use retrorocket_service::tls::TlsSettings;

const KEY_VARIABLE: &str = "ROCKETMQ_ACCESS_KEY";
const SECRET_VARIABLE: &str = "ROCKETMQ_SECRET_KEY";

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(crate) struct ToolAccess {
    /// A YAML file with accessKey and secretKey. Without it, ROCKETMQ_ACCESS_KEY and
    /// ROCKETMQ_SECRET_KEY are used, or else conf/tools.yml under ROCKETMQ_HOME
    #[arg(long, global = true, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Connect with TLS, and verify the servers' certificates
    #[arg(long, global = true)]
    tls: bool,
    /// Connect with TLS, and take the tls.client keys from this .properties file
    #[arg(long, global = true, value_name = "FILE")]
    tls_config: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn network_with(tls: Option<&TlsSettings>) -> Result<Network> {
    Ok(match tls {
        Some(settings) => Network::default().calling_with_tls(settings.calls_of_tool())?,
        None => Network::default(),
    })
}

impl ToolAccess {
    pub(crate) fn network(&self) -> Result<Network> {
        self.sign(network_with(self.tls_settings()?.as_ref())?)
    }

    pub(crate) fn sign(&self, network: Network) -> Result<Network> {
        Ok(match self.find_credentials()? {
            Some(credentials) => network.signing_with(credentials),
            None => network,
        })
    }

    /// There are none unless TLS is asked for. A server's file of them need not be readable then.
    pub(crate) fn tls_settings(&self) -> Result<Option<TlsSettings>> {
        let mut warnings = Vec::new();
        let mut settings = TlsSettings::of_java_options(&mut warnings)?;
        if !self.tls && self.tls_config.is_none() && settings.calls_with_tls != Some(true) {
            return Ok(None);
        }
        settings.file = self.tls_config.clone().or(settings.file);
        warnings.extend(settings.resolve(&[])?);
        for warning in warnings {
            eprintln!("warning: {warning}");
        }
        Ok(Some(settings))
    }

    fn find_credentials(&self) -> Result<Option<Credentials>> {
        if let Some(path) = &self.credentials {
            let lacks = || format!("{} lacks accessKey or secretKey", path.display());
            return read_tools_file(path)?.with_context(lacks).map(Some);
        }
        match (variable(KEY_VARIABLE), variable(SECRET_VARIABLE)) {
            (Some(key), Some(secret)) => Ok(Some(Credentials::new(&key, Secret::new(&secret)))),
            (None, None) => match rocketmq_home().join("conf/tools.yml") {
                path if path.exists() => Ok(read_tools_file(&path)?),
                _ => Ok(None),
            },
            _ => bail!("{KEY_VARIABLE} and {SECRET_VARIABLE} must be set together"),
        }
    }
}
