//! Who is connected: producers, and the members and subscriptions of consumer groups. Membership is by connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use retrorocket_message::names;
use retrorocket_message::tags::TagFilter;
use retrorocket_remoting::bodies::{
    Connection, ConsumerConnections, ConsumerData, ConsumerIds, MessageModel, Subscription, perm,
};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::{MembersChanged, SendHeartbeat, UnregisterClient};
use retrorocket_remoting::typed::Decode;
use retrorocket_service::warn_throttled;

use crate::{Broker, not_offered};

const MEMBERSHIP_LEASE: Duration = Duration::from_secs(120);
const MAX_HEARTBEAT_BYTES: usize = 1 << 20;
const MAX_CLIENT_ID_BYTES: usize = 255;
/// The memory that one connection's memberships may take, and that all may.
const CONNECTION_WEIGHT: usize = 8 << 20;
const TOTAL_WEIGHT: usize = 512 << 20;
const ENTRY_WEIGHT: usize = 400;

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) peer: Peer,
    pub(crate) connection: Arc<Connection>,
    /// Each topic with its expression, as this member last asked.
    wishes: Vec<(String, String)>,
    renewed: Instant,
}

pub(crate) struct Subscribed {
    pub(crate) subscription: Subscription,
    pub(crate) filter: Arc<TagFilter>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Consumer,
    Producer,
    /// Has sent a prepared message, and so can be asked about it before its first heartbeat.
    Preparer,
}

#[derive(Default)]
pub(crate) struct Group {
    /// By connection id.
    pub(crate) members: BTreeMap<u64, Member>,
    /// The last heartbeat's, without its subscriptions.
    data: ConsumerData,
    pub(crate) subscriptions: HashMap<String, Subscribed>,
}

impl Group {
    pub(crate) fn is_broadcasting(&self) -> bool {
        self.data.message_model == MessageModel::Broadcasting
    }

    pub(crate) fn connections(&self) -> Vec<Connection> {
        self.members
            .values()
            .map(|member| Connection::clone(&member.connection))
            .collect()
    }

    /// True if a topic came or went.
    fn subscribe(&mut self, subscriptions: Vec<Subscription>) -> bool {
        let mut old = std::mem::take(&mut self.subscriptions);
        let mut has_new_topic = false;
        for given in subscriptions {
            let known = old
                .remove(&given.topic)
                .or_else(|| self.subscriptions.remove(&given.topic));
            has_new_topic |= known.is_none();
            let kept = known
                .filter(|known| known.subscription.sub_version >= given.sub_version)
                .unwrap_or_else(|| {
                    // Hashes are derived here, since the Go client's are wrong for non-ASCII tags.
                    let expression = if given.class_filter_mode {
                        "*"
                    } else {
                        &given.sub_string
                    };
                    let filter = Arc::new(TagFilter::parse(expression).unwrap_or_default());
                    let derived =
                        Subscription::new(&given.topic, &given.sub_string, given.sub_version);
                    let subscription = Subscription {
                        class_filter_mode: given.class_filter_mode,
                        expression_type: given.expression_type,
                        ..derived
                    };
                    Subscribed {
                        subscription,
                        filter,
                    }
                });
            self.subscriptions
                .insert(kept.subscription.topic.clone(), kept);
        }
        has_new_topic || !old.is_empty()
    }

