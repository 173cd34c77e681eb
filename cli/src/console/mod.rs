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

pub(crate) use self::guard::Mode;
pub(crate) use self::server::routes;
use crate::http;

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
    /// Where to serve. Anywhere but on loopback, RETROROCKET_CONSOLE_TOKEN must hold a password
    #[arg(long, default_value = "127.0.0.1:5580")]
    listen: SocketAddr,
    /// Offer no action
    #[arg(long)]
    read_only: bool,
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let mode = if self.read_only {
            Mode::ReadOnly
        } else {
            Mode::ReadWrite
        };
        tokio::runtime::Runtime::new()?.block_on(async {
            let router = routes(&self.name_servers, self.listen, mode)?;
            let listener = net::bind(Some(self.listen.ip()), self.listen.port())?;
            println!("The console is at http://{}/", listener.local_addr()?);
            // Empty allow lists admit every address. The console's own guard decides the rest.
            http::serve(listener, Default::default(), router).await;
            Ok(())
        })
    }
}
