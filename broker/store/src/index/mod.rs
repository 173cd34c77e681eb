//! The key index: files of a header, a table of slots, and entries that are chained by slot.
//!
//! Entries are only appended. The last file's slots live in memory, are rebuilt from its entries,
//! and reach the disk when the file fills or the store closes. So a crash cannot leave slots and
//! entries at odds.

mod files;
mod format;
mod key_index;

pub(crate) use format::{FileHead, Key, key_hasher};
pub use key_index::IndexEnd;
pub(crate) use key_index::KeyIndex;
