//! The web console. Its pages are rendered on the server, and work without a script.

mod body_views;
mod changes;
mod charts;
mod dead_letters;
mod fields;
mod groups;
mod guard;
mod history;
mod layout;
mod logins;
mod message;
mod message_lists;
mod overview;
mod server;
mod table;
mod topics;
mod waiting;

use std::net::SocketAddr;

use anyhow::Result;
use retrorocket_remoting::net;
use retrorocket_service::tls;

pub(crate) use self::guard::Mode;
pub(crate) use self::server::{Setup, routes};
use crate::http;
use crate::tool_access::{ToolAccess, network_with};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Name servers, as host:port joined by ';'
    #[arg(
        short = 'n',
        long = "namesrvAddr",
        env = "NAMESRV_ADDR",
        value_name = "LIST"
    )]
    name_servers: String,
    /// Where to serve. Anywhere but on loopback, use --accounts, or RETROROCKET_CONSOLE_TOKEN must hold a password
    #[arg(long, default_value = "127.0.0.1:5580")]
    listen: SocketAddr,
    /// Offer no action
    #[arg(long)]
    read_only: bool,
    /// Have everyone log in with an account's key and secret, and act with its rights
    #[arg(long, conflicts_with = "credentials")]
    accounts: bool,
    #[command(flatten)]
    access: ToolAccess,
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let mode = if self.read_only {
            Mode::ReadOnly
        } else {
            Mode::ReadWrite
        };
        let tls = self.access.tls_settings()?;
        let mut network = network_with(tls.as_ref())?;
        if !self.accounts {
            network = self.access.sign(network)?;
        }
        let mut tls = tls.unwrap_or_default();
        tls.resolve_for_server(&[])?;
        let network = network.accepting_tls(tls::acceptor(&tls)?);
        tokio::runtime::Runtime::new()?.block_on(async {
            let router = routes(Setup {
                name_servers: &self.name_servers,
                network: network.clone(),
                address: self.listen,
                mode,
                has_accounts: self.accounts,
            })?;
            let listener = net::bind(Some(self.listen.ip()), self.listen.port())?;
            println!(
                "The console is at {}",
                http::url_of(listener.local_addr()?, &network)
            );
            // Empty allow lists admit every address. The console's own guard decides the rest.
            http::serve(listener, network, Default::default(), router).await;
            Ok(())
        })
    }
}
