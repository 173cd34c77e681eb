//! One group's members, and what they subscribe to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use retrorocket_filter::sql::TREE_BYTES_PER_TEXT_BYTE;
use retrorocket_message::consumer::{Connection, ConsumerData, MessageModel, Subscription};
use retrorocket_message::tags::TagFilter;
use retrorocket_service::resources::shrink_if_sparse;
use serde::{Deserialize, Serialize};

use super::GroupChange;
use crate::link::{ClientLink, ConnectionId};
use crate::state::{Expression, ExpressionError, ExpressionType};

/// About what a membership or a subscription takes beside its names.
const ENTRY_BYTES: usize = 600;
/// A member's pulls may still carry this many of its former subscription versions.
const FORMER_VERSIONS: usize = 16;

#[derive(Clone)]
pub struct Member {
    pub link: Arc<dyn ClientLink>,
    pub client: Arc<Connection>,
}

/// What a client's process is known by, to every replica alike. Containers behind one address may
/// share even this.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProcessName {
    client_id: String,
    ip: Option<IpAddr>,
}

/// One subscription as a member asked for it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Asked {
    topic: String,
    expression: String,
    is_sql: bool,
}

impl Asked {
    fn of(subscription: &Subscription) -> Self {
        Self {
            topic: subscription.topic.clone(),
            expression: subscription.sub_string.clone(),
            is_sql: subscription.is_sql(),
        }
    }
}

pub(crate) struct Membership {
    pub(crate) member: Member,
    pub(crate) process: Arc<ProcessName>,
    /// This is sorted.
    asked: Vec<Asked>,
    /// The versions of its subscriptions, and the latest former ones. A version is the time by the
    /// client's clock at which it subscribed, so it tells processes with one name apart.
    pub(crate) versions: BTreeSet<i64>,
    pub(crate) joined: Instant,
    pub(super) renewed: Instant,
}

impl Membership {
    pub(super) fn new(member: Member, subscriptions: &[Subscription], now: Instant) -> Self {
        let mut asked: Vec<Asked> = subscriptions.iter().map(Asked::of).collect();
        asked.sort();
        let address: Option<SocketAddr> = member.client.client_addr.parse().ok();
        let process = ProcessName {
            client_id: member.client.client_id.clone(),
            ip: address.map(|address| address.ip()),
        };
        Self {
            member,
            process: process.into(),
            asked,
            versions: subscriptions
                .iter()
                .map(|given| given.sub_version)
                .collect(),
            joined: now,
            renewed: now,
        }
    }

    /// A subscription is kept as text several times over, and as hashes or as a tree.
    pub(super) fn bytes(&self, group: &str) -> usize {
        let bytes_of = |asked: &Asked| {
            let factor = if asked.is_sql {
                TREE_BYTES_PER_TEXT_BYTE
            } else {
                16
            };
            ENTRY_BYTES + 4 * asked.topic.len() + factor * asked.expression.len()
        };
        ENTRY_BYTES + 2 * group.len() + self.asked.iter().map(bytes_of).sum::<usize>()
    }

    fn describe(&self) -> String {
        let pairs: Vec<_> = self
            .asked
            .iter()
            .map(|asked| (&asked.topic, &asked.expression))
            .collect();
        format!("{} has {pairs:?}", self.member.client.client_id)
    }
}

/// A group's subscription to one topic.
pub(crate) struct Subscribed {
    pub(crate) subscription: Subscription,
    pub(crate) expression: Result<Expression, ExpressionError>,
}

impl Subscribed {
    /// The hashes are derived here, since the Go client's are wrong for tags that are not ASCII.
    fn new(given: Subscription) -> Self {
        let text = &given.sub_string;
        let expression = match ExpressionType::named(given.expression_type.as_deref()) {
            _ if given.class_filter_mode => Ok(Expression::everything()),
            Ok(ExpressionType::Tags) => Ok(Expression::Tags(
                TagFilter::parse(text).unwrap_or_default().into(),
            )),
            kind => kind.and_then(|kind| Expression::parse(kind, text)),
        };
        let subscription = if given.is_sql() {
            Subscription::by_sql(&given.topic, text, given.sub_version)
        } else {
            Subscription {
                class_filter_mode: given.class_filter_mode,
                expression_type: given.expression_type,
                ..Subscription::new(&given.topic, text, given.sub_version)
            }
        };
        Self {
            subscription,
            expression,
        }
    }
}

/// A group that has members online. A producer group has only those.
#[derive(Default)]
pub struct ConsumerGroup {
    pub(super) memberships: BTreeMap<ConnectionId, Membership>,
    connections_of: HashMap<Arc<ProcessName>, BTreeSet<ConnectionId>>,
    /// What the last heartbeat said, without its subscriptions.
    pub(super) data: ConsumerData,
    /// By topic.
    subscriptions: HashMap<String, Subscribed>,
}

impl ConsumerGroup {
    pub fn data(&self) -> &ConsumerData {
        &self.data
    }

    pub fn is_broadcasting(&self) -> bool {
        self.data.message_model == MessageModel::Broadcasting
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.memberships
            .values()
            .map(|membership| &membership.member)
    }

    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = &Subscription> {
        self.subscriptions
            .values()
            .map(|subscribed| &subscribed.subscription)
    }

