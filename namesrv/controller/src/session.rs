//! One connection's requests: a replica's reports, another controller's calls, or an operator's
//! commands.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use retrorocket_failover::{Addendum, ForgetError, Report, Roster};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::net::{Handler, Peer, Replies};
use retrorocket_remoting::requests::{CallRaft, CommandControllers, ReportReplica};
use retrorocket_remoting::typed::{Decode, Request};
use retrorocket_service::audit;
use retrorocket_service::clock::monotonic_now;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::commands::{Command, CommandError, Commands, Outcome};
use crate::network::LocalNode;
use crate::rosters::Rosters;

const MAX_NAME_BYTES: usize = 127;
const MAX_REPORT_BYTES: usize = 2048;
const MAX_UNANSWERED: usize = 8;
/// The answer to a report waits this long for the roster to change, which paces the reports.
const HOLD: Duration = Duration::from_millis(500);

struct Answer {
    reply_to: ReplyTo,
    result: Result<Vec<u8>, Refusal>,
}

#[derive(Serialize)]
struct ReplyToReport {
    #[serde(flatten)]
    roster: Roster,
    #[serde(flatten)]
    addendum: Addendum,
}

pub(crate) struct Session {
    node: Arc<LocalNode>,
    rosters: Rosters,
    connection: u64,
    caller: SocketAddr,
    has_reported: bool,
    answers: JoinSet<Answer>,
}

impl Session {
    pub(crate) fn new(node: Arc<LocalNode>, rosters: Rosters, peer: &Peer) -> Self {
        Self {
            node,
            rosters,
            connection: peer.id(),
            caller: peer.address(),
            has_reported: false,
            answers: JoinSet::new(),
        }
    }

    fn take_report(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let ReportReplica {
            name,
            known_version,
            body,
        } = ReportReplica::decode(frame)?;
        if body.len() > MAX_REPORT_BYTES || name.len() > MAX_NAME_BYTES {
            return Err(Refusal::system(format!(
                "the limits are {MAX_NAME_BYTES} bytes a name and {MAX_REPORT_BYTES} bytes a report"
            )));
        }
        let report: Report = serde_json::from_slice(&body)
            .map_err(|error| Refusal::system(format!("the report is malformed: {error}")))?;
        let is_urgent = !self.has_reported || report.proposal.is_some();
        let reported_at = monotonic_now();
        self.node
            .decider
            .receive(&name, report.clone(), self.connection)
            .map_err(Refusal::system)?;
        self.has_reported = true;
        if is_urgent {
            self.node.decider.hurry();
        }

        let rosters = self.rosters.clone();
        let decider = self.node.decider.clone();
        let reply_to = frame.reply_to();
        self.answers.spawn(async move {
            _ = tokio::time::timeout(
                HOLD,
                rosters.wait_for_other_version(&name, known_version as u64),
            )
            .await;
            let roster = rosters.get(&name);
            let advice = decider.advise(&name, &report, reported_at, &roster);
            let reply = ReplyToReport {
                roster,
                addendum: Addendum { advice },
            };
            Answer {
                reply_to,
                result: serde_json::to_vec(&reply).map_err(Refusal::system),
            }
        });
        Ok(())
    }

    fn take_command(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let request = CommandControllers::decode(frame)?;
        let command: Command = serde_json::from_slice(&request.body)
            .map_err(|error| Refusal::system(format!("the command is malformed: {error}")))?;
        let commands = Commands {
            node: self.node.clone(),
        };
        let reply_to = frame.reply_to();
        let address = self.caller;
        let account = frame.access_key().map(String::from);
        self.answers.spawn(async move {
            let outcome = commands.run(command.clone()).await.map_err(refusal_of);
            let is_change = !matches!(command, Command::ListControllers);
            if is_change && matches!(outcome, Ok(Outcome::Done(_))) {
                let account = account.as_deref();
                audit::log_change(
                    audit::Author::Caller { address, account },
                    "controllers",
                    (),
                    command,
                );
            }
            let result =
                outcome.and_then(|outcome| serde_json::to_vec(&outcome).map_err(Refusal::system));
            Answer { reply_to, result }
        });
        Ok(())
    }

    fn take_raft_call(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let call = CallRaft::decode(frame)?;
        let node = self.node.clone();
        let reply_to = frame.reply_to();
        self.answers.spawn(async move {
            Answer {
                reply_to,
                result: node.answer(&call.body).await,
            }
        });
        Ok(())
    }
}

/// A tool that removes a server has to tell whether the controllers have simply never known it.
fn refusal_of(error: CommandError) -> Refusal {
    match error {
        CommandError::UnknownBroker(_) | CommandError::Forget(ForgetError::UnknownReplica(_)) => {
            Refusal::new(code::QUERY_NOT_FOUND, error)
        }
        _ => Refusal::system(error),
    }
}

impl Handler for Session {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        let taken = match frame.code {
            ReportReplica::CODE => self.take_report(frame),
            CallRaft::CODE => self.take_raft_call(frame),
            CommandControllers::CODE => self.take_command(frame),
            other => Err(Refusal::unsupported(other)),
        };
        if let Err(refusal) = taken {
            frame.reply_to().refuse(out, &refusal);
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        while let Poll::Ready(Some(joined)) = self.answers.poll_join_next(cx) {
            // An answer that has panicked ends its connection, as it would have on this task.
            let Answer { reply_to, result } = joined.expect("an answer does not panic");
            reply_to.answer(out, result);
        }
    }

    fn is_saturated(&self) -> bool {
        self.answers.len() >= MAX_UNANSWERED
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.has_reported {
            self.node.decider.disconnect(self.connection);
        }
    }
}
