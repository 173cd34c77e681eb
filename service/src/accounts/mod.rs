//! Accounts in Apache's form: who they are, what they may do, and who has been refused.
//!
//! A [`Gate`] has one server's accounts, and exists only while `aclEnable` is on. Nothing here knows
//! a protocol.

mod account;
mod address_pattern;
mod definition;
mod directory;
mod files;
mod gate;
mod refusals;
mod yaml;

pub use account::{Account, Demand, Denial};
pub use definition::Definition;
pub use directory::{Overrides, check_white_list};
pub use files::AccountFiles;
pub use gate::{Attempt, Caller, Gate, GateOptions, Rights, Standing};
pub use refusals::{RefusalCount, RefusalReport};
pub use yaml::read_tools_file;
