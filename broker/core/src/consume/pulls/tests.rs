use std::task::Waker;
use std::time::Duration;

use retrorocket_message::QueueOffset;
use retrorocket_message::consumer::{ConsumerData, SQL92, Subscription};
use retrorocket_message::record::Record;
use retrorocket_service::budget::{Budget, Share};

use super::super::pull::{OutOfRange, PullStatus, Wanted};
use super::*;
use crate::link::ClientLink;
use crate::produce::NewMessage;
use crate::role::Follower;
use crate::table::Promotion;
use crate::testing::{GROUP, QUEUE, TOPIC, TestCore, java_client, message, subscribed_at};

const HOLD: Duration = Duration::from_secs(15);

/// One connection, and the outcomes that it has been given.
pub(in crate::consume) struct Consumer<'a> {
    core: &'a TestCore,
    pulls: Pulls<()>,
    replies: Replies,
}

#[derive(Default)]
struct Replies {
    outcomes: Vec<Result<PullReply, PullError>>,
    records: Vec<u8>,
}

impl PullReplies<()> for Replies {
    fn has_room(&self) -> bool {
        true
    }

    fn make_room(&mut self, bytes: usize) -> usize {
        bytes
    }

    fn reserve(&self, bytes: usize) -> BoxFuture<'static, Reservation> {
        Budget::unlimited().reserve(Share::SmallReplies, bytes)
    }

    fn keep(&mut self, _: Reservation) {}

    fn begin_records(&mut self) -> &mut Vec<u8> {
        &mut self.records
    }

    fn drop_records(&mut self) {}

    fn served(&mut self, (): (), reply: &PullReply) {
        self.outcomes.push(Ok(reply.clone()));
    }

    fn failed(&mut self, (): (), error: PullError) {
        self.outcomes.push(Err(error));
    }
}

impl<'a> Consumer<'a> {
    pub(in crate::consume) fn new(core: &'a TestCore) -> Self {
        Self::on(core, ConnectionId(1))
    }

    pub(in crate::consume) fn on(core: &'a TestCore, connection: ConnectionId) -> Self {
        Self {
            core,
            pulls: Pulls::new(core.consume.reader.clone(), connection),
            replies: Replies::default(),
        }
    }

    pub(in crate::consume) fn pull(
        &mut self,
        request: PullRequest<'_>,
    ) -> Option<Result<PullReply, PullError>> {
        let role = self.core.role.get();
        self.pulls
            .accept(
                &role,
                &self.core.settings.get(),
                &request,
                (),
                &mut self.replies,
            )
            .unwrap();
        self.poll()
    }

    fn poll(&mut self) -> Option<Result<PullReply, PullError>> {
        let mut cx = Context::from_waker(Waker::noop());
        self.pulls
            .poll(&self.core.settings.get(), &mut cx, &mut self.replies);
        self.replies.outcomes.pop()
    }
}

pub(in crate::consume) fn from(offset: u64) -> PullRequest<'static> {
    PullRequest {
        group: GROUP,
        topic: TOPIC,
        queue_id: Some(QUEUE),
        offset: Some(QueueOffset::new(offset)),
        max_messages: 32,
        max_bytes: usize::MAX,
        wanted: Wanted::Expression("*"),
        expression_type: None,
        hold: Some(HOLD),
        commit: None,
        stamp: None,
    }
}

fn status(outcome: Option<Result<PullReply, PullError>>) -> Option<PullStatus> {
    outcome.map(|outcome| outcome.unwrap().status)
}

#[tokio::test]
async fn a_held_pull_is_served_when_a_message_arrives() {
    let core = TestCore::master("");
    let mut consumer = Consumer::new(&core);
    assert_eq!(status(consumer.pull(from(0))), None);
    core.send("body").unwrap();
    assert_eq!(status(consumer.poll()), Some(PullStatus::Found));
    assert_eq!(core.consume.reader.held_count(), 0);
}

#[tokio::test]
async fn a_held_pull_comes_back_empty_at_its_deadline_and_not_before() {
    let core = TestCore::master("");
    let mut consumer = Consumer::new(&core);
    consumer.pull(from(0));
    core.time.advance(HOLD - Duration::from_millis(1));
    assert_eq!(status(consumer.poll()), None);
    core.time.advance(Duration::from_millis(1));
    assert_eq!(status(consumer.poll()), Some(PullStatus::AtEnd));
}

