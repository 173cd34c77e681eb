//! Rules that span several settings, or that depend on how Java would have read the same file.

use std::path::{Path, PathBuf};

use retrorocket_message::config::MASTER_ID;
use retrorocket_service::settings::file::Line;
use retrorocket_service::settings::{Diagnostic, Settings, first_releases_place, stays_in_place};
use retrorocket_service::tls::without_tls_lines;
use retrorocket_store::SIDE_FOLDER;

use super::declared::BrokerSettings;
use super::later_versions::unmet_demand;
use super::values::BrokerRole;

/// A 3.2.6 consumer reads replies of up to 8 MiB. A record has to fit one, even with the properties
/// that retries add.
const MAX_MESSAGE_BYTES: u32 = (8 << 20) - (64 << 10);
const MAX_NAME_BYTES: usize = 127;
/// Java ignores a shorter `haMasterAddress`.
const MIN_MASTER_ADDRESS_BYTES: usize = 6;

#[derive(Debug, thiserror::Error)]
#[error("{given} is outside {min} to {max}")]
pub struct OutOfRange {
    pub key: &'static str,
    given: u32,
    min: u32,
    max: u32,
}

fn last_line<'a>(lines: &'a [Line], key: &str) -> Option<&'a Line> {
    lines.iter().rfind(|line| line.key == key)
}

fn has_content(folder: &Path) -> bool {
    folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
}

fn is_own_store(root: &Path) -> bool {
    root.join(SIDE_FOLDER).is_dir()
}

impl BrokerSettings {
    /// Applies a file over these values. Returns warnings, or why the broker must not start.
    pub fn resolve(&mut self, lines: &[Line]) -> Result<Vec<Diagnostic>, Diagnostic> {
        let defaults = self.clone();
        let mut warnings = self.apply(&without_tls_lines(lines))?;
        self.resolve_store(lines, &defaults, &mut warnings)?;
        self.check_later_settings(lines, &mut warnings)?;
        self.resolve_identity(&mut warnings)?;
        self.resolve_replication(lines, &mut warnings)?;
        for clamped in self.clamp() {
            let used = clamped.given.clamp(clamped.min, clamped.max);
            warnings.push(Diagnostic::new(
                clamped.key,
                format!("{clamped}; using {used}"),
            ));
        }
        Ok(warnings)
    }

    /// A line that Java reads differently must not lead to another store, or delete messages
    /// sooner.
    fn resolve_store(
        &mut self,
        lines: &[Line],
        defaults: &Self,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let root_line = last_line(lines, "storePathRootDir");
        let log_line = last_line(lines, "storePathCommitLog");
        if let Some(line) = root_line {
            self.root = resolve_path(line, &defaults.root, warnings)?;
        }
        if let Some(line) = log_line {
            self.log_folder = resolve_path(line, &defaults.log_folder, warnings)?;
        }
        self.keep_first_releases_store(root_line, log_line, warnings);

        if let Some(line) = last_line(lines, "fileReservedTime") {
            let read_by_java = line.java_value.as_ref().and_then(|text| text.parse().ok());
            let javas = read_by_java.unwrap_or(defaults.keep_hours);
            if javas > self.keep_hours && has_content(&self.log_folder) {
                let text = format!(
                    "this line means {} hours, but Java 3.2.6 keeps {javas}, so messages would be \
                     deleted. Leave only the number on it",
                    self.keep_hours
                );
                return Err(Diagnostic::new(&line.key, text));
            }
        }
        if root_line.is_some() && log_line.is_none() {
            let folder = self.log_folder.display();
            let text = format!("it does not follow storePathRootDir, so the log is in {folder}");
            warnings.push(Diagnostic::new("storePathCommitLog", text));
        }
        Ok(())
    }

    /// The first release took `-Duser.home` only from `JAVA_OPT`, and what it stored must stay in use.
    fn keep_first_releases_store(
        &mut self,
        root_line: Option<&Line>,
        log_line: Option<&Line>,
        warnings: &mut Vec<Diagnostic>,
    ) {
        let is_settled = is_own_store(&self.root);
        let former_root = first_releases_place(&self.root)
            .filter(|former| root_line.is_none() && !is_settled && is_own_store(former));
        // A store whose root is set by a line has its log in the default place all the same.
        let misses_its_log = root_line.is_some() && is_settled && !has_content(&self.log_folder);
        let former_log = first_releases_place(&self.log_folder)
            .filter(|_| log_line.is_none())
            .filter(|former| former_root.is_some() || (misses_its_log && has_content(former)));
        if let Some(former) = former_root {
            warnings.push(stays_in_place("storePathRootDir", &former, &self.root));
            self.root = former;
        }
        if let Some(former) = former_log {
            warnings.push(stays_in_place(
                "storePathCommitLog",
                &former,
                &self.log_folder,
            ));
            self.log_folder = former;
        }
    }

