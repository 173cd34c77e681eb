//! Looks for the faults that operators lose days to.
//!
//! What can be seen from outside is checked on Java servers too. A Retrorocket server also reports
//! what it sees itself.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use retrorocket_client::Error;
use retrorocket_client::admin::{Broker, BrokerAdmin};
use retrorocket_controller::{Command, ControllerState};
use retrorocket_remoting::bodies::MASTER_ID;

use super::Cluster;
use super::groups::subscriptions_differ;
use super::status::ServerStatus;

/// A disk that is fuller than this is a finding.
const MAX_DISK_RATIO: f64 = 0.8;
/// A slave that is behind, and does not advance in this time, is not replicating.
const SLAVE_STALL_TIME: Duration = Duration::from_secs(2);

pub(crate) enum Finding {
    NoBroker,
    /// The text says why no controller could be asked.
    NoElections(String),
    SilentController(ControllerState),
    NoMaster {
        broker_name: String,
        has_failover: bool,
    },
    Server {
        broker_name: String,
        id: i64,
        address: String,
        fault: Fault,
    },
}

/// What is wrong with one server, or with its clients.
pub(crate) enum Fault {
    Unreachable(Error),
    /// The server was reached, but a request of the examination failed.
    CannotExamine(Error),
    DiskFilling {
        ratio: f64,
    },
    NotReplicating {
        lag_bytes: u64,
    },
    DuplicateClientIds {
        group: String,
        client_ids: Vec<String>,
    },
    DifferentSubscriptions {
        group: String,
    },
    /// A sentence in which a Retrorocket server reports a fault itself.
    Reported(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBroker => out.write_str(
                "no broker is registered; give each the name server with -n or namesrvAddr",
            ),
            Self::NoElections(cause) => write!(
                out,
                "no master can be elected, since {cause}. Start a majority of the name servers. \
                 If most have lost their controllerStorePath, empty it on all of them and restart \
                 them while all replicas run"
            ),
            Self::SilentController(ControllerState { name, address, .. }) => write!(
                out,
                "the controller {name} at {address} does not answer; start it, or run \
                 `mqadmin removeController -i {name}`"
            ),
            Self::NoMaster {
                broker_name,
                has_failover: true,
            } => write!(
                out,
                "{broker_name}: no master is elected, so it takes no sends"
            ),
            Self::NoMaster { broker_name, .. } => write!(
                out,
                "{broker_name}: it has no master, so it takes no sends; \
                 start it, or promote a slave"
            ),
            Self::Server {
                broker_name,
                id,
                address,
                fault,
            } => write!(out, "{broker_name} id {id} at {address}: {fault}"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => write!(
                out,
                "clients are told this address, and it cannot be used from here ({error}); \
                 check brokerIP1 and firewalls"
            ),
            Self::CannotExamine(error) => write!(out, "it cannot be examined: {error}"),
            Self::DiskFilling { ratio } => write!(
                out,
                "its disk is {:.0}% full; by default unexpired messages are deleted above 85%, \
                 and sends refused above 90%",
                ratio * 100.0
            ),
            Self::NotReplicating { lag_bytes } => write!(
                out,
                "it is {lag_bytes} bytes behind its master and not replicating; \
                 check the master's brokerIP2 and the port after listenPort"
            ),
            Self::DuplicateClientIds { group, client_ids } => write!(
                out,
                "members of {group} use the same client id, so they take the same queues: \
                 {client_ids:?}"
            ),
            Self::DifferentSubscriptions { group } => write!(
                out,
                "members of {group} subscribe differently, so messages are skipped"
            ),
            Self::Reported(text) => out.write_str(text),
        }
    }
}

impl Cluster {
    /// Examines every registered server. One that does not answer is a finding, not a failure.
    pub(crate) async fn findings(&self) -> Result<Vec<Finding>> {
        let brokers = self.brokers().await?;
        if brokers.is_empty() {
            return Ok(vec![Finding::NoBroker]);
        }
        let examinations = brokers.iter().map(|broker| self.examine_broker(broker));
        let mut findings: Vec<Finding> =
            join_all(examinations).await.into_iter().flatten().collect();
        if self.has_failover(&brokers).await {
            findings.extend(self.examine_controllers().await);
        }
        Ok(findings)
    }

    async fn has_failover(&self, brokers: &[Broker]) -> bool {
        let addresses = brokers.iter().flat_map(|broker| broker.addresses.values());
        let statuses = join_all(addresses.map(|address| self.server_status(address))).await;
        statuses
            .iter()
            .flatten()
            .any(|status| status.failover().is_some())
    }

