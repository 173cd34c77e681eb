//! Rules that span several settings, or that depend on how Java would have read the same file.

use std::path::{Path, PathBuf};

use retrorocket_remoting::frame::MAX_FRAME_BYTES_FOR_3_2_6;
use retrorocket_service::settings::file::Line;
use retrorocket_service::settings::{Remark, Settings};

use super::BrokerSettings;

/// A record, with the properties that retries add, must fit a frame that a 3.2.6 consumer accepts.
const MAX_MESSAGE_BYTES: u32 = MAX_FRAME_BYTES_FOR_3_2_6 as u32 - (64 << 10);

impl BrokerSettings {
    /// Applies a file over these values. Returns warnings, or why the broker must not start.
    pub fn resolve(&mut self, lines: &[Line]) -> Result<Vec<Remark>, Remark> {
        let defaults = self.clone();
        let mut warnings = self.apply(lines)?;
        let line = |key: &str| lines.iter().rfind(|line| line.key == key);
        let mut warn = |key: &str, text: String| warnings.push(Remark::new(key, text));

        for (key, path, default) in [
            ("storePathRootDir", &mut self.root, &defaults.root),
            (
                "storePathCommitLog",
                &mut self.log_folder,
                &defaults.log_folder,
            ),
        ] {
            let Some(line) = line(key) else { continue };
            if line.value.contains('\\') {
                *path = line.value.replace('\\', "/").into();
                warn(
                    key,
                    format!("backslashes are read as separators: {}", path.display()),
                );
            }
            let javas = line
                .java_value
                .as_ref()
                .map_or_else(|| default.clone(), PathBuf::from);
            if javas != *path
                && has_content(&javas)
                && javas.canonicalize().ok() != path.canonicalize().ok()
            {
                let text = format!(
                    "this line means {path:?}, but Java 3.2.6 uses {javas:?}, and a store is there"
                );
                return Err(Remark::new(
                    key,
                    text + ". Move the store, or make the line say plainly which is meant",
                ));
            }
        }
        if let Some(line) = line("fileReservedTime") {
            let javas = line
                .java_value
                .as_ref()
                .and_then(|text| text.parse().ok())
                .unwrap_or(defaults.keep_hours);
            if javas > self.keep_hours && has_content(&self.log_folder) {
                let text = format!(
                    "this line means {} hours, but Java 3.2.6 keeps {javas}",
                    self.keep_hours
                );
                return Err(Remark::new(
                    &line.key,
                    text + ", so messages would be deleted. Leave only the number on it",
                ));
            }
        }
        if line("storePathRootDir").is_some() && line("storePathCommitLog").is_none() {
            let text = format!(
                "it does not follow storePathRootDir, so the log is in {}",
                self.log_folder.display()
            );
            warn("storePathCommitLog", text);
        }

        if self.is_slave() && self.id <= 0 && !self.has_failover {
            return Err(Remark::new("brokerId", "Slave's brokerId must be > 0"));
        }
        if !self.is_slave() && self.id != 0 && !self.has_failover {
            warn(
                "brokerId",
                format!(
                    "a master's id is 0, not {}; set brokerRole=SLAVE for a slave",
                    self.id
                ),
            );
            self.id = 0;
        }
        for (key, name) in [
            ("brokerName", &self.name),
            ("brokerClusterName", &self.cluster),
        ] {
            if name.is_empty() || name.len() > 127 {
                return Err(Remark::new(key, "it must be 1 to 127 bytes long"));
            }
        }
        let replication_port = self
            .port
            .checked_add(1)
            .ok_or(Remark::new("listenPort", "replication needs the next port"))?;
        if line("haListenPort").is_some() && self.replication_port != replication_port {
            warn(
                "haListenPort",
                format!("it is always listenPort + 1, so {replication_port}"),
            );
        }
        self.replication_port = replication_port;
        self.fixed_master = self
            .fixed_master
            .take()
            .filter(|address| address.len() >= 6);

        warnings.extend(self.clamp());
        Ok(warnings)
    }

    pub(crate) fn clamp(&mut self) -> Vec<Remark> {
        let limits = [
            ("diskMaxUsedSpaceRatio", &mut self.expire_percent, 10, 95),
            (
                "maxMessageSize",
                &mut self.max_message_bytes.0,
                0,
                MAX_MESSAGE_BYTES,
            ),
            (
                "maxTransferBytesOnMessageInMemory",
                &mut self.pull_bytes,
                0,
                MAX_MESSAGE_BYTES,
            ),
            (
                "maxTransferBytesOnMessageInDisk",
                &mut self.old_pull_bytes,
                0,
                MAX_MESSAGE_BYTES,
            ),
        ];
        let clamp = |(key, value, min, max): (&str, &mut u32, u32, u32)| {
            let given = std::mem::replace(value, (*value).clamp(min, max));
            (given != *value).then(|| {
                Remark::new(
                    key,
                    format!("{given} is outside {min} to {max}; using {value}"),
                )
            })
        };
        limits.into_iter().filter_map(clamp).collect()
    }

    /// Warnings about addresses that a broker of its own, as opposed to a standalone one, leaves to chance.
    pub fn guessed_addresses(&self, lines: &[Line]) -> Option<Remark> {
        let is_set = |key: &str| lines.iter().any(|line| line.key == key);
        let (client_host, replication_host) = (&self.client_host.0, &self.replication_host.0);
        if !is_set("brokerIP1") {
            return Some(Remark::new(
                "brokerIP1",
                format!("not set, so clients are told {client_host}, which is a guess"),
            ));
        }
        let text = format!(
            "not set, so slaves are told {replication_host}, which is a guess; it does not follow brokerIP1"
        );
        (!is_set("brokerIP2")
            && (self.has_failover || !self.is_slave())
            && client_host != replication_host)
            .then(|| Remark::new("brokerIP2", text))
    }
}

fn has_content(folder: &Path) -> bool {
    folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
}
