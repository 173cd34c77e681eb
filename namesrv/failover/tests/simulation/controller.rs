//! One elector that stands for all the controllers. Consensus itself is not under test.

use std::time::Instant;

use fastrand::Rng;
use retrorocket_failover::{Elector, Report, Roster, RunId};

use crate::random::one_in;

/// One answer in this many is drawn from all the rosters that were ever committed.
const STALE_ANSWER_ODDS: u8 = 4;

pub(crate) struct Controller {
    elector: Elector,
    /// Every committed roster is kept, the oldest first.
    rosters: Vec<Roster>,
    pub(crate) has_quorum: bool,
}

impl Controller {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            elector: Elector::new(now),
            rosters: vec![Roster::default()],
            has_quorum: true,
        }
    }

    /// A restarted controller keeps the rosters, but has forgotten all reports.
    pub(crate) fn restart(&mut self, now: Instant) {
        self.elector = Elector::new(now);
    }

    /// Returns the roster that was committed last.
    pub(crate) fn roster(&self) -> &Roster {
        self.rosters.last().expect("the first roster is kept")
    }

    pub(crate) fn receive(&mut self, report: Report, now: Instant) {
        let connection = connection_of(report.run);
        let roster = self.roster().clone();
        self.elector.receive(report, connection, &roster, now);
    }

    pub(crate) fn disconnect(&mut self, run: RunId) {
        self.elector.disconnect(connection_of(run));
    }

    /// A controller that is not the leader may answer a report with an old roster.
    pub(crate) fn draw_answer(&self, rng: &mut Rng) -> Roster {
        if !one_in(rng, STALE_ANSWER_ODDS) {
            return self.roster().clone();
        }
        let age = rng.usize(..self.rosters.len());
        self.rosters[self.rosters.len() - 1 - age].clone()
    }

    pub(crate) fn decide(&self, now: Instant) -> Option<Roster> {
        if !self.has_quorum {
            return None;
        }
        self.elector.decide(self.roster(), now)
    }

    /// A roster is committed only over the one that it was decided from.
    pub(crate) fn can_commit(&self, next: &Roster) -> bool {
        next.version == self.roster().version + 1
    }

    pub(crate) fn commit(&mut self, next: Roster) {
        self.rosters.push(next);
    }
}

/// Each run reports over one connection. Run ids rise, so they can number the connections.
fn connection_of(RunId(number): RunId) -> u64 {
    number.get()
}
