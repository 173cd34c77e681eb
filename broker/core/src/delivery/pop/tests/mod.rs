mod holds;

use std::time::Duration;

use futures_util::FutureExt;
use retrorocket_message::config::{GroupConfig, TopicConfig};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{self, GroupName, TopicName};
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_service::budget::Budget;

use super::*;
use crate::admin::OffsetsOnDelete;
use crate::consume::QueueReader;
use crate::link::ClientLink;
use crate::produce::NewMessage;
use crate::role::Follower;
use crate::state::ExpressionType;
use crate::table::{Promotion, Table};
use crate::testing::{GROUP, QUEUE, TOPIC, TestCore, message, replicate};

const MINUTE: Duration = Duration::from_mins(1);
const TICK: Duration = Duration::from_millis(1);

/// A message as its consumer has it.
struct Taken {
    body: String,
    retries: i32,
    receipt: Receipt<'static>,
}

fn request() -> Pop {
    Pop {
        topic: TopicName::existing(TOPIC),
        group: GroupName::existing(GROUP),
        queue_id: None,
        filter: PopFilter::parse(ExpressionType::Tags, "*").unwrap(),
        order: PopOrder::Any,
        start: PopStart::First,
        max_messages: 32,
        hide_for: MINUTE,
        hold: None,
        max_retries: u32::MAX,
        wait: Duration::ZERO,
    }
}

fn fifo(attempt_id: &str) -> Pop {
    Pop {
        order: PopOrder::fifo(Some(attempt_id)),
        max_messages: 2,
        ..request()
    }
}

fn waiting() -> Pop {
    Pop {
        wait: MINUTE,
        ..request()
    }
}

fn pop_later(core: &TestCore, pop: Pop) -> impl Future<Output = Vec<Taken>> + use<> {
    let popped = core.pops.clone().pop(pop, Budget::unlimited());
    popped.map(|popped| {
        let mut popped = popped.unwrap();
        if let Some(unsent) = popped.unsent.take() {
            unsent.mark_sent();
        }
        let to_taken = |record: Record<'_>| Taken {
            body: String::from_utf8_lossy(record.body).into(),
            retries: record.reconsume_times(),
            receipt: Receipt {
                topic: TOPIC,
                group: GROUP,
                queue_id: record.queue_id(),
                offset: record.queue_offset(),
                popped_at: popped.at,
            },
        };
        Record::all(&popped.records)
            .flatten()
            .map(to_taken)
            .collect()
    })
}

async fn pop(core: &TestCore) -> Vec<Taken> {
    pop_later(core, request()).await
}

fn bodies(taken: &[Taken]) -> Vec<&str> {
    taken.iter().map(|taken| &*taken.body).collect()
}

fn with_messages(settings: &str, bodies: &[&str]) -> TestCore {
    let core = TestCore::master(settings);
    for body in bodies {
        core.send(body).unwrap();
    }
    core
}

fn committed(core: &TestCore) -> u64 {
    core.state.offsets.get(TOPIC, GROUP, QUEUE).unwrap().get()
}

fn backlog(core: &TestCore) -> u64 {
    let progress = core.admin.progress.in_queue(GROUP, TOPIC, QUEUE);
    progress.end.distance_from(progress.next) - progress.done_ahead
}

#[tokio::test]
async fn a_message_is_hidden_until_its_time_is_up_and_holds_up_no_other() {
    let core = with_messages("", &["stuck", "done"]);
    let first = pop(&core).await;
    core.pops.acknowledge(first[1].receipt).unwrap();
    core.send("later").unwrap();
    assert_eq!((committed(&core), backlog(&core)), (0, 2));
    core.time.advance(MINUTE);
    let later = pop(&core).await;
    assert_eq!(bodies(&later), ["later"]);
    core.pops.acknowledge(later[0].receipt).unwrap();

    core.time.advance(TICK);
    let again = pop(&core).await;
    assert_eq!((bodies(&again), again[0].retries), (vec!["stuck"], 1));
    let stale = core.pops.acknowledge(first[0].receipt);
    assert!(matches!(stale, Err(PopError::StaleReceipt)));
    core.pops.acknowledge(again[0].receipt).unwrap();
    core.pops.acknowledge(again[0].receipt).unwrap();
    assert_eq!((committed(&core), backlog(&core)), (3, 0));
    assert_eq!(core.state.hidden.count(), 0);
}

