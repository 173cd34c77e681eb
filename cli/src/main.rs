//! The `retrorocket` command.

mod admin;
mod bench;
mod console;
mod http;
mod logging;
mod pid_files;
mod serve;
mod store_tools;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// RocketMQ 3.x in Rust. Without a command, runs `standalone`.
#[derive(Parser)]
#[command(name = "retrorocket", version, args_override_self = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a name server and a broker in one process, on loopback unless configured
    Standalone(serve::Options),
    /// Run a name server
    Namesrv(serve::Options),
    /// Run a broker
    Broker(serve::Options),
    /// Inspect and change a cluster, ours or a Java one, as mqadmin does
    Admin(Box<admin::Invocation>),
    /// Serve a web console for a cluster, ours or a Java one
    Console(console::Options),
    /// Stop this user's servers on this host, and wait for them
    Shutdown(pid_files::Shutdown),
    /// Succeed if this user's servers on this host answer
    Health,
    /// Check, print or repair the store of a stopped broker
    #[command(subcommand)]
    Store(store_tools::Tool),
    /// Put load on any RocketMQ-compatible broker
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// A fatal cause, and the exit status that goes with it.
struct Failure {
    status: u8,
    cause: anyhow::Error,
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self {
            status: 1,
            cause: cause.into(),
        }
    }
}

fn main() -> ExitCode {
    let mut words: Vec<OsString> = std::env::args_os().map(straighten_dashes).collect();
    if words.get(1).is_some_and(|word| word == "admin") {
        admin::respell(&mut words[2..]);
    }
    let arguments = Arguments::parse_from(words);
    let result = match arguments
        .command
        .unwrap_or(Command::Standalone(serve::Options::default()))
    {
        Command::Standalone(options) => serve::standalone(&options),
        Command::Namesrv(options) => serve::name_server(&options),
        Command::Broker(options) => serve::broker(&options),
        Command::Admin(invocation) => invocation.run().map_err(Failure::from),
        Command::Console(options) => options.run().map_err(Failure::from),
        Command::Shutdown(shutdown) => shutdown.run(),
        Command::Health => pid_files::check_health().map_err(Failure::from),
        Command::Store(tool) => tool.run(),
        Command::Bench(bench) => bench.run().map_err(Failure::from),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "retrorocket", &mut script);
            io::Write::write_all(&mut io::stdout(), &script).map_err(Failure::from)
        }
    };
    let Err(Failure { status, cause }) = result else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, such as `head`, is no failure.
    if cause
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    // Some errors quote their own source.
    let causes = cause.chain().map(ToString::to_string);
    eprintln!(
        "error: {}",
        causes
            .reduce(|text, next| if text.ends_with(&next) {
                text
            } else {
                format!("{text}: {next}")
            })
            .unwrap_or_default()
    );
    ExitCode::from(status)
}

/// Web pages turn `-n` into `–n`, and `--topic` into `—topic`.
fn straighten_dashes(argument: OsString) -> OsString {
    let Some(text) = argument.to_str() else {
        return argument;
    };
    let rest = text.trim_start_matches(['-', '‐', '‑', '–', '—', '−', '－']);
    let name = rest.split('=').next().unwrap_or_default();
    if text[..text.len() - rest.len()].is_ascii()
        || name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphabetic())
    {
        return argument;
    }
    let straight = format!("{}{rest}", if name.len() == 1 { "-" } else { "--" });
    eprintln!("note: read {text} as {straight}; that dash is not a plain hyphen");
    straight.into()
}