    /// What is wrong with the group, a sentence each.
    fn findings(&self, name: &str) -> Vec<String> {
        let mut findings = Vec::new();
        let Some(first) = self.members.values().next() else {
            return findings;
        };
        if let Some(other) = self
            .members
            .values()
            .find(|member| member.wishes != first.wishes)
        {
            let [a, b] = [first, other]
                .map(|member| format!("{} has {:?}", member.connection.client_id, member.wishes));
            findings.push(format!(
                "members of {name} subscribe differently, so messages are skipped: {a}, {b}"
            ));
        }
        let mut seen = HashMap::default();
        for Connection {
            client_id,
            client_addr,
            ..
        } in self.members.values().map(|member| &*member.connection)
        {
            if let Some(twin) = seen.insert(client_id, client_addr) {
                findings.push(format!("{twin} and {client_addr} both use the client id {client_id} in {name}, so they take the same queues"));
            }
        }
        for Subscription {
            sub_string: tag,
            topic,
            ..
        } in self
            .subscriptions
            .values()
            .map(|it| &it.subscription)
            .filter(|it| !it.class_filter_mode)
        {
            let is_class = tag
                .rsplit_once('.')
                .is_some_and(|(package, class)| package.contains('.') && class.contains("Filter"));
            if is_class && !tag.contains("||") {
                findings.push(format!("{name} subscribes to the tag {tag} of {topic}, which looks like a filter class; pass its source too"));
            }
        }
        findings
    }
}

#[derive(Default)]
pub(crate) struct Clients {
    groups: [HashMap<String, Group>; 3],
    /// By connection id: what it belongs to, and the memory that takes.
    memberships: HashMap<u64, BTreeMap<(Kind, String), usize>>,
    weight: usize,
}

impl Clients {
    #[inline]
    pub(crate) fn consumers(&self, group: &str) -> Option<&Group> {
        self.groups[Kind::Consumer as usize].get(group)
    }

    pub(crate) fn producers(&self, group: &str) -> Option<&Group> {
        self.groups[Kind::Producer as usize].get(group)
    }

    pub(crate) fn consumer_groups(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.groups[Kind::Consumer as usize].iter()
    }

    pub(crate) fn producer_counts(&self, limit: usize) -> Vec<(String, usize)> {
        let groups = self.groups[Kind::Producer as usize]
            .iter()
            .filter(|(name, _)| names::check_group(name).is_ok());
        groups
            .take(limit)
            .map(|(name, group)| (name.clone(), group.members.len()))
            .collect()
    }

    /// Any connection that may know about the group's transactions.
    pub(crate) fn any_producer(&self, group: &str) -> Option<Peer> {
        let groups = [Kind::Producer, Kind::Preparer]
            .into_iter()
            .filter_map(|kind| self.groups[kind as usize].get(group));
        fastrand::choice(
            groups
                .flat_map(|group| group.members.values())
                .collect::<Vec<_>>(),
        )
        .map(|member| member.peer.clone())
    }

    pub(crate) fn findings(&self) -> Vec<String> {
        self.consumer_groups()
            .flat_map(|(name, group)| group.findings(name))
            .collect()
    }

    /// Returns the group, and the member that this one replaces.
    fn join(
        &mut self,
        kind: Kind,
        name: &str,
        member: Member,
    ) -> Result<(&mut Group, Option<Member>), Refusal> {
        let wishes = member
            .wishes
            .iter()
            .map(|(topic, expression)| ENTRY_WEIGHT + 4 * topic.len() + 16 * expression.len());
        let weight = ENTRY_WEIGHT + 2 * name.len() + wishes.sum::<usize>();
        let (memberships, key) = (
            self.memberships.entry(member.peer.id()).or_default(),
            (kind, name.to_owned()),
        );
        let old = memberships.get(&key).copied().unwrap_or(0);
        if weight > old
            && (memberships.values().sum::<usize>() + weight - old > CONNECTION_WEIGHT
                || self.weight + weight > TOTAL_WEIGHT)
        {
            return Err(Refusal::system(
                "too many groups and subscriptions on this connection, or on the broker",
            ));
        }
        memberships.insert(key, weight);
        self.weight = self.weight + weight - old;
        let group = self.groups[kind as usize].entry(name.into()).or_default();
        let replaced = group.members.insert(member.peer.id(), member);
        Ok((group, replaced))
    }

