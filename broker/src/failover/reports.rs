//! Reporting to a controller, and learning the roster from its answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use retrorocket_failover::{Report, Roster};
use retrorocket_remoting::code::NOT_SUPPORTED;
use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::ReportReplica;

use super::Failover;
use crate::Broker;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Keeps a burst of wishes from overrunning the controller's limit on held reports.
const LEAST_PAUSE: Duration = Duration::from_millis(10);

impl Failover {
    fn report(&self, broker: &Broker) -> Report {
        let (settings, roster_version) = (broker.settings(), self.roster.borrow().version);
        let masters_wish = self
            .lead(&broker.store, self.epoch(), |leadership| {
                leadership.wish(Instant::now())
            })
            .flatten();
        Report {
            store: self.identity.store,
            run: self.identity.run,
            address: settings.address(),
            stream_address: settings.stream_address(),
            is_clean: self.identity.is_clean.load(SeqCst),
            may_found: broker.may_found,
            roster_version,
            log_epoch: self.identity.history().epoch(),
            log_end: broker.store.log_end(),
            wish: self.wish.lock().clone().or(masters_wish),
        }
    }

    fn learn(&self, broker: &Broker, roster: Roster) {
        self.roster.send_if_modified(|known| {
            let is_news = roster.supersedes(known);
            if is_news {
                self.lead(&broker.store, roster.epoch, |leadership| {
                    leadership.adopt(&roster)
                });
                *known = roster;
            }
            is_news
        });
    }
}

/// Runs until it is dropped.
pub(crate) async fn run(broker: Arc<Broker>, address: String) {
    let Some(failover) = &broker.failover else {
        return;
    };
    let (pool, mut report_now) = (Pool::default(), failover.report_now.subscribe());
    let (mut known_version, mut last_error) = (-1, String::new());
    loop {
        report_now.mark_unchanged();
        let exchange = async {
            let body = serde_json::to_vec(&failover.report(&broker))?;
            let request = ReportReplica {
                name: broker.name.clone(),
                known_version,
                body,
            };
            Ok::<Roster, super::stream::Failure>(serde_json::from_slice(
                &pool.call_or_hang_up(&address, &request, TIMEOUT).await?,
            )?)
        };
        let answer = tokio::select! {
            answer = exchange => answer,
            _ = async { tokio::time::sleep(LEAST_PAUSE).await; report_now.changed().await } => continue,
        };
        match answer {
            Ok(roster) => {
                known_version = roster.version as i64;
                last_error.clear();
                failover.learn(&broker, roster);
            }
            Err(error) => {
                if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                    let is_off = matches!(error.downcast_ref(), Some(CallError::Refused(refusal)) if refusal.code == NOT_SUPPORTED);
                    let hint = if is_off {
                        "; it needs enableControllerInNamesrv=true"
                    } else {
                        ""
                    };
                    tracing::warn!("no word from the controller at {address}: {error}{hint}");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
