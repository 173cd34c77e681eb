//! Asking producers about the transactions that they have left undecided.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_message::LogOffset;
use retrorocket_message::properties::{self, CHECK_IMMUNITY_SECONDS, PRODUCER_GROUP};
use retrorocket_message::record::Record;
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::Store;

use crate::produce::transaction_id;
use crate::role::Term;
use crate::settings::{BrokerSettings, LiveSettings};
use crate::state::Members;

const TICK: Duration = Duration::from_millis(500);
/// A producer queues 2,000 checks, and drops the rest.
const CHECKS_PER_TICK: usize = 500;

/// Checks sort by when they are due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Check {
    due: Instant,
    log_offset: LogOffset,
    checks_so_far: u32,
}

/// It lasts for one term, so a new master starts its counts anew.
pub(crate) struct CheckBack {
    store: Arc<Store>,
    members: Arc<Members>,
    term: Arc<Term>,
    /// The transactions below this offset are scheduled, or were decided before they had to be.
    scheduled_to: LogOffset,
    schedule: BTreeSet<Check>,
}

impl CheckBack {
    pub(crate) fn new(store: Arc<Store>, members: Arc<Members>, term: Arc<Term>) -> Self {
        // Java never checked, so what it left open may have been given up long ago.
        let scheduled_to = store.transactions().horizon();
        Self {
            store,
            members,
            term,
            scheduled_to,
            schedule: BTreeSet::new(),
        }
    }

    pub(crate) async fn check_for_ever(mut self, settings: Arc<LiveSettings>) -> Infallible {
        loop {
            tokio::time::sleep(TICK).await;
            let settings = settings.get();
            if settings.check_transactions
                && self.has_work()
                && let Err(error) = blocking(|| self.tick(&settings))
            {
                warn_throttled!(%error, "cannot check transactions");
            }
        }
    }

    fn has_work(&self) -> bool {
        self.first_due().is_some()
            || !self
                .store
                .transactions()
                .open(self.scheduled_to, 1)
                .is_empty()
    }

    fn first_due(&self) -> Option<Check> {
        let now = self.store.config().clock.now();
        self.schedule
            .first()
            .copied()
            .filter(|check| check.due <= now)
    }

    fn tick(&mut self, settings: &BrokerSettings) -> io::Result<()> {
        self.schedule_new(settings)?;
        let mut buffer = Vec::new();
        let mut asked = 0;
        while asked < CHECKS_PER_TICK
            && let Some(check) = self.first_due()
        {
            let record = self.undecided_record(check.log_offset, &mut buffer)?;
            self.schedule.remove(&check);
            if let Some(record) = record
                && self.run_check(settings, check, &record)
            {
                asked += 1;
            }
        }
        Ok(())
    }

    fn schedule_new(&mut self, settings: &BrokerSettings) -> io::Result<()> {
        let clock = &self.store.config().clock;
        for log_offset in self
            .store
            .transactions()
            .open(self.scheduled_to, usize::MAX)
        {
            let stored = self.store.log().store_time_at(log_offset)?;
            let age = stored.map_or(Duration::ZERO, |time| {
                clock.wall_time().duration_since(time)
            });
            let due = clock.now() + settings.first_check_after.saturating_sub(age);
            self.schedule.insert(Check {
                due,
                log_offset,
                checks_so_far: 0,
            });
            self.scheduled_to = log_offset + 1;
        }
        Ok(())
    }

    fn undecided_record<'a>(
        &self,
        log_offset: LogOffset,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        let transactions = self.store.transactions();
        if transactions.is_known_decided(log_offset) {
            return Ok(None);
        }
        let record = self.store.record_at(log_offset, buffer)?;
        if record.is_none() {
            transactions.forget(log_offset);
        }
        Ok(record)
    }

    /// Schedules the next check if there is to be one. Returns whether a producer was asked.
    fn run_check(&mut self, settings: &BrokerSettings, check: Check, record: &Record<'_>) -> bool {
        let clock = &self.store.config().clock;
        let age = clock.wall_time().duration_since(record.store_time());
        let immunity_left = immunity_of(record).saturating_sub(age);
        if !immunity_left.is_zero() {
            self.schedule.insert(Check {
                due: clock.now() + immunity_left,
                ..check
            });
            return false;
        }
        if check.checks_so_far >= settings.max_checks {
            warn_throttled!(
                id = %record.id(),
                "a transaction is still undecided; settle it with `mqadmin settleTransaction`"
            );
            return false;
        }
        self.schedule.insert(Check {
            due: clock.now() + settings.check_interval.max(TICK / 2),
            checks_so_far: check.checks_so_far + 1,
            ..check
        });
        let group = properties::get_str(record.properties, PRODUCER_GROUP).unwrap_or_default();
        let producer = self.members.any_producer(group, &record.topic_name());
        let id = transaction_id::of(record, &self.term);
        producer.is_some_and(|producer| producer.link.check_transaction(record, id).is_ok())
    }
}

/// How long the producer has asked not to be asked.
fn immunity_of(record: &Record<'_>) -> Duration {
    let text = properties::get_str(record.properties, CHECK_IMMUNITY_SECONDS).unwrap_or_default();
    Duration::from_secs(text.parse::<u32>().unwrap_or(0).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::Decision;
    use crate::testing::TestCore;

    const SETTINGS: &str =
        "transactionTimeOut=6000\ntransactionCheckInterval=10000\ntransactionCheckMax=2";

    fn check_back(core: &TestCore) -> CheckBack {
        CheckBack::new(core.store.clone(), core.state.members.clone(), core.term())
    }

    /// How often the producer is asked, after so many more seconds.
    fn checks_after(core: &TestCore, check_back: &mut CheckBack, seconds: u64) -> usize {
        core.time.advance(Duration::from_secs(seconds));
        check_back.tick(&core.settings.get()).unwrap();
        core.producer.take_notices().len()
    }

    #[test]
    fn a_silent_producer_is_asked_after_the_timeout_and_then_up_to_the_limit() {
        let core = TestCore::master(SETTINGS);
        let mut check_back = check_back(&core);
        core.prepare("paid");
        assert_eq!(checks_after(&core, &mut check_back, 5), 0);
        assert_eq!(checks_after(&core, &mut check_back, 1), 1);
        assert_eq!(checks_after(&core, &mut check_back, 9), 0);
        assert_eq!(checks_after(&core, &mut check_back, 1), 1);
        assert_eq!(checks_after(&core, &mut check_back, 10), 0);
    }

    #[test]
    fn a_decided_transaction_is_not_asked_about_again() {
        let core = TestCore::master(SETTINGS);
        let mut check_back = check_back(&core);
        let prepared = core.prepare("paid").log_offset;
        assert_eq!(checks_after(&core, &mut check_back, 6), 1);
        core.transactions
            .decide_for_operator(&core.term(), prepared, Decision::RollBack)
            .unwrap();
        assert_eq!(checks_after(&core, &mut check_back, 10), 0);
    }

    #[test]
    fn a_clock_that_is_set_back_puts_off_no_check() {
        let core = TestCore::master(SETTINGS);
        let mut check_back = check_back(&core);
        core.prepare("paid");
        assert_eq!(checks_after(&core, &mut check_back, 6), 1);
        core.time
            .set_wall_time(core.time.clock().wall_time() - Duration::from_secs(3600));
        assert_eq!(checks_after(&core, &mut check_back, 10), 1);
    }
}