#[tokio::test]
async fn a_stop_ends_held_pulls() {
    let core = TestCore::master("");
    let mut consumer = Consumer::new(&core);
    consumer.pull(from(0));
    core.role.begin_stop();
    assert!(matches!(consumer.poll(), Some(Err(PullError::Stopping))));
}

#[tokio::test]
async fn a_closed_connection_gives_back_its_held_pulls() {
    let core = TestCore::master("");
    let mut consumer = Consumer::new(&core);
    consumer.pull(from(0));
    assert_eq!(core.consume.reader.held_count(), 1);
    drop(consumer);
    assert_eq!(core.consume.reader.held_count(), 0);
}

#[tokio::test]
async fn a_message_is_shown_only_once_the_in_sync_set_has_it() {
    let core = TestCore::follower("");
    let elected = core.elect(Promotion::Election);
    core.send("body").unwrap();
    let mut consumer = Consumer::new(&core);
    assert_eq!(status(consumer.pull(from(0))), None);
    elected.acknowledge_all();
    assert_eq!(status(consumer.poll()), Some(PullStatus::Found));
}

#[tokio::test]
async fn a_follower_never_sends_back_a_consumer_that_is_ahead_of_it() {
    let core = TestCore::follower("");
    let mut consumer = Consumer::new(&core);
    assert_eq!(status(consumer.pull(from(5))), None);
    core.time.advance(HOLD);
    let reply = consumer.poll().unwrap().unwrap();
    assert_eq!(reply.status, PullStatus::NotHere(OutOfRange::PastEnd));
    assert_eq!(reply.next_offset.get(), 5);
}

#[tokio::test]
async fn a_consumer_is_sent_back_to_a_cut_until_it_obeys_whoever_is_master() {
    let core = TestCore::follower("");
    core.elect(Promotion::Election);
    core.send("kept").unwrap();
    core.terms.follow(Follower::Replica { id: None });
    core.elect_with_loss();
    core.send("new").unwrap();
    core.send("newer").unwrap();
    let core = core.restart();
    core.elect(Promotion::Election).acknowledge_all();

    let mut consumer = Consumer::new(&core);
    for _ in 0..2 {
        let reply = consumer.pull(from(2)).unwrap().unwrap();
        assert_eq!(reply.status, PullStatus::Moved(OutOfRange::PastEnd));
        assert_eq!(reply.next_offset.get(), 1);
    }
    assert_eq!(status(consumer.pull(from(1))), Some(PullStatus::Found));
    assert_eq!(status(consumer.pull(from(2))), Some(PullStatus::Found));
}

#[tokio::test]
async fn a_cut_ends_after_ten_minutes_with_a_master() {
    let core = TestCore::follower("");
    core.elect_with_loss();
    core.send("new").unwrap();
    core.send("newer").unwrap();
    core.terms.follow(Follower::Replica { id: None });
    core.time.advance(Duration::from_secs(3600));
    core.maintenance.sweep();
    core.elect(Promotion::Election).acknowledge_all();

    let mut consumer = Consumer::new(&core);
    let sent_back = PullStatus::Moved(OutOfRange::PastEnd);
    for (seconds, expected) in [(599, sent_back), (1, PullStatus::Found)] {
        core.time.advance(Duration::from_secs(seconds));
        core.maintenance.sweep();
        assert_eq!(status(consumer.pull(from(1))), Some(expected));
    }
}

#[tokio::test]
async fn a_pull_needs_no_heartbeat_only_in_the_grace_after_a_restart() {
    let core = TestCore::master("").restart();
    core.send("body").unwrap();
    let request = PullRequest {
        wanted: Wanted::Subscription(1),
        ..from(0)
    };
    let mut consumer = Consumer::new(&core);
    assert_eq!(status(consumer.pull(request)), Some(PullStatus::Found));
    core.time.advance(Duration::from_secs(35));
    assert!(matches!(
        consumer.pull(request),
        Some(Err(PullError::GroupOffline))
    ));
}

