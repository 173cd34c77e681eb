//! Consumer groups: members, assignment and backlog.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use retrorocket_client::MessageQueue;
use retrorocket_client::admin::{Broker, BrokerAdmin, Members, QueueProgress};

use super::layout::{PAGE_ROWS, age, count, link, paged, table, url};
use super::{Console, Fields};
use crate::admin::consumers::backlog;

const GROUPS_AT_ONCE: usize = 8;

pub(super) struct Summary {
    pub(super) name: String,
    pub(super) backlog: i64,
    rate: i64,
    members: Option<Members>,
    queues: Vec<QueueProgress>,
}

impl Console {
    pub(super) async fn summarise(&self, brokers: &[Broker], groups: Vec<String>) -> Vec<Summary> {
        let summary = async |name: String| {
            let ask = async |broker: BrokerAdmin| {
                Ok((
                    broker.progress(&name, None).await?,
                    broker.members(&name).await?,
                ))
            };
            let (progress, members): (Vec<_>, Vec<_>) =
                self.ask_each(brokers, ask).await.0.into_iter().unzip();
            let rate = progress
                .iter()
                .map(|it| it.rate)
                .fold(0, i64::saturating_add);
            let queues: Vec<_> = progress.into_iter().flat_map(|it| it.queues).collect();
            Summary {
                backlog: backlog(&queues),
                rate,
                members: members.into_iter().flatten().next(),
                queues,
                name,
            }
        };
        stream::iter(groups)
            .map(summary)
            .buffered(GROUPS_AT_ONCE)
            .collect()
            .await
    }

    /// The brokers that answer, so that a dead one costs a page one wait and not one for each group.
    pub(super) async fn answering(&self) -> Result<(Vec<Broker>, Markup)> {
        let brokers = self.tool.admin.brokers().await?;
        let asked = join_all(brokers.iter().map(|broker| {
            self.ask_each(std::slice::from_ref(broker), async |it| {
                it.delay_offsets().await
            })
        }))
        .await;
        let failures = html! { @for (_, failure) in &asked { (failure) } };
        Ok((
            brokers
                .into_iter()
                .zip(asked)
                .filter(|(_, asked)| !asked.0.is_empty())
                .map(|it| it.0)
                .collect(),
            failures,
        ))
    }

    /// For each queue with a backlog, when its oldest unconsumed message was stored.
    async fn oldest(&self, brokers: &[Broker], summary: &Summary) -> BTreeMap<MessageQueue, i64> {
        let behind = BTreeSet::from_iter(
            summary
                .queues
                .iter()
                .filter(|it| it.committed < it.max_offset)
                .map(|it| &it.queue),
        );
        let mut oldest = BTreeMap::new();
        for topic in BTreeSet::from_iter(behind.iter().map(|queue| &queue.topic)) {
            let spans = self
                .ask_each(brokers, async |broker| {
                    broker.time_spans(topic, &summary.name).await
                })
                .await
                .0
                .concat();
            oldest.extend(
                spans
                    .into_iter()
                    .filter(|it| behind.contains(&it.queue))
                    .filter_map(|it| Some((it.queue, it.next_millis?))),
            );
        }
        oldest
    }

    pub(super) async fn groups(&self, fields: &Fields) -> Result<Markup> {
        let (names, controls) = paged("/groups", fields, self.tool.groups().await?, String::clone);
        let (brokers, failures) = self.answering().await?;
        let summaries = self.summarise(&brokers, names).await;
        let rows = stream::iter(&summaries).map(async |it| {
            html! {
                td { (link("group", &it.name)) }
                td { @match &it.members {
                    Some(members) => span.badge.good { (members.connections.len()) " online" },
                    None => span.badge { "offline" },
                } }
                td.number { (count(it.rate)) }
                td.number { (count(it.backlog)) }
                td { (age(self.oldest(&brokers, it).await.into_values().min())) }
            }
        });
        let rows: Vec<Markup> = rows.buffered(GROUPS_AT_ONCE).collect().await;
        Ok(html! {
            h1 { "Groups" } (failures) (controls)
            (table(&["Group", "Members", "#Out/s", "#Backlog", "Oldest unconsumed"], rows, "No group matches."))
        })
    }

