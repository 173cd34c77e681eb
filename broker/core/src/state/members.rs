//! Who is connected: producers, and the members and subscriptions of consumer groups. Membership is
//! by connection, and is not replicated, since clients send their heartbeats to every replica.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_message::consumer::{Connection, ConsumerData, MessageModel, Subscription};
use retrorocket_message::tags::TagFilter;
use retrorocket_service::clock::Clock;
use retrorocket_service::resources::{memory_bytes, shrink_if_sparse};

use crate::link::{ClientLink, ConnectionId};

/// A member that has not named its group in a heartbeat for this long leaves it.
const LEASE: Duration = Duration::from_secs(120);
/// About how much memory the memberships of one connection may take.
const MAX_CONNECTION_BYTES: usize = 8 << 20;
/// All memberships may take this much, or an eighth of the memory if that is less.
const MAX_TOTAL_BYTES: u64 = 512 << 20;
/// About what a membership or a subscription takes beside its names.
const ENTRY_BYTES: usize = 400;

fn max_total_bytes() -> usize {
    MAX_TOTAL_BYTES.min(memory_bytes() / 8) as usize
}

#[derive(Debug, thiserror::Error)]
#[error(
    "too many groups and subscriptions; they may take {MAX_CONNECTION_BYTES} bytes of memory for a \
     connection and {} in all",
    max_total_bytes()
)]
pub struct TooManyMemberships;

/// What a heartbeat has changed in its group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GroupChange {
    /// A member asks for other tags, which may be a mistake that is worth a warning.
    Expressions,
    /// The group has to share out its queues again.
    MembersOrTopics,
}

#[derive(Clone)]
pub struct Member {
    pub link: Arc<dyn ClientLink>,
    pub client: Arc<Connection>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Consumer,
    Producer,
    /// A producer that has sent a prepared message. It can be asked about that message even before
    /// its first heartbeat.
    Preparer,
}

/// One subscription as a member asked for it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Asked {
    topic: String,
    expression: String,
}

struct Membership {
    member: Member,
    /// This is sorted.
    asked: Vec<Asked>,
    renewed: Instant,
}

impl Membership {
    /// A subscription is kept as text several times over, and as hashes.
    fn bytes(&self, group: &str) -> usize {
        let bytes_of =
            |asked: &Asked| ENTRY_BYTES + 4 * asked.topic.len() + 16 * asked.expression.len();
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
    pub(crate) filter: Arc<TagFilter>,
}

impl Subscribed {
    /// The hashes are derived here, since the Go client's are wrong for tags that are not ASCII.
    fn new(given: Subscription) -> Self {
        let expression = if given.class_filter_mode {
            "*"
        } else {
            &given.sub_string
        };
        let filter = TagFilter::parse(expression).unwrap_or_default().into();
        let subscription = Subscription {
            class_filter_mode: given.class_filter_mode,
            expression_type: given.expression_type,
            ..Subscription::new(&given.topic, &given.sub_string, given.sub_version)
        };
        Self {
            subscription,
            filter,
        }
    }
}

/// A group that has members online. A producer group has only those.
#[derive(Default)]
pub struct ConsumerGroup {
    memberships: BTreeMap<ConnectionId, Membership>,
    /// What the last heartbeat said, without its subscriptions.
    data: ConsumerData,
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

    /// The latest heartbeat decides the topics, and for each the later version decides the
    /// expression. Returns whether a topic came or went.
    fn subscribe(&mut self, subscriptions: Vec<Subscription>) -> bool {
        let mut before = std::mem::take(&mut self.subscriptions);
        let mut has_new_topic = false;
        for given in subscriptions {
            let topic = given.topic.clone();
            let known = before
                .remove(&topic)
                .or_else(|| self.subscriptions.remove(&topic));
            has_new_topic |= known.is_none();
            let kept = match known {
                Some(known) if known.subscription.sub_version >= given.sub_version => known,
                _ => Subscribed::new(given),
            };
            self.subscriptions.insert(topic, kept);
        }
        has_new_topic || !before.is_empty()
    }

