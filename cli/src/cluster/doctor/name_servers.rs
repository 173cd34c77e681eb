//! Whether the name servers answer and agree, and whether the controllers can elect a master.

use std::collections::BTreeSet;

use retrorocket_controller::{Command, ControllerState};

use super::{Configured, Finding};
use crate::cluster::Cluster;
use crate::cluster::survey::{NameServerAnswer, Survey};

pub(super) fn examine(survey: &Survey) -> Vec<Finding> {
    let mut findings = Vec::new();
    for answer in &survey.name_servers {
        match &answer.registrations {
            Ok(_) => findings.extend(examine_registrations(survey, answer)),
            Err(error) => findings.push(Finding::new(
                format_args!(
                    "the name server {} does not answer ({error})",
                    answer.address
                ),
                "start it, or restart it if it is frozen",
            )),
        }
    }
    if survey.brokers.is_empty() {
        findings.push(Finding::new(
            "no broker is registered",
            "give each the name server with -n or namesrvAddr",
        ));
    }
    findings
}

/// Clients use one name server at a time, so each must list every server that runs.
fn examine_registrations(survey: &Survey, answer: &NameServerAnswer) -> Option<Finding> {
    let listed = answer.registered().into_iter();
    let listed: BTreeSet<_> = listed
        .map(|server| (server.address, server.broker_id))
        .collect();
    let mut lacking = Vec::new();
    for broker in &survey.brokers {
        for server in broker.servers.iter().filter(|server| server.is_reachable()) {
            if !listed.contains(&(server.address.clone(), server.id)) {
                lacking.push(format!(
                    "{} id {} at {}",
                    broker.name, server.id, server.address
                ));
            }
        }
    }
    (!lacking.is_empty()).then(|| {
        Finding::new(
            format_args!(
                "the name server {} lacks {}, so its clients get other routes than the rest",
                answer.address,
                lacking.join(", ")
            ),
            "after a restart a Java broker takes 30 s to register. If it lasts, add this name server \
             to the broker's namesrvAddr",
        )
    })
}

pub(super) async fn examine_controllers(cluster: &Cluster) -> Vec<Finding> {
    let describe_silent = |ControllerState { name, address, .. }| {
        Finding::new(
            format_args!("the controller {name} at {address} does not answer"),
            format_args!("start it, or run `mqadmin removeController -i {name}`"),
        )
    };
    match cluster.command_controllers(&Command::ListControllers).await {
        Ok(controllers) => controllers
            .into_iter()
            .filter(|controller| !controller.answers)
            .map(describe_silent)
            .collect(),
        Err(cause) => vec![Finding::new(
            format_args!("no master can be elected, since {cause}"),
            "start a majority of the name servers. If most have lost their controllerStorePath, \
             empty it on all of them and restart them while all replicas run",
        )],
    }
}

/// What this examination could not have seen.
pub(super) fn notes(survey: &Survey, masters: &[Configured<'_>]) -> Vec<String> {
    let mut notes = Vec::new();
    if !survey.knows_of_departures() {
        notes.push(
            "these name servers forget a server that stops, so one that has been down all along is \
             not reported here"
                .into(),
        );
    }
    // A broker may know a name server under another host name, so only their number is compared.
    let mut lists = masters
        .iter()
        .filter_map(|master| master.settings.get("namesrvAddr"));
    let is_longer = |list: &&String| list.split_terminator(';').count() > survey.name_servers.len();
    if let Some(list) = lists.find(is_longer) {
        notes.push(format!(
            "brokers use the name servers {list}, of which only those given with -n were examined"
        ));
    }
    notes
}
