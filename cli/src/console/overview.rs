//! The first page. The cluster is surveyed only while someone looks.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use maud::{Markup, html};
use retrorocket_client::admin::Broker;

use super::layout::{count, link, table};
use super::{Console, charts};
use crate::admin::doctor::figure;

const SAMPLE_LIFE: Duration = Duration::from_secs(1);
const FINDINGS_LIFE: Duration = Duration::from_secs(15);
const HISTORY: Duration = Duration::from_secs(600);
const GONE_SHOWN_FOR: Duration = Duration::from_secs(3600);
const LISTED_BACKLOGS: usize = 5;

type Status = Result<BTreeMap<String, String>, retrorocket_client::Error>;

#[derive(Default)]
pub(super) struct Survey {
    /// Each broker with its servers' figures, in the order of their ids.
    brokers: Vec<(Broker, Vec<Status>)>,
    /// By address: the broker name of each server that was registered, and when it last was.
    seen: BTreeMap<String, (String, Instant)>,
    backlogs: Vec<(String, i64)>,
    findings: Option<(Instant, Vec<String>)>,
    /// Messages in and out a second, and the backlog.
    history: VecDeque<(Instant, [f64; 3])>,
}

impl Console {
    async fn renew(&self, survey: &mut Survey) -> Result<()> {
        let admin = &self.tool.admin;
        let brokers = admin.brokers().await?.into_iter().map(async |broker| {
            let statuses = join_all(
                broker
                    .addresses
                    .values()
                    .map(async |address| admin.at(address).status().await),
            )
            .await;
            (broker, statuses)
        });
        survey.brokers = join_all(brokers).await;
        for (broker, _) in &survey.brokers {
            survey.seen.extend(
                broker
                    .addresses
                    .values()
                    .map(|address| (address.clone(), (broker.name.clone(), Instant::now()))),
            );
        }
        survey
            .seen
            .retain(|_, (_, when)| when.elapsed() < GONE_SHOWN_FOR);
        let answering = survey
            .brokers
            .iter()
            .filter(|(_, statuses)| statuses.first().is_some_and(Result::is_ok));
        let answering: Vec<Broker> = answering.map(|(broker, _)| broker.clone()).collect();
        let summaries = self.summarise(&answering, self.tool.groups().await?).await;
        survey.backlogs = summaries
            .into_iter()
            .map(|summary| (summary.name, summary.backlog))
            .collect();
        survey
            .backlogs
            .sort_by_key(|(_, backlog)| std::cmp::Reverse(*backlog));
        if survey
            .findings
            .as_ref()
            .is_none_or(|(when, _)| when.elapsed() > FINDINGS_LIFE)
        {
            survey.findings = Some((Instant::now(), self.tool.findings().await?));
        }
        let total = |key: &str| {
            survey
                .brokers
                .iter()
                .flat_map(|it| &it.1)
                .flatten()
                .map(|status| figure(status, key))
                .sum()
        };
        let backlog = survey
            .backlogs
            .iter()
            .map(|(_, backlog)| *backlog as f64)
            .sum();
        survey.history.push_back((
            Instant::now(),
            [total("putTps"), total("getTransferedTps"), backlog],
        ));
        survey.history.retain(|(when, _)| when.elapsed() < HISTORY);
        Ok(())
    }

