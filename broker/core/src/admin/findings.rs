//! What a broker sees wrong with itself and its clients, a sentence each.

use std::collections::BTreeSet;
use std::sync::Arc;

use retrorocket_message::names;
use retrorocket_store::Store;

use super::unread::{Unread, UnreadMessages};
use crate::consume::Reader;
use crate::delivery::Timers;
use crate::role::{Pause, Role};
use crate::settings::BrokerSettings;
use crate::state::{
    Accounts, CUTS_LAST, Cuts, FilterClasses, FilterServers, HiddenMessages, Members, Topics,
};
use crate::stats::{Event, Stats, Window};

const MAX_ABOUT_CLIENTS: usize = 200;
const MAX_MISSING_TOPICS: usize = 10;
const MAX_READERS_AT_RISK: usize = 10;

pub struct Findings {
    pub(crate) store: Arc<Store>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) cuts: Arc<Cuts>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) members: Arc<Members>,
    pub(crate) filter_classes: Arc<FilterClasses>,
    pub(crate) filter_servers: Arc<FilterServers>,
    pub(crate) unread: Arc<UnreadMessages>,
    pub(crate) timers: Arc<Timers>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) stats: Arc<Stats>,
}

impl Findings {
    pub fn list(&self, role: &Role, settings: &BrokerSettings) -> Vec<String> {
        let mut findings = Vec::new();
        findings.extend(self.store.log().refusal());
        findings.extend(self.about_damage(role));
        findings.extend(self.accounts.findings());
        if let Some(term) = role.term() {
            findings.extend(term.finding().map(String::from));
            findings.extend(term.pauses.in_force().map(Pause::finding));
            findings.extend(self.about_loss(role));
            findings.extend(self.about_missing_topics());
            findings.extend(self.about_retention());
            findings.extend(self.timers.finding());
        }
        let mut about_clients = self.about_filter_classes(settings);
        if role.is_leader() {
            about_clients.extend(self.about_full_queues());
        }
        about_clients.extend(self.about_sql(settings));
        about_clients.extend(self.members.findings());
        findings.extend(about_clients.into_iter().take(MAX_ABOUT_CLIENTS));
        findings
    }

    /// A follower also counts a repair as damage, which needs no remedy from an operator.
    fn about_damage(&self, role: &Role) -> Option<String> {
        let offset = self.store.damage().first()?;
        let seen_by_pull = self.reader.damage.lock().clone();
        if seen_by_pull.is_some() || !role.is_leader() || offset < self.store.log().start() {
            return seen_by_pull;
        }
        Some(format!(
            "the log is damaged at offset {offset}, so no replica can copy past that. Stop this \
             broker and run `retrorocket store repair`"
        ))
    }

    fn about_retention(&self) -> Option<String> {
        let at_risk = match self.unread.at_risk() {
            Ok(at_risk) if at_risk.is_empty() => return None,
            Ok(at_risk) => at_risk,
            Err(error) => return Some(format!("cannot tell what retention deletes next: {error}")),
        };
        let describe = |Unread {
                            topic,
                            group,
                            messages,
                        }: &Unread| match group {
            Some(group) => format!("{messages} of {group} in {topic}"),
            None => format!("{messages} delayed ones"),
        };
        let mut readers: Vec<String> = at_risk
            .iter()
            .take(MAX_READERS_AT_RISK)
            .map(describe)
            .collect();
        if at_risk.len() > readers.len() {
            readers.push(format!(
                "those of {} other readers",
                at_risk.len() - readers.len()
            ));
        }
        let limit = self.busiest_topic().map(|topic| {
            format!(", or limit {topic}, which writes the most, with `mqadmin updateTopicQuota`")
        });
        Some(format!(
            "if its disk fills by another tenth, it deletes unread messages: {}; free some space or \
             let them be read{}",
            readers.join(", "),
            limit.unwrap_or_default()
        ))
    }

    fn busiest_topic(&self) -> Option<String> {
        let written = |name: &str| {
            let rate = self.stats.rate(Event::Put, name, "", Window::HOUR)?;
            Some((rate.counts.bytes, name.to_owned()))
        };
        let topics = self.topics.all();
        let (_, name) = topics
            .iter()
            .filter_map(|topic| written(&topic.topic_name))
            .max()?;
        Some(name)
    }

    fn about_loss(&self, role: &Role) -> Option<String> {
        let age = self.cuts.age()?;
        if role.failover_epoch().is_none() {
            return Some(format!(
                "{} s ago it was promoted or restored, so it may lack the latest messages. For {} s \
                 more, consumers that connect may repeat messages",
                age.as_secs(),
                CUTS_LAST.saturating_sub(age).as_secs()
            ));
        }
        Some(format!(
            "{} s ago a master was elected or restored that may lack messages, since no replica was known to have \
             all of them. A replica that had more has logged \"cut the end of the log\" or \"emptied \
             the log\", and keeps them in retrorocket/dropped/. If none did, and no disk or power \
             was lost, nothing is missing. For {} s more, consumers that connect may repeat messages",
            age.as_secs(),
            CUTS_LAST.saturating_sub(age).as_secs()
        ))
    }

    /// A plain slave gets a new topic a moment after its first messages, which a promotion may
    /// come between.
    fn about_missing_topics(&self) -> Option<String> {
        self.cuts.age()?;
        let mut missing = BTreeSet::new();
        for queue in self.store.queues().all() {
            let topic = &*queue.topic;
            if !names::holds_waiting_messages(topic)
                && !queue.range().is_empty()
                && self.topics.get(topic).is_none()
            {
                missing.insert(topic.to_owned());
            }
        }
        let missing = Vec::from_iter(missing.into_iter().take(MAX_MISSING_TOPICS)).join(", ");
        (!missing.is_empty()).then(|| {
            format!(
                "it holds messages of topics that it does not have: {missing}; `mqadmin \
                 updateTopic` makes them readable"
            )
        })
    }

    fn about_full_queues(&self) -> impl Iterator<Item = String> {
        self.hidden.full_queues().into_iter().map(|(queue, count)| {
            format!(
                "{} gets no new messages from queue {} of {}, since it has not acknowledged {count} of them",
                queue.group, queue.queue_id, queue.topic
            )
        })
    }

    fn about_sql(&self, settings: &BrokerSettings) -> Vec<String> {
        let mut findings = Vec::new();
        if settings.has_sql_filters {
            return findings;
        }
        self.members.visit_groups(|group, online| {
            for subscription in online.subscriptions().filter(|asked| asked.is_sql()) {
                findings.push(format!(
                    "{group} filters {} by SQL92, and gets nothing; set enablePropertyFilter=true",
                    subscription.topic
                ));
            }
        });
        findings
    }

    /// Only the classes of groups that are online hold up anything.
    fn about_filter_classes(&self, settings: &BrokerSettings) -> Vec<String> {
        let is_served = !self.filter_servers.addresses(settings).is_empty();
        let mut findings = Vec::new();
        self.members.visit_groups(|group, online| {
            for subscription in online
                .subscriptions()
                .filter(|subscription| subscription.class_filter_mode)
            {
                let topic = &subscription.topic;
                if !is_served {
                    findings.push(format!(
                        "{group} wants a filter class for {topic}, and gets nothing; set \
                         filterServerNums above 0"
                    ));
                } else if let Some(class) = self.filter_classes.get(topic, group) {
                    findings.extend(class.finding());
                }
            }
        });
        findings
    }
}
