//! `retrorocket admin`, which `mqadmin` runs.
//!
//! Each command gets its data from [`Cluster`], and prints it in the original's layout or as JSON.
//! Scripts parse those layouts, so their widths, spellings and stray blanks must stay as they are.
//! Whatever else an operator has to know goes to stderr.

mod accounts;
mod arguments;
mod brokers;
mod canary;
mod commands;
mod consumer_status;
mod doctor;
mod failover;
mod groups;
mod help;
mod java_text;
mod messages;
mod migration;
mod name_servers;
mod offsets;
mod queries;
mod quotas;
mod scaling;
mod snapshots;
mod timers;
mod topics;
mod transactions;
mod wait;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use retrorocket_service::settings::java_property;

use self::commands::Command;
use crate::cluster::{Cluster, Contacts};
use crate::output::Output;
use crate::process::single_threaded_runtime;
use crate::tool_access::ToolAccess;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(help_template = help::template())]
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
    #[command(flatten)]
    access: ToolAccess,
}

impl Invocation {
    pub(crate) fn run(self) -> Result<()> {
        let name_servers = self
            .name_servers
            .or_else(|| java_property("rocketmq.namesrv.addr"))
            .unwrap_or_default();
        let out = Output::from_json_flag(self.json);
        let network = self.access.network()?;
        single_threaded_runtime()?.block_on(async {
            let cluster = Cluster::new(Contacts::new(&name_servers, &network, REQUEST_TIMEOUT)?);
            let result = self.command.run(&cluster, &out).await;
            warn_of_absences(&cluster);
            result.and_then(|()| cluster.require_completeness())
        })
    }
}

fn warn_of_absences(cluster: &Cluster) {
    for notice in cluster.take_notices() {
        eprintln!("warning: {notice}");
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
