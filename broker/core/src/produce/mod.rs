//! Storing messages: the checks of a send, the append, and the wait for durability.

mod appender;
mod batch_items;
mod intake;
mod message;
mod options;
mod paced;
mod reply;
mod sends;
mod timing;
pub(crate) mod transaction_id;

pub(crate) use appender::Appender;
pub use intake::Intake;
pub use message::{Effort, IllegalMessage, LongWork, NewMessage, SendError};
pub use reply::StoredReply;
pub use sends::{Receipt, SendReplies, Sends};
