//! Opening a store, whoever left it and however. First everything is read and judged, which makes
//! a plan. Only then is anything changed.

mod belonging;
mod inspect;
mod missing_log;
mod open;
mod plan;
mod repair;
mod restored;
mod resume;
mod stranded;
mod takeover;
mod waiting_timers;

pub use inspect::{Report, check, dump};
pub use repair::repair;
pub(crate) use restored::{RESTORE_MARK, check_restored, rebuild, refuse_if_half_restored};
pub use stranded::Stranded;
pub use waiting_timers::{TimerExample, WaitingTimers};
