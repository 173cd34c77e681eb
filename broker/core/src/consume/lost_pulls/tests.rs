use std::any::Any;

use retrorocket_message::consumer::{Connection, Language};

use super::*;
use crate::consume::pulls::tests::{Consumer, from};
use crate::consume::{PullRequest, PullStamp};
use crate::table::{Cursor, Promotion};
use crate::testing::{FakeLink, GROUP, Notice, TestCore, java_client, subscribed_at};

const OWN_ID: i64 = 2;
const VERSION: i64 = 1_700_000_000_000;
const REQUEST_ID: i32 = 41;
const ANSWER: Notice = Notice::LostPull {
    request_id: REQUEST_ID,
    offset: 0,
    broker_id: OWN_ID,
};

struct Pair {
    master: TestCore,
    follower: TestCore,
}

fn stamped(request_id: i32) -> PullRequest<'static> {
    let stamp = PullStamp {
        request_id,
        subscription_version: VERSION,
    };
    PullRequest {
        stamp: Some(stamp),
        ..from(0)
    }
}

fn join(core: &TestCore, client: Connection) -> Arc<FakeLink> {
    core.join_as(client, subscribed_at(VERSION))
}

impl Pair {
    fn new() -> Self {
        Self {
            master: TestCore::master(""),
            follower: TestCore::follower(""),
        }
    }

    fn advance(&self, time: Duration) {
        self.master.time.advance(time);
        self.follower.time.advance(time);
    }

    fn park(&self, link: &FakeLink, request_id: i32) {
        let outcome = Consumer::on(&self.master, link.connection()).pull(stamped(request_id));
        assert!(outcome.is_none(), "the pull was not held");
    }

    /// Has the process `a` join both brokers and park a pull. Returns its link to the follower.
    fn with_parked_pull() -> (Self, Arc<FakeLink>) {
        let pair = Self::new();
        let link = join(&pair.follower, java_client("a"));
        pair.park(&join(&pair.master, java_client("a")), REQUEST_ID);
        (pair, link)
    }

    /// The follower copies the parked pulls, and answers them.
    fn lose_master(&self) {
        let parked = &self.master.consume.parked_pulls;
        let lost = &self.follower.consume.lost_pulls;
        let reading = ClockReading {
            local: lost.clock.now(),
            masters_micros: parked.micros(),
        };
        let page = parked.page_after(Cursor::default()).unwrap();
        lost.apply(&page, reading).unwrap();
        lost.answer(&self.follower.role.get(), OWN_ID);
    }

    /// Loses the master, and returns all answers that the follower gives to any member.
    fn answers(&self) -> Vec<Notice> {
        self.lose_master();
        let mut answers = Vec::new();
        for member in self.follower.state.members.consumers(GROUP) {
            let link: &dyn Any = &*member.link;
            answers.extend(link.downcast_ref::<FakeLink>().unwrap().take_notices());
        }
        answers.retain(|notice| *notice != Notice::MembersChanged);
        answers
    }

    /// Where the follower sends this connection's next pull.
    fn suggestion(&self, link: &FakeLink, request: PullRequest<'_>) -> i64 {
        let request = PullRequest {
            hold: None,
            ..request
        };
        let outcome = Consumer::on(&self.follower, link.connection()).pull(request);
        outcome.unwrap().unwrap().suggested_broker_id
    }
}

#[tokio::test]
async fn a_parked_pull_is_answered_with_its_own_id_and_offset() {
    let (pair, link) = Pair::with_parked_pull();
    link.take_notices();
    pair.lose_master();
    assert_eq!(link.take_notices(), [ANSWER]);
}

#[tokio::test]
async fn only_the_latest_pull_of_a_queue_is_answered() {
    let pair = Pair::new();
    let link = join(&pair.follower, java_client("a"));
    let at_master = join(&pair.master, java_client("a"));
    pair.park(&at_master, REQUEST_ID - 1);
    pair.park(&at_master, REQUEST_ID);
    link.take_notices();
    pair.lose_master();
    assert_eq!(link.take_notices(), [ANSWER]);
}

#[tokio::test]
async fn a_pull_is_not_answered_if_its_name_is_used_twice_at_the_follower() {
    let (pair, _) = Pair::with_parked_pull();
    join(&pair.follower, java_client("a"));
    assert_eq!(pair.answers(), []);
}

