//! What a controller with an empty disk may do.
//!
//! It may have voted and stored entries before its disk was emptied. If it took part as a new
//! member, it and a stale controller would make a majority, and committed rosters would be lost. So
//! it first asks the others how far they are, and keeps every promise that it could have made up to
//! there. It founds a cluster only if all of them are new.

use std::io;

use openraft::raft::VoteRequest;
use openraft::type_config::alias::{LogIdOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::raft_log::RaftLog;
use crate::types::Types;

/// How far a controller has come in Raft.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    vote: Option<VoteOf<Types>>,
    last_log_id: Option<LogIdOf<Types>>,
    /// Its disk was empty, and it has not caught up since.
    is_refilling: bool,
    /// How many controllers vote, as far as it knows. The first release does not say.
    #[serde(default)]
    pub(crate) voters: usize,
    /// A majority has just confirmed it as the leader, and the controller that asks has no vote.
    #[serde(default)]
    pub(crate) leads_without_asker: bool,
}

impl Progress {
    pub(crate) fn of(log: &RaftLog) -> io::Result<Self> {
        Ok(Self {
            vote: log.vote()?,
            last_log_id: log.last_log_id()?,
            is_refilling: log.is_refilling()?,
            ..Self::default()
        })
    }

    pub(crate) fn has_reached(&self, other: &Self) -> bool {
        self.vote >= other.vote && self.last_log_id >= other.last_log_id
    }

    /// Entry 0 is the list of members, which each founder writes for itself.
    pub(crate) fn has_seen_a_leader(&self) -> bool {
        self.last_log_id.is_some_and(|id| id.index > 0)
    }
}

/// How a controller with an empty disk becomes a member.
#[derive(Debug)]
pub(crate) enum Entrance {
    /// All controllers are new.
    Found,
    /// It catches up with this, since it cannot have promised or stored more.
    Refill(Progress),
}

/// Returns none while too few of the other controllers have answered.
pub(crate) fn choose_entrance(answers: &[Progress], controllers: usize) -> Option<Entrance> {
    // A controller that is yet to be added has made no promise that counts.
    if let Some(leader) = answers.iter().find(|answer| answer.leads_without_asker) {
        return Some(Entrance::Refill(*leader));
    }
    let controllers = answers
        .iter()
        .map(|answer| answer.voters)
        .fold(controllers, usize::max);
    let have_all_answered = answers.len() + 1 == controllers;
    if have_all_answered && !answers.iter().any(Progress::has_seen_a_leader) {
        return Some(Entrance::Found);
    }
    let intact: Vec<&Progress> = answers
        .iter()
        .filter(|answer| !answer.is_refilling)
        .collect();
    // With this many, every majority that this controller was once part of has a member among them.
    let majority = controllers / 2 + 1;
    let needed = controllers - majority + 1;
    if intact.len() < needed || !intact.iter().any(|answer| answer.has_seen_a_leader()) {
        return None;
    }
    let mut furthest = Progress::default();
    for answer in intact {
        furthest.last_log_id = furthest.last_log_id.max(answer.last_log_id);
        if answer.vote > furthest.vote {
            furthest.vote = answer.vote;
        }
    }
    Some(Entrance::Refill(furthest))
}

pub(crate) enum Stage {
    Asking,
    Refilling(Progress),
    Member,
}

/// Stands between the other controllers' calls and Raft.
pub(crate) struct Gate(Mutex<Stage>);

impl Gate {
    pub(crate) fn new(stage: Stage) -> Self {
        Self(Mutex::new(stage))
    }

    pub(crate) fn set(&self, stage: Stage) {
        *self.0.lock() = stage;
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

#[cfg(test)]
mod tests {
    use openraft::Vote;
    use openraft::testing::log_id;

    use super::*;

    const NEW: Progress = Progress {
        vote: None,
        last_log_id: None,
        is_refilling: true,
        voters: 0,
        leads_without_asker: false,
    };

    fn intact(term: u64, index: u64) -> Progress {
        Progress {
            vote: Some(Vote::new_committed(term, 1)),
            last_log_id: Some(log_id::<Types>(term, 1, index)),
            is_refilling: false,
            ..Progress::default()
        }
    }

    #[test]
    fn a_cluster_is_founded_only_when_all_are_new() {
        assert!(matches!(choose_entrance(&[], 1), Some(Entrance::Found)));
        assert!(matches!(
            choose_entrance(&[NEW, NEW], 3),
            Some(Entrance::Found)
        ));
        assert!(choose_entrance(&[NEW], 3).is_none());
    }

    #[test]
    fn one_intact_controller_of_three_is_not_enough() {
        assert!(choose_entrance(&[intact(1, 5)], 3).is_none());
        assert!(choose_entrance(&[intact(1, 5), NEW], 3).is_none());
    }

    #[test]
    fn a_refilling_controller_turns_away_stale_leaders_and_candidates() {
        let stale = intact(1, 5);
        let current = intact(2, 9);
        let Some(Entrance::Refill(furthest)) = choose_entrance(&[stale, current], 3) else {
            panic!("two intact controllers allow a refill")
        };
        let gate = Gate::new(Stage::Refilling(furthest));
        assert!(!gate.admits_leader(&stale.vote.unwrap()));
        assert!(gate.admits_leader(&current.vote.unwrap()));
        let candidate =
            |progress: Progress| VoteRequest::new(Vote::new(3, 2), progress.last_log_id);
        assert!(!gate.admits_candidate(&candidate(stale)));
        assert!(gate.admits_candidate(&candidate(current)));
    }
}