#[tokio::test]
async fn a_receipt_lasts_through_changes_of_its_time_and_beyond_it() {
    let core = with_messages("", &["slow"]);
    let receipt = pop(&core).await[0].receipt;
    core.pops.hide_for(receipt, 5 * MINUTE).unwrap();
    core.time.advance(4 * MINUTE);
    assert!(pop(&core).await.is_empty());
    let too_long = core.pops.hide_for(receipt, Duration::from_hours(13));
    assert!(matches!(too_long, Err(PopError::HiddenTooLong)));
    core.time.advance(4 * MINUTE);
    core.pops.acknowledge(receipt).unwrap();
    assert!(pop(&core).await.is_empty());
}

#[tokio::test]
async fn a_clock_that_is_set_back_does_not_hide_a_message_for_as_long() {
    let core = with_messages("", &["body"]);
    let popped_at = pop(&core).await[0].receipt.popped_at;
    core.time.set_wall_time(popped_at - 60 * MINUTE);
    assert_eq!(bodies(&pop(&core).await), ["body"]);
}

#[tokio::test]
async fn a_message_that_has_had_its_retries_becomes_a_dead_letter() {
    let core = with_messages("", &["poison"]);
    let group = GroupConfig {
        retry_max_times: 2,
        retry_queue_nums: 0,
        ..GroupConfig::new(GROUP)
    };
    core.state.groups.put(group).unwrap();
    for retries in 0..=2 {
        assert_eq!(pop(&core).await[0].retries, retries);
        core.time.advance(2 * MINUTE);
    }
    assert!(pop(&core).await.is_empty());
    assert_eq!(core.bodies(&names::dead_letter_topic(GROUP)), ["poison"]);
    assert_eq!(committed(&core), 1);
}

#[tokio::test]
async fn a_queue_in_order_hands_out_nothing_while_it_hides_a_message() {
    let core = with_messages("", &["1", "2", "3"]);
    pop_later(&core, fifo("lost")).await;
    assert!(pop_later(&core, fifo("other")).await.is_empty());
    let repeated = pop_later(&core, fifo("lost")).await;
    assert_eq!(
        (bodies(&repeated), repeated[0].retries),
        (vec!["1", "2"], 0)
    );

    core.pops.acknowledge(repeated[0].receipt).unwrap();
    core.time.advance(2 * MINUTE);
    let again = pop_later(&core, fifo("next")).await;
    assert_eq!((bodies(&again), again[0].retries), (vec!["2"], 1));
    core.pops.acknowledge(again[0].receipt).unwrap();
    assert_eq!(bodies(&pop_later(&core, fifo("last")).await), ["3"]);
}

#[tokio::test]
async fn filters_compare_tags_and_not_their_hashes() {
    let core = TestCore::master("enablePropertyFilter=true");
    // These two tags have one hash.
    for tag in ["Aa", "BB", "C"] {
        let properties = format!("TAGS\x01{tag}");
        let tagged = NewMessage {
            properties: properties.as_bytes(),
            ..message(tag.as_bytes())
        };
        core.send_message(tagged).unwrap();
    }
    for (group, kind, text) in [
        ("tags", ExpressionType::Tags, "BB || D"),
        ("sql", ExpressionType::Sql, "TAGS = 'BB'"),
    ] {
        let pop = Pop {
            group: GroupName::existing(group),
            filter: PopFilter::parse(kind, text).unwrap(),
            ..request()
        };
        assert_eq!(bodies(&pop_later(&core, pop).await), ["BB"]);
        assert_eq!(core.pops.untouched_count(TOPIC, group, None), 0);
    }
}

