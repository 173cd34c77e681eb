//! `retrorocket admin`, which `mqadmin` runs.
//!
//! Each command gets its data from [`Cluster`], and prints it in the original's layout or as JSON.
//! Scripts parse those layouts, so their widths, spellings and stray blanks must stay as they are.

mod arguments;
mod brokers;
mod commands;
mod consumer_status;
mod doctor;
mod failover;
mod groups;
mod java_text;
mod messages;
mod name_servers;
mod offsets;
mod queries;
mod topics;
mod transactions;

use std::ffi::OsString;

use anyhow::Result;
use clap::Subcommand;
use retrorocket_client::Client;
use retrorocket_service::settings::java_property;

use self::commands::Command;
use crate::cluster::Cluster;
use crate::output::Output;
use crate::process::single_threaded_runtime;

#[derive(clap::Args)]
pub(crate) struct Invocation {
    #[command(subcommand)]
    command: Command,
    /// Name servers, as host:port joined by ';'
    #[arg(
        short = 'n',
        long = "namesrvAddr",
        env = "NAMESRV_ADDR",
        global = true,
        value_name = "LIST"
    )]
    name_servers: Option<String>,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

impl Invocation {
    pub(crate) fn run(self) -> Result<()> {
        let name_servers = self
            .name_servers
            .or_else(|| java_property("rocketmq.namesrv.addr"))
            .unwrap_or_default();
        let out = if self.json {
            Output::Json
        } else {
            Output::Text
        };
        single_threaded_runtime()?.block_on(async {
            let builder = Client::builder().name_servers(&name_servers);
            let cluster = Cluster::new(builder.connect_later()?, &name_servers);
            self.command.run(&cluster, &out).await
        })
    }
}

/// The original matches a subcommand in any case and clap does not, so this respells it for clap.
pub(crate) fn correct_subcommand_case(arguments: &mut [OsString]) {
    let Some(word) = arguments.iter_mut().find(|word| *word != "help") else {
        return;
    };
    let admin = Command::augment_subcommands(clap::Command::new("admin"));
    for subcommand in admin.get_subcommands() {
        if word.eq_ignore_ascii_case(subcommand.get_name()) {
            *word = subcommand.get_name().into();
            return;
        }
    }
}
