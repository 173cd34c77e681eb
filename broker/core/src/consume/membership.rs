//! Clients joining and leaving their groups, and the other members hearing of it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use parking_lot::Mutex;
use retrorocket_message::consumer::ConsumerData;
use retrorocket_message::names::{self, MAX_CLIENT_ID_BYTES, NameError};
use retrorocket_service::tasks::blocking;
use retrorocket_service::wake::{notify_all, wait_until};
use retrorocket_service::warn_throttled;

use crate::link::ConnectionId;
use crate::role::CurrentRole;
use crate::settings::LiveSettings;
use crate::state::{
    Departure, ExpectedMembers, FilterClasses, FilterServerError, FilterServers, Grace,
    GroupChange, GroupError, Groups, Kind, Member, Members, TooManyMemberships, Topics,
};

/// Each notice makes a member ask for the list of all. So a large group is told seldom, and the
/// work does not grow with the square of its size.
const PAUSE_FOR_EACH_NOTICE: Duration = Duration::from_micros(200);

#[derive(Debug, thiserror::Error)]
pub enum HeartbeatError {
    #[error("the field clientID may be {MAX_CLIENT_ID_BYTES} bytes long")]
    LongClientId,
    #[error(transparent)]
    Group(GroupError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    TooMany(#[from] TooManyMemberships),
}

pub struct Membership {
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) members: Arc<Members>,
    pub(crate) grace: Arc<Grace>,
    pub(crate) filter_servers: Arc<FilterServers>,
    pub(crate) filter_classes: Arc<FilterClasses>,
    /// The groups whose members have yet to hear of a change. Many changes make one notice.
    pub(crate) changed_groups: Mutex<BTreeMap<String, GroupChange>>,
    pub(crate) on_change: Event,
}

impl Membership {
    /// Joins or renews every group that can be, and returns the first error. One bad group must not
    /// keep the other groups of the same process from working.
    pub fn heartbeat(
        &self,
        member: &Member,
        consumers: Vec<ConsumerData>,
        producer_groups: &[String],
    ) -> Result<(), HeartbeatError> {
        if member.client.client_id.len() > MAX_CLIENT_ID_BYTES {
            return Err(HeartbeatError::LongClientId);
        }
        let mut result = Ok(());
        for consumer in consumers {
            result = result.and(self.join_consumers(member.clone(), consumer));
        }
        for group in producer_groups {
            result = result.and(self.join_producers(member.clone(), group));
        }
        result
    }

    fn join_producers(&self, member: Member, group: &str) -> Result<(), HeartbeatError> {
        names::check_producer_group(group.as_bytes())?;
        Ok(self.members.join_senders(Kind::Producer, group, member)?)
    }

    fn join_consumers(&self, member: Member, data: ConsumerData) -> Result<(), HeartbeatError> {
        let group = data.group_name.clone();
        match self.groups.get_or_create(&group, &self.settings.get()) {
            Ok(config) => {
                if let Err(error) =
                    self.topics
                        .retry_topic(&group, config.retry_queue_nums, data.unit_mode)
                {
                    warn_throttled!(group, %error, "a group has no retry topic");
                }
            }
            // As in 3.2.6, the member joins all the same, and its pulls are refused.
            Err(GroupError::Unknown(_)) if group.len() <= names::MAX_GROUP_BYTES => {}
            Err(GroupError::Unknown(_)) => names::check_group(&group)?,
            Err(error) => return Err(HeartbeatError::Group(error)),
        }
        if let Some(change) = self.members.join_consumers(member, data)? {
            self.note_change(&group, change);
        }
        Ok(())
    }

    /// Lets the member get the replies to its requests on this connection.
    pub fn join_requesters(&self, member: &Member) -> Result<(), HeartbeatError> {
        let client_id = &member.client.client_id;
        Ok(self
            .members
            .join_senders(Kind::Requester, client_id, member.clone())?)
    }

    pub fn leave_producers(&self, group: &str, connection: ConnectionId) {
        self.members.leave(Kind::Producer, group, connection);
        self.members.leave(Kind::Preparer, group, connection);
    }

    pub fn leave_consumers(&self, group: &str, connection: ConnectionId, client_id: Option<&str>) {
        if let Some(member) = self.members.leave(Kind::Consumer, group, connection) {
            self.announce(vec![Departure {
                group: group.into(),
                member,
            }]);
        }
        // A member may leave before its first heartbeat since a restart.
        if client_id.is_some_and(|id| self.grace.stop_expecting(group, id)) {
            self.notify(group);
        }
    }

    /// Forgets all that a closed connection was.
    pub fn disconnect(&self, connection: ConnectionId) {
        self.announce(self.members.disconnect(connection));
        self.filter_servers.disconnect(connection);
    }

    /// Drops the members that have fallen silent, and those that did not come back after a restart.
    pub(crate) fn expire(&self) {
        self.announce(self.members.expire());
        for group in self.grace.take_groups_if_over() {
            self.notify(&group);
        }
        self.filter_servers.expire();
    }

    fn announce(&self, departures: Vec<Departure>) {
        for Departure { group, member } in departures {
            self.grace.stop_expecting(&group, &member.client.client_id);
            self.notify(&group);
        }
    }