    /// What is wrong with the group, a sentence each.
    fn findings(&self, name: &str) -> Vec<String> {
        let mut findings = Vec::new();
        let mut memberships = self.memberships.values();
        if let Some(first) = memberships.next()
            && let Some(other) = memberships.find(|other| other.asked != first.asked)
        {
            findings.push(format!(
                "members of {name} subscribe differently, so messages are skipped: {}, {}",
                first.describe(),
                other.describe()
            ));
        }

        let mut addresses = HashMap::default();
        for Connection {
            client_id,
            client_addr,
            ..
        } in self.members().map(|member| &*member.client)
        {
            if let Some(twin) = addresses.insert(client_id, client_addr) {
                findings.push(format!(
                    "{twin} and {client_addr} both use the client id {client_id} in {name}, so \
                     they take the same queues"
                ));
            }
        }

        for Subscription {
            sub_string: tag,
            topic,
            class_filter_mode,
            ..
        } in self.subscriptions()
        {
            if !class_filter_mode && looks_like_filter_class(tag) {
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

/// What one connection belongs to.
#[derive(Default)]
struct OfConnection {
    groups: BTreeSet<(Kind, String)>,
    bytes: usize,
}

#[derive(Default)]
struct State {
    /// In the order of [`Kind`], and by name.
    groups: [HashMap<String, ConsumerGroup>; 3],
    connections: HashMap<ConnectionId, OfConnection>,
    bytes: usize,
}

impl State {
    fn groups(&self, kind: Kind) -> &HashMap<String, ConsumerGroup> {
        &self.groups[kind as usize]
    }

    /// Returns the membership that this one replaces.
    fn join(
        &mut self,
        kind: Kind,
        name: &str,
        membership: Membership,
    ) -> Result<Option<Membership>, TooManyMemberships> {
        let id = membership.member.link.connection();
        let old = self
            .groups(kind)
            .get(name)
            .and_then(|group| group.memberships.get(&id));
        let old_bytes = old.map_or(0, |old| old.bytes(name));
        let new_bytes = membership.bytes(name);
        let connection = self.connections.entry(id).or_default();
        let connection_bytes = connection.bytes + new_bytes - old_bytes;
        let total_bytes = self.bytes + new_bytes - old_bytes;
        if new_bytes > old_bytes
            && (connection_bytes > MAX_CONNECTION_BYTES || total_bytes > max_total_bytes())
        {
            return Err(TooManyMemberships);
        }
        connection.groups.insert((kind, name.into()));
        connection.bytes = connection_bytes;
        self.bytes = total_bytes;
        let group = self.groups[kind as usize].entry(name.into()).or_default();
        Ok(group.memberships.insert(id, membership))
    }

    fn leave(&mut self, kind: Kind, name: &str, id: ConnectionId) -> Option<Member> {
        let groups = &mut self.groups[kind as usize];
        let group = groups.get_mut(name)?;
        let membership = group.memberships.remove(&id)?;
        if group.memberships.is_empty() {
            groups.remove(name);
            shrink_if_sparse(groups);
        }
        let bytes = membership.bytes(name);
        self.bytes -= bytes;
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.groups.remove(&(kind, name.into()));
            connection.bytes -= bytes;
        }
        Some(membership.member)
    }
}

/// A member that has left a consumer group.
pub(crate) struct Departure {
    pub(crate) group: String,
    pub(crate) member: Member,
}

pub struct Members {
    state: Mutex<State>,
    clock: Clock,
}

impl Members {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            state: Mutex::default(),
            clock,
        }
    }

    /// Adds or renews a consumer.
    pub(crate) fn join_consumers(
        &self,
        member: Member,
        mut data: ConsumerData,
    ) -> Result<Option<GroupChange>, TooManyMemberships> {
        let name = data.group_name.clone();
        let subscriptions = std::mem::take(&mut data.subscription_data_set);
        let asked_for = |given: &Subscription| Asked {
            topic: given.topic.clone(),
            expression: given.sub_string.clone(),
        };
        let mut asked: Vec<Asked> = subscriptions.iter().map(asked_for).collect();
        asked.sort();
        let membership = Membership {
            member,
            asked: asked.clone(),
            renewed: self.clock.now(),
        };

        let mut state = self.state.lock();
        let replaced = state.join(Kind::Consumer, &name, membership)?;
        let group = state.groups[Kind::Consumer as usize]
            .entry(name.clone())
            .or_default();
        group.data = data;
        let have_topics_changed = group.subscribe(subscriptions);
        Ok(match replaced {
            Some(old) if !have_topics_changed => {
                (old.asked != asked).then_some(GroupChange::Expressions)
            }
            _ => Some(GroupChange::MembersOrTopics),
        })
    }

    pub(crate) fn join_producers(
        &self,
        kind: Kind,
        group: &str,
        member: Member,
    ) -> Result<(), TooManyMemberships> {
        let membership = Membership {
            member,
            asked: Vec::new(),
            renewed: self.clock.now(),
        };
        self.state.lock().join(kind, group, membership)?;
        Ok(())
    }

    pub(crate) fn leave(
        &self,
        kind: Kind,
        group: &str,
        connection: ConnectionId,
    ) -> Option<Member> {
        self.state.lock().leave(kind, group, connection)
    }

    /// Removes a connection from all of its groups.
    pub(crate) fn disconnect(&self, id: ConnectionId) -> Vec<Departure> {
        let mut state = self.state.lock();
        let connection = state.connections.remove(&id).unwrap_or_default();
        shrink_if_sparse(&mut state.connections);
        let mut departures = Vec::new();
        for (kind, group) in connection.groups {
            if let Some(member) = state.leave(kind, &group, id)
                && kind == Kind::Consumer
            {
                departures.push(Departure { group, member });
            }
        }
        departures
    }

    /// Removes the members that have stopped naming their group, and closes the connections that
    /// have stopped naming any.
    pub(crate) fn expire(&self) -> Vec<Departure> {
        let now = self.clock.now();
        let mut state = self.state.lock();
        let mut lapsed = Vec::new();
        let mut alive = BTreeSet::new();
        for kind in [Kind::Consumer, Kind::Producer] {
            for (name, group) in state.groups(kind) {
                for (&id, membership) in &group.memberships {
                    if now - membership.renewed > LEASE {
                        lapsed.push((kind, name.clone(), id));
                    } else {
                        alive.insert(id);
                    }
                }
            }
        }

        let mut departures = Vec::new();
        for (kind, group, id) in lapsed {
            let Some(member) = state.leave(kind, &group, id) else {
                continue;
            };
            if !alive.contains(&id) {
                member.link.close();
            }
            if kind == Kind::Consumer {
                departures.push(Departure { group, member });
            }
        }
        departures
    }

    /// Looks at a consumer group under the lock. Returns none if the group has no member online.
    #[inline]
    pub fn with_group<T>(&self, name: &str, look: impl FnOnce(&ConsumerGroup) -> T) -> Option<T> {
        self.state.lock().groups(Kind::Consumer).get(name).map(look)
    }

    /// Looks at every consumer group under the lock.
    pub(crate) fn visit_groups(&self, mut look: impl FnMut(&str, &ConsumerGroup)) {
        for (name, group) in self.state.lock().groups(Kind::Consumer) {
            look(name, group);
        }
    }

    pub fn consumer_group_names(&self) -> Vec<String> {
        self.state
            .lock()
            .groups(Kind::Consumer)
            .keys()
            .cloned()
            .collect()
    }

    pub fn producer_group_names(&self) -> Vec<String> {
        self.state
            .lock()
            .groups(Kind::Producer)
            .keys()
            .cloned()
            .collect()
    }

    pub fn consumers(&self, group: &str) -> Vec<Member> {
        self.members_of(Kind::Consumer, group)
    }

    pub fn producers(&self, group: &str) -> Vec<Member> {
        self.members_of(Kind::Producer, group)
    }

    fn members_of(&self, kind: Kind, group: &str) -> Vec<Member> {
        let state = self.state.lock();
        state
            .groups(kind)
            .get(group)
            .into_iter()
            .flat_map(ConsumerGroup::members)
            .cloned()
            .collect()
    }

    /// Any connection that may know about the group's transactions.
    pub(crate) fn any_producer(&self, group: &str) -> Option<Member> {
        let state = self.state.lock();
        let groups = [Kind::Producer, Kind::Preparer].map(|kind| state.groups(kind).get(group));
        let memberships =
            &fastrand::choice(groups.into_iter().flatten().collect::<Vec<_>>())?.memberships;
        let membership = memberships
            .values()
            .nth(fastrand::usize(..memberships.len()))?;
        Some(membership.member.clone())
    }

    pub(crate) fn findings_of(&self, name: &str) -> Vec<String> {
        self.with_group(name, |group| group.findings(name))
            .unwrap_or_default()
    }

    /// What is wrong with any consumer group, a sentence each.
    pub(crate) fn findings(&self) -> Vec<String> {
        let mut findings = Vec::new();
        self.visit_groups(|name, group| findings.extend(group.findings(name)));
        findings
    }
}
