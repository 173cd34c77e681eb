//! `retrorocket store`: check, print or repair the store of a stopped broker.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressStyle};
use retrorocket_broker::{BrokerSettings, check_metadata};
use retrorocket_message::compression;
use retrorocket_message::properties;
use retrorocket_message::record::{Record, sys_flag};
use retrorocket_service::settings::{LogFormat, LogLevel};
use retrorocket_store::{Config, Report};
use serde_json::{Map, Value, json};

use crate::{Failure, logging, serve};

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
    /// Recover after a crash, drop damaged records (keeping a copy), and leave a store that Java can open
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
        settings.resolve(&serve::read_lines(self.file.as_deref())?)?;
        if !settings.log_folder.is_dir() {
            return Err(anyhow!(
                "there is no store: {} is not a folder; name the broker's file with -c",
                settings.log_folder.display()
            )
            .into());
        }
        eprintln!("store: {}", settings.root.display());
        Ok(settings.store_config())
    }
}

type Inspection = fn(Config, &mut dyn FnMut(u64, u64)) -> io::Result<Report>;

/// Runs a check or a repair behind a progress bar, and prints what it found.
fn inspect(config: Config, run: Inspection) -> Result<Report, Failure> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let (bar, mut shown) = (ProgressBar::no_length().with_style(style), 0);
    let report = run(config, &mut |done, total| {
        if done >= shown {
            shown = done + (4 << 20);
            bar.set_length(total);
            bar.set_position(done);
        }
    });
    bar.finish_and_clear();
    let report = report?;
    let stop = if report.stopped_cleanly {
        "stopped cleanly"
    } else {
        "not stopped cleanly"
    };
    println!(
        "log offsets {} to {}: {} records in {} queues; {stop}",
        report.log.start, report.log.end, report.records, report.queues
    );
    report
        .problems
        .iter()
        .for_each(|problem| println!("{problem}"));
    Ok(report)
}

impl Tool {
    pub(crate) fn run(self) -> Result<(), Failure> {
        logging::start(LogLevel::Warn, LogFormat::Text, None, "")?;
        match self {
            Self::Check(location) => {
                let config = location.config()?;
                let report = inspect(config.clone(), retrorocket_store::check)?;
                check_metadata(&config)?;
                if report.problem_count > 0 {
                    return Err(anyhow!(
                        "problems: {}; see `retrorocket store repair`",
                        report.problem_count
                    )
                    .into());
                }
                println!(
                    "no problems{}",
                    if report.stopped_cleanly {
                        ""
                    } else {
                        "; repair it before handing it to Java"
                    }
                );
            }
            Self::Repair(location) => {
                let config = location.config()?;
                let report = inspect(config.clone(), retrorocket_store::repair)?;
                // Topics and groups that a crash left in the journal must reach the files that Java reads.
                retrorocket_broker::settle_metadata(&config)?;
                println!(
                    "repaired; damaged stretches dropped from the log: {}",
                    report.damaged.len()
                );
            }
            Self::Dump {
                location,
                from,
                to,
                topic,
            } => {
                let mut out = io::BufWriter::new(io::stdout().lock());
                let gaps = retrorocket_store::dump(
                    location.config()?,
                    from..to.unwrap_or(u64::MAX),
                    &mut |record| match &topic {
                        Some(topic) if topic.as_bytes() != record.topic => Ok(()),
                        _ => writeln!(out, "{}", describe(&record)),
                    },
                )?;
                out.flush()?;
                for gap in gaps {
                    eprintln!(
                        "warning: no readable record from log offset {} to {}; `store check` says why",
                        gap.start, gap.end
                    );
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn describe(record: &Record<'_>) -> Value {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let properties: Map<_, _> = properties::pairs(record.properties)
        .map(|(name, value)| (text(name), text(value).into()))
        .collect();
    let mut body = Vec::new();
    if record.sys_flag() & sys_flag::COMPRESSED == 0
        || compression::inflate(record.sys_flag(), record.body, &mut body).is_err()
    {
        body = record.body.into();
    }
    let (body_key, body) = String::from_utf8(body).map_or_else(
        |binary| ("bodyHex", hex::encode(binary.as_bytes())),
        |text| ("body", text),
    );
    json!({
        "logOffset": record.log_offset(), "msgId": record.id().to_string(), "topic": record.topic_name(),
        "queueId": record.queue_id(), "queueOffset": record.queue_offset(), "sysFlag": record.sys_flag(),
        "flag": record.flag(), "bornTime": record.born_time(), "bornHost": record.born_host().to_string(),
        "storeTime": record.store_time(), "reconsumeTimes": record.reconsume_times(),
        "preparedOffset": record.prepared_offset(), "properties": properties, body_key: body,
    })
}
