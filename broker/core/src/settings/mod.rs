//! The broker's settings: what they are, how a file is read, and how they change at run time.

mod declared;
mod later_versions;
mod live;
mod resolve;
mod values;

pub use declared::BrokerSettings;
pub use live::{LiveSettings, NotInFile, UpdateError, split_shared};
pub use values::{BrokerRole, ConsumeMode, FlushType};
