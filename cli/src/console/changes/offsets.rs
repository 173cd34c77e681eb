//! Moving a group to a time.

use std::cell::OnceCell;

use anyhow::{Result, ensure};
use maud::html;

use super::{Change, Step};
use crate::cluster::Cluster;
use crate::cluster::groups::queue_backlog;
use crate::cluster::offsets::{Direction, Reset, SAVED_LATER, Spread};
use crate::console::fields::Fields;
use crate::console::layout::{counted, group_link, sum, time, topic_link};
use crate::time::Time;

pub(super) struct Move {
    reset: Reset,
    /// How many messages the question has said it skips and repeats.
    asked_counts: OnceCell<[i64; 2]>,
}

/// An empty time means that of the question, so messages that come while it is read are not skipped.
pub(super) fn from_form(fields: &Fields) -> Result<Move> {
    let now = Time::now();
    let time = fields.time()?.unwrap_or_else(|| now.clone());
    ensure!(
        time.millis <= now.millis,
        "{} is in the future; leave the time empty to skip the whole backlog",
        time.text
    );
    let reset = Reset {
        group: fields.require("group")?.into(),
        topic: fields.require("topic")?.into(),
        time,
        direction: Direction::Either,
    };
    Ok(Move {
        reset,
        asked_counts: OnceCell::new(),
    })
}

fn describe(Spread { messages, brokers }: &Spread) -> String {
    format!(
        "{} on {}",
        counted(*messages, "message"),
        counted(*brokers as i64, "broker")
    )
}

impl Change for Move {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let reset = &self.reset;
            let plan = cluster.plan_reset(reset).await?;
            let (skipped, repeated) = (plan.skipped(), plan.repeated());
            let counts = [skipped.messages, repeated.messages];
            ensure!(
                *self.asked_counts.get_or_init(|| counts) == counts || plan.online_members > 0,
                "the group has moved since the question; ask again"
            );
            Ok(html! {
                p {
                    "This moves " b { (reset.group) } " in " b { (reset.topic) } " to "
                    (time(reset.time.millis as i64)) "."
                }
                @if plan.is_broadcasting {
                    p { "Its members keep their own offsets, so nobody can count what they will skip or repeat." }
                } @else {
                    @if skipped.messages > 0 { p { "It " b { "skips " (describe(&skipped)) } "." } }
                    @if repeated.messages > 0 { p { "It " b { "repeats " (describe(&repeated)) } "." } }
                    @if skipped.messages == 0 && repeated.messages == 0 { p { "The group is there already." } }
                }
                @if plan.online_members > 0 {
                    p { "The group is online, so these counts change as it consumes." }
                }
            })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let reset = &self.reset;
            let plan = cluster.plan_reset(reset).await?;
            if plan.online_members == 0 {
                cluster.store_offsets(&plan, |_| Ok(())).await?;
            } else {
                cluster.tell_members(&plan).await?;
                if !plan.is_broadcasting {
                    cluster.await_skips(&plan).await?;
                }
            }
            let queues = cluster.group(&reset.group).await?.progress.queues;
            let in_topic = queues.iter().filter(|row| row.queue.topic == reset.topic);
            let backlog = sum(in_topic.map(queue_backlog).sum(), cluster.is_partial());
            let is_unconfirmed = plan.is_broadcasting || plan.repeated().messages > 0;
            Ok(html! {
                @if plan.online_members > 0 && is_unconfirmed {
                    p {
                        "The brokers have told " (counted(plan.online_members as i64, "member"))
                        " to move. A Java 3.x or 4.x consumer does so after ten seconds."
                    }
                }
                p {
                    "The backlog of " (group_link(&reset.group)) " in " (topic_link(&reset.topic))
                    " is now " (backlog) "."
                }
                p.muted { "Note: " (SAVED_LATER) "." }
            })
        })
    }
}