    pub(crate) fn subscribed(&self, topic: &str) -> Option<&Subscribed> {
        self.subscriptions.get(topic)
    }

    /// The member of this name, unless several connections use the name.
    pub(crate) fn only_member_named(&self, process: &ProcessName) -> Option<&Membership> {
        let connections = self.connections_of.get(process)?;
        let only = connections.first().filter(|_| connections.len() == 1)?;
        self.memberships.get(only)
    }

    /// The member on this connection, unless another connection uses its name.
    pub(crate) fn unmistakable_member(&self, connection: ConnectionId) -> Option<&Membership> {
        self.only_member_named(&self.memberships.get(&connection)?.process)
    }

    /// Adds or renews a member, and returns what is new about it.
    pub(super) fn insert(&mut self, mut membership: Membership) -> Option<GroupChange> {
        let connection = membership.member.link.connection();
        let change = match self.remove(connection) {
            Some(old) => {
                membership.joined = old.joined;
                let former = old.versions.iter().rev().take(FORMER_VERSIONS);
                membership.versions.extend(former);
                (old.asked != membership.asked).then_some(GroupChange::Expressions)
            }
            None => Some(GroupChange::MembersOrTopics),
        };
        self.connections_of
            .entry(membership.process.clone())
            .or_default()
            .insert(connection);
        self.memberships.insert(connection, membership);
        change
    }

    pub(super) fn remove(&mut self, connection: ConnectionId) -> Option<Membership> {
        let membership = self.memberships.remove(&connection)?;
        if let Some(connections) = self.connections_of.get_mut(&membership.process) {
            connections.remove(&connection);
            if connections.is_empty() {
                self.connections_of.remove(&membership.process);
                shrink_if_sparse(&mut self.connections_of);
            }
        }
        Some(membership)
    }

    /// The latest heartbeat decides the topics, and for each the later version decides the
    /// expression. Returns whether a topic came or went.
    pub(super) fn subscribe(&mut self, subscriptions: Vec<Subscription>) -> bool {
        let mut before = std::mem::take(&mut self.subscriptions);
        let mut has_new_topic = false;
        for given in subscriptions {
            let topic = given.topic.clone();
            let known = before
                .remove(&topic)
                .or_else(|| self.subscriptions.remove(&topic));
            has_new_topic |= known.is_none();
            let kept = match known {
                Some(known) if self.prevails(&known.subscription, &given) => known,
                _ => Subscribed::new(given),
            };
            self.subscriptions.insert(topic, kept);
        }
        has_new_topic || !before.is_empty()
    }

    /// As in 3.2.6, tags outlast the member that asked for them. With SQL92 on either side, that would
    /// stall the other members or skip their messages for as long as they run.
    fn prevails(&self, known: &Subscription, given: &Subscription) -> bool {
        if known.sub_version < given.sub_version {
            return false;
        }
        if !known.is_sql() && !given.is_sql() {
            return true;
        }
        let asked = Asked::of(known);
        let mut memberships = self.memberships.values();
        memberships.any(|membership| membership.asked.contains(&asked))
    }

    /// What is wrong with the group, a sentence each. With a stable address, a client has two
    /// connections to a new master for a while: the one from before the election, and one through
    /// that address.
    pub(super) fn findings(&self, name: &str, has_stable_address: bool) -> Vec<String> {
        let mut findings = Vec::new();
        let mut memberships = self.memberships.values();
        if let Some(first) = memberships.next()
            && let Some(other) = memberships.find(|other| other.asked != first.asked)
        {
            findings.push(format!(
                "members of {name} subscribe differently, so messages are skipped: {}, {}; give each \
                 subscription a group of its own",
                first.describe(),
                other.describe()
            ));
        }

        let mut by_id = HashMap::default();
        for membership in self.memberships.values() {
            let client = &*membership.member.client;
            let Some(twin) = by_id.insert(&client.client_id, membership) else {
                continue;
            };
            let is_one_process = has_stable_address
                && twin.process == membership.process
                && !twin.versions.is_disjoint(&membership.versions);
            if !is_one_process {
                findings.push(format!(
                    "{} and {} both use the client id {} in {name}, so they take the same queues; give \
                     each its own instanceName",
                    twin.member.client.client_addr, client.client_addr, client.client_id
                ));
            }
        }
        for subscribed in self.subscriptions.values() {
            let subscription = &subscribed.subscription;
            let topic = &subscription.topic;
            let tag = &subscription.sub_string;
            if let Err(ExpressionError::BadSql(cause)) = &subscribed.expression {
                findings.push(format!("{name} gets nothing of {topic}, since {cause}"));
            }
            let is_by_tags = !subscription.class_filter_mode && !subscription.is_sql();
            if is_by_tags && looks_like_filter_class(tag) {
                findings.push(format!(
                    "{name} subscribes to the tag {tag} of {topic}, which looks like a filter \
                     class; pass its source too"
                ));
            }
        }
        findings
    }
}

fn looks_like_filter_class(tag: &str) -> bool {
    let Some((package, class)) = tag.rsplit_once('.') else {
        return false;
    };
    package.contains('.') && class.contains("Filter") && !tag.contains("||")
}
