//! What a controller with an empty disk may do.
//!
//! It may have voted and stored entries before its disk was emptied. If it took part as a new member, it and a stale
//! controller would make a majority, and committed rosters would be lost. So it first asks the others how far they are,
//! and keeps every promise that it could have made up to there. It founds a cluster only if all of them are new.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::BasicNode;
use openraft::errors::{InitializeError, RaftError};
use openraft::raft::VoteRequest;
use openraft::type_config::alias::{LogIdOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::network::Link;
use crate::storage::Storage;
use crate::{Raft, Types};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Peers that are started together usually answer within this many attempts.
const QUIET_ATTEMPTS: u32 = 10;

/// How far a controller has come in Raft.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    vote: Option<VoteOf<Types>>,
    last_log_id: Option<LogIdOf<Types>>,
    /// Its disk was empty, and it has not caught up since.
    is_refilling: bool,
}

impl Progress {
    pub(crate) fn of(storage: &Storage) -> io::Result<Self> {
        Ok(Self {
            vote: storage.vote()?,
            last_log_id: storage.last_log_id()?,
            is_refilling: storage.is_refilling()?,
        })
    }

    /// Entry 0 is the list of members, which each founder writes for itself.
    fn has_seen_a_leader(&self) -> bool {
        self.last_log_id.is_some_and(|id| id.index > 0)
    }
}

/// What the answers of the other controllers allow.
#[derive(Debug)]
enum Decision {
    Found,
    /// This controller cannot have promised or stored more than this.
    Refill(Progress),
    Wait,
}

fn decide(answers: &[Progress], controllers: usize) -> Decision {
    if answers.len() + 1 == controllers && !answers.iter().any(Progress::has_seen_a_leader) {
        return Decision::Found;
    }
    let intact: Vec<&Progress> = answers
        .iter()
        .filter(|answer| !answer.is_refilling)
        .collect();
    // With this many, every majority that this controller was once part of has a member among them.
    let majority = controllers / 2 + 1;
    if intact.len() < controllers - majority + 1
        || !intact.iter().any(|answer| answer.has_seen_a_leader())
    {
        return Decision::Wait;
    }
    let mut furthest = Progress::default();
    for answer in intact {
        furthest.last_log_id = furthest.last_log_id.max(answer.last_log_id);
        if answer.vote > furthest.vote {
            furthest.vote = answer.vote;
        }
    }
    Decision::Refill(furthest)
}

enum Stage {
    Asking,
    Refilling(Progress),
    Member,
}

/// Stands between the other controllers' calls and Raft.
pub(crate) struct Gate(Mutex<Stage>);

impl Gate {
    pub(crate) fn new(is_refilling: bool) -> Self {
        Self(Mutex::new(if is_refilling {
            Stage::Asking
        } else {
            Stage::Member
        }))
    }

    pub(crate) fn admits_leader(&self, vote: &VoteOf<Types>) -> bool {
        match &*self.0.lock() {
            Stage::Asking => false,
            Stage::Refilling(furthest) => Some(*vote) >= furthest.vote,
            Stage::Member => true,
        }
    }

    pub(crate) fn admits_candidate(&self, request: &VoteRequest<Types>) -> bool {
        match &*self.0.lock() {
            Stage::Asking => false,
            Stage::Refilling(furthest) => {
                Some(request.vote) >= furthest.vote && request.last_log_id >= furthest.last_log_id
            }
            Stage::Member => true,
        }
    }
}

/// Returns once this controller is a full member. Until then Raft must not stand for election.
pub(crate) async fn rejoin(
    raft: &Raft,
    storage: &Storage,
    gate: &Gate,
    others: &[Link],
    members: BTreeMap<u64, BasicNode>,
) -> io::Result<()> {
    match ask_until_settled(others).await {
        Some(furthest) => {
            tracing::info!(
                "this controller's folder was empty; it is being refilled by the others"
            );
            *gate.0.lock() = Stage::Refilling(furthest);
            loop {
                let own = Progress::of(storage)?;
                if own.vote >= furthest.vote && own.last_log_id >= furthest.last_log_id {
                    break;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        None => match raft.initialize(members).await {
            // An earlier start got this far and then crashed.
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => {}
            Err(error) => return Err(io::Error::other(error)),
        },
    }
    storage.finish_refill()?;
    *gate.0.lock() = Stage::Member;
    raft.runtime_config().elect(true);
    Ok(())
}

/// Returns what to catch up with, or none if all controllers are new.
async fn ask_until_settled(others: &[Link]) -> Option<Progress> {
    let mut attempts = 0;
    loop {
        let answers: Vec<Progress> = join_all(others.iter().map(Link::progress))
            .await
            .into_iter()
            .flatten()
            .collect();
        match decide(&answers, others.len() + 1) {
            Decision::Found => return None,
            Decision::Refill(furthest) => return Some(furthest),
            Decision::Wait => attempts += 1,
        }
        if attempts == QUIET_ATTEMPTS {
            tracing::warn!(
                "this controller's folder is empty, so it does not vote until it has heard from the others in \
                 controllerDLegerPeers. Start them. If most of them have lost their folders, empty \
                 controllerStorePath on all of them while all replicas run"
            );
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use openraft::testing::log_id;

    use super::*;

    const NEW: Progress = Progress {
        vote: None,
        last_log_id: None,
        is_refilling: true,
    };

    fn intact(term: u64, index: u64) -> Progress {
        let vote = Some(openraft::Vote::new_committed(term, 1));
        Progress {
            vote,
            last_log_id: Some(log_id::<Types>(term, 1, index)),
            is_refilling: false,
        }
    }

    #[test]
    fn a_cluster_is_founded_only_when_all_are_new() {
        assert!(matches!(decide(&[], 1), Decision::Found));
        assert!(matches!(decide(&[NEW, NEW], 3), Decision::Found));
        assert!(matches!(decide(&[NEW], 3), Decision::Wait));
    }

    #[test]
    fn one_intact_controller_of_three_is_not_enough() {
        assert!(matches!(decide(&[intact(1, 5)], 3), Decision::Wait));
        assert!(matches!(decide(&[intact(1, 5), NEW], 3), Decision::Wait));
    }

    #[test]
    fn a_refilling_controller_turns_away_stale_leaders_and_candidates() {
        let Decision::Refill(furthest) = decide(&[intact(1, 5), intact(2, 9)], 3) else {
            panic!("no refill")
        };
        let gate = Gate(Mutex::new(Stage::Refilling(furthest)));
        assert!(!gate.admits_leader(&intact(1, 5).vote.unwrap()));
        assert!(gate.admits_leader(&intact(2, 9).vote.unwrap()));
        let candidate =
            |progress: Progress| VoteRequest::new(openraft::Vote::new(3, 2), progress.last_log_id);
        assert!(!gate.admits_candidate(&candidate(intact(1, 5))));
        assert!(gate.admits_candidate(&candidate(intact(2, 9))));
    }
}
