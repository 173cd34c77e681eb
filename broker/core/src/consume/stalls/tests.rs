use retrorocket_message::MessageQueue;
use retrorocket_message::consumer::{Connection, ConsumerData, MessageModel};

use super::*;
use crate::consume::pulls::tests::{Consumer, from};
use crate::testing::{FakeLink, GROUP, Notice, TOPIC, TestCore, java_client, subscribed_at};

/// A master whose predecessor has died, with a message that the group has not read.
fn new_master() -> TestCore {
    let core = TestCore::master("");
    core.send("read").unwrap();
    core.commit(GROUP, 1);
    core.send("unread").unwrap();
    core.consume.stalls.begin_watch();
    core.consume.stalls.note_old_address_alive();
    core
}

fn join(core: &TestCore) -> Arc<FakeLink> {
    core.join_as(java_client("a"), subscribed_at(1))
}

fn stalled(core: &TestCore) -> Vec<String> {
    let groups = core.consume.stalls.stalled_groups();
    groups.into_iter().map(|group| group.name).collect()
}

#[tokio::test]
async fn a_group_is_stalled_until_it_pulls() {
    let core = new_master();
    join(&core);
    assert_eq!(stalled(&core), [GROUP]);
    Consumer::new(&core).pull(from(1));
    assert!(stalled(&core).is_empty());
}

#[tokio::test]
async fn a_group_with_nothing_to_read_is_not_stalled() {
    let core = new_master();
    join(&core);
    core.commit(GROUP, 2);
    assert!(stalled(&core).is_empty());
}

#[tokio::test]
async fn a_restart_hides_the_members_until_they_have_asked() {
    let core = new_master();
    let stalls = &core.consume.stalls;
    let member = join(&core);
    member.take_notices();
    let notices = || {
        stalls.end_due_restarts();
        core.consume.membership.send_notices();
        member.take_notices()
    };

    stalls.restart(GROUP);
    assert_eq!(notices(), [Notice::MembersChanged]);
    core.time.advance(2 * QUIET_TIME);
    assert_eq!(notices(), []);
    assert_eq!(stalls.consumer_ids(GROUP), [STAND_IN_ID.into()].into());

    core.time.advance(QUIET_TIME);
    assert_eq!(notices(), [Notice::MembersChanged]);
    assert_eq!(stalls.consumer_ids(GROUP), ["a".into()].into());
}

#[tokio::test]
async fn no_restart_is_allowed_while_the_old_address_is_dead() {
    let core = new_master();
    join(&core);
    core.consume.stalls.begin_watch();
    let objection = core.consume.stalls.check_restart(GROUP);
    assert_eq!(objection, Err(RestartError::OldAddressIsDead));
}

#[tokio::test]
async fn an_orderly_group_is_not_restarted() {
    let core = new_master();
    join(&core);
    let queues = [MessageQueue::new(TOPIC, "broker-a", 0)].into();
    core.state.locks.lock(GROUP, "a", queues).unwrap();
    let objection = core.consume.stalls.check_restart(GROUP);
    assert_eq!(objection, Err(RestartError::Orderly));
}

#[tokio::test]
async fn a_group_with_an_untested_or_broadcasting_member_is_not_restarted() {
    let untested = Connection {
        version: 137,
        ..java_client("b")
    };
    let broadcasting = ConsumerData {
        message_model: MessageModel::Broadcasting,
        ..subscribed_at(1)
    };
    for (client, data) in [
        (untested, subscribed_at(1)),
        (java_client("b"), broadcasting),
    ] {
        let core = new_master();
        join(&core);
        core.join_as(client, data);
        let objection = core.consume.stalls.check_restart(GROUP);
        assert_eq!(objection, Err(RestartError::OtherClients));
    }
}

#[tokio::test]
async fn a_group_that_would_skip_to_the_end_is_not_restarted() {
    let core = TestCore::master("");
    core.send("before the group").unwrap();
    join(&core);
    let objection = core.consume.stalls.check_restart(GROUP);
    assert_eq!(objection, Err(RestartError::NoOffset));
}
