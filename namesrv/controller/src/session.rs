//! One connection's requests: a replica's reports, or another controller's Raft calls.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use retrorocket_failover::{Elector, Report};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::net::{Handler, Replies};
use retrorocket_remoting::requests::{CallRaft, ReportReplica};
use retrorocket_remoting::typed::{Decode, Request};
use tokio::task::JoinSet;

use crate::{Shared, network};

const MAX_NAMES: usize = 1024;
const MAX_NAME_BYTES: usize = 127;
const MAX_REPORT_BYTES: usize = 2048;
const MAX_IN_FLIGHT: usize = 8;
/// An answer waits this long for the roster to change. It paces the reports.
const HOLD: Duration = Duration::from_millis(500);

pub(crate) struct Session {
    shared: Arc<Shared>,
    connection: u64,
    has_reported: bool,
    answers: JoinSet<(ReplyTo, Result<Vec<u8>, Refusal>)>,
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>, connection: u64) -> Self {
        Self {
            shared,
            connection,
            has_reported: false,
            answers: JoinSet::new(),
        }
    }

    fn hear(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let ReportReplica {
            name,
            known_version,
            body,
        } = ReportReplica::decode(frame)?;
        let mut electors = self.shared.electors.lock();
        if body.len() > MAX_REPORT_BYTES
            || name.len() > MAX_NAME_BYTES
            || (electors.len() >= MAX_NAMES && !electors.contains_key(&name))
        {
            return Err(Refusal::system(format!(
                "the limits are {MAX_NAMES} broker names and {MAX_REPORT_BYTES} bytes a report"
            )));
        }
        let report: Report = serde_json::from_slice(&body)
            .map_err(|error| Refusal::system(format!("the report is malformed: {error}")))?;
        if !std::mem::replace(&mut self.has_reported, true) || report.wish.is_some() {
            self.shared.news.notify_one();
        }
        let now = Instant::now();
        electors
            .entry(name.clone())
            .or_insert_with(|| Elector::new(now))
            .hear(report, self.connection, now);
        let (storage, reply_to) = (self.shared.storage.clone(), frame.reply_to());
        self.answers.spawn(async move {
            _ = tokio::time::timeout(
                HOLD,
                storage.version_other_than(&name, known_version as u64),
            )
            .await;
            (
                reply_to,
                serde_json::to_vec(&storage.roster(&name)).map_err(Refusal::system),
            )
        });
        Ok(())
    }
}

impl Handler for Session {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        let reply_to = frame.reply_to();
        match frame.code {
            ReportReplica::CODE => self
                .hear(frame)
                .unwrap_or_else(|refusal| reply_to.refuse(out, &refusal)),
            CallRaft::CODE => {
                let (shared, call) = (self.shared.clone(), frame.body.to_vec());
                self.answers
                    .spawn(async move { (reply_to, network::answer(&shared, &call).await) });
            }
            other => reply_to.refuse(out, &Refusal::unsupported(other)),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        while let Poll::Ready(Some(answer)) = self.answers.poll_join_next(cx) {
            answer
                .into_iter()
                .for_each(|(reply_to, result)| reply_to.answer(out, result));
        }
    }

    fn is_saturated(&self) -> bool {
        self.answers.len() >= MAX_IN_FLIGHT
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.has_reported {
            self.shared
                .electors
                .lock()
                .values_mut()
                .for_each(|elector| elector.disconnect(self.connection));
            self.shared.news.notify_one();
        }
    }
}