#[tokio::test]
async fn a_follower_leaves_a_consumer_that_is_past_a_cut_to_the_master() {
    let core = TestCore::follower("");
    let elected = core.elect_with_loss();
    core.send("new").unwrap();
    core.send("newer").unwrap();
    elected.acknowledge_all();
    core.terms.follow(Follower::Replica { id: None });

    let mut consumer = Consumer::new(&core);
    let turned_away = PullStatus::NotHere(OutOfRange::PastEnd);
    assert_eq!(status(consumer.pull(from(1))), Some(turned_away));
    assert_eq!(status(consumer.pull(from(0))), Some(PullStatus::Found));
}

fn with_numbered_messages(count: usize) -> TestCore {
    let core = TestCore::master("enablePropertyFilter=true");
    for number in 0..count {
        let properties = format!("n\x01{number}\x02");
        let numbered = NewMessage {
            properties: properties.as_bytes(),
            ..message(b"body")
        };
        core.send_message(numbered).unwrap();
    }
    core
}

fn by_sql(wanted: Wanted<'static>) -> PullRequest<'static> {
    PullRequest {
        wanted,
        expression_type: Some(SQL92),
        ..from(0)
    }
}

fn join_with(core: &TestCore, subscription: Subscription) {
    let data = ConsumerData {
        subscription_data_set: vec![subscription],
        ..subscribed_at(0)
    };
    core.join_as(java_client("member"), data);
}

#[test]
fn an_sql_pull_passes_over_what_does_not_match_up_to_a_bound() {
    let core = with_numbered_messages(1000);
    let mut consumer = Consumer::new(&core);
    let request = by_sql(Wanted::Expression("n = 5 OR n BETWEEN 700 AND 900"));
    let reply = consumer.pull(request).unwrap().unwrap();
    let served = Record::all(&consumer.replies.records).map(|r| r.unwrap().queue_offset().get());
    assert!(served.eq([5].into_iter().chain(700..731)));
    assert_eq!(reply.next_offset.get(), 731);

    let reply = consumer.pull(by_sql(Wanted::Expression("n < 0")));
    let reply = reply.unwrap().unwrap();
    assert_eq!(reply.status, PullStatus::NoMatch);
    assert_eq!(reply.next_offset.get(), 800);
}

#[test]
fn an_sql_member_is_served_again_once_a_later_member_with_tags_has_left() {
    let core = with_numbered_messages(3);
    let mut consumer = Consumer::new(&core);
    let request = by_sql(Wanted::Subscription(1));
    let by_sql = || Subscription::by_sql(TOPIC, "n >= 0", 1);
    join_with(&core, by_sql());
    let later = core.join_as(java_client("later"), subscribed_at(2));
    join_with(&core, by_sql());
    assert!(matches!(
        consumer.pull(request),
        Some(Err(PullError::NotBySql))
    ));

    core.state.members.disconnect(later.connection());
    join_with(&core, by_sql());
    assert!(consumer.pull(request).unwrap().is_ok());
}

#[test]
fn a_group_that_wants_sql_while_that_is_off_is_a_finding() {
    let core = TestCore::master("");
    join_with(&core, Subscription::by_sql(TOPIC, "n >= 0", 1));
    let findings = core
        .admin
        .findings
        .list(&core.role.get(), &core.settings.get());
    assert!(findings.concat().contains("set enablePropertyFilter=true"));
}

#[test]
fn an_sql_pull_is_not_served_unfiltered_in_the_grace_after_a_restart() {
    let core = with_numbered_messages(3).restart();
    let mut consumer = Consumer::new(&core);
    let request = by_sql(Wanted::Subscription(2));
    let by_tags = PullRequest {
        expression_type: None,
        ..request
    };
    assert!(consumer.pull(by_tags).unwrap().is_ok());
    assert!(matches!(
        consumer.pull(request),
        Some(Err(PullError::GroupOffline))
    ));

    join_with(&core, Subscription::by_sql(TOPIC, "n >= 0", 1));
    let outdated = consumer.pull(request);
    assert!(matches!(
        outdated,
        Some(Err(PullError::SubscriptionOutdated))
    ));
    join_with(&core, Subscription::by_sql(TOPIC, "n LIKE '1'", 2));
    let unparsed = consumer.pull(request);
    assert!(matches!(unparsed, Some(Err(PullError::BadSubscription(_)))));
    join_with(&core, Subscription::new(TOPIC, "*", 3));
    assert!(matches!(
        consumer.pull(request),
        Some(Err(PullError::NotBySql))
    ));
}
