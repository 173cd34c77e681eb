//! Whether the masters of a cluster treat a message alike, whichever of them gets it.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_client::admin::Group;

use super::{Configured, Finding};

/// Where these differ, what happens to a message depends on the queue that its sender has picked.
const SETTINGS: [&str; 8] = [
    "aclEnable",
    "autoCreateSubscriptionGroup",
    "autoCreateTopicEnable",
    "fileReservedTime",
    "flushDiskType",
    "maxMessageSize",
    "messageDelayLevel",
    "rejectTransactionMessage",
];

fn describe_group(group: &Group) -> String {
    let fifo = if group.fifo {
        " consumeMessageOrderly=true"
    } else {
        ""
    };
    format!(
        "consumeEnable={} retryMaxTimes={} retryQueueNums={}{fifo}",
        group.consume, group.max_retries, group.retry_queues
    )
}

pub(super) fn examine(masters: &[Configured<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for peers in masters.chunk_by(|left, right| left.broker.cluster == right.broker.cluster) {
        let cluster = &peers[0].broker.cluster;
        for key in SETTINGS {
            if let Some(values) = disagreement(peers, |master| master.settings.get(key).cloned()) {
                findings.push(Finding::new(
                    format_args!("{key} differs between the brokers of {cluster}: {values}"),
                    "give it one value in their files, or with `mqadmin updateBrokerConfig`",
                ));
            }
        }
        findings.extend(examine_grpc(peers));
        findings.extend(examine_accounts(peers));
        let groups: BTreeSet<&String> = peers
            .iter()
            .flat_map(|master| master.groups.keys())
            .collect();
        // Apache's brokers have built-in groups of their own.
        for name in groups.into_iter().filter(|name| !name.starts_with("CID_")) {
            let describe = |master: &Configured<'_>| match master.groups.get(name) {
                Some(group) => Some(describe_group(group)),
                None if master.has_setting("autoCreateSubscriptionGroup", "false") => {
                    Some("absent".into())
                }
                None => None,
            };
            if let Some(values) = disagreement(peers, describe) {
                findings.push(Finding::new(
                    format_args!("the group {name} differs between brokers: {values}"),
                    format_args!(
                        "run `mqadmin updateSubGroup -c {cluster} -g {name}` with all its flags"
                    ),
                ));
            }
        }
    }
    findings
}

fn examine_grpc(peers: &[Configured<'_>]) -> Option<Finding> {
    let describe = |master: &Configured<'_>| {
        let has_port = master
            .settings
            .get("grpcServerPort")
            .is_some_and(|port| !port.is_empty());
        Some(if has_port { "on" } else { "off" }.into())
    };
    let values = disagreement(peers, describe)?;
    Some(Finding::new(
        format_args!("gRPC is {values}, so the 5.x SDKs miss the messages of some brokers"),
        "set grpcServerPort in every broker's file",
    ))
}

/// No broker shows a secret, so those are not compared.
fn examine_accounts(peers: &[Configured<'_>]) -> Vec<Finding> {
    let tables = Vec::from_iter(peers.iter().filter_map(|master| master.accounts.as_ref()));
    let mut keys = BTreeSet::from_iter(tables.iter().flat_map(|accounts| accounts.keys()));
    keys.retain(|&key| {
        tables
            .iter()
            .any(|table| table.get(key) != tables[0].get(key))
    });
    let finding = |key| {
        Finding::new(
            format_args!("the account {key} is not the same on all brokers"),
            "compare them with `mqadmin getAclConfig -c`",
        )
    };
    keys.into_iter().map(finding).collect()
}

/// Says which brokers have which value, if there are several. A broker without one does not count.
fn disagreement(
    peers: &[Configured<'_>],
    value_of: impl Fn(&Configured<'_>) -> Option<String>,
) -> Option<String> {
    let mut brokers_by_value: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for master in peers {
        if let Some(value) = value_of(master) {
            brokers_by_value
                .entry(value)
                .or_default()
                .push(&master.broker.name);
        }
    }
    let parts: Vec<String> = brokers_by_value
        .iter()
        .map(|(value, brokers)| format!("{value} on {}", brokers.join(" and ")))
        .collect();
    (parts.len() > 1).then(|| parts.join(", but "))
}
