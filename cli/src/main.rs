//! The `retrorocket` program: reads the command line, runs a command and sets the exit status.
//!
//! `admin` and `console` never import each other. Both stand on `cluster`, which surveys and
//! changes a cluster and returns data.

mod admin;
mod cluster;
mod console;
mod failure;
mod http;
mod logging;
mod output;
mod pid_files;
mod process;
mod progress;
mod record_json;
mod serve;
mod store_tools;
mod time;
mod tool_access;
mod watchdog;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::Failure;

/// The hyphen, and the characters that web pages and input methods put in its place.
const DASHES: [char; 7] = ['-', '‐', '‑', '–', '—', '−', '－'];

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
    Health(pid_files::Health),
    /// Back up a broker's store, or check, print, repair or restore that of a stopped one
    #[command(subcommand)]
    Store(store_tools::Tool),
    /// Put load on any RocketMQ-compatible broker
    Bench {
        #[command(flatten)]
        options: retrorocket_bench::Options,
        #[command(flatten)]
        access: tool_access::ToolAccess,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    match run(parse_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` closes the pipe when it has seen enough, which is no failure.
        Err(failure) if failure.is_broken_pipe() => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("error: {failure}");
            ExitCode::from(failure.status)
        }
    }
}

fn parse_command_line() -> Command {
    let mut words: Vec<OsString> = std::env::args_os().map(restore_hyphens).collect();
    if words.get(1).is_some_and(|word| word == "admin") {
        admin::correct_subcommand_case(&mut words[2..]);
    }
    match Arguments::parse_from(words).command {
        Some(command) => command,
        None => Command::Standalone(serve::Options::default()),
    }
}

fn run(command: Command) -> Result<(), Failure> {
    // The servers log this with their other warnings.
    if matches!(command, Command::Admin(_) | Command::Console(_))
        && let Some(problem) = retrorocket_service::time_zone::problem()
    {
        eprintln!("warning: {problem}");
    }
    match command {
        Command::Standalone(options) => serve::standalone(&options)?,
        Command::Namesrv(options) => serve::name_server(&options)?,
        Command::Broker(options) => serve::broker(&options)?,
        Command::Admin(invocation) => invocation.run()?,
        Command::Console(options) => options.run()?,
        Command::Shutdown(shutdown) => shutdown.run()?,
        Command::Health(health) => health.run()?,
        Command::Store(tool) => tool.run()?,
        Command::Bench { options, access } => retrorocket_bench::run(options, access.network()?)?,
        Command::Completions { shell } => print_completions(shell)?,
    }
    Ok(())
}

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The generator panics if a write fails, so it is not given stdout, which may be closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "retrorocket", &mut script);
    io::stdout().write_all(&script)
}

/// Mends an option that was pasted from a web page, where `-n` became `–n` or `--topic` `—topic`.
fn restore_hyphens(argument: OsString) -> OsString {
    let Some(text) = argument.to_str() else {
        return argument;
    };
    let option = text.trim_start_matches(DASHES);
    let dashes = &text[..text.len() - option.len()];
    let name = option.split('=').next().unwrap_or_default();
    let is_option_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    if dashes.is_ascii() || !is_option_name {
        return argument;
    }
    let hyphens = if name.len() == 1 { "-" } else { "--" };
    let restored = format!("{hyphens}{option}");
    eprintln!("note: read {text} as {restored}; that dash is not a plain hyphen");
    restored.into()
}
