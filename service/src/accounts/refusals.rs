//! Who was refused what, or would have been: counted for the operator, and written to the audit log.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_message::UnixMillis;
use serde::{Deserialize, Serialize};

use crate::audit;

const MAX_KINDS: usize = 4096;
/// A refusal that repeats is logged again after this long, with its count.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// When there is no room, a refusal is forgotten once it has not happened for this long.
const KEPT_AT_LEAST: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusalKind {
    /// The key that the caller named, which may be nobody's.
    pub account: Option<String>,
    pub address: IpAddr,
    pub request: String,
    /// This names the topic or group, if one is the cause.
    pub cause: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusalCount {
    #[serde(flatten)]
    pub kind: RefusalKind,
    pub count: u64,
    pub last_time: UnixMillis,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusalReport {
    pub is_report_only: bool,
    pub refusals: Vec<RefusalCount>,
    /// When a refusal last found no room in the list.
    pub last_overflow: Option<UnixMillis>,
}

struct Tally {
    count: u64,
    last_time: UnixMillis,
    logged: UnixMillis,
}

#[derive(Default)]
struct State {
    kinds: BTreeMap<RefusalKind, Tally>,
    total: u64,
    last_overflow: Option<UnixMillis>,
    swept: UnixMillis,
}

#[derive(Default)]
pub(super) struct Refusals(Mutex<State>);

impl Refusals {
    pub(super) fn add(&self, kind: RefusalKind, is_enforced: bool, now: UnixMillis) {
        let count = self.0.lock().add(&kind, now);
        let RefusalKind {
            account,
            address,
            request,
            cause,
        } = kind;
        match count {
            Counted::Quietly => {}
            Counted::ToBeLogged(count) => tracing::info!(
                target: audit::TARGET,
                by = %address, account, request, cause, count, enforced = is_enforced, "refusal"
            ),
            Counted::Not => crate::info_throttled!(
                by = %address, account, request, cause, enforced = is_enforced, "refusal"
            ),
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.0.lock().total
    }

    pub(super) fn report(&self, is_report_only: bool) -> RefusalReport {
        let state = self.0.lock();
        let refusals = state.kinds.iter().map(|(kind, tally)| RefusalCount {
            kind: kind.clone(),
            count: tally.count,
            last_time: tally.last_time,
        });
        RefusalReport {
            is_report_only,
            refusals: refusals.collect(),
            last_overflow: state.last_overflow,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Counted {
    Quietly,
    ToBeLogged(u64),
    Not,
}

impl State {
    fn add(&mut self, kind: &RefusalKind, now: UnixMillis) -> Counted {
        self.total += 1;
        if let Some(tally) = self.kinds.get_mut(kind) {
            tally.count += 1;
            tally.last_time = now;
            if now.duration_since(tally.logged) < LOG_INTERVAL {
                return Counted::Quietly;
            }
            tally.logged = now;
            return Counted::ToBeLogged(tally.count);
        }
        if self.kinds.len() >= MAX_KINDS && now.duration_since(self.swept) >= LOG_INTERVAL {
            self.swept = now;
            self.kinds
                .retain(|_, tally| now.duration_since(tally.last_time) < KEPT_AT_LEAST);
        }
        if self.kinds.len() >= MAX_KINDS {
            self.last_overflow = Some(now);
            return Counted::Not;
        }
        let tally = Tally {
            count: 1,
            last_time: now,
            logged: now,
        };
        self.kinds.insert(kind.clone(), tally);
        Counted::ToBeLogged(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: UnixMillis = UnixMillis::new(1_000_000);

    fn kind(number: usize) -> RefusalKind {
        RefusalKind {
            account: Some(number.to_string()),
            address: [127, 0, 0, 1].into(),
            request: "SendMessage".into(),
            cause: String::new(),
        }
    }

    #[test]
    fn a_refusal_that_repeats_is_logged_once_a_minute_with_its_count() {
        let mut state = State::default();
        assert_eq!(state.add(&kind(0), START), Counted::ToBeLogged(1));
        assert_eq!(state.add(&kind(0), START), Counted::Quietly);
        let later = START + LOG_INTERVAL;
        assert_eq!(state.add(&kind(0), later), Counted::ToBeLogged(3));
    }

    #[test]
    fn a_flood_of_kinds_is_bounded_and_gives_way_later() {
        let mut state = State::default();
        for number in 0..MAX_KINDS {
            state.add(&kind(number), START);
        }
        assert_eq!(state.add(&kind(MAX_KINDS), START), Counted::Not);
        let later = START + KEPT_AT_LEAST;
        assert_eq!(state.add(&kind(MAX_KINDS), later), Counted::ToBeLogged(1));
    }
}
