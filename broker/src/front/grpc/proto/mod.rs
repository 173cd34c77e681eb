//! The messages of Apache's package `apache.rocketmq.v2`, as far as the broker reads or writes them.
//!
//! Only a field's number and type travel, so a message may be declared as bytes where it is passed on
//! unread, and fields that are of no use are left out.

mod calls;
mod nouns;
mod settings;

pub(super) use calls::*;
pub(super) use nouns::*;
pub(super) use settings::*;
