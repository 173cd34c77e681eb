//! Giving a new broker the accounts, topics, groups and quotas of its cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{BUILT_IN_GROUPS, DEAD_LETTER_PREFIX, ORDER_NAMESPACE};
use retrorocket_remoting::bodies::{GroupConfig, Quota, TopicConfig};
use retrorocket_remoting::requests::{CommitOffset, ListSystemTopics, PutGroup, PutQuota};
use serde::Serialize;

use super::Cluster;
use super::remote::Remote;
use super::survey::{Broker, Server};

/// What the new broker was given. What it had already is not counted.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Addition {
    pub(crate) topics: usize,
    pub(crate) groups: usize,
    pub(crate) quotas: usize,
    /// What the new broker has in another form than the cluster, or cannot have.
    pub(crate) conflicts: Vec<String>,
    pub(crate) notes: Vec<String>,
}

/// By name, each form that some master has.
struct Variants<T>(BTreeMap<String, Vec<T>>);

impl<T: PartialEq> Variants<T> {
    fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn add(&mut self, entries: impl IntoIterator<Item = (String, T)>) {
        for (name, entry) in entries {
            self.0.entry(name).or_default().push(entry);
        }
    }

    /// Each name with its commonest form. `kind` names the entries in a note about a disagreement.
    fn commonest(&self, kind: &str, notes: &mut Vec<String>) -> Vec<(&String, &T)> {
        let mut chosen = Vec::new();
        for (name, forms) in &self.0 {
            let count = |form: &&T| forms.iter().filter(|other| other == form).count();
            let Some(form) = forms.iter().rev().max_by_key(count) else {
                continue;
            };
            if count(&form) < forms.len() {
                notes.push(format!(
                    "the other brokers differ in the {kind} {name}; the commonest form was taken"
                ));
            }
            chosen.push((name, form));
        }
        chosen
    }
}

/// What the other masters of the cluster have.
struct Template {
    topics: Variants<TopicConfig>,
    groups: Variants<GroupConfig>,
    quotas: Variants<Quota>,
    /// By topic, the groups that have offsets in it.
    readers: BTreeMap<String, BTreeSet<String>>,
}

impl Cluster {
    /// This can be repeated. `on_progress` is told how many topics are done, and how many there are.
    pub(crate) async fn add_broker(
        &self,
        name: &str,
        mut on_progress: impl FnMut(u64, u64),
    ) -> Result<Addition> {
        let (broker, master) = self.broker_with_master(name).await?;
        let template = self.template_for(broker).await?;
        let new = self.remote(&master.address);
        let mut addition = Addition::default();

        let copied = self.copy_accounts(broker, master).await;
        copied.context("nothing was added, since the accounts cannot be copied")?;

        // Groups go first, since consumers come as soon as a topic is routed here.
        let own_groups = new.groups().await?;
        for (name, group) in template.groups.commonest("group", &mut addition.notes) {
            match own_groups.get(name) {
                Some(own) if own == group => {}
                Some(_) => addition
                    .conflicts
                    .push(format!("it has the group {name} with other settings")),
                None => {
                    new.call(&PutGroup {
                        body: group.clone(),
                    })
                    .await?;
                    addition.groups += 1;
                }
            }
        }

        let own_topics = new.topics().await?;
        let own_offsets = new.offsets().await?;
        let own_quotas = self.quotas_on(master).await?;
        let quotas =
            BTreeMap::from_iter(template.quotas.commonest("quota of", &mut addition.notes));
        let topics = template.topics.commonest("topic", &mut addition.notes);
        for (done, &(name, topic)) in topics.iter().enumerate() {
            on_progress(done as u64, topics.len() as u64);
            let own = own_topics.get(name);
            // An earlier run may have stopped between the two steps below.
            let is_missing = own.is_none_or(|own| own != topic && *own == closed(topic));
            if is_missing {
                new.put_topic(&closed(topic)).await?;
            } else if own.is_some_and(|own| !is_same(own, topic)) {
                addition
                    .conflicts
                    .push(format!("it has the topic {name} with other settings"));
            }
            if let Some(groups) = template.readers.get(name) {
                let config = own.unwrap_or(topic);
                start_readers(&new, config, groups, own_offsets.get(name)).await?;
            }
            if let Some(&&quota) = quotas.get(name) {
                let own = own_quotas.get(name).map(|usage| usage.quota);
                self.copy_quota(master, name, quota, own, &mut addition)
                    .await?;
            }
            if is_missing {
                new.put_topic(topic).await?;
                addition.topics += 1;
            }
        }

        for (topic, list) in self.kv_namespace(ORDER_NAMESPACE).await? {
            if template.topics.0.contains_key(&topic) && !names_broker(&list, name) {
                addition.notes.push(format!(
                    "the order topic {topic} keeps its queues {list}; `mqadmin updateOrderConf` \
                     extends that list, which moves keys"
                ));
            }
        }
        Ok(addition)
    }

