//! Where each epoch starts in a log. Two logs with the same epoch at an offset have the same bytes up to there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Each epoch's first offset. What lies before the first is epoch 0, from before failover.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct History(BTreeMap<u64, u64>);

impl History {
    pub fn epoch(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(epoch, _)| *epoch)
    }

    pub fn epoch_at(&self, offset: u64) -> u64 {
        self.0
            .iter()
            .rfind(|(_, start)| **start <= offset)
            .map_or(0, |(epoch, _)| *epoch)
    }

    /// The log must be synced up to `start` before this is saved.
    pub fn begin(&self, epoch: u64, start: u64) -> Self {
        let mut history = self.up_to(start);
        history.0.insert(epoch, start);
        history
    }

    /// The history of the log's first `end` bytes.
    pub fn up_to(&self, end: u64) -> Self {
        Self(
            self.0
                .clone()
                .into_iter()
                .take_while(|(_, start)| *start <= end)
                .collect(),
        )
    }

    /// A copy stops here, so that the next epoch is saved before its first byte.
    pub fn next_start(&self, offset: u64) -> u64 {
        self.0
            .values()
            .copied()
            .find(|start| *start > offset)
            .unwrap_or(u64::MAX)
    }

    fn end_of(&self, epoch: u64, log_end: u64) -> u64 {
        self.0
            .iter()
            .find(|(later, _)| **later > epoch)
            .map_or(log_end, |(_, start)| log_end.min(*start))
    }

    /// How much of this log a master's shares. None if the rest is from before failover, which is never cut.
    pub fn shared_end(&self, end: u64, masters: &Self) -> Option<u64> {
        let common = self
            .0
            .iter()
            .rfind(|(epoch, start)| masters.0.get(epoch) == Some(start))
            .map_or(0, |(epoch, _)| *epoch);
        let shared = self
            .end_of(common, end)
            .min(masters.end_of(common, u64::MAX));
        (shared >= self.end_of(0, end)).then_some(shared)
    }
}

#[test]
fn logs_part_at_the_end_of_their_last_common_epoch() {
    let masters = History([(1, 10), (3, 50), (5, 90)].into());
    assert_eq!(History([(1, 10)].into()).shared_end(70, &masters), Some(50));
    assert_eq!(
        History([(1, 10), (2, 40), (4, 60)].into()).shared_end(99, &masters),
        Some(40)
    );
    assert_eq!(
        [5, 10, 11].map(|end| History::default().shared_end(end, &masters)),
        [Some(5), Some(10), None]
    );
}
