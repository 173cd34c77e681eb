use super::*;
use crate::state::{Hold, Holder};

const CONSUMER: &str = "consumer";
const TIME_WHEN_IN_DOUBT: Duration = Duration::from_secs(15);
const GRACE: Duration = Duration::from_secs(35);

fn holding() -> Pop {
    Pop {
        hide_for: Duration::from_hours(3),
        hold: Some(Hold::new(Holder::of(CONSUMER), Some("first"))),
        ..request()
    }
}

async fn with_held_message() -> (TestCore, Vec<Taken>) {
    let core = with_messages("", &["held"]);
    core.join(CONSUMER);
    let taken = pop_later(&core, holding()).await;
    assert_eq!(bodies(&taken), ["held"]);
    (core, taken)
}

async fn is_back_after(core: &TestCore, time: Duration) -> bool {
    core.time.advance(time + TICK);
    !pop(core).await.is_empty()
}

#[tokio::test]
async fn a_message_stays_hidden_while_its_holder_is_a_member_even_across_a_restart() {
    let (core, _) = with_held_message().await;
    let core = core.restart();
    core.maintenance.sweep();
    core.join(CONSUMER);
    core.time.advance(GRACE);
    core.maintenance.sweep();
    assert!(!is_back_after(&core, MINUTE).await);
}

#[tokio::test]
async fn a_holder_that_does_not_return_after_a_restart_loses_its_messages() {
    let (core, _) = with_held_message().await;
    let core = core.restart();
    core.time.advance(GRACE);
    core.maintenance.sweep();
    assert!(is_back_after(&core, TIME_WHEN_IN_DOUBT).await);
}

#[tokio::test]
async fn a_new_master_releases_even_the_messages_of_members() {
    let (master, _) = with_held_message().await;
    master.terms.follow(Follower::Replica { id: None });
    master.elect(Promotion::Election).acknowledge_all();
    assert!(is_back_after(&master, TIME_WHEN_IN_DOUBT).await);
}

#[tokio::test]
async fn a_holder_that_is_cut_off_has_some_time_to_acknowledge() {
    let (core, taken) = with_held_message().await;
    core.pops
        .holds
        .note_cut_off(GROUP, Holder::of(CONSUMER), taken[0].receipt.popped_at);
    assert!(!is_back_after(&core, TIME_WHEN_IN_DOUBT - TICK).await);
    assert!(is_back_after(&core, TICK).await);
}

#[tokio::test]
async fn the_end_of_an_old_connection_releases_nothing_that_came_over_a_new_one() {
    let (core, taken) = with_held_message().await;
    core.pops.holds.note_cut_off(
        GROUP,
        Holder::of(CONSUMER),
        taken[0].receipt.popped_at - TICK,
    );
    assert!(!is_back_after(&core, MINUTE).await);
}

#[tokio::test]
async fn a_repeated_request_gets_the_messages_of_its_lost_reply_even_after_a_restart() {
    let (core, _) = with_held_message().await;
    let core = core.restart();
    core.time.advance(TICK);
    let next = Pop {
        hold: Some(Hold::new(Holder::of(CONSUMER), Some("next"))),
        ..holding()
    };
    assert!(pop_later(&core, next).await.is_empty());
    assert_eq!(bodies(&pop_later(&core, holding()).await), ["held"]);
}

#[tokio::test]
async fn a_departure_releases_only_that_holders_messages() {
    let (core, _) = with_held_message().await;
    core.pops.holds.note_left(GROUP, Holder::of("another"));
    assert!(!is_back_after(&core, MINUTE).await);
    core.pops.holds.note_left(GROUP, Holder::of(CONSUMER));
    assert!(is_back_after(&core, Duration::from_secs(1)).await);
}

#[tokio::test]
async fn a_departure_does_not_shorten_the_backoff_of_a_failed_message() {
    let (core, taken) = with_held_message().await;
    core.pops.hide_for(taken[0].receipt, 2 * MINUTE).unwrap();
    core.pops.holds.note_left(GROUP, Holder::of(CONSUMER));
    assert!(!is_back_after(&core, MINUTE).await);
}

#[tokio::test]
async fn a_reply_that_is_dropped_releases_its_messages() {
    let core = with_messages("", &["unsent"]);
    core.join(CONSUMER);
    drop(core.pops.clone().pop(holding(), Budget::unlimited()).await);
    assert!(is_back_after(&core, TIME_WHEN_IN_DOUBT).await);
}

#[tokio::test]
async fn a_message_that_is_given_up_twice_makes_one_dead_letter() {
    let (core, taken) = with_held_message().await;
    for _ in 0..2 {
        core.pops
            .give_up(&core.term(), taken[0].receipt, 3)
            .unwrap();
    }
    assert_eq!(core.bodies(&names::dead_letter_topic(GROUP)), ["held"]);
    assert_eq!(backlog(&core), 0);
}