    /// A store that is already ours has done without, so it gets only a warning.
    fn check_later_settings(
        &self,
        lines: &[Line],
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let in_effect = lines.iter().filter(|line| {
            last_line(lines, &line.key).is_some_and(|last| last.number == line.number)
        });
        for demand in in_effect.filter_map(unmet_demand) {
            if !is_own_store(&self.root) {
                return Err(demand);
            }
            warnings.push(demand);
        }
        Ok(())
    }

    fn resolve_identity(&mut self, warnings: &mut Vec<Diagnostic>) -> Result<(), Diagnostic> {
        // Under failover the controller gives the id.
        if !self.has_failover {
            let is_slave = self.role == BrokerRole::Slave;
            if is_slave && self.id <= MASTER_ID {
                return Err(Diagnostic::new("brokerId", "Slave's brokerId must be > 0"));
            }
            if !is_slave && self.id != MASTER_ID {
                let text = format!(
                    "a master's id is 0, not {}; set brokerRole=SLAVE for a slave",
                    self.id
                );
                warnings.push(Diagnostic::new("brokerId", text));
                self.id = MASTER_ID;
            }
        }
        for (key, name) in [
            ("brokerName", &self.name),
            ("brokerClusterName", &self.cluster),
        ] {
            if name.is_empty() || name.len() > MAX_NAME_BYTES {
                return Err(Diagnostic::new(
                    key,
                    format!("it must be 1 to {MAX_NAME_BYTES} bytes long"),
                ));
            }
        }
        Ok(())
    }

    fn resolve_replication(
        &mut self,
        lines: &[Line],
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let Some(port) = self.port.checked_add(1) else {
            return Err(Diagnostic::new(
                "listenPort",
                "replication needs the next port",
            ));
        };
        if last_line(lines, "haListenPort").is_some() && self.replication_port != port {
            warnings.push(Diagnostic::new(
                "haListenPort",
                format!("it is always listenPort + 1, so {port}"),
            ));
        }
        self.replication_port = port;
        if self.has_accounts && self.has_failover && self.cluster_secret_file.is_none() {
            let text = "with accounts and failover, replicas need it in order to know each other";
            return Err(Diagnostic::new("clusterSecretFile", text));
        }
        self.fixed_master
            .take_if(|address| address.len() < MIN_MASTER_ADDRESS_BYTES);
        Ok(())
    }

    /// Brings values into their ranges, and returns those that were outside.
    pub(super) fn clamp(&mut self) -> Vec<OutOfRange> {
        let mut clamped = Vec::new();
        let mut clamp = |key, value: &mut u32, min, max| {
            let given = *value;
            *value = given.clamp(min, max);
            if *value != given {
                clamped.push(OutOfRange {
                    key,
                    given,
                    min,
                    max,
                });
            }
        };
        clamp("diskMaxUsedSpaceRatio", &mut self.expire_percent, 10, 95);
        clamp(
            "maxMessageSize",
            &mut self.max_message_bytes.0,
            0,
            MAX_MESSAGE_BYTES,
        );
        clamp(
            "maxTransferBytesOnMessageInMemory",
            &mut self.pull_bytes,
            0,
            MAX_MESSAGE_BYTES,
        );
        clamp(
            "maxTransferBytesOnMessageInDisk",
            &mut self.old_pull_bytes,
            0,
            MAX_MESSAGE_BYTES,
        );
        clamped
    }

    /// A warning about an address that the file leaves to a guess. A standalone server needs none.
    pub fn guessed_addresses(&self, lines: &[Line]) -> Option<Diagnostic> {
        let client_host = &self.client_host.0;
        let replication_host = &self.replication_host.0;
        if last_line(lines, "brokerIP1").is_none() {
            let text = format!("not set, so clients are told {client_host}, which is a guess");
            return Some(Diagnostic::new("brokerIP1", text));
        }
        let may_lead = self.has_failover || self.role != BrokerRole::Slave;
        if last_line(lines, "brokerIP2").is_none() && may_lead && client_host != replication_host {
            let text = format!(
                "not set, so slaves are told {replication_host}, which is a guess; it does not \
                 follow brokerIP1"
            );
            return Some(Diagnostic::new("brokerIP2", text));
        }
        None
    }
}

/// The folder that a line means. `default` is what Java uses if it does not see the line.
fn resolve_path(
    line: &Line,
    default: &Path,
    warnings: &mut Vec<Diagnostic>,
) -> Result<PathBuf, Diagnostic> {
    let path = PathBuf::from(line.value.replace('\\', "/"));
    if line.value.contains('\\') {
        let text = format!("backslashes are read as separators: {}", path.display());
        warnings.push(Diagnostic::new(&line.key, text));
    }
    let javas = line.java_value.as_ref().map_or(default, Path::new);
    if javas != path && has_content(javas) && javas.canonicalize().ok() != path.canonicalize().ok()
    {
        let text = format!(
            "this line means {path:?}, but Java 3.2.6 uses {javas:?}, and a store is there. Move \
             the store, or make the line say plainly which is meant"
        );
        return Err(Diagnostic::new(&line.key, text));
    }
    Ok(path)
}
