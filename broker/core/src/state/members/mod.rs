//! Who is connected: producers, and the members and subscriptions of consumer groups. Membership is
//! by connection, and is not replicated, since clients send their heartbeats to every replica.

mod group;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use retrorocket_message::consumer::ConsumerData;
use retrorocket_service::clock::Clock;
use retrorocket_service::resources::{memory_bytes, shrink_if_sparse};

use self::group::Membership;
pub(crate) use self::group::ProcessName;
pub use self::group::{ConsumerGroup, Member};
use crate::link::ConnectionId;

/// A member that has not named its group in a heartbeat for this long leaves it.
const LEASE: Duration = Duration::from_secs(120);
/// About how much memory the memberships of one connection may take.
const MAX_CONNECTION_BYTES: usize = 8 << 20;
/// All memberships may take this much, or an eighth of the memory if that is less.
const MAX_TOTAL_BYTES: u64 = 512 << 20;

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Consumer,
    Producer,
    /// A producer that has sent a prepared message. It can be asked about that message even before
    /// its first heartbeat.
    Preparer,
    /// A client that may wait for replies. Its "group" is its client id.
    Requester,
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
    groups: [HashMap<String, ConsumerGroup>; 4],
    connections: HashMap<ConnectionId, OfConnection>,
    bytes: usize,
}

impl State {
    fn groups(&self, kind: Kind) -> &HashMap<String, ConsumerGroup> {
        &self.groups[kind as usize]
    }

    /// Returns what is new about the member.
    fn join(
        &mut self,
        kind: Kind,
        name: &str,
        membership: Membership,
    ) -> Result<Option<GroupChange>, TooManyMemberships> {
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
        Ok(group.insert(membership))
    }

    fn leave(&mut self, kind: Kind, name: &str, id: ConnectionId) -> Option<Member> {
        let groups = &mut self.groups[kind as usize];
        let group = groups.get_mut(name)?;
        let membership = group.remove(id)?;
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
    state: RwLock<State>,
    has_stable_address: bool,
    clock: Clock,
}

impl Members {
    pub(crate) fn new(has_stable_address: bool, clock: Clock) -> Self {
        Self {
            state: RwLock::default(),
            has_stable_address,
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
        let membership = Membership::new(member, &subscriptions, self.clock.now());

        let mut state = self.state.write();
        let change = state.join(Kind::Consumer, &name, membership)?;
        let group = state.groups[Kind::Consumer as usize]
            .entry(name.clone())
            .or_default();
        group.data = data;
        if group.subscribe(subscriptions) {
            return Ok(Some(GroupChange::MembersOrTopics));
        }
        Ok(change)
    }

    pub(crate) fn join_senders(
        &self,
        kind: Kind,
        group: &str,
        member: Member,
    ) -> Result<(), TooManyMemberships> {
        let membership = Membership::new(member, &[], self.clock.now());
        self.state.write().join(kind, group, membership)?;
        Ok(())
    }

    pub(crate) fn leave(
        &self,
        kind: Kind,
        group: &str,
        connection: ConnectionId,
    ) -> Option<Member> {
        self.state.write().leave(kind, group, connection)
    }

    /// Removes a connection from all of its groups.
    pub(crate) fn disconnect(&self, id: ConnectionId) -> Vec<Departure> {
        let mut state = self.state.write();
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
        let mut state = self.state.write();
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
        self.state.read().groups(Kind::Consumer).get(name).map(look)
    }

    /// Looks at every consumer group under the lock.
    pub(crate) fn visit_groups(&self, mut look: impl FnMut(&str, &ConsumerGroup)) {
        for (name, group) in self.state.read().groups(Kind::Consumer) {
            look(name, group);
        }
    }

    pub fn consumer_group_names(&self) -> Vec<String> {
        self.state
            .read()
            .groups(Kind::Consumer)
            .keys()
            .cloned()
            .collect()
    }

    pub fn producer_group_names(&self) -> Vec<String> {
        self.state
            .read()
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

    /// Each producer, with the time since its last heartbeat.
    pub fn producers_with_silence(&self, group: &str) -> Vec<(Member, Duration)> {
        let state = self.state.read();
        let Some(group) = state.groups(Kind::Producer).get(group) else {
            return Vec::new();
        };
        let now = self.clock.now();
        let with_silence = |joined: &Membership| (joined.member.clone(), now - joined.renewed);
        group.memberships.values().map(with_silence).collect()
    }

    fn members_of(&self, kind: Kind, group: &str) -> Vec<Member> {
        let state = self.state.read();
        state
            .groups(kind)
            .get(group)
            .into_iter()
            .flat_map(ConsumerGroup::members)
            .cloned()
            .collect()
    }

    /// The connections on which a client may wait for replies. An old one may be dead without having
    /// closed, so the one that has last shown life comes first.
    pub fn requesters(&self, client_id: &str) -> Vec<Member> {
        let state = self.state.read();
        let group = state.groups(Kind::Requester).get(client_id);
        let mut memberships =
            Vec::from_iter(group.iter().flat_map(|group| group.memberships.values()));
        memberships.sort_by_key(|membership| Reverse(membership.renewed));
        memberships
            .iter()
            .map(|membership| membership.member.clone())
            .collect()
    }

    /// Any connection that may know about the group's transactions in a topic.
    pub(crate) fn any_producer(&self, group: &str, topic: &str) -> Option<Member> {
        let state = self.state.read();
        let groups = [Kind::Producer, Kind::Preparer].map(|kind| state.groups(kind).get(group));
        let memberships = groups
            .into_iter()
            .flatten()
            .flat_map(|group| group.memberships.values());
        let mut members = Vec::from_iter(memberships.map(|membership| &membership.member));
        members.retain(|member| member.link.may_publish(topic));
        fastrand::choice(members).cloned()
    }

    pub(crate) fn findings_of(&self, name: &str) -> Vec<String> {
        self.with_group(name, |group| group.findings(name, self.has_stable_address))
            .unwrap_or_default()
    }

    /// What is wrong with any consumer group, a sentence each.
    pub(crate) fn findings(&self) -> Vec<String> {
        let mut findings = Vec::new();
        self.visit_groups(|name, group| {
            findings.extend(group.findings(name, self.has_stable_address))
        });
        findings
    }
}
