//! Reporting to a controller, and learning the roster from its answers. The controller holds each
//! answer for a moment while the roster is unchanged, which paces the reports.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::settings::{BrokerRole, BrokerSettings};
use retrorocket_failover::{Addendum, Report, Roster};
use retrorocket_message::LogOffset;
use retrorocket_remoting::code::NOT_SUPPORTED;
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::ReportReplica;
use retrorocket_store::Store;
use tokio::time::sleep;

use super::local_replica::LocalReplica;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// This keeps a burst of news from overrunning the controller's limit on held reports.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// No roster has this version, so the controller answers at once.
const NO_VERSION: i64 = -1;

#[derive(Debug, thiserror::Error)]
enum ReportError {
    #[error("{0}; it needs enableControllerInNamesrv=true")]
    NoController(CallError),
    #[error(transparent)]
    Call(CallError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl From<CallError> for ReportError {
    fn from(error: CallError) -> Self {
        match &error {
            CallError::Refused(refusal) if refusal.code == NOT_SUPPORTED => {
                Self::NoController(error)
            }
            _ => Self::Call(error),
        }
    }
}

pub(super) struct Reporter {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) store: Arc<Store>,
    pub(super) network: Network,
    /// Nothing that is reported can change while the broker runs.
    pub(super) settings: Arc<BrokerSettings>,
}

impl Reporter {
    pub(super) async fn report_for_ever(self: Arc<Self>, controller: String) -> Infallible {
        let pool = Pool::on(&self.network);
        let mut report_due = self.replica.watch_report_due();
        let mut known_version = NO_VERSION;
        let mut last_error = String::new();
        loop {
            report_due.mark_unchanged();
            let news = async {
                sleep(MIN_PAUSE).await;
                report_due.changed().await
            };
            let answer = tokio::select! {
                answer = self.exchange(&pool, &controller, known_version) => answer,
                _ = news => continue,
            };
            match answer {
                Ok(roster) => {
                    known_version = roster.version as i64;
                    last_error.clear();
                    self.replica.learn(roster);
                }
                Err(error) => {
                    if error.to_string() != last_error {
                        last_error = error.to_string();
                        tracing::warn!(controller, %error, "no word from a controller");
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn exchange(
        &self,
        pool: &Pool,
        controller: &str,
        known_version: i64,
    ) -> Result<Roster, ReportError> {
        let report = self.report();
        let request = ReportReplica {
            name: self.settings.name.clone(),
            known_version,
            body: serde_json::to_vec(&report)?,
        };
        let reply = pool.call_or_hang_up(controller, &request, TIMEOUT).await?;
        let roster = serde_json::from_slice(&reply)?;
        if let Addendum {
            advice: Some(advice),
        } = serde_json::from_slice(&reply)?
        {
            self.replica.take_advice(report.run, &roster, advice);
        }
        Ok(roster)
    }

    fn report(&self) -> Report {
        let identity = &self.replica.identity;
        let standing = identity.standing();
        let roster = self.replica.roster();
        // In a comparison of logs, a damaged one counts only as far as it is whole.
        let damage = self.store.damage().first().filter(|_| !standing.is_clean);
        let log_end = damage.unwrap_or(LogOffset::MAX).min(self.store.log().end());
        let leading = self
            .replica
            .leading()
            .filter(|leading| leading.in_sync.epoch() == roster.epoch);
        Report {
            store: standing.store,
            run: standing.run,
            earlier_runs: Some(identity.earlier_runs()),
            address: self.settings.address(),
            stream_address: self.settings.replication_address(),
            may_be_first_master: self.settings.role != BrokerRole::Slave,
            roster_epoch: roster.epoch,
            roster_version: roster.version,
            proposal: self.replica.proposal(),
            is_clean: standing.is_clean,
            log_epoch: identity
                .history()
                .epoch_at(damage.unwrap_or(LogOffset::MAX)),
            log_end,
            leads: leading.map(|_| roster.in_sync),
            reaches_instead: self.replica.reached_instead(),
        }
    }
}
