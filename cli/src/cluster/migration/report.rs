//! What a swap to Retrorocket would change for a running cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::files::{BrokerFile, Sources};
use crate::cluster::Cluster;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Severity {
    /// Something would stop working, or it cannot be told that it would not.
    Blocker,
    /// Something changes, and only the operator can say whether that matters.
    Review,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Point {
    pub(crate) severity: Severity,
    pub(crate) text: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    /// By language and version, the client ids.
    pub(crate) clients: BTreeMap<String, BTreeSet<String>>,
    pub(crate) transactional_groups: BTreeSet<String>,
    /// By the name of each filter class in use, whether it is known to run here.
    pub(crate) filter_classes: BTreeMap<String, bool>,
    /// The blockers come first.
    pub(crate) points: BTreeSet<Point>,
    /// How far the report could see.
    pub(crate) notes: BTreeSet<String>,
}

impl Report {
    pub(crate) fn add(&mut self, severity: Severity, text: String) {
        self.points.insert(Point { severity, text });
    }

    pub(crate) fn count(&self, severity: Severity) -> usize {
        self.points
            .iter()
            .filter(|point| point.severity == severity)
            .count()
    }
}

impl Cluster {
    /// This changes nothing, on the servers or in the files. `on_progress` is told how many bytes of
    /// a log have been read, and how many are to be.
    pub(crate) async fn migration_report(
        &self,
        files: &[BrokerFile],
        sources: &Sources,
        on_progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Report> {
        let brokers = self.brokers_named(None).await?;
        let mut report = Report::default();
        for absence in self.survey().await.absences() {
            report.add(Severity::Blocker, absence);
        }

        let mut examined = BTreeSet::new();
        for file in files {
            examined.extend(self.examine_file(file, &mut report, on_progress).await?);
        }
        for broker in &brokers {
            for server in broker.servers.iter().filter(|server| server.is_reachable()) {
                if !examined.contains(&server.address) && !server.is_retrorocket() {
                    self.examine_running_settings(broker, server, &mut report)
                        .await?;
                }
            }
            if let Some(server) = broker.reader() {
                self.sample_transactions(server, &mut report).await?;
            }
        }
        for server in brokers.iter().filter_map(|broker| broker.reader()) {
            self.examine_clients(server, sources, &mut report).await?;
        }

        for group in report.transactional_groups.clone() {
            let text = format!(
                "the producers of {group} will be asked about undecided transactions, which Java \
                 3.2.6 never does; see that their TransactionCheckListener answers truly, or set \
                 transactionCheckEnable=false"
            );
            report.add(Severity::Review, text);
        }
        Ok(report)
    }
}