    /// Returns the member that left.
    fn leave(&mut self, kind: Kind, name: &str, connection: u64) -> Option<Member> {
        self.weight -= self
            .memberships
            .get_mut(&connection)?
            .remove(&(kind, name.into()))?;
        let groups = &mut self.groups[kind as usize];
        let member = groups.get_mut(name)?.members.remove(&connection);
        if groups[name].members.is_empty() {
            groups.remove(name);
        }
        member
    }
}

pub(crate) fn check_expression_type(kind: Option<&str>) -> Result<(), Refusal> {
    match kind {
        None | Some("" | "TAG") => Ok(()),
        Some(other) => Err(not_offered(code::SYSTEM_ERROR, &format!("{other} filters"))),
    }
}

impl Broker {
    pub(crate) fn heartbeat(&self, peer: &Peer, frame: &Frame<'_>) -> Result<(), Refusal> {
        if frame.body.len() > MAX_HEARTBEAT_BYTES {
            return Err(Refusal::system(format!(
                "a heartbeat may be {MAX_HEARTBEAT_BYTES} bytes long"
            )));
        }
        let heartbeat = SendHeartbeat::decode(frame)?.body;
        if heartbeat.client_id.len() > MAX_CLIENT_ID_BYTES {
            return Err(Refusal::system(format!(
                "the field clientID may be {MAX_CLIENT_ID_BYTES} bytes long"
            )));
        }
        let (client_addr, client_id) = (peer.address().to_string(), heartbeat.client_id);
        let connection = Arc::new(Connection {
            client_addr,
            client_id,
            language: frame.language,
            version: frame.version,
        });
        let member = Member {
            peer: peer.clone(),
            connection,
            wishes: Vec::new(),
            renewed: Instant::now(),
        };
        // One bad group must not keep the others of the same process from working.
        let mut result = Ok(());
        for consumer in heartbeat.consumer_data_set {
            result = result.and(self.join_consumers(consumer, member.clone()));
        }
        for producer in &heartbeat.producer_data_set {
            result = result.and(
                self.clients
                    .lock()
                    .join(Kind::Producer, &producer.group_name, member.clone())
                    .map(drop),
            );
        }
        result
    }

    fn join_consumers(&self, mut data: ConsumerData, mut member: Member) -> Result<(), Refusal> {
        let name = data.group_name.clone();
        match self.group(&name) {
            Ok(config) => {
                let created = self.group_topic(
                    &names::retry_topic(&name),
                    config.retry_queue_nums,
                    perm::READ_WRITE,
                    data.unit_mode,
                );
                if let Err(refusal) = created {
                    warn_throttled!("{name} has no retry topic: {}", refusal.remark);
                }
            }
            Err(refusal) if refusal.code == code::GROUP_NOT_EXIST => {}
            Err(refusal) => return Err(refusal),
        }
        let subscriptions = std::mem::take(&mut data.subscription_data_set);
        member.wishes = subscriptions
            .iter()
            .map(|it| (it.topic.clone(), it.sub_string.clone()))
            .collect();
        member.wishes.sort();
        let wishes = member.wishes.clone();

        let mut clients = self.clients.lock();
        let (group, replaced) = clients.join(Kind::Consumer, &name, member)?;
        group.data = data;
        let has_changed = group.subscribe(subscriptions) | replaced.is_none();
        if replaced.is_none_or(|old| old.wishes != wishes) {
            group
                .findings(&name)
                .iter()
                .for_each(|finding| warn_throttled!("{finding}"));
        }
        drop(clients);
        if has_changed {
            self.notify_members(&name);
        }
        Ok(())
    }

    pub(crate) fn note_preparer(&self, group: &str, peer: &Peer) {
        let member = Member {
            peer: peer.clone(),
            connection: Arc::default(),
            wishes: Vec::new(),
            renewed: Instant::now(),
        };
        _ = self.clients.lock().join(Kind::Preparer, group, member);
    }

    pub(crate) fn notify_members(&self, group: &str) {
        // While stopping, members leave one by one, and the rest must not share out their queues.
        if self.settings().notify_members && !self.is_stopping() {
            let notice = MembersChanged {
                group: group.into(),
            };
            self.members(group)
                .iter()
                .for_each(|member| _ = member.peer.notify(&notice));
        }
    }

