//! Holding one topic to its quota.
//!
//! Each send uses up some time: its share of a second's quota. A send that comes before the earlier
//! ones' time has passed is stored, but its answer waits until then. So the sender slows down, and
//! nothing of the send has to be kept meanwhile.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::config::Quota;

/// A Java producer gives up after 3 s and sends again, which would only add to the load.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A topic that has been quiet may use this much of its quota at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Pass,
    /// The send is stored, and answered no earlier than this.
    Pace(Instant),
    Refuse,
}

/// How many sends a quota has held back since it was set, or since the broker started.
#[derive(Clone, Copy, Default)]
pub struct HeldBack {
    pub paced: u64,
    pub refused: u64,
}

#[derive(Default)]
struct State {
    /// When the sends so far will have been paid for, plus [`BURST`]. An instant cannot be relied
    /// on to lie before the present.
    paid_at: Option<Instant>,
    held_back: HeldBack,
}

pub struct Limiter {
    quota: Quota,
    state: Mutex<State>,
}

impl Limiter {
    pub(crate) fn new(quota: Quota) -> Self {
        Self {
            quota,
            state: Mutex::default(),
        }
    }

    pub fn quota(&self) -> Quota {
        self.quota
    }

    pub fn held_back(&self) -> HeldBack {
        self.state.lock().held_back
    }

    /// Only the earlier sends decide how long this one waits, so even a send that is larger than a
    /// second's quota can pass. Unless `may_wait`, a send that would be paced is refused.
    pub(crate) fn admit(
        &self,
        messages: usize,
        bytes: usize,
        may_wait: bool,
        now: Instant,
    ) -> Verdict {
        let time_for = |amount: usize, limit: Option<NonZeroU64>| match limit {
            Some(limit) => Duration::from_secs_f64(amount as f64 / limit.get() as f64),
            None => Duration::ZERO,
        };
        let cost = time_for(messages, self.quota.messages_per_second)
            .max(time_for(bytes, self.quota.bytes_per_second));

        let mut state = self.state.lock();
        let paid_at = state.paid_at.map_or(now, |paid_at| paid_at.max(now));
        let wait = paid_at.saturating_duration_since(now + BURST);
        if wait > MAX_WAIT || (!wait.is_zero() && !may_wait) {
            state.held_back.refused += 1;
            return Verdict::Refuse;
        }
        state.paid_at = Some(paid_at + cost);
        if wait.is_zero() {
            return Verdict::Pass;
        }
        state.held_back.paced += 1;
        Verdict::Pace(now + wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::messages_a_second;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_flood_gets_a_burst_and_then_a_second_of_pacing() {
        let limiter = Limiter::new(messages_a_second(2));
        let now = Instant::now();
        let verdicts = [(); 6].map(|()| limiter.admit(1, 100, true, now));
        assert_eq!(verdicts[..3], [Verdict::Pass; 3]);
        assert_eq!(verdicts[3], Verdict::Pace(now + SECOND / 2));
        assert_eq!(verdicts[4], Verdict::Pace(now + SECOND));
        assert_eq!(verdicts[5], Verdict::Refuse);
    }

    #[test]
    fn a_long_flood_is_held_to_the_quota() {
        let limiter = Limiter::new(messages_a_second(100));
        let start = Instant::now();
        let times = (0..60_000).map(|millis| start + Duration::from_millis(millis));
        let stored = times.filter(|now| limiter.admit(1, 100, true, *now) != Verdict::Refuse);
        assert_eq!(stored.count(), 100 * (60 + 2));
    }

    #[test]
    fn a_send_above_a_seconds_quota_passes_and_is_paid_for_afterwards() {
        let limiter = Limiter::new(Quota {
            messages_per_second: NonZeroU64::new(1000),
            bytes_per_second: NonZeroU64::new(1000),
        });
        let start = Instant::now();
        assert_eq!(limiter.admit(1, 5000, true, start), Verdict::Pass);
        assert_eq!(
            limiter.admit(1, 1, true, start + 2 * SECOND),
            Verdict::Refuse
        );
        assert_eq!(limiter.admit(1, 1, true, start + 4 * SECOND), Verdict::Pass);
    }
}
