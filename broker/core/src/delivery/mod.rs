//! Messages that reach their consumers later than they were sent: delayed ones, retries and
//! transactions. Only a master does any of this.

mod arrivals;
mod check_back;
mod delay;
mod retry;
mod transactions;

pub(crate) use check_back::CheckBack;
pub(crate) use delay::DelayedMessages;
pub use retry::{Retries, RetryDelay, SendBack, SendBackError};
pub use transactions::{Claim, DecideError, Decision, OpenTransaction, Transactions};
