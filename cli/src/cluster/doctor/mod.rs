//! Looks for the faults that operators lose days to.
//!
//! What can be seen from outside is checked on Java servers too. A Retrorocket server also reports
//! what it sees itself.

mod agreement;
mod groups;
mod name_servers;
mod servers;
mod waiting;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use futures_util::future::join_all;
use retrorocket_client::admin::{BrokerAdmin, Group};

use super::Cluster;
use super::brokers::settings_of;
use super::survey::Broker;

#[derive(Default)]
pub(crate) struct Examination {
    pub(crate) findings: Vec<Finding>,
    /// What is worth knowing about a cluster that may be healthy all the same.
    pub(crate) notes: Vec<String>,
}

pub(crate) struct Finding(String);

impl Finding {
    fn new(problem: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self(format!("{problem}; {remedy}"))
    }

    /// A Retrorocket server names the remedy in its own sentence.
    fn reported(by: &str, sentence: &str) -> Self {
        Self(format!("{by}: {sentence}"))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// How a master is configured.
struct Configured<'a> {
    broker: &'a Broker,
    settings: BTreeMap<String, String>,
    groups: BTreeMap<String, Group>,
    /// By key, if accounts are on.
    accounts: Option<BTreeMap<String, String>>,
}

impl Configured<'_> {
    fn has_setting(&self, key: &str, value: &str) -> bool {
        self.settings.get(key).is_some_and(|found| found == value)
    }
}

impl Cluster {
    /// A server that does not answer is a finding. This fails only if no name server answers.
    pub(crate) async fn examine(&self) -> Result<Examination> {
        let brokers = self.brokers().await?;
        let survey = self.survey().await;
        let masters = self.configurations(brokers).await;

        let mut findings = name_servers::examine(survey);
        if brokers.iter().any(|broker| broker.failover().is_some()) {
            findings.extend(name_servers::examine_controllers(self).await);
        }
        let examinations = brokers.iter().map(|broker| servers::examine(self, broker));
        findings.extend(join_all(examinations).await.into_iter().flatten());
        findings.extend(
            masters
                .iter()
                .filter_map(servers::examine_synchronous_master),
        );
        findings.extend(servers::examine_writability(self).await?);
        findings.extend(agreement::examine(&masters));
        findings.extend(groups::examine(self, &masters).await?);
        findings.extend(groups::examine_queue_counts(self).await?);
        findings.extend(brokers.iter().flat_map(waiting::examine));
        for failure in self.failures() {
            let remedy = "so its examination is incomplete. See its log, and run this again";
            findings.push(Finding::new(failure, remedy));
        }

        let mut notes = name_servers::notes(survey, &masters);
        notes.extend(brokers.iter().filter_map(waiting::note));
        Ok(Examination { findings, notes })
    }

    async fn configurations<'a>(&self, brokers: &'a [Broker]) -> Vec<Configured<'a>> {
        let ask = async |server: BrokerAdmin, broker: &'a Broker| {
            let groups = server.groups().await?.into_iter();
            let settings = settings_of(&server).await?;
            let accounts = match (broker.master(), settings.get("aclEnable")) {
                (Some(master), Some(value)) if value == "true" => self.accounts_on(master).await,
                _ => None,
            };
            Ok(Configured {
                broker,
                settings,
                accounts,
                groups: groups.map(|group| (group.name.clone(), group)).collect(),
            })
        };
        let with_master = brokers.iter().filter(|broker| broker.master().is_some());
        self.ask_each(with_master, ask).await
    }
}
