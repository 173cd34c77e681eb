//! Messages that reach their consumers later than they were sent: delayed and timed ones, retries,
//! transactions, and those that a pop has hidden. Only a master delivers any of them.

mod arrivals;
mod check_back;
mod delay;
mod pop;
mod retry;
mod timers;
mod transactions;

pub(crate) use check_back::CheckBack;
pub(crate) use delay::DelayedMessages;
pub use pop::{
    Holds, MAX_HIDDEN_TIME, Pop, PopError, PopFilter, PopOrder, PopStart, Popped, Pops, Receipt,
    Unsent,
};
pub use retry::{Retries, RetryDelay, SendBack, SendBackError};
pub use timers::{ForwardError, ListedTimer, MasterAnswer, RecallError, TimerListing, Timers};
pub use transactions::{Claim, DecideError, Decision, OpenTransaction, Transactions};
