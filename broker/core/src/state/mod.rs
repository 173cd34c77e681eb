//! What a broker knows beside its log. Each table owns its lock and its file, and none imports
//! another.

mod accounts;
mod consume_modes;
mod cuts;
mod delay_progress;
mod deletions;
mod expression;
mod filter_classes;
mod filter_servers;
mod grace;
mod groups;
mod hidden;
mod locks;
mod members;
mod offsets;
mod queue_starts;
mod quotas;
mod shared_settings;
mod tables;
mod topics;

pub use accounts::{AccountError, Accounts};
pub use consume_modes::ConsumeModes;
pub(crate) use cuts::CUTS_LAST;
pub use cuts::Cuts;
pub use delay_progress::DelayProgress;
pub use deletions::Deletions;
pub use expression::{Expression, ExpressionError, ExpressionType};
pub(crate) use filter_classes::FilterClass;
pub use filter_classes::{FilterClasses, Upload, UploadError};
pub use filter_servers::{FilterServerError, FilterServers};
pub(crate) use grace::{ExpectedMembers, Grace};
pub use groups::{GroupError, Groups};
pub(crate) use hidden::{Delivery, GroupQueue, PoppedQueue, hash_of_attempt};
pub use hidden::{HiddenMessages, Hold, Holder};
pub use locks::Locks;
pub(crate) use locks::SavedLock;
pub use members::{ConsumerGroup, Member, Members, TooManyMemberships};
pub(crate) use members::{Departure, GroupChange, Kind, ProcessName};
pub(crate) use offsets::fold_offset_journal;
pub use offsets::{Commit, Offsets, OffsetsFull};
pub use queue_starts::QueueStarts;
pub use quotas::Quotas;
pub use shared_settings::SharedSettings;
pub use tables::Tables;
pub use topics::{AutoCreate, MAX_QUEUES, TopicError, Topics, built_in_topics};
