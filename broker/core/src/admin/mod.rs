//! What operators ask of a broker. All of it may wait for the disk.

mod attributes;
mod findings;
mod groups;
mod progress;
mod reset;
mod settings;
mod topics;
mod unread;

pub use attributes::{AttributeChanges, AttributeError};
pub use findings::Findings;
pub use groups::{GroupAdmin, OffsetsOnDelete};
pub use progress::{CloneError, Progress, QueueProgress, TopicChoice};
pub use reset::{NotAllTold, Reset, ResetError, ResetTarget, Resets};
pub use settings::SettingsAdmin;
pub use topics::{DeleteError, PutError, QuotaError, TopicAdmin};
pub use unread::{Unread, UnreadMessages};