#[tokio::test]
async fn a_pull_is_not_answered_if_its_name_is_used_twice_at_the_master() {
    let pair = Pair::new();
    join(&pair.follower, java_client("a"));
    join(&pair.master, java_client("a"));
    pair.park(&join(&pair.master, java_client("a")), REQUEST_ID);
    assert_eq!(pair.answers(), []);
}

#[tokio::test]
async fn the_address_tells_processes_with_one_client_id_apart() {
    let (pair, link) = Pair::with_parked_pull();
    let elsewhere = Connection {
        client_addr: "10.0.0.2:4000".into(),
        ..java_client("a")
    };
    let twin = join(&pair.follower, elsewhere);
    link.take_notices();
    twin.take_notices();
    pair.lose_master();
    assert_eq!(link.take_notices(), [ANSWER]);
    assert_eq!(twin.take_notices(), []);
}

#[tokio::test]
async fn a_twin_that_only_the_follower_knows_is_told_apart_by_its_subscription() {
    let pair = Pair::new();
    pair.follower
        .join_as(java_client("a"), subscribed_at(VERSION + 1));
    pair.park(&join(&pair.master, java_client("a")), REQUEST_ID);
    assert_eq!(pair.answers(), []);
}

#[tokio::test]
async fn a_pull_is_answered_although_its_client_has_a_later_subscription_version() {
    let (pair, link) = Pair::with_parked_pull();
    pair.advance(Duration::from_secs(1));
    pair.follower
        .heartbeat(&link, java_client("a"), subscribed_at(VERSION + 1));
    assert_eq!(pair.answers(), [ANSWER]);
}

#[tokio::test]
async fn a_connection_that_came_after_the_pull_is_not_answered() {
    let pair = Pair::new();
    pair.park(&join(&pair.master, java_client("a")), REQUEST_ID);
    pair.advance(Duration::from_millis(1));
    join(&pair.follower, java_client("a"));
    pair.advance(Duration::from_secs(1));
    assert_eq!(pair.answers(), []);
}

#[tokio::test]
async fn an_untested_client_is_not_answered() {
    let other_release = Connection {
        version: 137,
        ..java_client("a")
    };
    let other_language = Connection {
        language: Language::Cpp,
        ..java_client("a")
    };
    for client in [other_release, other_language] {
        let pair = Pair::new();
        join(&pair.follower, client.clone());
        pair.park(&join(&pair.master, client), REQUEST_ID);
        assert_eq!(pair.answers(), []);
    }
}

#[tokio::test]
async fn the_setting_switches_the_answers_off() {
    let pair = Pair {
        master: TestCore::master("answerLostPulls=false"),
        ..Pair::new()
    };
    join(&pair.follower, java_client("a"));
    pair.park(&join(&pair.master, java_client("a")), REQUEST_ID);
    assert_eq!(pair.answers(), []);
}

#[tokio::test]
async fn a_pull_is_forgotten_once_its_client_has_given_up() {
    let (pair, _) = Pair::with_parked_pull();
    pair.advance(PULL_TIMEOUT + Duration::from_millis(1));
    pair.master.maintenance.sweep();
    assert_eq!(pair.answers(), []);
}

#[tokio::test]
async fn an_answered_client_stays_until_it_must_have_a_new_route() {
    let (pair, link) = Pair::with_parked_pull();
    pair.lose_master();
    assert_eq!(pair.suggestion(&link, stamped(1)), OWN_ID);
    pair.advance(STAY_TIME);
    assert_eq!(pair.suggestion(&link, stamped(2)), 0);
}

#[tokio::test]
async fn a_client_that_commits_here_has_a_new_route() {
    let (pair, link) = Pair::with_parked_pull();
    pair.lose_master();
    let committing = PullRequest {
        commit: from(0).offset,
        ..stamped(1)
    };
    assert_eq!(pair.suggestion(&link, committing), 0);
}

#[tokio::test]
async fn a_stay_ends_with_the_role() {
    let (pair, link) = Pair::with_parked_pull();
    pair.lose_master();
    pair.follower.elect(Promotion::Election);
    assert_eq!(pair.suggestion(&link, stamped(1)), 0);
}
