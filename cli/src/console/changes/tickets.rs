//! Each question has a ticket, which works once. A double click or a reload finds it used, and is
//! led to the same result.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use maud::{Markup, html};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{Change, from_form, origin_url};
use crate::cluster::{Cluster, Contacts};
use crate::console::fields::Fields;
use crate::console::guard::random_token;
use crate::console::layout::{absences, failed, hidden_input, url};
use crate::console::server::Request;

/// A new ticket beyond this many displaces the oldest.
const MAX_TICKETS: usize = 64;
/// After this long, the counts in a question say too little about the cluster.
const QUESTION_LASTS: Duration = Duration::from_secs(600);
/// A change that takes longer goes on in the background, while its page says so.
const PATIENCE: Duration = Duration::from_secs(2);

struct Question {
    change: Box<dyn Change>,
    /// The servers that the question has named as away.
    missed: BTreeSet<String>,
    asked_at: Instant,
    origin_url: String,
}

enum Stage {
    Asked(Question),
    Running,
    Finished(Markup),
}

#[derive(Default)]
pub(crate) struct Tickets {
    /// The oldest is first.
    stages: Mutex<VecDeque<(String, Stage)>>,
    /// Changes take turns, so that each is planned on what the last one has left.
    turn: tokio::sync::Mutex<()>,
}

impl Tickets {
    pub(crate) async fn question_page(&self, request: &Request<'_>) -> Result<Markup> {
        let change = from_form(request.cluster, request.fields).await?;
        if !request.fields.get("confirmed").is_empty() {
            return Ok(self.apply_for_script(request, change).await);
        }
        let text = change.question(request.cluster).await?;
        let missed = request.cluster.missed();
        let origin_url = origin_url(request.fields);
        let ticket = random_token()?;
        let page = html! {
            h1 { "Are you sure?" }
            form.card method="post" action="/confirm" {
                (text)
                @if !missed.is_empty() {
                    label.check {
                        input type="checkbox" name="anyway" value="yes" required;
                        "Go on without " (joined(&missed)) ", where nothing will change."
                    }
                }
                (hidden_input("secret", request.guard.form_secret()))
                (hidden_input("ticket", &ticket))
                p.links { button { "Yes, do it" } a.button href=(origin_url) { "Cancel" } }
            }
        };
        let question = Question {
            change,
            missed,
            asked_at: Instant::now(),
            origin_url,
        };
        self.set(ticket, Stage::Asked(question));
        Ok(page)
    }

    /// The first release let a script confirm a change in the same post. No page does that.
    async fn apply_for_script(&self, request: &Request<'_>, change: Box<dyn Change>) -> Markup {
        let question = Question {
            change,
            missed: BTreeSet::new(),
            asked_at: Instant::now(),
            origin_url: origin_url(request.fields),
        };
        let _turn = self.turn.lock().await;
        question.report(request.cluster).await
    }

    fn set(&self, ticket: String, stage: Stage) {
        let mut stages = self.stages.lock();
        stages.retain(|(known, _)| *known != ticket);
        if stages.len() >= MAX_TICKETS {
            stages.pop_front();
        }
        stages.push_back((ticket, stage));
    }

    /// Returns `None` if the ticket is used or unknown.
    fn punch(&self, ticket: &str) -> Option<Question> {
        let mut stages = self.stages.lock();
        let (_, stage) = stages.iter_mut().find(|(known, _)| known == ticket)?;
        match std::mem::replace(stage, Stage::Running) {
            Stage::Asked(question) => Some(question),
            used => {
                *stage = used;
                None
            }
        }
    }

    /// Starts the change unless that has happened before, and returns where its result is shown.
    pub(crate) async fn confirm(
        self: &Arc<Self>,
        contacts: &Arc<Contacts>,
        fields: &Fields,
    ) -> String {
        let ticket = fields.get("ticket").to_owned();
        let result_url = url("/result", &[("ticket", &ticket)]);
        let Some(mut question) = self.punch(&ticket) else {
            return result_url;
        };
        if fields.get("anyway").is_empty() {
            question.missed.clear();
        }
        let tickets = self.clone();
        let contacts = contacts.clone();
        let runtime = Handle::current();
        // The work goes on if the browser hangs up, as it does on a double click.
        let work = tokio::task::spawn_blocking(move || {
            let _turn = tickets.turn.blocking_lock();
            let report = runtime.block_on(question.report(&Cluster::new(contacts)));
            tickets.set(ticket, Stage::Finished(report));
        });
        _ = tokio::time::timeout(PATIENCE, work).await;
        result_url
    }

    pub(crate) fn result_page(&self, request: &Request<'_>) -> Result<Markup> {
        let stages = self.stages.lock();
        let found = stages
            .iter()
            .find(|(known, _)| known == request.fields.get("ticket"));
        let (_, stage) = found.context(
            "the console no longer knows this question; look at the cluster, and ask again if need be",
        )?;
        match stage {
            Stage::Asked(_) => Err(anyhow!("this change has not been confirmed")),
            Stage::Running => Ok(html! {
                meta http-equiv="refresh" content="1";
                h1 { "Working" }
                p { "The change is under way. This page shows its result when it is done." }
            }),
            Stage::Finished(report) => Ok(report.clone()),
        }
    }
}

impl Question {
    async fn report(&self, cluster: &Cluster) -> Markup {
        let outcome = self.carry_out(cluster).await;
        let missed = cluster.missed();
        html! {
            (absences(&cluster.take_notices()))
            @match outcome {
                Ok(read_back) => {
                    h1 { @if missed.is_empty() { "Done" } @else { "Partly done" } }
                    .card {
                        (read_back)
                        @if !missed.is_empty() {
                            p.problem { "This did not reach " (joined(&missed)) ". Repeat it when all are back." }
                        }
                    }
                },
                Err(error) => (failed(&format!("{error:#}"), &self.origin_url)),
            }
        }
    }

    async fn carry_out(&self, cluster: &Cluster) -> Result<Markup> {
        ensure!(
            self.asked_at.elapsed() < QUESTION_LASTS,
            "nothing was done, since the question is over ten minutes old; ask again"
        );
        // The cluster may have changed since the question was shown.
        self.change
            .question(cluster)
            .await
            .context("nothing was done")?;
        let unaccepted = &cluster.missed() - &self.missed;
        ensure!(
            unaccepted.is_empty(),
            "nothing was done, since it would not reach {}",
            joined(&unaccepted)
        );
        self.change.apply(cluster).await
    }
}

fn joined(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(" and ")
}
