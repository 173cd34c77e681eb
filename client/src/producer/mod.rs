//! Sending messages.
//!
//! [`Producer`] is the application's handle. Its clones share a `Sender`, which chooses a queue for
//! each message, keeps to the cap on sends in flight, and retries.

mod background;
mod check_back;
mod handle;
mod outgoing;
mod pending;
mod receipt;
mod requests;
mod send_error;
mod sender;
mod transaction;

pub use check_back::Decision;
pub use handle::Producer;
pub use pending::PendingSend;
pub use receipt::{Durability, Receipt};
pub(crate) use requests::OpenRequests;
pub use send_error::SendError;
pub use transaction::{Prepared, TransactionalProducer};