#[tokio::test]
async fn a_clean_restart_repeats_nothing_and_keeps_receipts() {
    let core = with_messages("", &["open", "done", "hidden"]);
    let taken = pop(&core).await;
    core.pops.acknowledge(taken[1].receipt).unwrap();
    let core = core.restart();
    assert!(pop(&core).await.is_empty());
    core.pops.acknowledge(taken[0].receipt).unwrap();
    core.time.advance(2 * MINUTE);
    assert_eq!(bodies(&pop(&core).await), ["hidden"]);
}

#[tokio::test]
async fn where_the_table_and_the_offset_differ_the_further_one_holds() {
    let core = with_messages("", &["1", "2", "3", "4"]);
    let taken = pop(&core).await;
    core.pops.acknowledge(taken[0].receipt).unwrap();
    core.pops.acknowledge(taken[2].receipt).unwrap();
    let set_offset = |offset| {
        core.state
            .offsets
            .set(TOPIC, GROUP, QUEUE, Some(QueueOffset::new(offset)))
    };
    set_offset(0).unwrap();
    core.time.advance(2 * MINUTE);
    assert_eq!(bodies(&pop(&core).await), ["2", "4"]);
    set_offset(2).unwrap();
    core.time.advance(2 * MINUTE);
    assert_eq!(bodies(&pop(&core).await), ["4"]);
}

#[tokio::test]
async fn a_commit_starts_the_queue_anew() {
    let core = with_messages("", &["1", "2"]);
    let taken = pop(&core).await;
    core.pops.acknowledge(taken[1].receipt).unwrap();
    let reader = QueueReader {
        connection: core.producer.connection(),
        group: GROUP,
        topic: TOPIC,
        queue_id: QUEUE,
    };
    let positions = &core.consume.positions;
    positions
        .commit(&core.role.get(), reader, Some(QueueOffset::ZERO))
        .unwrap();
    assert!(core.pops.acknowledge(taken[0].receipt).is_err());
    assert_eq!(bodies(&pop(&core).await), ["1", "2"]);
}

#[tokio::test]
async fn hidden_messages_go_with_their_topic_and_with_their_group() {
    let core = with_messages("", &["1"]);
    pop(&core).await;
    core.admin
        .groups
        .delete(GROUP, OffsetsOnDelete::Keep)
        .unwrap();
    assert_eq!(core.state.hidden.count(), 0);
    pop(&core).await;
    assert_eq!(core.state.hidden.count(), 1);
    core.admin.topics.delete(&core.role.get(), TOPIC).unwrap();
    assert_eq!(core.restart().state.hidden.count(), 0);
}

#[tokio::test]
async fn a_follower_gets_the_table_and_forgets_what_its_log_lacks() {
    let master = with_messages("", &["1", "2", "3"]);
    let taken = pop(&master).await;
    master.pops.acknowledge(taken[0].receipt).unwrap();
    let follower = with_messages("", &["1", "2"]);
    replicate(&*master.state.hidden, &*follower.state.hidden);
    follower
        .state
        .hidden
        .on_promotion(Promotion::Election)
        .unwrap();
    follower.send("new").unwrap();
    follower.time.advance(2 * MINUTE);
    assert_eq!(bodies(&pop(&follower).await), ["2"]);
    assert_eq!(bodies(&pop(&follower).await), ["new"]);
}

#[tokio::test]
async fn a_new_master_keeps_a_due_message_that_it_may_not_show_yet() {
    let core = with_messages("", &["body"]);
    pop(&core).await;
    core.time.advance(2 * MINUTE);
    core.terms.follow(Follower::Replica { id: None });
    core.store.log().hide_all();
    let elected = core.elect(Promotion::Election);
    assert!(pop(&core).await.is_empty());
    elected.acknowledge_all();
    assert_eq!(bodies(&pop(&core).await), ["body"]);
}

