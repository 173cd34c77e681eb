//! `retrorocket store`: the tools that work on a broker's files.

mod backup;

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use retrorocket_broker::BrokerSettings;
use retrorocket_message::LogOffset;
use retrorocket_service::settings::{LogFormat, LogLevel};
use retrorocket_store::{Config, Report, TimerExample, WaitingTimers};

use crate::failure::Failure;
use crate::output::Output;
use crate::progress::Progress;
use crate::time::readable_time;
use crate::{logging, record_json, serve};

#[derive(clap::Subcommand)]
pub(crate) enum Tool {
    /// Read every record and queue entry, changing nothing. Fails if anything is wrong
    Check {
        #[command(flatten)]
        location: Location,
        /// Also fail if a Java broker would lose or strand anything in this store
        #[arg(long = "forJava")]
        is_for_java: bool,
        /// Pass although timed messages wait, which Java never delivers
        #[arg(long = "abandonTimers", requires = "is_for_java")]
        abandons_timers: bool,
    },
    /// Print records, one JSON object a line
    Dump {
        #[command(flatten)]
        location: Location,
        /// The log offset to start at
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// The log offset to stop before
        #[arg(long)]
        to: Option<u64>,
        /// Only this topic's records
        #[arg(short, long)]
        topic: Option<String>,
    },
    /// Recover after a crash, drop damaged records (keeping a copy), and leave a store that Java
    /// can open
    Repair(Location),
    /// Copy the log and the tables as of one moment. The broker may be running
    Backup {
        #[command(flatten)]
        location: Location,
        /// The folder of this broker's backups. Log files that the last one has are not copied again
        #[arg(long, value_name = "FOLDER")]
        to: PathBuf,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Make a store from a backup, and check it. No store may be there
    Restore {
        #[command(flatten)]
        location: Location,
        /// One backup, or a folder of them for the newest
        #[arg(long, value_name = "FOLDER")]
        from: PathBuf,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Location {
    /// The broker's .properties file, which says where the store is and how long its files are
    #[arg(short = 'c', long = "configFile", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Start from the defaults of `retrorocket standalone`, not of `retrorocket broker`
    #[arg(long)]
    standalone: bool,
}

impl Location {
    fn settings(&self) -> Result<BrokerSettings, Failure> {
        let mut settings = if self.standalone {
            serve::standalone_defaults()
        } else {
            BrokerSettings::default()
        };
        let lines = serve::read_lines(self.file.as_deref())?;
        settings.resolve(&lines)?;
        Ok(settings)
    }

    /// Fails if there is no store.
    fn settings_of_store(&self) -> Result<BrokerSettings, Failure> {
        let settings = self.settings()?;
        if !settings.log_folder.is_dir() {
            let folder = settings.log_folder.display();
            let cause = anyhow!(
                "there is no store: {folder} is not a folder; name the broker's file with -c"
            );
            return Err(cause.into());
        }
        eprintln!("store: {}", settings.root.display());
        Ok(settings)
    }

    fn config(&self) -> Result<Config, Failure> {
        Ok(self.settings_of_store()?.store_config())
    }
}

impl Tool {
    pub(crate) fn run(self) -> Result<(), Failure> {
        logging::start(LogLevel::Warn, LogFormat::Text, None)?;
        match self {
            Self::Check {
                location,
                is_for_java,
                abandons_timers,
            } => {
                let settings = location.settings_of_store()?;
                let report = check(&settings.store_config())?;
                if is_for_java {
                    check_for_java(&settings, &report, abandons_timers)?;
                }
            }
            Self::Backup { location, to, json } => {
                let out = Output::from_json_flag(json);
                backup::back_up(&location.settings_of_store()?, &to, &out)?;
            }
            Self::Restore {
                location,
                from,
                json,
            } => {
                let out = Output::from_json_flag(json);
                backup::restore(&location.settings()?, &from, &out)?;
            }
            Self::Repair(location) => repair(&location.config()?)?,
            Self::Dump {
                location,
                from,
                to,
                topic,
            } => {
                let log_offsets = LogOffset::new(from)..to.map_or(LogOffset::MAX, LogOffset::new);
                dump(location.config()?, log_offsets, topic.as_deref())?;
            }
        }
        Ok(())
    }
}

fn check(config: &Config) -> anyhow::Result<Report> {
    let report = scan_with_progress_bar(config.clone(), retrorocket_store::check)?;
    print_report(&report);
    retrorocket_broker::check_metadata(config)?;
    match &report.stranded {
        Some(stranded) if stranded.stops_start => bail!("{stranded}"),
        Some(stranded) => eprintln!("warning: {stranded}"),
        None => {}
    }
    ensure!(
        report.problem_count == 0,
        "problems: {}; see `retrorocket store repair`",
        report.problem_count
    );
    if report.stopped_cleanly {
        println!("no problems");
    } else {
        println!("no problems; repair it before handing it to Java");
    }
    Ok(report)
}

fn check_for_java(
    settings: &BrokerSettings,
    report: &Report,
    abandons_timers: bool,
) -> anyhow::Result<()> {
    ensure!(
        !settings.has_failover,
        "Java has no failover; switch it off first"
    );
    ensure!(
        report.stopped_cleanly,
        "the broker did not stop cleanly; run `retrorocket store repair` first"
    );
    ensure!(
        report.open_transactions == 0,
        "Java would never decide the open transactions, of which there are {}; start Retrorocket \
         again, and run `mqadmin prepareRollback`",
        report.open_transactions
    );
    if report.timers.count > 0 {
        let timers = describe_timers(&report.timers);
        ensure!(
            abandons_timers,
            "{timers}. Run Retrorocket until they are delivered, or give them up with --abandonTimers"
        );
        eprintln!("warning: {timers}");
    }
    println!("ready for Java");
    Ok(())
}

fn describe_timers(timers: &WaitingTimers) -> String {
    let describe = |timer: &TimerExample| {
        format!(
            "{} for {} at {}",
            timer.id,
            timer.topic,
            readable_time(timer.due.get())
        )
    };
    let examples = Vec::from_iter(timers.examples.iter().map(describe)).join(", ");
    format!(
        "Java will not deliver the {} timed messages that wait, such as {examples}",
        timers.count
    )
}

fn repair(config: &Config) -> anyhow::Result<()> {
    let report = scan_with_progress_bar(config.clone(), retrorocket_store::repair)?;
    print_report(&report);
    // Topics and groups that a crash left in the journal must reach the files that Java reads.
    retrorocket_broker::fold_journals(config)?;
    println!(
        "repaired; damaged stretches dropped from the log: {}",
        report.damaged.len()
    );
    Ok(())
}

fn dump(config: Config, log_offsets: Range<LogOffset>, topic: Option<&str>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let gaps = retrorocket_store::dump(config, log_offsets, &mut |record| {
        if topic.is_none_or(|topic| topic.as_bytes() == record.topic) {
            writeln!(out, "{}", record_json::to_json(&record))?;
        }
        Ok(())
    })?;
    out.flush()?;
    for Range { start, end } in gaps {
        eprintln!(
            "warning: no readable record from log offset {start} to {end}; `store check` says why"
        );
    }
    Ok(())
}

/// A check or a repair. It reports its progress as bytes done and bytes in all.
type Scan = fn(Config, &mut dyn FnMut(u64, u64)) -> io::Result<Report>;

fn scan_with_progress_bar(config: Config, scan: Scan) -> anyhow::Result<Report> {
    let mut progress = Progress::start();
    Ok(scan(config, &mut |done, total| {
        progress.report("checking", done, total)
    })?)
}

fn print_report(report: &Report) {
    let stop = if report.stopped_cleanly {
        "stopped cleanly"
    } else {
        "not stopped cleanly"
    };
    println!(
        "log offsets {} to {}: {} records in {} queues; {stop}",
        report.log.start, report.log.end, report.records, report.queues
    );
    for problem in &report.problems {
        println!("{problem}");
    }
}

/// Where a store is and how long its files are, for a caller that has no settings file.
pub(crate) struct StoreLayout {
    pub(crate) root: PathBuf,
    pub(crate) log_folder: PathBuf,
    pub(crate) log_file_bytes: u32,
    pub(crate) queue_file_bytes: u32,
}

impl StoreLayout {
    /// Checks the queues against the log, and leaves the key index out.
    pub(crate) fn check(self) -> io::Result<Report> {
        let mut settings = BrokerSettings {
            root: self.root,
            log_folder: self.log_folder,
            index_enabled: false,
            ..BrokerSettings::default()
        };
        settings.log_file_bytes.0 = self.log_file_bytes;
        settings.queue_file_bytes.0 = self.queue_file_bytes;
        retrorocket_store::check(settings.store_config(), &mut |_, _| {})
    }
}
