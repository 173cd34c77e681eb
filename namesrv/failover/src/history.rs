//! Where each epoch starts in a log. Two logs that have the same epoch at an offset have the same
//! bytes up to there.

use std::collections::BTreeMap;

use retrorocket_message::{Epoch, LogOffset};
use serde::{Deserialize, Serialize};

/// What lies before the first listed epoch is in epoch zero, from before failover was switched on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct History {
    starts: BTreeMap<Epoch, LogOffset>,
}

impl History {
    /// The last epoch.
    pub fn epoch(&self) -> Epoch {
        self.epoch_at(LogOffset::MAX)
    }

    pub fn epoch_at(&self, offset: LogOffset) -> Epoch {
        let latest = self.starts.iter().rfind(|(_, start)| **start <= offset);
        latest.map_or(Epoch::ZERO, |(epoch, _)| *epoch)
    }

    /// This history with a new epoch. The log must be synced up to `start` before that is saved.
    #[must_use]
    pub fn with_epoch(&self, epoch: Epoch, start: LogOffset) -> Self {
        let mut history = self.up_to(start);
        history.starts.insert(epoch, start);
        history
    }

    /// The history of a log that ends at `end`.
    #[must_use]
    pub fn up_to(&self, end: LogOffset) -> Self {
        let starts = self.starts.clone().into_iter();
        Self {
            starts: starts.take_while(|(_, start)| *start <= end).collect(),
        }
    }

    /// Where the first epoch after `offset` starts. A master's update stops there, so that the
    /// follower saves that epoch before its first byte.
    pub fn next_start(&self, offset: LogOffset) -> Option<LogOffset> {
        self.starts.values().copied().find(|start| *start > offset)
    }

    /// Where `epoch` ends, in a log that ends at `log_end`.
    fn end_of(&self, epoch: Epoch, log_end: LogOffset) -> LogOffset {
        let next = self.starts.iter().find(|(later, _)| **later > epoch);
        next.map_or(log_end, |(_, start)| log_end.min(*start))
    }

    /// How much of this log, which ends at `end`, a master's log shares. Returns none if the rest
    /// is from before failover was switched on, which is never cut.
    pub fn shared_end(&self, end: LogOffset, master_history: &Self) -> Option<LogOffset> {
        let last_common = self
            .starts
            .iter()
            .rfind(|(epoch, start)| master_history.starts.get(epoch) == Some(start));
        let common = last_common.map_or(Epoch::ZERO, |(epoch, _)| *epoch);
        let shared = self
            .end_of(common, end)
            .min(master_history.end_of(common, LogOffset::MAX));
        (shared >= self.end_of(Epoch::ZERO, end)).then_some(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTERS: &[(u64, u64)] = &[(1, 10), (3, 50), (5, 90)];

    /// `own` lists epochs and their starts.
    fn shared_end(own: &[(u64, u64)], end: u64) -> Option<u64> {
        let history = |starts: &[(u64, u64)]| History {
            starts: starts
                .iter()
                .map(|&(epoch, start)| (Epoch::new(epoch), LogOffset::new(start)))
                .collect(),
        };
        history(own)
            .shared_end(LogOffset::new(end), &history(MASTERS))
            .map(LogOffset::get)
    }

    #[test]
    fn logs_part_at_the_end_of_their_last_common_epoch() {
        assert_eq!(shared_end(&[(1, 10)], 70), Some(50));
        assert_eq!(shared_end(&[(1, 10), (2, 40), (4, 60)], 99), Some(40));
    }

    #[test]
    fn what_was_written_before_failover_is_never_cut() {
        assert_eq!(shared_end(&[], 5), Some(5));
        assert_eq!(shared_end(&[], 10), Some(10));
        assert_eq!(shared_end(&[], 11), None);
    }
}