#[tokio::test(start_paused = true)]
async fn no_pop_is_served_before_a_new_groups_start_is_confirmed() {
    let core = TestCore::follower("");
    let elected = core.elect(Promotion::Election);
    core.send("body").unwrap();
    elected.acknowledge_all();
    assert!(pop_later(&core, request()).now_or_never().is_none());
    let mut second = Box::pin(pop_later(&core, request()));
    assert!(second.as_mut().now_or_never().is_none());
    elected.acknowledge_all();
    assert_eq!(bodies(&second.await), ["body"]);
}

#[tokio::test]
async fn a_full_queue_hands_out_no_more_and_says_so() {
    let core =
        TestCore::master("mapedFileSizeCommitLog=10000000\nmapedFileSizeConsumeQueue=200000");
    for _ in 0..4100 {
        core.send("body").unwrap();
    }
    let first = pop(&core).await;
    while !pop(&core).await.is_empty() {}
    let findings = core
        .admin
        .findings
        .list(&core.role.get(), &core.settings.get());
    assert!(findings.concat().contains("it has not acknowledged 4096"));
    core.pops.acknowledge(first[5].receipt).unwrap();
    assert_eq!(pop(&core).await.len(), 1);
}

#[tokio::test]
async fn a_hidden_message_that_retention_deletes_is_the_only_one_called_unread() {
    let core = with_messages("", &["stuck", "done", "done"]);
    for done in &pop(&core).await[1..] {
        core.pops.acknowledge(done.receipt).unwrap();
    }
    let unread = core.admin.unread.before(LogOffset::MAX).unwrap();
    assert_eq!(unread[0].messages, 1);
    core.expire_all_sent();
    core.state.hidden.sweep();
    assert_eq!(core.state.hidden.count(), 0);
}

#[tokio::test]
async fn entries_that_hide_nothing_are_swept() {
    let core = with_messages("", &["1"]);
    core.pops.acknowledge(pop(&core).await[0].receipt).unwrap();
    core.state.hidden.sweep();
    assert!(core.state.hidden.is_popping(TOPIC, GROUP));
    core.state.hidden.sweep();
    assert!(pop(&core).await.is_empty());
    assert!(!core.state.hidden.is_popping(TOPIC, GROUP));
}

/// The time stands still, so only a wake-up can end the wait.
async fn assert_woken(core: &TestCore, pop: Pop, wake: impl FnOnce(), expected: &[&str]) {
    let mut waiting = Box::pin(pop_later(core, pop));
    assert!(waiting.as_mut().now_or_never().is_none());
    wake();
    assert_eq!(bodies(&waiting.now_or_never().unwrap()), expected);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_pop_is_woken_by_a_message_an_acknowledgement_and_a_change_of_master() {
    let core = TestCore::master("");
    core.state
        .topics
        .put(TopicConfig::new(TOPIC, 4, Permission::READ_WRITE))
        .unwrap();
    assert_woken(&core, waiting(), || _ = core.send("1"), &["1"]).await;

    core.time.advance(2 * MINUTE);
    let receipt = pop_later(&core, fifo("first")).await[0].receipt;
    core.send("2").unwrap();
    let in_order = Pop {
        wait: MINUTE,
        ..fifo("second")
    };
    assert_woken(
        &core,
        in_order,
        || _ = core.pops.acknowledge(receipt),
        &["2"],
    )
    .await;

    let step_down = || {
        core.terms.follow(Follower::Replica { id: None });
        core.role.change_routing(Clone::clone);
    };
    assert_woken(&core, waiting(), step_down, &[]).await;
}

#[tokio::test]
async fn a_message_longer_than_a_pull_is_popped() {
    let body = "x".repeat(20_000);
    let core = with_messages("maxTransferBytesOnMessageInMemory=1000", &[&body, &body]);
    assert_eq!(pop(&core).await.len(), 1);
    assert_eq!(pop(&core).await.len(), 1);
}
