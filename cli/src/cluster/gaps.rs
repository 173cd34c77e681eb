//! Asking many brokers, and keeping account of what a look could not see or change.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use retrorocket_client::Error;
use retrorocket_client::admin::BrokerAdmin;

use super::Cluster;
use super::survey::Broker;

#[derive(Default)]
pub(super) struct Gaps {
    /// By the name of a broker or a name server, a request that failed after the survey.
    failures: BTreeMap<String, Error>,
    /// The servers that clients are sent to, and whose part of an answer is missing.
    unread: BTreeSet<String>,
    /// The brokers and name servers that a change does not reach.
    missed: BTreeSet<String>,
    told: BTreeSet<String>,
}

fn joined(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}

impl Cluster {
    pub(super) fn note_failure(&self, name: &str, error: Error) {
        let mut gaps = self.gaps.borrow_mut();
        gaps.unread.insert(name.into());
        gaps.failures.insert(name.into(), error);
    }

    pub(super) fn note_missed(&self, name: &str) {
        self.gaps.borrow_mut().missed.insert(name.into());
    }

    /// Where to read about a broker. One that has fallen silent is not asked again, so that it costs
    /// one timeout and not one for each question.
    pub(super) fn reader_of(&self, broker: &Broker) -> Option<BrokerAdmin> {
        let mut gaps = self.gaps.borrow_mut();
        let failure = gaps.failures.get(&broker.name);
        let has_fallen_silent = failure.is_some_and(|error| error.code().is_none());
        let reader = broker.reader().filter(|_| !has_fallen_silent);
        if reader.is_none() && broker.registered().next().is_some() {
            gaps.unread.insert(broker.name.clone());
        }
        Some(self.admin.at(&reader?.address))
    }

    /// Asks one server of each broker, all at once, and returns the answers that come.
    pub(super) async fn ask_each<'a, T>(
        &self,
        brokers: impl IntoIterator<Item = &'a Broker>,
        ask: impl AsyncFn(BrokerAdmin, &'a Broker) -> Result<T, Error>,
    ) -> Vec<T> {
        let ask_one = async |broker: &'a Broker| {
            let answer = ask(self.reader_of(broker)?, broker).await;
            answer
                .map_err(|error| self.note_failure(&broker.name, error))
                .ok()
        };
        let answers = join_all(brokers.into_iter().map(ask_one)).await;
        answers.into_iter().flatten().collect()
    }

    /// A sentence for each request that failed although its server had answered the survey.
    pub(crate) fn failures(&self) -> Vec<String> {
        let gaps = self.gaps.borrow();
        let describe = |(name, error)| format!("a request to {name} failed: {error}");
        gaps.failures.iter().map(describe).collect()
    }

    /// A sentence for each server that is missing from this look, unless an earlier call gave it.
    pub(crate) fn take_notices(&self) -> Vec<String> {
        let survey = self.survey.get();
        let mut notices = survey.map(|survey| survey.absences()).unwrap_or_default();
        notices.extend(self.failures());
        let mut gaps = self.gaps.borrow_mut();
        notices.retain(|notice| gaps.told.insert(notice.clone()));
        notices
    }

    /// Whether a sum over brokers may be too low. A slave's figures may be behind its master's.
    pub(crate) fn is_partial(&self) -> bool {
        let lacks_a_master = self.survey.get().is_some_and(|survey| {
            let mut brokers = survey.brokers.iter();
            !survey.has_name_server() || brokers.any(|broker| broker.master().is_none())
        });
        lacks_a_master || !self.gaps.borrow().unread.is_empty()
    }

    /// The brokers and name servers that the changes planned so far do not reach.
    pub(crate) fn missed(&self) -> BTreeSet<String> {
        self.gaps.borrow().missed.clone()
    }

    /// Fails if a change has missed a server, or a server that clients use could not be read.
    pub(crate) fn require_completeness(&self) -> Result<()> {
        let Gaps { unread, missed, .. } = &*self.gaps.borrow();
        ensure!(
            missed.is_empty(),
            "this did not reach {}, which it may concern; repeat it when all servers are back. `mqadmin \
             doctor` says how to remove one that is gone for good",
            joined(missed)
        );
        ensure!(
            unread.is_empty(),
            "the result leaves out {}",
            joined(unread)
        );
        Ok(())
    }
}
