//! Clients joining and leaving their groups, and the other members hearing of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use retrorocket_message::consumer::ConsumerData;
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;

use crate::link::ConnectionId;
use crate::role::CurrentRole;
use crate::settings::LiveSettings;
use crate::state::{
    Departure, ExpectedMembers, FilterClasses, FilterServerError, FilterServers, Grace, GroupError,
    Groups, Kind, Member, Members, TooManyMemberships, Topics,
};

const MAX_CLIENT_ID_BYTES: usize = 255;

#[derive(Debug, thiserror::Error)]
pub enum HeartbeatError {
    #[error("the field clientID may be {MAX_CLIENT_ID_BYTES} bytes long")]
    LongClientId,
    #[error(transparent)]
    Group(GroupError),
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
            let joined = self
                .members
                .join_producers(Kind::Producer, group, member.clone());
            result = result.and(joined.map_err(HeartbeatError::from));
        }
        result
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
            Err(GroupError::Unknown(_)) => {}
            Err(error) => return Err(HeartbeatError::Group(error)),
        }
        let must_rebalance = self.members.join_consumers(member, data)?;
        if must_rebalance {
            self.notify(&group);
        }
        Ok(())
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

    fn notify(&self, group: &str) {
        // At a stop the members leave one by one, and the rest must not share out their queues.
        if !self.settings.get().notify_members || self.role.is_stopping() {
            return;
        }
        for member in self.members.consumers(group) {
            member.link.notify_members_changed(group);
        }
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
        assert_eq!(back.take_notices(), [Notice::MembersChanged]);
    }
}
