//! Resending all of a group's dead letters, and resending or discarding one.

use anyhow::{Context, Result, ensure};
use maud::{Markup, html};

use super::{Change, Step};
use crate::cluster::Cluster;
use crate::cluster::dead_letters::{DeadLetters, LetterId, LetterState};
use crate::cluster::offsets::SAVED_LATER;
use crate::console::fields::Fields;
use crate::console::layout::{counted, dead_letters_url, message_link, sum, time};

pub(super) struct ResendAll {
    /// Letters that come after the question are left waiting.
    asked_about: DeadLetters,
}

impl ResendAll {
    pub(super) async fn from_form(cluster: &Cluster, fields: &Fields) -> Result<Self> {
        let asked_about = cluster.plan_resend(fields.require("group")?).await?;
        Ok(Self { asked_about })
    }
}

fn still_waiting(cluster: &Cluster, letters: &DeadLetters) -> Markup {
    let waiting: u64 = letters.waiting().iter().sum();
    html! {
        p { "Still waiting: " (sum(waiting as i64, cluster.is_partial())) "." }
        p.links { a.button href=(dead_letters_url(&letters.group)) { "Dead letters" } }
    }
}

impl Change for ResendAll {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let mut letters = cluster.plan_resend(&self.asked_about.group).await?;
            letters.limit_to(&self.asked_about);
            let by_broker = letters.waiting();
            ensure!(
                !by_broker.is_empty(),
                "no dead letter is waiting on the masters that answer"
            );
            Ok(html! { p {
                "This delivers " b { (counted(by_broker.iter().sum::<u64>() as i64, "dead letter")) " on "
                (counted(by_broker.len() as i64, "broker")) } " again, to " b { (self.asked_about.group) }
                " alone."
            } })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let letters = &self.asked_about;
            let mut resent = 0;
            let count = |_: &_| {
                resent += 1;
                Ok(())
            };
            let outcome = cluster.resend_dead_letters(letters, count).await;
            let resent = counted(resent, "dead letter");
            outcome.with_context(|| format!("it stopped after {resent}"))?;
            let after = cluster.dead_letters(&letters.group).await?;
            Ok(html! {
                p { "Resent: " (resent) "." }
                (still_waiting(cluster, &after))
                p.muted { "Note: an offset records what is resent, and " (SAVED_LATER) "." }
            })
        })
    }
}

pub(super) struct Settle {
    group: String,
    letter: LetterId,
    wanted: LetterState,
}

impl Settle {
    pub(super) fn from_form(fields: &Fields, wanted: LetterState) -> Result<Self> {
        Ok(Self {
            group: fields.require("group")?.into(),
            letter: LetterId::parse(fields.get("letter")).context("the dead letter is missing")?,
            wanted,
        })
    }
}

impl Change for Settle {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let message = cluster
                .plan_letter(&self.group, &self.letter, self.wanted)
                .await?;
            let letter = html! {
                "the dead letter " (message_link(&message.id())) " of " (time(self.letter.stored_millis))
            };
            Ok(html! { p {
                @if self.wanted == LetterState::Resent {
                    "This delivers " (letter) " again, to " b { (self.group) } " alone."
                } @else {
                    "This discards " (letter) ". It stays in the list until it expires, and is left out "
                    "when all are resent."
                }
            } })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            cluster
                .settle_letter(&self.group, &self.letter, self.wanted)
                .await?;
            let after = cluster.dead_letters(&self.group).await?;
            Ok(html! {
                p { "The dead letter is now " b { (after.state(&self.letter).name()) } "." }
                (still_waiting(cluster, &after))
            })
        })
    }
}