    pub(crate) fn members(&self, group: &str) -> Vec<Member> {
        let without_wishes = |member: &Member| Member {
            peer: member.peer.clone(),
            connection: member.connection.clone(),
            wishes: Vec::new(),
            ..*member
        };
        self.clients
            .lock()
            .consumers(group)
            .map(|group| group.members.values().map(without_wishes).collect())
            .unwrap_or_default()
    }

    fn leave(&self, kind: Kind, group: &str, connection: u64) {
        let member = self.clients.lock().leave(kind, group, connection);
        if let Some(member) = member.filter(|_| kind == Kind::Consumer) {
            self.grace.forget(group, &member.connection.client_id);
            self.notify_members(group);
        }
    }

    pub(crate) fn unregister(&self, peer: &Peer, request: UnregisterClient) {
        if let Some(group) = &request.producer_group {
            [Kind::Producer, Kind::Preparer]
                .into_iter()
                .for_each(|kind| self.leave(kind, group, peer.id()));
        }
        if let Some(group) = &request.consumer_group {
            self.leave(Kind::Consumer, group, peer.id());
            // It may leave before its first heartbeat since a restart.
            if request
                .client_id
                .is_some_and(|id| self.grace.forget(group, &id))
            {
                self.notify_members(group);
            }
        }
    }

    pub(crate) fn disconnect(&self, peer: &Peer) {
        let memberships = self.clients.lock().memberships.get(&peer.id()).cloned();
        memberships
            .iter()
            .flat_map(BTreeMap::keys)
            .for_each(|(kind, group)| self.leave(*kind, group, peer.id()));
        self.clients.lock().memberships.remove(&peer.id());
    }

    /// Drops members that have stopped naming their group, and closes connections that have stopped altogether.
    pub(crate) fn expire_members(&self, now: Instant) {
        let (mut lapsed, mut alive) = (Vec::new(), BTreeSet::new());
        for kind in [Kind::Consumer, Kind::Producer] {
            for (name, group) in &self.clients.lock().groups[kind as usize] {
                for member in group.members.values() {
                    match now.duration_since(member.renewed) > MEMBERSHIP_LEASE {
                        true => lapsed.push((kind, name.clone(), member.peer.clone())),
                        false => _ = alive.insert(member.peer.id()),
                    }
                }
            }
        }
        for (kind, group, peer) in lapsed {
            self.leave(kind, &group, peer.id());
            if !alive.contains(&peer.id()) {
                peer.close();
            }
        }
    }

    /// Each id once: one listed twice would leave some queues without an owner.
    pub(crate) fn consumer_ids(&self, group: &str) -> Result<ConsumerIds, Refusal> {
        let mut ids = self.grace.expected_members(group);
        ids.extend(
            self.members(group)
                .iter()
                .map(|member| member.connection.client_id.clone()),
        );
        if ids.is_empty() {
            return Err(Refusal::system(format!(
                "no consumer for this group, {group}"
            )));
        }
        Ok(ConsumerIds {
            consumer_id_list: ids.into_iter().collect(),
        })
    }

    pub(crate) fn consumer_connections(&self, name: &str) -> Result<ConsumerConnections, Refusal> {
        let clients = self.clients.lock();
        let offline = || {
            Refusal::new(
                code::CONSUMER_NOT_ONLINE,
                format!("the consumer group[{name}] not online"),
            )
        };
        let group = clients.consumers(name).ok_or_else(offline)?;
        Ok(ConsumerConnections {
            connection_set: group.connections(),
            consume_from_where: group.data.consume_from_where,
            consume_type: group.data.consume_type,
            message_model: group.data.message_model,
            subscription_table: group
                .subscriptions
                .iter()
                .map(|(topic, it)| (topic.clone(), it.subscription.clone()))
                .collect(),
        })
    }
}