    /// Only the members know who reads which queue.
    async fn owners(
        &self,
        brokers: &[Broker],
        group: &str,
        members: &Members,
    ) -> BTreeMap<MessageQueue, Vec<String>> {
        let mut owners = BTreeMap::<_, Vec<_>>::new();
        let ask = members
            .connections
            .iter()
            .take(PAGE_ROWS)
            .map(async |member| {
                for address in brokers.iter().filter_map(Broker::any) {
                    let broker = self.tool.admin.at(address);
                    let report = tokio::time::timeout(
                        super::TIMEOUT,
                        broker.consumer_report(group, &member.client_id, false),
                    );
                    if let Ok(report) = report.await.ok()? {
                        return Some((&member.client_id, report.queues));
                    }
                }
                None
            });
        for (member, queues) in join_all(ask).await.into_iter().flatten() {
            queues
                .into_iter()
                .for_each(|it| owners.entry(it.queue).or_default().push(member.clone()));
        }
        owners
    }

    pub(super) async fn group(&self, fields: &Fields) -> Result<Markup> {
        let (name, (brokers, failures)) = (fields.require("name")?, self.answering().await?);
        let mut summary = self.summarise(&brokers, vec![name.into()]).await.remove(0);
        summary
            .queues
            .sort_by_key(|it| (it.queue.topic.starts_with('%'), it.queue.clone()));
        let oldest = self.oldest(&brokers, &summary).await;
        let owners = match &summary.members {
            Some(members) => self.owners(&brokers, name, members).await,
            None => BTreeMap::new(),
        };
        let topics = BTreeSet::from_iter(
            summary
                .queues
                .iter()
                .map(|it| &it.queue.topic)
                .filter(|it| !it.starts_with('%')),
        );
        let (queues, controls) = paged("/group", fields, summary.queues.clone(), |it| {
            format!("{} {}", it.queue.topic, it.queue.broker_name)
        });
        let queues = queues.iter().map(|it| html! {
            td { (link("topic", &it.queue.topic)) }
            td { (it.queue.broker_name) }
            @for number in [it.queue.queue_id.into(), it.committed, backlog(std::slice::from_ref(it))] { td.number { (count(number)) } }
            td { (age(oldest.get(&it.queue).copied())) }
            td { code { (owners.get(&it.queue).map(|ids| ids.join(", ")).unwrap_or_default()) } }
        });
        let members = summary.members.iter().flat_map(|it| &it.connections).map(|it| {
            html! {
                td { code { (it.client_id) } } td { code { (it.address) } } td { (it.language) } td { (it.version) }
            }
        });
        Ok(html! {
            h1 { small { "Group" } (name) }
            (failures)
            .tiles {
                .card { span { "Backlog" } strong { (count(summary.backlog)) } }
                .card { span { "Oldest unconsumed" } strong { @if oldest.is_empty() { "none" } (age(oldest.values().min().copied())) } }
                .card { span { "Messages out a second" } strong { (count(summary.rate)) } }
            }
            p.links {
                a.button href=(url("/dead-letters", &[("name", name)])) { "Dead letters" }
                @for it in summary.members.iter().flat_map(|it| &it.subscriptions) { span { (link("topic", &it.topic)) " " code { (it.expression) } } }
            }
            (self.form("reset", "Reset offsets", &html! {
                input type="hidden" name="group" value=(name);
                label { "Topic" select name="topic" { @for topic in &topics { option { (topic) } } } }
                label { "To this time; empty for now" input type="datetime-local" name="time" step="1"; }
            }))
            h2 { "Members" }
            (table(&["Client id", "Address", "Language", "Version"], members, "The group is offline."))
            h2 { "Queues" }
            (controls)
            (table(&["Topic", "Broker", "#Queue", "#Offset", "#Backlog", "Oldest unconsumed", "Read by"], queues, "No queue matches."))
        })
    }
}
