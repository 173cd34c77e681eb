//! Subcommands that change and list accounts, and report who is refused.

use anyhow::{Result, ensure};
use retrorocket_message::UnixMillis;
use retrorocket_remoting::requests::{
    DeleteAccount, GetAccounts, GetAccountsVersion, PutAccount, PutWhiteList,
};
use serde_json::{Value, json};

use super::arguments::{
    AclReport, DeleteAclConfig, TargetOptions, UpdateAclConfig, UpdateGlobalWhiteAddr,
};
use crate::cluster::Cluster;
use crate::cluster::accounts::Refusals;
use crate::output::Output;
use crate::time::readable_time;

fn addresses<T>(replies: &[(String, T)]) -> Vec<&String> {
    replies.iter().map(|(address, _)| address).collect()
}

pub(super) async fn update(cluster: &Cluster, out: &Output, args: UpdateAclConfig) -> Result<()> {
    let mut secret = args.secret;
    if secret.as_deref() == Some("-") {
        secret = Some(std::io::read_to_string(std::io::stdin())?.trim().into());
    }
    let request = PutAccount {
        access_key: args.key,
        secret_key: secret,
        is_admin: args.is_admin,
        white_address: args.white_address,
        default_topic_permission: args.default_topic_permission,
        default_group_permission: args.default_group_permission,
        topic_permissions: args.topics,
        group_permissions: args.groups,
    };
    let replies = cluster
        .ask_masters(&args.target.into_target(), &request)
        .await?;
    for (address, caveat) in &replies {
        if let Some(caveat) = &caveat.0 {
            eprintln!("warning: {caveat}");
        }
        writeln!(
            out,
            "create or update plain access config to {address} success."
        )?;
    }
    out.json(&json!({"accessKey": request.access_key, "brokers": addresses(&replies)}))
}

pub(super) async fn delete(cluster: &Cluster, out: &Output, args: DeleteAclConfig) -> Result<()> {
    let request = DeleteAccount {
        access_key: args.key,
        uses_file: args.uses_file.then_some(true),
    };
    let replies = cluster
        .ask_masters(&args.target.into_target(), &request)
        .await?;
    for (address, ()) in &replies {
        if args.uses_file {
            writeln!(out, "The account on {address} is as its file says again.")?;
        } else {
            writeln!(
                out,
                "delete plain access config account from {address} success."
            )?;
        }
    }
    out.json(&json!({"accessKey": request.access_key, "brokers": addresses(&replies)}))
}

pub(super) async fn update_white_list(
    cluster: &Cluster,
    out: &Output,
    args: UpdateGlobalWhiteAddr,
) -> Result<()> {
    let request = PutWhiteList {
        addresses: args.addresses.unwrap_or_default(),
        uses_file: args.uses_file.then_some(true),
    };
    let replies = cluster
        .ask_masters(&args.target.into_target(), &request)
        .await?;
    for (address, ()) in &replies {
        writeln!(
            out,
            "update global white remote addresses to {address} success."
        )?;
    }
    out.json(&json!({"brokers": addresses(&replies)}))
}

pub(super) async fn versions(cluster: &Cluster, out: &Output, args: TargetOptions) -> Result<()> {
    let mut rows = Vec::new();
    let layout = |cluster: &str, name: &str, address: &str, counter: &str, time: &str| {
        format!("{cluster:<16}  {name:<22}  {address:<22}  {counter:<20}  {time}")
    };
    let head = layout(
        "#Cluster Name",
        "#Broker Name",
        "#Broker Addr",
        "#AclConfigVersionNum",
        "#AclLastUpdateTime",
    );
    writeln!(out, "{head}")?;
    for (address, reply) in cluster
        .ask_masters(&args.into_target(), &GetAccountsVersion {})
        .await?
    {
        let version: Value = serde_json::from_str(&reply.version)?;
        let counter = version["counter"].to_string();
        let changed = readable_time(version["timestamp"].as_i64().unwrap_or_default());
        let row = layout(
            &reply.cluster,
            &reply.broker_name,
            &address,
            &counter,
            &changed,
        );
        writeln!(out, "{row}")?;
        rows.push(json!({"brokerName": reply.broker_name, "address": address, "version": version}));
    }
    out.json(&rows)
}

pub(super) async fn list(cluster: &Cluster, out: &Output, args: TargetOptions) -> Result<()> {
    let mut lists = Vec::new();
    for (address, mut list) in cluster
        .ask_masters(&args.into_target(), &GetAccounts {})
        .await?
    {
        writeln!(out, "{address}")?;
        writeln!(
            out,
            "globalWhiteRemoteAddresses: {}",
            list.global_white_addrs.join(", ")
        )?;
        for account in &mut list.plain_access_configs {
            // Apache's brokers give it away.
            account.secret_key = None;
            let or_deny = |word: &Option<String>| word.clone().unwrap_or("DENY".into());
            writeln!(out)?;
            for (name, value) in [
                ("accessKey", account.access_key.clone()),
                ("admin", account.admin.to_string()),
                (
                    "whiteRemoteAddress",
                    account.white_remote_address.clone().unwrap_or_default(),
                ),
                ("defaultTopicPerm", or_deny(&account.default_topic_perm)),
                ("defaultGroupPerm", or_deny(&account.default_group_perm)),
                ("topicPerms", account.topic_perms.join(", ")),
                ("groupPerms", account.group_perms.join(", ")),
            ] {
                writeln!(out, "  {name:<18}: {value}")?;
            }
        }
        lists.push(json!({"address": address, "accounts": list}));
    }
    out.json(&lists)
}

pub(super) async fn report(cluster: &Cluster, out: &Output, args: AclReport) -> Result<()> {
    let since = UnixMillis::new(args.since.map_or(0, |time| time.bounded_millis() as i64));
    let mut reports = cluster.refusals().await?;
    let mut kinds = 0;
    let mut unseen = 0;
    for entry in &mut reports {
        let server = &entry.server;
        let report = match &mut entry.report {
            Refusals::Known(report) => report,
            Refusals::AccountsAreOff => {
                unseen += 1;
                writeln!(out, "{server}: accounts are off")?;
                continue;
            }
            Refusals::Unknown(cause) => {
                unseen += 1;
                writeln!(out, "{server}: no report, since {cause}")?;
                continue;
            }
        };
        report.refusals.retain(|refusal| refusal.last_time >= since);
        kinds += report.refusals.len();
        let verb = if report.is_report_only {
            "would refuse"
        } else {
            "has refused"
        };
        let whom = if report.refusals.is_empty() {
            " nobody"
        } else {
            ":"
        };
        writeln!(out, "{server} {verb}{whom}")?;
        for refusal in &report.refusals {
            let kind = &refusal.kind;
            writeln!(
                out,
                "  {:<20}  {:<15}  {:<18}  {:>8}  {}  {}",
                kind.account.as_deref().unwrap_or("-"),
                kind.address,
                kind.request,
                refusal.count,
                readable_time(refusal.last_time.get()),
                kind.cause
            )?;
        }
        if report.last_overflow.is_some_and(|time| time >= since) {
            unseen += 1;
            writeln!(out, "  and more, for which the list had no room")?;
        }
    }
    out.json(&reports)?;
    ensure!(kinds == 0, "some requests are refused, or would be");
    ensure!(unseen == 0, "the report is not complete");
    Ok(())
}
