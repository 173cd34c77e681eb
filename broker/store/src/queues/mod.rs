//! The consume queues. Each lists where the records of one topic and queue id lie in the log.

mod entry;
mod queue;
mod table;

pub use entry::Entry;
pub use queue::Queue;
pub(crate) use queue::partition_point;
pub(crate) use table::{Publisher, Watched, open_file_limit};
pub use table::{Queues, folder_name};
