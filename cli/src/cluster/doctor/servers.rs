//! Whether each broker has its master and its copies, and whether sends have anywhere to go.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::SELF_TEST_TOPIC;
use retrorocket_remoting::bodies::MASTER_ID;

use super::{Configured, Finding, groups};
use crate::cluster::Cluster;
use crate::cluster::status::ServerStatus;
use crate::cluster::survey::{Broker, Presence, Server};
use crate::cluster::topics::permits;

/// A disk that is fuller than this is a finding.
const MAX_DISK_RATIO: f64 = 0.8;
/// A slave that is behind, and does not advance in this time, is not replicating.
const SLAVE_STALL_TIME: Duration = Duration::from_secs(2);

pub(super) async fn examine(cluster: &Cluster, broker: &Broker) -> Vec<Finding> {
    let mut findings = Vec::from_iter(examine_roles(broker));
    let examinations = broker
        .servers
        .iter()
        .map(|server| examine_server(cluster, broker, server));
    findings.extend(join_all(examinations).await.into_iter().flatten());
    findings
}

fn examine_roles(broker: &Broker) -> Option<Finding> {
    let name = &broker.name;
    // Where no server answers, the finding about each of them says enough.
    broker.reader()?;
    let Some(view) = broker.failover() else {
        let has_master = broker.registered().any(|server| server.id == MASTER_ID);
        return (!has_master).then(|| {
            Finding::new(
                format_args!("{name}: it has no master, so it takes no sends"),
                format_args!("start it, or run `mqadmin promoteSlave -b {name}`"),
            )
        });
    };
    if broker.master().is_none() {
        return Some(Finding::new(
            format_args!("{name}: no master is elected, so it takes no sends"),
            "start its replicas and a majority of the controllers",
        ));
    }
    let in_sync = view.in_sync.len();
    if in_sync < 2 {
        return Some(Finding::new(
            format_args!("{name}: only its master is in sync, so it cannot fail over"),
            "start another replica, and let it catch up",
        ));
    }
    (in_sync < view.replicas.len()).then(|| {
        Finding::new(
            format_args!(
                "{name}: {in_sync} of its {} replicas are in sync",
                view.replicas.len()
            ),
            "see in `mqadmin getSyncStateSet` which is not, and start it or let it catch up",
        )
    })
}

async fn examine_server(cluster: &Cluster, broker: &Broker, server: &Server) -> Vec<Finding> {
    let Server { id, address, .. } = server;
    let name = &broker.name;
    let label = format!("{name} id {id} at {address}");
    let finding = match &server.presence {
        Presence::Answers(status) => {
            return examine_running(cluster, broker, server, status, &label).await;
        }
        Presence::Refuses(error) => Finding::new(
            format_args!("{label}: it cannot be examined ({error})"),
            "unless it has only just started, see its log and its adminAllowList",
        ),
        Presence::Silent(error) => Finding::new(
            format_args!(
                "{label}: clients are told this address, and it cannot be used from here ({error})"
            ),
            "restart it if it is frozen, or else check brokerIP1 and firewalls",
        ),
        Presence::Departed => Finding::new(
            format_args!("{name} at {address} is no longer registered"),
            format_args!(
                "start it or, if it is gone for good, run `mqadmin forgetBroker -b {name} -a {address}`"
            ),
        ),
    };
    vec![finding]
}

async fn examine_running(
    cluster: &Cluster,
    broker: &Broker,
    server: &Server,
    status: &ServerStatus,
    label: &str,
) -> Vec<Finding> {
    let mut findings = match status.retrorocket_version() {
        Some(_) => reported_findings(cluster, server, label).await,
        None => groups::examine_members(cluster, server, label).await,
    };
    // A replica that names its own trouble needs no guess at it.
    if findings.is_empty() || status.failover().is_none() {
        findings.extend(examine_replication(cluster, broker, server, label).await);
    }
    let ratio = status.log_disk_ratio().max(status.queue_disk_ratio());
    if ratio > MAX_DISK_RATIO {
        findings.push(Finding::new(
            format_args!(
                "{label}: its disk is {:.0}% full. By default unexpired messages are deleted above \
                 85%, and sends refused above 90%",
                ratio * 100.0
            ),
            "free some space, or lower fileReservedTime",
        ));
    }
    findings
}

async fn reported_findings(cluster: &Cluster, server: &Server, label: &str) -> Vec<Finding> {
    let sentences = cluster.admin.at(&server.address).findings().await;
    let sentences = sentences.map_err(|error| cluster.note_failure(label, error));
    let to_finding = |sentence: String| Finding::reported(label, &sentence);
    sentences.into_iter().flatten().map(to_finding).collect()
}

async fn examine_replication(
    cluster: &Cluster,
    broker: &Broker,
    server: &Server,
    label: &str,
) -> Option<Finding> {
    let end = server.status()?.log_end_offset();
    let master_end = broker.master()?.status()?.log_end_offset();
    let lag_bytes = master_end.checked_sub(end).filter(|lag| *lag > 0)?;
    tokio::time::sleep(SLAVE_STALL_TIME).await;
    let later = cluster.server_status(&server.address).await;
    let later = later
        .map_err(|error| cluster.note_failure(label, error))
        .ok()?;
    (later.log_end_offset() == end).then(|| {
        Finding::new(
            format_args!("{label}: it is {lag_bytes} bytes behind its master and not replicating"),
            "check the master's brokerIP2 and the port after listenPort",
        )
    })
}

pub(super) fn examine_synchronous_master(master: &Configured<'_>) -> Option<Finding> {
    let broker = master.broker;
    let running = broker.servers.iter().filter(|server| server.is_reachable());
    let is_alone = running.count() == 1 && broker.failover().is_none();
    (is_alone && master.has_setting("brokerRole", "SYNC_MASTER")).then(|| {
        Finding::new(
            format_args!(
                "{}: it is a SYNC_MASTER without a slave, so sends get SLAVE_NOT_AVAILABLE",
                broker.name
            ),
            "start its slave",
        )
    })
}

/// One read-only broker may be being drained, but a cluster of them takes no sends at all.
pub(super) async fn examine_writability(cluster: &Cluster) -> Result<Vec<Finding>> {
    // Every broker has this topic, and its route shows both ways of making a broker read-only.
    let Some(route) = cluster.find_route(SELF_TEST_TOPIC).await? else {
        return Ok(Vec::new());
    };
    let is_writable = |broker: &&Broker| {
        let topic = route.topics.get(&broker.name);
        topic.is_none_or(|topic| permits(topic, Permission::WRITE))
    };
    let mut findings = Vec::new();
    for name in cluster.cluster_names().await? {
        let mut brokers = cluster.brokers_in(&name).await?;
        brokers.retain(|broker| broker.master().is_some());
        if !brokers.is_empty() && !brokers.iter().any(is_writable) {
            findings.push(Finding::new(
                format_args!("no master of {name} is writable, so every send fails"),
                "set brokerPermission to 6 with `mqadmin updateBrokerConfig`, or undo a drain with \
                 `mqadmin drainBroker --undo`, or a wipe with `mqadmin addWritePerm`",
            ));
        }
    }
    Ok(findings)
}
