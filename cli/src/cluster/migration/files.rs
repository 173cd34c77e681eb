//! The report's part about files on this host: settings, stores and the sources of filter classes.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use retrorocket_broker::BrokerSettings;
use retrorocket_filter::Filter;
use retrorocket_message::LogOffset;
use retrorocket_namesrv::NameServerSettings;
use retrorocket_service::settings::file::Line;
use retrorocket_service::settings::{Diagnostic, Flags, Problem, Settings, file};
use retrorocket_service::tls::without_tls_lines;
use retrorocket_store::Config;
use walkdir::WalkDir;

use super::clients::transactional_group;
use super::report::{Report, Severity};
use crate::cluster::Cluster;
use crate::cluster::survey::{Broker, Server};
use crate::time::readable_time;

/// With another value of one of these, clients would not find the broker, or it not its messages.
const VITAL_KEYS: [&str; 9] = [
    "brokerClusterName",
    "brokerIP1",
    "brokerName",
    "brokerRole",
    "listenPort",
    "mapedFileSizeCommitLog",
    "mapedFileSizeConsumeQueue",
    "storePathCommitLog",
    "storePathRootDir",
];

pub(crate) struct BrokerFile {
    pub(crate) path: PathBuf,
    /// How much of the log's end is searched for transactions.
    pub(crate) searched_bytes: u64,
}

/// The applications' Java files. No server can give a filter class's source back.
pub(crate) struct Sources(Vec<PathBuf>);

impl Sources {
    pub(crate) fn find(folders: &[PathBuf]) -> Result<Self> {
        let mut paths = Vec::new();
        for entry in folders
            .iter()
            .flat_map(|folder| WalkDir::new(folder).sort_by_file_name())
        {
            let path = entry?.into_path();
            if path
                .extension()
                .is_some_and(|extension| extension == "java")
            {
                paths.push(path);
            }
        }
        Ok(Self(paths))
    }

    /// Every file of the class's name has to pass, unless one lies in its package's folder.
    pub(super) fn check_filter_class(&self, class: &str) -> Result<()> {
        let in_package = PathBuf::from(format!("{}.java", class.replace('.', "/")));
        let name = Path::new(in_package.file_name().unwrap_or_default());
        let ending_in = |end: &Path| -> Vec<&PathBuf> {
            self.0.iter().filter(|path| path.ends_with(end)).collect()
        };
        let mut candidates = [ending_in(&in_package), ending_in(name)].into_iter();
        let paths = candidates.find(|paths| !paths.is_empty());
        for path in paths.context("its source was not found; name its folder with --sources")? {
            let source =
                fs::read(path).with_context(|| format!("{} cannot be read", path.display()))?;
            Filter::compile(class, &source).map_err(|construct| {
                anyhow!("Retrorocket cannot run {} at {construct}", path.display())
            })?;
        }
        Ok(())
    }
}

/// Reports what a start would say of a file. Returns whether the start would go on.
fn load(
    path: &Path,
    report: &mut Report,
    apply: impl FnOnce(&[Line]) -> Result<Vec<Diagnostic>, Diagnostic>,
) -> Result<bool> {
    let name = path.display();
    let content = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    match file::parse(&content).and_then(|lines| apply(&lines)) {
        Ok(warnings) => {
            for warning in warnings {
                report.add(Severity::Review, format!("{name}: {warning}"));
            }
            Ok(true)
        }
        Err(error) => {
            report.add(
                Severity::Blocker,
                format!("{name} would stop the start: {error}"),
            );
            Ok(false)
        }
    }
}

pub(crate) fn examine_name_server_file(path: &Path, report: &mut Report) -> Result<()> {
    load(path, report, |lines| {
        NameServerSettings::default().apply(&without_tls_lines(lines))
    })?;
    Ok(())
}