    async fn copy_quota(
        &self,
        master: &Server,
        topic: &str,
        quota: Quota,
        own: Option<Quota>,
        addition: &mut Addition,
    ) -> Result<()> {
        if !master.is_retrorocket() {
            addition
                .conflicts
                .push(format!("a Java broker cannot have the quota of {topic}"));
        } else if own.is_none() {
            let request = PutQuota {
                topic: topic.into(),
                body: quota,
            };
            self.remote(&master.address).call(&request).await?;
            addition.quotas += 1;
        } else if own != Some(quota) {
            addition
                .conflicts
                .push(format!("it has another quota for {topic}"));
        }
        Ok(())
    }

    /// By topic, the groups that have offsets on the other masters of a broker's cluster.
    pub(super) async fn readers_beside(
        &self,
        broker: &Broker,
    ) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut readers: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for other in self.brokers_in(&broker.cluster).await? {
            if other.name != broker.name
                && let Some(master) = other.master()
            {
                for (topic, groups) in self.remote(&master.address).readers().await? {
                    readers.entry(topic).or_default().extend(groups);
                }
            }
        }
        Ok(readers)
    }

    async fn template_for(&self, new: &Broker) -> Result<Template> {
        let mut others = self.brokers_in(&new.cluster).await?;
        others.retain(|broker| broker.name != new.name);
        ensure!(
            !others.is_empty(),
            "{} is the only broker of {}; check its brokerClusterName",
            new.name,
            new.cluster
        );
        let broker_names: BTreeSet<&String> = self
            .brokers()
            .await?
            .iter()
            .map(|broker| &broker.name)
            .collect();
        let mut template = Template {
            topics: Variants::new(),
            groups: Variants::new(),
            quotas: Variants::new(),
            readers: self.readers_beside(new).await?,
        };
        for (broker, address) in self.masters_of(others)? {
            let other = self.remote(address);
            let built_in = other.call(&ListSystemTopics {}).await?.topic_list;
            let mut topics = other.topics().await?;
            // A broker makes these for itself.
            topics.retain(|name, _| {
                !built_in.contains(name)
                    && !broker_names.contains(name)
                    && !name.starts_with(DEAD_LETTER_PREFIX)
            });
            template.topics.add(topics);

            let mut groups = other.groups().await?;
            groups.retain(|name, _| !BUILT_IN_GROUPS.contains(&name.as_str()));
            template.groups.add(groups);

            if let Some(master) = broker.master() {
                let quotas = self.quotas_on(master).await?.into_iter();
                template
                    .quotas
                    .add(quotas.map(|(topic, usage)| (topic, usage.quota)));
            }
        }
        Ok(template)
    }
}

/// The topic as no client can use it yet.
fn closed(topic: &TopicConfig) -> TopicConfig {
    TopicConfig {
        perm: Permission::empty(),
        ..topic.clone()
    }
}

/// A broker sets the mark of an order topic by itself, from the name servers' list.
fn is_same(own: &TopicConfig, wanted: &TopicConfig) -> bool {
    let own = TopicConfig {
        order: wanted.order,
        ..own.clone()
    };
    own == *wanted
}

/// Without an offset, a consumer that hears of a new queue after the producers may start at its end.
async fn start_readers(
    new: &Remote<'_>,
    topic: &TopicConfig,
    groups: &BTreeSet<String>,
    committed: Option<&BTreeMap<String, BTreeMap<i32, i64>>>,
) -> Result<()> {
    for (queue_id, held) in new.queues_of(topic).await? {
        for group in groups {
            let offsets = committed.and_then(|by_group| by_group.get(group));
            if offsets.is_some_and(|by_queue| by_queue.contains_key(&queue_id)) {
                continue;
            }
            let request = CommitOffset {
                group: group.clone(),
                topic: topic.topic_name.clone(),
                queue_id,
                offset: held.start,
                is_operators: Some(true),
            };
            new.call(&request).await?;
        }
    }
    Ok(())
}

/// Whether an order list has queues on this broker.
pub(super) fn names_broker(list: &str, broker_name: &str) -> bool {
    list.split(';')
        .any(|entry| entry.split(':').next() == Some(broker_name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_form_wins_and_the_disagreement_is_noted() {
        let mut variants = Variants::new();
        for queues in [4, 8, 8] {
            variants.add([("T".to_owned(), queues), ("Same".to_owned(), 1)]);
        }
        let mut notes = Vec::new();
        let chosen = variants.commonest("topic", &mut notes);
        assert_eq!(chosen[1], (&"T".to_owned(), &8));
        assert_eq!(notes.len(), 1);
    }
}
