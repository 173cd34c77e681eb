//! `retrorocket store`: check, print or repair the store of a stopped broker.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use retrorocket_broker::BrokerSettings;
use retrorocket_message::LogOffset;
use retrorocket_service::settings::{LogFormat, LogLevel};
use retrorocket_store::{Config, Report};

use crate::failure::Failure;
use crate::{logging, record_json, serve};

/// The store reports progress far more often than a bar is worth updating.
const PROGRESS_STEP_BYTES: u64 = 4 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Tool {
    /// Read every record and queue entry, changing nothing. Fails if anything is wrong
    Check(Location),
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
    fn config(&self) -> Result<Config, Failure> {
        let mut settings = if self.standalone {
            serve::standalone_defaults()
        } else {
            BrokerSettings::default()
        };
        let lines = serve::read_lines(self.file.as_deref())?;
        settings.resolve(&lines)?;
        if !settings.log_folder.is_dir() {
            let folder = settings.log_folder.display();
            let cause = anyhow!(
                "there is no store: {folder} is not a folder; name the broker's file with -c"
            );
            return Err(cause.into());
        }
        eprintln!("store: {}", settings.root.display());
        Ok(settings.store_config())
    }
}

impl Tool {
    pub(crate) fn run(self) -> Result<(), Failure> {
        logging::start(LogLevel::Warn, LogFormat::Text, None)?;
        match self {
            Self::Check(location) => check(&location.config()?)?,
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

fn check(config: &Config) -> anyhow::Result<()> {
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
    Ok(())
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
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let mut next_update = 0;
    let report = scan(config, &mut |done, total| {
        if done >= next_update {
            next_update = done + PROGRESS_STEP_BYTES;
            bar.set_length(total);
            bar.set_position(done);
        }
    });
    bar.finish_and_clear();
    Ok(report?)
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