    async fn examine_controllers(&self) -> Vec<Finding> {
        match self.command_controllers(&Command::ListControllers).await {
            Ok(controllers) => controllers
                .into_iter()
                .filter(|controller| !controller.answers)
                .map(Finding::SilentController)
                .collect(),
            Err(error) => vec![Finding::NoElections(error.to_string())],
        }
    }

    async fn examine_broker(&self, broker: &Broker) -> Vec<Finding> {
        let mut findings = Vec::new();
        if broker.master().is_none() {
            findings.push(Finding::NoMaster {
                broker_name: broker.name.clone(),
                has_failover: self.has_failover(std::slice::from_ref(broker)).await,
            });
        }
        // The master has the lowest id, so the end of its log is known before any slave is asked.
        let mut master_end = None;
        for (&id, address) in &broker.addresses {
            let faults = match self.server_status(address).await {
                Ok(status) => {
                    if id == MASTER_ID {
                        master_end = Some(status.log_end_offset());
                    }
                    self.examine_server(address, &status, master_end).await
                }
                // An error with a response code is a refusal, so the server was reached.
                Err(error) if error.code().is_some() => vec![Fault::CannotExamine(error)],
                Err(error) => vec![Fault::Unreachable(error)],
            };
            for fault in faults {
                findings.push(Finding::Server {
                    broker_name: broker.name.clone(),
                    id,
                    address: address.clone(),
                    fault,
                });
            }
        }
        findings
    }

    async fn examine_server(
        &self,
        address: &str,
        status: &ServerStatus,
        master_end: Option<u64>,
    ) -> Vec<Fault> {
        let mut faults = Vec::new();
        let ratio = status.log_disk_ratio().max(status.queue_disk_ratio());
        if ratio > MAX_DISK_RATIO {
            faults.push(Fault::DiskFilling { ratio });
        }

        let end = status.log_end_offset();
        if let Some(master_end) = master_end
            && end < master_end
            && self.log_stays_at(address, end).await
        {
            let lag_bytes = master_end - end;
            faults.push(Fault::NotReplicating { lag_bytes });
        }

        let server = self.admin.at(address);
        let more = match status.retrorocket_version() {
            Some(_) => reported_faults(&server).await,
            None => examine_groups(&server).await,
        };
        match more {
            Ok(more) => {
                // A replica that names its own trouble needs no guess at it.
                if more.iter().any(|fault| matches!(fault, Fault::Reported(_)))
                    && status.failover().is_some()
                {
                    faults.retain(|fault| !matches!(fault, Fault::NotReplicating { .. }));
                }
                faults.extend(more);
            }
            Err(error) => faults.push(Fault::CannotExamine(error)),
        }
        faults
    }

    async fn log_stays_at(&self, address: &str, end_offset: u64) -> bool {
        tokio::time::sleep(SLAVE_STALL_TIME).await;
        let later = self.server_status(address).await;
        later.is_ok_and(|status| status.log_end_offset() == end_offset)
    }
}

async fn reported_faults(server: &BrokerAdmin) -> Result<Vec<Fault>, Error> {
    let sentences = server.findings().await?;
    Ok(sentences.into_iter().map(Fault::Reported).collect())
}

/// A Java server keeps one subscription table for a whole group, so the members have to be asked.
async fn examine_groups(server: &BrokerAdmin) -> Result<Vec<Fault>, Error> {
    let mut faults = Vec::new();
    for group in server.groups().await? {
        let group = group.name;
        let Some(members) = server.members(&group).await? else {
            continue;
        };
        let client_ids: Vec<String> = members
            .connections
            .into_iter()
            .map(|member| member.client_id)
            .collect();
        let distinct: BTreeSet<&str> = client_ids.iter().map(String::as_str).collect();
        if distinct.len() < client_ids.len() {
            faults.push(Fault::DuplicateClientIds {
                group: group.clone(),
                client_ids: client_ids.clone(),
            });
        }
        if distinct.len() > 1 && members_disagree(server, &group, &distinct).await {
            faults.push(Fault::DifferentSubscriptions { group });
        }
    }
    Ok(faults)
}

/// Whether the members that answer have different subscriptions.
async fn members_disagree(server: &BrokerAdmin, group: &str, client_ids: &BTreeSet<&str>) -> bool {
    let with_stacks = false;
    let requests = client_ids
        .iter()
        .map(|client_id| server.consumer_report(group, client_id, with_stacks));
    let reports = join_all(requests).await;
    subscriptions_differ(reports.iter().flatten())
}