    pub(super) async fn overview(&self) -> Result<Markup> {
        let survey = &mut *self.survey.lock().await;
        let is_old = survey
            .history
            .back()
            .is_none_or(|(when, _)| when.elapsed() > SAMPLE_LIFE);
        let failure = if is_old {
            self.renew(survey).await.err()
        } else {
            None
        };
        let (now, [rate_in, rate_out, backlog]) = survey
            .history
            .back()
            .copied()
            .unwrap_or((Instant::now(), [0.0; 3]));
        let series = |index: usize| {
            survey
                .history
                .iter()
                .map(|(when, it)| ((now - *when).as_secs_f64(), it[index]))
                .collect()
        };
        let findings = survey.findings.as_ref().map_or(&[][..], |found| &found.1);
        let statuses = || survey.brokers.iter().flat_map(|it| &it.1);
        let backlogs = survey
            .backlogs
            .iter()
            .filter(|it| it.1 > 0)
            .take(LISTED_BACKLOGS);
        let is_registered = |address: &String| {
            survey
                .brokers
                .iter()
                .any(|it| it.0.addresses.values().any(|known| known == address))
        };
        let gone: Vec<_> = survey
            .seen
            .iter()
            .filter(|(address, _)| !is_registered(address))
            .collect();
        let gone_rows = gone.iter().map(|(address, (name, _))| {
            html! {
                td {} td { (name) } td {} td { code { (address) } }
                td colspan="5" { span.badge.bad { "unreachable" } " It is no longer registered." }
            }
        });
        let rows = survey
            .brokers
            .iter()
            .flat_map(|(broker, statuses)| server_rows(broker, statuses))
            .chain(gone_rows);
        Ok(html! {
            #live {
                @if let Some(error) = &failure { (super::layout::problem(error)) }
                .tiles {
                    .card { span { "Servers answering" } strong { (statuses().flatten().count()) " of " (statuses().count() + gone.len()) } }
                    .card { span { "Messages in a second" } strong { (count(rate_in as i64)) } }
                    .card { span { "Messages out a second" } strong { (count(rate_out as i64)) } }
                    .card { span { "Backlog" } strong { (count(backlog as i64)) } }
                }
                .columns {
                    .card.chart { h3 { "Rate" i.first { "in" } i.second { "out" } } (charts::lines(&[series(0), series(1)])?) }
                    .card.chart { h3 { "Backlog" } (charts::lines(&[series(2)])?) }
                }
                h2 { "Brokers" }
                (table(
                    &["Cluster", "Broker", "Role", "Address", "Version", "#In/s", "#Out/s", "Replication", "Disk"],
                    rows,
                    "No broker is registered.",
                ))
                .columns {
                    section {
                        h2 { "Doctor" }
                        @for finding in findings { p.problem { (finding) } }
                        @for (address, (name, _)) in &gone { p.problem { (name) " at " (address) " has left the routes." } }
                        @if findings.is_empty() && gone.is_empty() && failure.is_none() { p.fine { "No problems found." } }
                    }
                    section {
                        h2 { "Largest backlogs" }
                        (table(
                            &["Group", "#Messages"],
                            backlogs.map(|(group, backlog)| html! { td { (link("group", group)) } td.number { (count(*backlog)) } }),
                            "Every group is up to date.",
                        ))
                    }
                }
            }
        })
    }
}

fn server_rows(broker: &Broker, statuses: &[Status]) -> Vec<Markup> {
    let master = statuses
        .first()
        .filter(|_| broker.master().is_some())
        .and_then(|status| status.as_ref().ok());
    let row = |((id, address), status): ((&i64, &String), &Status)| {
        html! {
            td { (broker.cluster.as_deref().unwrap_or_default()) }
            td { (broker.name) }
            td { span.badge.master[*id == 0] { @if *id == 0 { "master" } @else { "slave " (id) } } }
            td { code { (address) } }
            @match status {
                Err(error) => td colspan="5" { span.badge.bad { "unreachable" } " " (error) },
                Ok(status) => {
                    @let lag = master.map(|master| figure(master, "commitLogMaxOffset") - figure(status, "commitLogMaxOffset"));
                    @let disk = figure(status, "commitLogDiskRatio").max(0.0);
                    td {
                        @if let Some(version) = status.get("retrorocketVersion") { "Retrorocket " (version) }
                        @else { "Java " (status.get("brokerVersionDesc").map_or("", String::as_str)) }
                    }
                    td.number { (count(figure(status, "putTps") as i64)) }
                    td.number { (count(figure(status, "getTransferedTps") as i64)) }
                    td {
                        @match lag {
                            _ if *id == 0 && status.contains_key("failoverEpoch") => {
                                (status.get("failoverInSync").map_or(0, |list| list.split(';').count())) " in sync, epoch " (status["failoverEpoch"])
                            },
                            _ if *id == 0 => @match broker.addresses.len() - 1 { 1 => "1 slave", slaves => { (slaves) " slaves" } },
                            None => "no master",
                            Some(lag) if lag > 0.0 => { (indicatif::DecimalBytes(lag as u64)) " behind" },
                            Some(_) => "in step",
                        }
                    }
                    td { meter value=(disk) high="0.8" optimum="0" {} " " (format!("{:.0}%", disk * 100.0)) }
                },
            }
        }
    };
    broker.addresses.iter().zip(statuses).map(row).collect()
}