impl Cluster {
    /// Returns the address of the running server that the file belongs to.
    pub(super) async fn examine_file(
        &self,
        file: &BrokerFile,
        report: &mut Report,
        on_progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Option<String>> {
        let name = file.path.display();
        let mut settings = BrokerSettings::default();
        if !load(&file.path, report, |lines| settings.resolve(lines))? {
            return Ok(None);
        }
        let Some(server) = self.server_with(&settings).await else {
            let text = format!(
                "{name} is for {} id {} at {}, and no such broker answers; is it a broker's file?",
                settings.name,
                settings.id,
                settings.address()
            );
            report.add(Severity::Blocker, text);
            return Ok(None);
        };

        for difference in differences(&settings, &self.settings(&server.address).await?) {
            let Difference { key, running, ours } = difference;
            let severity = if VITAL_KEYS.contains(&key) {
                Severity::Blocker
            } else {
                Severity::Review
            };
            let text = format!(
                "{name}: the running broker has {key}={running}, and Retrorocket would take {ours}"
            );
            report.add(severity, text);
        }
        let log_end = server.status().map_or(0, |status| status.log_end_offset());
        let searched =
            LogOffset::new(log_end.saturating_sub(file.searched_bytes))..LogOffset::new(log_end);
        if let Err(error) = examine_store(settings.store_config(), searched, report, on_progress) {
            report.add(
                Severity::Blocker,
                format!("{name}: its store cannot be read: {error:#}"),
            );
        }
        Ok(Some(server.address.clone()))
    }

    /// A line that Java reads differently may change the address or the name, so either will do.
    async fn server_with(&self, settings: &BrokerSettings) -> Option<&Server> {
        let survey = self.survey().await;
        let by_address = survey
            .servers()
            .find(|server| server.address == settings.address());
        let by_name = || {
            let servers = &survey.broker(&settings.name)?.servers;
            servers.iter().find(|server| server.id == settings.id)
        };
        by_address
            .or_else(by_name)
            .filter(|server| server.is_reachable())
    }

    /// Without the file, only the values in effect can be judged.
    pub(super) async fn examine_running_settings(
        &self,
        broker: &Broker,
        server: &Server,
        report: &mut Report,
    ) -> Result<()> {
        let label = format!("{} at {}", broker.name, server.address);
        let text = format!(
            "the files of {label} were not examined, nor its log for transactions; run this on its host with -f"
        );
        report.add(Severity::Review, text);

        let running = self.settings(&server.address).await?;
        let lines = running
            .iter()
            .map(|(key, value)| file::format_line(key, value) + "\n");
        let text: String = lines.collect();
        let mut settings = BrokerSettings::default();
        match file::parse(text.as_bytes()).and_then(|lines| settings.resolve(&lines)) {
            Ok(warnings) => {
                // A later version tells hundreds of defaults that its file never names.
                let is_telling = |problem: &Problem| !matches!(problem, Problem::UnknownKey { .. });
                for warning in warnings
                    .iter()
                    .filter(|warning| is_telling(&warning.problem))
                {
                    report.add(Severity::Review, format!("{label}: {warning}"));
                }
            }
            Err(error) => report.add(Severity::Blocker, format!("{label}: {error}")),
        }
        Ok(())
    }
}

struct Difference {
    key: &'static str,
    running: String,
    ours: String,
}

fn differences(settings: &BrokerSettings, running: &BTreeMap<String, String>) -> Vec<Difference> {
    let mut differences = Vec::new();
    for declared in BrokerSettings::DECLARATIONS {
        let ours = (declared.get)(settings);
        // The name servers may come from the command line, and a slave is told of its master.
        let comes_from_elsewhere =
            ours.is_empty() && ["namesrvAddr", "haMasterAddress"].contains(&declared.key);
        let Some(running) = running.get(declared.key) else {
            continue;
        };
        let mut as_running = settings.clone();
        let is_same =
            (declared.set)(&mut as_running, running).is_ok() && (declared.get)(&as_running) == ours;
        if !is_same && !comes_from_elsewhere && !declared.flags.contains(Flags::IGNORED) {
            differences.push(Difference {
                key: declared.key,
                running: running.clone(),
                ours,
            });
        }
    }
    differences
}

fn examine_store(
    mut config: Config,
    searched: Range<LogOffset>,
    report: &mut Report,
    on_progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    retrorocket_broker::check_metadata(&config)?;
    // Java makes the log's folder with the first message.
    if searched.end == LogOffset::ZERO {
        return Ok(());
    }
    // The running broker is writing its index, which is not needed here.
    config.index_enabled = false;
    let folder = config.log_folder.display().to_string();
    let total = searched.end.distance_from(searched.start);
    let mut earliest = None;
    retrorocket_store::dump(config, searched.clone(), &mut |record| {
        on_progress(record.log_offset().distance_from(searched.start), total);
        earliest.get_or_insert(record.store_time());
        if let Some(group) = transactional_group(&record)
            && !report.transactional_groups.contains(group)
        {
            report.transactional_groups.insert(group.into());
        }
        Ok(())
    })?;
    if let Some(time) = earliest {
        let time = readable_time(time.get());
        report.notes.insert(format!(
            "{folder} was searched for transactions from {time} on"
        ));
    }
    Ok(())
}