    pub(super) fn notify(&self, group: &str) {
        self.note_change(group, GroupChange::MembersOrTopics);
    }

    fn note_change(&self, group: &str, change: GroupChange) {
        let mut changed = self.changed_groups.lock();
        let known = changed.entry(group.into()).or_insert(change);
        *known = change.max(*known);
        drop(changed);
        notify_all(&self.on_change);
    }

    pub async fn notify_for_ever(self: Arc<Self>) -> Infallible {
        loop {
            let has_changes = || (!self.changed_groups.lock().is_empty()).then_some(());
            wait_until(&self.on_change, has_changes).await;
            let notices = blocking(|| self.send_notices());
            tokio::time::sleep(PAUSE_FOR_EACH_NOTICE * notices).await;
        }
    }

    /// Tells the members of each changed group, and returns how many they were.
    pub(crate) fn send_notices(&self) -> u32 {
        let changed = std::mem::take(&mut *self.changed_groups.lock());
        // At a stop the members leave one by one, and the rest must not share out their queues.
        let may_notify = self.settings.get().notify_members && !self.role.is_stopping();
        let mut notices = 0;
        for (group, change) in changed {
            for finding in self.members.findings_of(&group) {
                warn_throttled!(group, "{finding}");
            }
            for member in self.members.consumers(&group) {
                notices += 1;
                if may_notify && change == GroupChange::MembersOrTopics {
                    member.link.notify_members_changed(&group);
                }
            }
        }
        notices
    }

    /// The ids among which a group shares out its queues. Each is listed once, since an id that is
    /// listed twice would leave some queues without an owner.
    pub fn consumer_ids(&self, group: &str) -> BTreeSet<String> {
        let mut ids = self.grace.expected_in(group);
        for member in self.members.consumers(group) {
            ids.insert(member.client.client_id.clone());
        }
        ids
    }

    /// The members that the next start should expect.
    pub(crate) fn to_expected(&self) -> ExpectedMembers {
        let mut expected = ExpectedMembers::new();
        for group in [
            self.grace.expected_groups(),
            self.members.consumer_group_names(),
        ]
        .concat()
        {
            let ids = self.consumer_ids(&group);
            if !ids.is_empty() {
                expected.insert(group, ids);
            }
        }
        expected
    }

    /// Adds or renews a Java filter server.
    pub fn register_filter_server(
        &self,
        address: &str,
        connection: ConnectionId,
    ) -> Result<(), FilterServerError> {
        let is_new = self.filter_servers.register(address, connection)?;
        if is_new {
            // Uploads go to that server now, so the classes here would be out of date when it
            // leaves.
            blocking(|| self.filter_classes.forget_all());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::link::ClientLink;
    use crate::testing::{GROUP, Notice, TestCore};

    const MEMBERSHIP_LEASE: Duration = Duration::from_secs(120);
    const GRACE: Duration = Duration::from_secs(35);

    fn ids(core: &TestCore) -> Vec<String> {
        core.consume
            .membership
            .consumer_ids(GROUP)
            .into_iter()
            .collect()
    }

    #[test]
    fn the_others_hear_of_a_member_that_disconnects() {
        let core = TestCore::master("");
        let stays = core.join("stays");
        let leaves = core.join("leaves");
        stays.take_notices();
        core.consume.membership.disconnect(leaves.connection());
        core.consume.membership.send_notices();
        assert_eq!(stays.take_notices(), [Notice::MembersChanged]);
        assert_eq!(ids(&core), ["stays"]);
    }

    #[test]
    fn a_silent_member_is_dropped_and_hung_up_on() {
        let core = TestCore::master("");
        let silent = core.join("silent");
        silent.take_notices();
        core.time.advance(MEMBERSHIP_LEASE);
        core.join("alive");
        silent.take_notices();
        core.time.advance(Duration::from_secs(1));
        core.maintenance.sweep();
        assert_eq!(ids(&core), ["alive"]);
        assert_eq!(silent.take_notices(), [Notice::Closed]);
    }

    #[test]
    fn a_group_keeps_its_members_across_a_restart_until_the_grace_ends() {
        let core = TestCore::master("");
        core.join("back");
        core.join("gone");
        let core = core.restart();
        let back = core.join("back");
        back.take_notices();
        assert_eq!(ids(&core), ["back", "gone"]);

        core.time.advance(GRACE);
        core.maintenance.sweep();
        assert_eq!(ids(&core), ["back"]);
        core.consume.membership.send_notices();
        assert_eq!(back.take_notices(), [Notice::MembersChanged]);
    }

    #[test]
    fn many_departures_make_one_notice() {
        let core = TestCore::master("");
        let stays = core.join("stays");
        let leavers: Vec<_> = (0..100)
            .map(|number| core.join(&format!("leaves{number}")))
            .collect();
        stays.take_notices();
        for leaver in leavers {
            core.consume.membership.disconnect(leaver.connection());
        }
        assert_eq!(core.consume.membership.send_notices(), 1);
        assert_eq!(stays.take_notices(), [Notice::MembersChanged]);
    }
}
